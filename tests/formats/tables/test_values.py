from fractions import Fraction

import numpy as np
import pytest

from rbnb.model.errors import InvalidArgument


def table(separator, *rows):
    """Rows of cells under the names a, b and so on, each with a time."""
    rows = [row.split("|") for row in rows]
    lines = [["time", *"abc"[: len(rows[0])]], *([str(n), *row] for n, row in enumerate(rows))]
    return "".join(separator.join(line) + "\n" for line in lines)


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["1", "2"], "float64", [1, 2]),
        (["1E3", "\N{MINUS SIGN}.5", " inf ", "+2"], "float64", [1000, -0.5, np.inf, 2]),
        (["1", "", "NA", "null", "---", "#N/A", "#DIV/0!", "4"], "float64", [1, 4]),
        (['"1,5"', '"2"'], "float64", [1.5, 2]),
        (["TRUE", "false"], "bool", [True, False]),
        (["1", "9007199254740993", "-1"], "int64", [1, 2**53 + 1, -1]),
        (["9007199254740993", "0.5"], "float64", [2**53, 0.5]),
        (["18446744073709551615"], "uint64", [2**64 - 1]),
        (["open", "", "none", "'=1"], "text", ["open", "none", "=1"]),
        (["007", "1.50", "shut"], "text", ["007", "1.50", "shut"]),
        (["true", "2"], "text", ["true", "2"]),
        (["192.168.100.200"], "text", ["192.168.100.200"]),
    ],
)
def test_a_column_gets_a_type_that_holds_its_values(read, cells, dtype, expected):
    found = read(table(",", *cells))
    assert (found.channels["a"].dtype, found.values) == (dtype, {"a": expected})


@pytest.mark.parametrize("separator", [";", "\t"])
class TestMarksThatMayGroupThousands:
    @pytest.mark.parametrize(
        ("rows", "expected"),
        [
            (["1,234", "2,5"], [1.234, 2.5]),
            (["1,234", "0,125"], [1.234, 0.125]),
            (["1,234|2,5"], [1.234]),
            (["9.5", "1,234.5", "8.5"], [9.5, 1234.5, 8.5]),
            (["2,5", "-1.234.000,5"], [2.5, -1234000.5]),
            (["1.234|2.5"], [1.234]),
            (["1.234|2,5", "0.5|1"], [1.234, 0.5]),
        ],
    )
    def test_other_numbers_settle_them(self, read, separator, rows, expected):
        assert read(table(separator, *rows)).values["a"] == expected

    @pytest.mark.parametrize(
        ("rows", "message"),
        [
            (["999", "1,234"], "line 3: '1,234' may mean 1.234 or 1234"),
            (["1,234", "2.5"], "line 2: '1,234' may mean"),
            (["1,234|2.5"], "line 2: '1,234' may mean"),
            (["1.234|2,5"], "line 2: '1.234' may mean"),
            (["2,5", "1.234.567", "3"], "line 3: cannot read '1.234.567' as a number"),
            (["1,234.5", "1,234"], "line 3: '1,234' may mean"),
            (["1\xa0234,5"], "line 2: cannot read"),
        ],
    )
    def test_or_else_they_are_refused(self, read, separator, rows, message):
        with pytest.raises(InvalidArgument, match=message):
            read(table(separator, *rows))


def test_marks_that_are_named_are_no_samples_however_spelled(read):
    text = table(";", "-200|ok", "-200,0|ERR", "2,5|ok", "ERR|ok")
    assert read(text, missing=("-200", "ERR")).values == {"a": [2.5], "b": ["ok"] * 3}


def test_nan_is_a_sample_unless_it_is_named(read):
    assert len(read(table(",", "1", "NaN")).values["a"]) == 2
    assert read(table(",", "1", "NaN"), missing=("nan",)).values == {"a": [1]}


def test_a_missing_value_at_a_rate_keeps_its_place(read):
    assert read("a\n1\nNA\n3\n\n", rate=Fraction(2)).nanoseconds == {"a": [0, 10**9]}


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("time,a,b\n0,1,\n", "Column 'b' has no values"),
        ("time,a\n0,1\n1,ERR\n", "Column 'a' is text, since line 3 has 'ERR'"),
        ("time;a\n0;1.234\n", "Points are read as decimal points, as in 1.234 on line 2"),
        ("time,a\n0,1\n1,-9999\n", "Column 'a' has -9999; if that marks a missing number"),
        ("time,a\n0,1\n1,999.9\n", "Column 'a' has 999.9; if that marks a missing number"),
        ("time,a,b,c\n0,1,2,3\n1,-200,-200,-200\n", "give --missing=-200."),
    ],
)
def test_each_assumption_is_stated(read, text, note):
    assert note in read(text).notes


def test_json_lines_keep_types_nesting_and_late_fields(read):
    text = (
        '{"time": 1740830400.000000001, "a": 1, "imu": {"xy": [1, 2]}}\n\n'
        '{"time": 1740830401, "a": 2.5, "ok": true, "id": 9007199254740993, "note": "7"}\n'
        '{"time": 1740830402, "a'
    )
    found = read(text, "in.jsonl")
    assert found.values == {
        "a": [1, 2.5],
        "imu/xy": [[1, 2]],
        "ok": [True],
        "id": [2**53 + 1],
        "note": ["7"],
    }
    assert found.nanoseconds["a"] == [1740830400 * 10**9 + 1, 1740830401 * 10**9]
    assert "The last line, 4, is cut off" in found.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n {\n  "time": 1\n }\n]\n', "not JSON Lines"),
        ('{"time": 1, "a": 1}\n{"time": 2, "a"\n{"time": 3, "a": 1}\n', "line 2: it is not a JSON"),
        ('{"time": 1, "a": [1]}\n{"time": 2, "a": [1, 2]}\n', "line 2: a value has the shape"),
    ],
)
def test_bad_json_lines_are_refused(read, text, message):
    with pytest.raises(InvalidArgument, match=message):
        read(text, "in.jsonl")


def test_json_has_no_guard_against_formulas_to_take_off(read):
    assert read("""{"time": 1, "a": "'=1"}\n""", "in.jsonl").values == {"a": ["'=1"]}
