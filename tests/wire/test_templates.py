"""A block that is coded by the template of the last one is the same as one that is not."""

import numpy as np
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.model.block import Block, Track
from rbnb.model.channel import NUMBER_DTYPES, SampleType
from rbnb.model.column import Numbers
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.timing import Timing
from rbnb.wire import blocks, zero_copy
from rbnb.wire import rbnb_pb2 as pb

KINDS = st.builds(SampleType, st.sampled_from([*NUMBER_DTYPES]), st.sampled_from([(), (2,)]))
SHAPES = st.tuples(
    st.integers(1, 3),
    st.integers(1, 2),
    st.dictionaries(KINDS, st.integers(1, 3), min_size=1, max_size=3),
)


def random_block(shape, seed):
    (frames, each, widths), dice, columns = shape, np.random.default_rng(seed), []
    for kind, width in widths.items():
        array = dice.integers(0, 100, (frames * each, width, *kind.shape)).astype(kind.dtype)
        names = tuple(f"{len(columns)}/{row}" for row in range(width))
        columns.append(Numbers(names, kind, array.swapaxes(0, 1)))
    timing = Timing([np.sort(dice.integers(-(2**62), 2**62, frames * each))])
    return Block(0, frames, [Track(FrameLayout.even(frames, each), timing, tuple(columns))])


def by_fields(block):
    return b"".join(blocks._encode_fields(block))


def outcome(decode, data):
    try:
        message, samples = zero_copy.parse(pb.Block, data)
        block = decode(message, 7, samples)
    except (DecodeError, rbnb.InvalidArgument) as error:
        return type(error)
    return block.first, block.nbytes, block.sample_bytes, by_fields(block)


@given(SHAPES, st.integers(0), st.integers(0, 255))
def test_a_template_changes_no_result(shape, place, byte):
    slow = []
    decode = blocks.BlockDecoder(lambda *given: slow.append(0) or blocks.decode_block(*given))
    for seed in range(5):
        block = random_block(shape, seed)
        data = b"".join(blocks.encode_block(block))
        assert data == by_fields(block)
        assert outcome(decode, data) == outcome(blocks.decode_block, data)
    assert len(slow) <= 2
    damaged = bytearray(data)
    damaged[place % len(data)] = byte
    assert outcome(decode, bytes(damaged)) == outcome(blocks.decode_block, bytes(damaged))
