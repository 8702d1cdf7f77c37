"""Counting the fields of a message that has not been parsed."""

import pytest

from rbnb import InvalidArgument
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.field_count import has_more_fields, may_have_more_fields, read_varint


@pytest.mark.parametrize(
    ("message", "count"),
    [
        (pb.Block(tracks=[{}] * 50), 50),
        (pb.Block(frame_count=300, tracks=[{"columns": [{"dtype": "int8"}] * 3}] * 10), 71),
        (pb.Column(data=bytes(1000), channels=["x" * 100]), 2),
        (pb.Column(shape=[1] * 40), 41),  # each byte of packed numbers may be a number
        (pb.RingStatus(frames_per_second=1.5, bytes_per_second=2.5, frames=1), 3),
    ],
)
def test_fields_are_counted_at_every_depth(message, count):
    data, descriptor = message.SerializeToString(), message.DESCRIPTOR
    assert has_more_fields(data, descriptor, count - 1)
    assert may_have_more_fields(data, descriptor, count - 1)
    assert not has_more_fields(data, descriptor, count)


def test_the_quick_estimate_counts_each_byte_of_a_small_message():
    data = pb.Block(tracks=[{"frames": bytes(40)}]).SerializeToString()
    assert may_have_more_fields(data, pb.Block.DESCRIPTOR, 42)
    assert not has_more_fields(data, pb.Block.DESCRIPTOR, 2)


@pytest.mark.parametrize("data", [b"\x08\x01\x08\x80\x80\x80", b"\x08" + b"\xff" * 10 + b"\x01"])
def test_a_number_that_does_not_end_is_refused(data):
    with pytest.raises(InvalidArgument, match="not a valid Block"):
        has_more_fields(data, pb.Block.DESCRIPTOR, 3)


@pytest.mark.parametrize("value", [1, 127, 128, 300, 2**64 - 1])
def test_numbers_are_read_as_protobuf_writes_them(value):
    data = pb.JobId(id=value).SerializeToString()
    assert read_varint(data + b"\xff", 1) == (value, len(data))
