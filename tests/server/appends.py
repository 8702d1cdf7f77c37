"""Messages of the Write call, built by hand as a client in another language would."""

import struct

from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import rbnb_pb2_grpc


def packed(code, *numbers):
    return struct.pack(f"<{len(numbers)}{code}", *numbers)


def times(*nanoseconds):
    return [pb.Segment(times=packed("q", *nanoseconds))]


def run(**changes):
    fields = {"anchor": 30, "rate_numerator": 1, "rate_denominator": 1, "count": 2} | changes
    return [pb.Segment(run=pb.Run(**fields))]


def column(**changes):
    return pb.Column(**{"channels": ["x"], "dtype": "int16", "data": packed("h", 1, 2)} | changes)


def strings(data, *lengths, dtype="text"):
    return column(channels=["t"], dtype=dtype, data=data, lengths=packed("I", *lengths))


def append(sequence, *columns, frame_count=2, **changes):
    fields = {"timing": times(10 + 10 * sequence, 20 + 10 * sequence)} | changes
    fields |= {} if "sample_counts" in fields else {"samples_per_frame": 1}
    track = pb.Track(columns=columns or [column()], **fields)
    block = pb.Block(frame_count=frame_count, tracks=[track])
    return pb.WriteRequest(append=pb.Append(sequence=sequence, block=block))


def describe(**fields):
    return pb.WriteRequest(append=pb.Append(sequence=2, channels=[pb.Channel(**fields)]))


def write(channel, *requests, source="lab", **options):
    opening = pb.WriteRequest(open=pb.Open(source=source, session="one", **options))
    replies = rbnb_pb2_grpc.RingsStub(channel).Write(iter([opening, *requests]))
    return [reply.ack.sequence for reply in replies if reply.HasField("ack")]
