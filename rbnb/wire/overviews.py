"""Encoding and decoding of overviews."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from rbnb.model.overview import Overview, parts_of
from rbnb.model.summary_cells import numbers_in
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import decode_channel, encode_channel

_REPLY_BYTES = 2 << 20
_FIELDS = {"min": "<f8", "max": "<f8", "mean": "<f8", "count": "<i8"}


def encode_overviews(overviews: Iterable[Overview]) -> Iterator[pb.OverviewReply]:
    """Pack overviews into replies of a few MiB, splitting a large one between buckets."""
    reply, size = pb.OverviewReply(), 0
    for overview in overviews:
        channel, start, width = parts_of(overview)
        step = max(_REPLY_BYTES // (32 * numbers_in(channel.type)), 1)
        for at in range(0, max(len(overview), 1), step):
            if size >= _REPLY_BYTES:
                yield reply
                reply, size = pb.OverviewReply(), 0
            buckets = reply.buckets.add(start=start + at * width, width=width)
            buckets.channel.channel.CopyFrom(encode_channel(overview.name, channel))
            buckets.channel.truncated = overview.truncated
            for field, dtype in _FIELDS.items():
                values = getattr(overview, field)[at : at + step].astype(dtype, copy=False)
                setattr(buckets, field, values.tobytes())
                size += values.nbytes
    if reply.buckets:
        yield reply


def decode_overviews(replies: Iterable[pb.OverviewReply]) -> Iterator[Overview]:
    """Reassemble the overviews from a stream of replies."""
    every = (buckets for reply in replies for buckets in reply.buckets)
    for name, same in groupby(every, key=lambda buckets: buckets.channel.channel.name):
        head, *_ = parts = list(same)
        channel = decode_channel(head.channel.channel)
        shape = (-1, *channel.type.shape)
        low, high, mean, count = (
            np.concatenate([np.frombuffer(getattr(p, field), dtype) for p in parts]).reshape(shape)
            for field, dtype in _FIELDS.items()
        )
        arrays = low, high, mean, count
        yield Overview(name, channel, head.channel.truncated, head.start, head.width, arrays)
