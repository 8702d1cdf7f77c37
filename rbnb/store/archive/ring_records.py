"""The records that describe a ring, apart from its blocks.

The head has the ring's frame numbers, limits and writer state, and is written in every commit. Each
channel has a record of its metadata. The extents record has each channel's count of samples, its
newest time and frame, and the times of its dropped samples.
"""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any, NamedTuple

import lmdb

from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged
from rbnb.model.limits import Limits
from rbnb.model.times import MIN_TIME
from rbnb.store.archive import doubled, keys
from rbnb.store.archive.block_reader import ArchiveBlocks, scan
from rbnb.store.damage import ChecksumError
from rbnb.store.ring.arrival_clock import ArrivalClock
from rbnb.store.ring.cache import Cache
from rbnb.store.ring.catalog import Catalog, ChannelExtent, DroppedSamples
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import counted_bytes, track_extents

_PLAIN_FIELDS = ("name", "id", "floor", "first", "end", "sample_bytes", "expired_bytes")
# The head's fields that are loaded into `Ring.annotations`. Unknown fields, which a later release
# may have written, are dropped: that release can detect a missing field, but not a stale one.
_ANNOTATIONS = ("place", "tag")
_LIMITS = ("cache", "archive", "max_bytes", "max_age", "defaults")


class SavedRing(NamedTuple):
    """A ring as read from its head, channel and extent records, before its tail is loaded."""

    ring: Ring  # with nothing in its cache
    tail_first: int  # the first frame that is not in a sealed block
    counted_end: int  # its catalog counts the frames up to here
    latest: int  # the time of its newest sample
    counts_empty: bool  # whether its `sample_bytes` has a byte for each empty sample in its tail

    def with_tail(self, transaction: lmdb.Transaction) -> Ring:
        """Return the ring ready for use. This reads only its tail, so it is quick at any size."""
        ring, catalog = self.ring, self.ring.catalog
        tail = ArchiveBlocks(transaction, ring).stored(self.tail_first, ring.end)
        cache, sample_bytes = Cache.of(ring.end, tail, sealed=False), ring.sample_bytes
        for stored in cache:
            catalog = catalog.extended(track_extents(stored.block.slice(self.counted_end)))
            if not self.counts_empty:
                held = stored.block.slice(ring.first)
                sample_bytes += counted_bytes(held) - held.sample_bytes
        return ring._replace(catalog=catalog, cache=cache, sample_bytes=sample_bytes)


def ring_numbers(transaction: lmdb.Transaction) -> list[int]:
    """Return the numbers of the archive's rings.

    A ring is listed if it has a head or an extents record, so that losing one does not hide it.
    """
    kinds = (keys.HEADS, keys.EXTENTS)
    if any(_is_disordered_near(transaction, kind) for kind in kinds):
        every = transaction.cursor().iternext(values=False)
        found = (key for key in every if bytes(key[:1]) in kinds)
    else:
        found = (key for kind in kinds for key, _ in scan(transaction, kind))
    return sorted({int.from_bytes(key[1:5], "big") for key in found})


def _is_disordered_near(transaction: lmdb.Transaction, key: bytes) -> bool:
    """Return whether the keys around this one are out of order, which leads a seek astray."""
    cursor = transaction.cursor()
    cursor.set_range(key)
    before = [bytes(each) for each in islice(cursor.iterprev(values=False), 3)]
    cursor.set_range(key)
    after = [bytes(each) for each in islice(cursor.iternext(values=False), 2)]
    return before != sorted(before, reverse=True) or after != sorted(after)


def read_saved_ring(transaction: lmdb.Transaction, number: int) -> SavedRing:
    """Read the records that describe the ring with this number, or raise `Damaged`."""

    def read(key: bytes) -> Any:
        return doubled.json_of(key, transaction.get(key) or b"")

    title = f"number {number}"
    try:
        head = read(keys.head(number))
        title = repr(head["name"])
        described = [read(keys.channel(number, place)) for place in range(head["channels"])]
        saved = read(keys.extents(number))
    except ChecksumError:
        raise Damaged(f"ring {title}: its description is damaged, so it cannot be opened") from None
    channels = {}
    for fields in described:
        name, shape = fields.pop("name"), fields.pop("shape")
        channels[name] = Channel(shape=None if shape is None else tuple(shape), **fields)
    ring = Ring(
        number=number,
        limits=Limits.from_record(head["limits"] | {"counts_times": "counts_times" in head}),
        clock=ArrivalClock.from_record(head),
        has_wrapped=head.get("wrapped", False),
        sealed_time_bytes=head.get("time_bytes", 0),
        writer=bytes.fromhex(head["writer"]),
        catalog=Catalog(
            channels,
            {name: place for place, name in enumerate(channels)},
            {name: ChannelExtent(*extent) for name, extent in saved["extents"].items()},
            {name: DroppedSamples(*span) for name, span in saved["dropped"].items()},
        ),
        cache=Cache(head["end"]),
        annotations={name: head[name] for name in _ANNOTATIONS if name in head},
        **{name: head[name] for name in _PLAIN_FIELDS},
    )
    return SavedRing(ring, head["tail"], saved["end"], head["latest"], "time_bytes" in head)


def changed_records(ring: Ring, saved: Ring | None) -> Iterator[tuple[bytes, object]]:
    """Yield the key and content of each of a ring's records that must be written.

    `saved` is the ring as it is on disk, or None if it is not there. The head is always written.
    """
    catalog, limits = ring.catalog, ring.limits
    known = saved.catalog.channels if saved else {}
    if catalog.channels is not known:
        for number, (name, channel) in enumerate(catalog.channels.items()):
            if channel is not known.get(name):
                yield keys.channel(ring.number, number), {"name": name, **asdict(channel)}
    # The extents need no saving while only the tail grows, since loading counts the tail again.
    if (
        saved is None
        or (ring.floor, ring.tail_first) != (saved.floor, saved.tail_first)
        or len(catalog.extents) < len(saved.catalog.extents)
    ):
        extents = {"end": ring.end, "extents": {**catalog.extents}, "dropped": {**catalog.dropped}}
        yield keys.extents(ring.number), extents
    head = {name: getattr(ring, name) for name in _PLAIN_FIELDS} | {
        "limits": {name: getattr(limits, name) for name in _LIMITS},
        **({"counts_times": True} if limits.counts_times else {}),
        **ring.clock.to_record(),
        "wrapped": ring.has_wrapped,
        "time_bytes": ring.sealed_time_bytes,
        "channels": len(catalog.channels),
        "tail": ring.tail_first,
        "latest": max([each.last_time for each in catalog.extents.values()], default=MIN_TIME),
        "writer": ring.writer.hex(),
    }
    yield keys.head(ring.number), {**head, **ring.annotations}
