"""Blocks and pieces survive the wire, and malformed ones are refused."""

import random
import struct
from fractions import Fraction

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from rbnb import InvalidFrame
from rbnb.model.block import Block, Track
from rbnb.model.channel import SampleType
from rbnb.model.column import Numbers, Strings
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.timing import Run, Timing
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_block, decode_piece, encode_block, encode_piece
from rbnb.wire.zero_copy import inline_samples, parse
from tests.model.random_blocks import plain, random_block

RUN = {"anchor": -5, "rate_numerator": 3, "rate_denominator": 2, "first": 7, "count": 2}
COLUMN = {"channels": ["x"], "dtype": "int16", "data": b"\1\0\2\0"}
TRACK = {"samples_per_frame": 1, "timing": [{"run": RUN}], "columns": [COLUMN]}


def decoded(data, first=0):
    message, samples = parse(pb.Block, data)
    return decode_block(message, first, samples)


def test_a_block_comes_back_with_the_same_frames():
    for seed in range(200):
        block, frames = random_block(seed)
        back = decoded(b"".join(encode_block(block)), first=40)
        assert (back.first, plain(back)) == (40, frames)


def test_a_slice_comes_back_with_the_same_frames():
    for seed in range(200):
        block, frames = random_block(seed)
        start = seed % block.count
        assert plain(decoded(b"".join(encode_block(block.slice(start))))) == frames[start:]


def test_a_block_is_encoded_as_the_proto_describes_it():
    numbers = Numbers(("x",), SampleType("int16"), np.array([[1, 2]], "<i2"))
    steady = Track(FrameLayout.even(2, 1), Timing([Run(-5, Fraction(3, 2), 7, 2)]), (numbers,))
    text = Strings.of("note", SampleType("text"), [b"on", b"off"])
    layout = FrameLayout(np.array([1]), np.array([0, 2]))
    sparse = Track(layout, Timing([np.array([-1, 9])]), (text,))
    lengths = struct.pack("<2I", 2, 3)
    expected = {
        "frames": struct.pack("<I", 1),
        "sample_counts": struct.pack("<I", 2),
        "timing": [{"times": struct.pack("<2q", -1, 9)}],
        "columns": [{"channels": ["note"], "dtype": "text", "data": b"onoff", "lengths": lengths}],
    }
    message = pb.Block.FromString(b"".join(encode_block(Block(9, 2, [steady, sparse]))))
    assert message == pb.Block(frame_count=2, tracks=[TRACK, expected])


def test_runs_that_differ_in_any_one_field_stay_apart():
    runs = (
        Run(0, Fraction(10), 0, 2),
        Run(2**62, Fraction(10), 0, 2),
        Run(2**62, Fraction(10), 2, 2),
        Run(2**62, Fraction(10), 2, 3),
        Run(2**62, Fraction(2**53, 2**53 - 1), 2, 3),
    )
    column = Numbers(("lab/x",), SampleType("uint8"), np.arange(12, dtype="u1")[np.newaxis])
    timing, back = decode_piece(*parse(pb.Piece, b"".join(encode_piece(Timing(runs), column))))
    assert timing.segments == runs
    assert (back.names, back.array.tolist()) == (("lab/x",), [list(range(12))])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"samples_per_frame": 2}, "4 samples, but 2 times"),
        ({"samples_per_frame": 0}, "a count above 0"),
        ({"frames": struct.pack("<2I", 0, 2)}, "stay below 2"),
        ({"timing": []}, "2 samples, but 0 times"),
        ({"timing": [{}]}, "0 bytes of times"),
        ({"timing": [{"times": bytes(17)}]}, "17 bytes of times"),
        ({"timing": [{"run": RUN | {"count": 0}}]}, "cannot have 0 samples"),
        ({"timing": [{"run": RUN | {"first": 2**62 - 1}}]}, "samples from index"),
        ({"timing": [{"run": RUN | {"rate_numerator": 0}}]}, "rate 0/2"),
        ({"timing": [{"run": RUN | {"rate_denominator": 0}}]}, "rate 3/0"),
        ({"timing": [{"run": RUN | {"rate_numerator": 2**53 + 1}}]}, "cannot have the rate"),
        ({"columns": []}, "at least one column"),
        ({"columns": [COLUMN | {"channels": []}]}, "at least one channel"),
        ({"columns": [COLUMN | {"dtype": "object"}]}, "not a number type"),
        ({"columns": [COLUMN | {"shape": [0]}]}, "cannot have shape"),
        ({"columns": [COLUMN | {"shape": [1] * 9}]}, "up to 8 axes"),
        ({"columns": [COLUMN | {"shape": [2**31, 2**31]}]}, "over the limit"),
        ({"columns": [COLUMN | {"dtype": "text", "shape": [2]}]}, "text cannot have shape"),
        ({"columns": [COLUMN | {"data": b"\1"}]}, "need 4 bytes, got 1"),
    ],
)
def test_a_malformed_track_is_refused(change, cause):
    with pytest.raises(InvalidFrame, match=cause):
        decode_block(pb.Block(frame_count=2, tracks=[TRACK | change]), 0, inline_samples)


def test_a_block_with_no_frames_is_refused():
    with pytest.raises(InvalidFrame, match="at least one frame"):
        decoded(b"")


def test_damaged_bytes_are_refused_or_give_a_consistent_block():
    dice, refused = random.Random(0), 0
    for seed in range(50):
        data = b"".join(encode_block(random_block(seed)[0]))
        for _ in range(20):
            damaged = bytearray(data)
            damaged[dice.randrange(len(data))] ^= 1 << dice.randrange(8)
            try:
                block = decoded(bytes(damaged))
            except (DecodeError, InvalidFrame):
                refused += 1
                continue
            for layout, timing, columns in block.tracks:
                assert {layout.samples, *map(len, columns)} == {timing.count}
                assert layout.frames[-1] < block.count
    assert 100 < refused < 900
