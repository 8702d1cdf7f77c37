"""Messages that are built and parsed without copies are the same as protobuf's own."""

import random

import pytest
from google.protobuf.message import DecodeError

from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.zero_copy import field, inline_samples, parse

LARGE = random.Random(0).randbytes(100_000)


def reply(*samples, times=bytes(8)):
    pieces = [{"timing": [{"times": times}], "column": {"data": data}} for data in samples]
    return pb.WindowReply(pieces=pieces, continues=True)


def parsed(data):
    """Return the message with its samples put back, and whether those were views of `data`."""
    message, samples = parse(pb.WindowReply, data)
    for piece in message.pieces:
        piece.column.data = bytes(samples(piece.column.data))
    return message, samples is not inline_samples


@pytest.mark.parametrize("size", [1, 127, 128, 16_383, 16_384, 2**21])
def test_a_field_has_the_bytes_that_protobuf_gives_it(size):
    parts = field(pb.Column.DATA_FIELD_NUMBER, b"x", memoryview(bytes(size - 1)))
    assert b"".join(parts) == pb.Column(data=b"x" + bytes(size - 1)).SerializeToString()


def test_a_field_above_15_has_a_longer_tag():
    cursor = pb.CorrectionCursor(next_span=3)
    parts = field(pb.Delivery.CORRECTION_CURSOR_FIELD_NUMBER, cursor.SerializeToString())
    assert b"".join(parts) == pb.Delivery(correction_cursor=cursor).SerializeToString()


def test_large_samples_are_views_of_the_received_bytes():
    message = reply(LARGE, b"", b"small", LARGE[::-1])
    data = message.SerializeToString()
    assert parsed(data) == (message, True)
    rest, samples = parse(pb.WindowReply, data)
    assert samples(rest.pieces[0].column.data).obj is data


@pytest.mark.parametrize(
    "message",
    [reply(LARGE[:60_000]), reply(LARGE, times=LARGE), reply(*[LARGE[:100]] * 1000)],
    ids=["small", "half times", "many fields"],
)
def test_other_messages_are_left_to_protobuf(message):
    assert parsed(message.SerializeToString()) == (message, False)


def test_an_unknown_field_is_left_to_protobuf():
    data = reply(LARGE).SerializeToString() + b"".join(field(15, b"from a later release"))
    assert parsed(data) == (pb.WindowReply.FromString(data), False)


def test_damaged_bytes_give_what_protobuf_makes_of_them():
    def outcome(read, data):
        try:
            return [(bytes(p.column.data), list(p.timing)) for p in read(data).pieces]
        except DecodeError:
            return "refused"

    data = reply(LARGE).SerializeToString()
    cut = [data[:-size] for size in (1, 3, 1000)]
    flipped = [
        data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]
        for at in range(data.index(LARGE))
        for bit in range(8)
    ]
    for damaged in cut + flipped:
        expected = outcome(pb.WindowReply.FromString, damaged)
        assert outcome(lambda data: parsed(data)[0], damaged) == expected
