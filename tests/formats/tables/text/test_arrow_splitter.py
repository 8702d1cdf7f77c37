"""Late in a file, where pyarrow converts numbers at once, cells mean what they do at its start."""

import random
from decimal import Decimal
from fractions import Fraction

import pytest

from rbnb.model.errors import InvalidArgument


def column(usual, odd):
    cells = [usual] * 12 + [odd] + [usual] * 3
    return "time;a\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("usual", "odd", "expected"),
    [
        ("1", "2.5", 2.5),
        ("1", "2,5", 2.5),
        ("1", "1e3", 1000),
        ("1", "9007199254740993", 2**53 + 1),
        ("1", "18446744073709551615", 2**64 - 1),
        ("1", "0x1F", "0x1F"),
        ("1.5", "9007199254740993", 2.0**53),
        ("1.5", "open", "open"),
        ("1,5", " -2 ", -2),
        ("open", "NA", "NA"),
    ],
)
def test_a_late_cell_of_another_kind(read, usual, odd, expected):
    values = read(column(usual, odd)).values["a"]
    assert (len(values), values[12]) == (16, expected)
    assert isinstance(values[-1], str) == isinstance(expected, str)


@pytest.mark.parametrize("usual", ["1", "1.5", "1,5"])
@pytest.mark.parametrize("odd", ["", "NA", "nUlL", "#DIV/0!", "-200", "ERR"])
def test_a_late_mark_is_no_sample(read, usual, odd):
    found = read(column(usual, odd), missing=("-200", "ERR"))
    assert found.values["a"] == [float(usual.replace(",", "."))] * 15


@pytest.mark.parametrize(("usual", "odd"), [("1", "1,234"), ("1.5", "1,234"), ("1,5", "1.234")])
def test_a_late_number_that_is_unclear_is_refused(read, usual, odd):
    with pytest.raises(InvalidArgument, match=f"line 14: '{odd}' may mean"):
        read(column(usual, odd))


def test_a_late_row_of_marks_takes_up_time_at_a_rate(read):
    found = read("a,b\n" + "1.5,2\n" * 12 + "NA,NA\n# note\n3.5,4\n", rate=Fraction(1))
    assert found.nanoseconds["b"][-2:] == [11 * 10**9, 13 * 10**9]


def test_a_late_header_of_numbers_is_still_known(read):
    header, rows = "time,400.50\n", [f"{row},1.5\n" for row in range(16)]
    found = read("".join([header, *rows[:12], header, *rows[12:]]))
    assert found.values == {"400.50": [1.5] * 16}


@pytest.mark.parametrize("places", range(10))
def test_epoch_seconds_keep_every_digit(read, places):
    numbers = random.Random(places).sample(range(10 ** (places + 8)), 20)
    times = [1_600_000_000 + Decimal(each).scaleb(-places) for each in sorted(numbers)]
    found = read("time,a\n" + "".join(f"{each},1\n" for each in times))
    assert found.nanoseconds["a"] == [int(each * 10**9) for each in times]


@pytest.mark.parametrize("end", ["\n", " \r\n", "\t\r"])
def test_aligned_columns(read, end):
    rows = [f"{row:4}  \t {row * -7.5:<8} ok{row}" for row in range(16)]
    found = read(end.join(["time  a  b", *rows[:9], "  ", *rows[9:], ""]))
    assert found.values == {
        "a": [row * -7.5 for row in range(16)],
        "b": [f"ok{row}" for row in range(16)],
    }
