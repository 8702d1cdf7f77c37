"""Overviews survive the wire, however many replies they take."""

import numpy as np
import pytest

from rbnb.model.channel import Channel
from rbnb.model.overview import Overview
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import decode_overviews, encode_overviews


def random_overview(name, buckets, shape=()):
    dice = np.random.default_rng(buckets)
    low, high, mean = dice.normal(size=(3, buckets, *shape))
    low[::3] = np.nan
    arrays = low, high, mean, dice.integers(0, 2**40, (buckets, *shape))
    return Overview(name, Channel("int16", shape, "V"), buckets % 2 == 1, -1000, 64, arrays)


@pytest.mark.parametrize(
    ("sizes", "reply_count"),
    [([], 0), ([(0, (2,)), (5, ()), (4, (2, 3))], 1), ([(3, ()), (20_000, (8,)), (1, ())], 3)],
)
def test_overviews_come_back(sizes, reply_count):
    overviews = [random_overview(f"lab/{number}", *size) for number, size in enumerate(sizes)]
    replies = [reply.SerializeToString() for reply in encode_overviews(overviews)]
    assert len(replies) == reply_count
    back = decode_overviews(map(pb.OverviewReply.FromString, replies))
    for ours, theirs in zip(overviews, back, strict=True):
        for name in ("name", "unit", "truncated", "width", "times", "min", "max", "mean", "count"):
            np.testing.assert_array_equal(getattr(theirs, name), getattr(ours, name), strict=True)


def test_each_reply_says_where_its_own_buckets_start():
    replies = encode_overviews([random_overview("lab/x", 70_000)])
    parts = [(each.start, len(each.count) // 8) for reply in replies for each in reply.buckets]
    assert parts == [(-1000, 65_536), (-1000 + 65_536 * 64, 70_000 - 65_536)]
