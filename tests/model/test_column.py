"""Columns of numbers and of strings: slicing, joining, stacking, and their bytes."""

import math
import random
import struct

import numpy as np
import pytest

from rbnb import InvalidFrame
from rbnb.model.channel import NUMBER_DTYPES, SampleType
from rbnb.model.column import (
    Numbers,
    Strings,
    column_from_bytes,
    fills_its_memory,
    join_columns,
    stack_columns,
)

INT16, TEXT, BLOB = SampleType("int16"), SampleType("text"), SampleType("blob")


def numbers(kind=INT16, **channels):
    return Numbers(tuple(channels), kind, np.array([*channels.values()], kind.dtype))


def text(*samples, name="note"):
    return Strings.of(name, TEXT, [each.encode() for each in samples])


def plain(column):
    rows = enumerate(column.names)
    return {name: column.values(row, 0, len(column)).tolist() for row, name in rows}


def lengths(*sizes):
    return struct.pack(f"<{len(sizes)}I", *sizes)


def test_numbers_are_sliced_by_sample_and_picked_by_channel():
    column = numbers(x=[1, 2, 3], y=[4, 5, 6])
    assert (len(column), column.nbytes) == (3, 12)
    assert plain(column.slice(1, 3)) == {"x": [2, 3], "y": [5, 6]}
    assert plain(column.pick(1, "lab/y")) == {"lab/y": [4, 5, 6]}
    assert column.bytes_before(np.array([0, 1, 3])).tolist() == [0, 4, 12]


def test_changing_the_values_that_were_read_leaves_the_column_alone():
    column = numbers(x=[1, 2, 3])
    column.values(0, 0, 3)[:] = 0
    assert plain(column) == {"x": [1, 2, 3]}


def test_strings_are_sliced_and_joined_as_a_list_is():
    dice = random.Random(0)
    for _ in range(200):
        samples = ["".join(dice.choices("a\0é🌡", k=dice.randint(0, 3))) for _ in range(6)]
        start, stop = sorted(dice.choices(range(7), k=2))
        column = text(*samples)
        part = column.slice(start, stop)
        assert column.values(0, start, stop).tolist() == samples[start:stop]
        assert plain(part.pick(0, "lab/note")) == {"lab/note": samples[start:stop]}
        assert part.nbytes == len("".join(samples[start:stop]).encode())
        assert column.bytes_before(np.array([stop])) == len("".join(samples[:stop]).encode())
        assert plain(join_columns([part, column])) == {"note": samples[start:stop] + samples}


def test_blobs_keep_their_trailing_zeros():
    assert plain(Strings.of("raw", BLOB, [b"\xff\0", b""])) == {"raw": [b"\xff\0", b""]}


def test_joining_numbers_appends_samples():
    joined = join_columns([numbers(x=[1], y=[2]), numbers(x=[3, 4], y=[5, 6])])
    assert plain(joined) == {"x": [1, 3, 4], "y": [2, 5, 6]}


def test_only_numbers_of_one_type_are_stacked():
    pair = numbers(SampleType("int16", (2,)), pair=[[7, 8]])
    columns = [numbers(x=[1]), text("a"), pair, numbers(y=[2]), text("b", name="other")]
    assert [plain(each) for each in stack_columns(columns)] == [
        {"x": [1], "y": [2]},
        {"note": ["a"]},
        {"pair": [[7, 8]]},
        {"other": ["b"]},
    ]


def test_bytes_are_little_endian_and_go_channel_by_channel():
    assert numbers(x=[1, 2], y=[3, 256]).to_bytes() == (b"\1\0\2\0\3\0\0\1", b"")
    assert text("é", "", "ab").to_bytes() == (b"\xc3\xa9ab", lengths(2, 0, 2))


@pytest.mark.parametrize("dtype", NUMBER_DTYPES)
def test_numbers_come_back_from_their_bytes(dtype):
    dice = np.random.default_rng(0)
    for shape, count in [((), 1), ((2, 3), 4), ((), 5000)]:  # a large array is not copied
        kind = SampleType(dtype, shape)
        array = dice.integers(0, 2 if dtype == "bool" else 100, (2, count, *shape)).astype(dtype)
        for start in {0, count // 2}:  # a slice of two channels is not contiguous
            data, sizes = Numbers(("x", "y"), kind, array).slice(start, count).to_bytes()
            assert len(data) == 2 * (count - start) * math.prod(shape) * array.itemsize
            back = column_from_bytes(("x", "y"), kind, count - start, data, sizes)
            np.testing.assert_array_equal(back.array, array[:, start:], strict=True)


@pytest.mark.parametrize("samples", [["é", "", "🌡"], [""], ["a", ""]])
def test_text_comes_back_from_its_bytes(samples):
    data, sizes = text("before", *samples).slice(1, len(samples) + 1).to_bytes()
    assert plain(column_from_bytes(("x",), TEXT, len(samples), data, sizes)) == {"x": samples}


@pytest.mark.parametrize(
    ("names", "kind", "data", "sizes", "cause"),
    [
        ("x", INT16, bytes(3), b"", "need 4 bytes, got 3"),
        ("x", INT16, bytes(6), b"", "need 4 bytes, got 6"),
        ("xy", INT16, bytes(4), b"", "need 8 bytes, got 4"),
        ("x", INT16, bytes(4), lengths(2, 2), "2 samples of int16"),
        ("x", SampleType("bool"), b"\1\2", b"", "0 or 1"),
        ("xy", TEXT, b"ab", lengths(1, 1), "one channel and 2 lengths"),
        ("x", TEXT, b"ab", lengths(2), "one channel and 2 lengths"),
        ("x", BLOB, b"ab", lengths(1, 2), "add up to 3, not 2"),
        ("x", BLOB, b"ab", lengths(1, 0), "add up to 1, not 2"),
        ("x", BLOB, b"", lengths(2**32 - 1, 1), "add up to 4294967296"),
        ("x", TEXT, b"a\xff", lengths(1, 1), "UTF-8"),
        ("x", TEXT, "é".encode(), lengths(1, 1), "UTF-8"),  # a character is cut in two
    ],
)
def test_bytes_that_are_not_two_such_samples_are_refused(names, kind, data, sizes, cause):
    with pytest.raises(InvalidFrame, match=f"channel 'x'.*{cause}"):
        column_from_bytes(tuple(names), kind, 2, data, sizes)


@pytest.mark.parametrize("column", [numbers(x=range(100)), text(*"a" * 100)])
def test_a_small_slice_does_not_fill_the_memory_that_it_keeps_alive(column):
    assert fills_its_memory(column)
    assert fills_its_memory(column.slice(0, 75))
    assert not fills_its_memory(column.slice(0, 74))
