"""The records that describe a ring, apart from its blocks.

The head has the ring's frame numbers, limits and writer state, and is written in every commit. Each
channel has a record of its metadata. The extents record has each channel's count of samples, its
newest time and frame, the times of its dropped samples and, in a mirror's copy, its provenance.
Each hidden span has a record, and the log of corrections has one.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import lmdb

from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged
from rbnb.model.limits import Limits
from rbnb.model.times import MIN_TIME
from rbnb.store.archive import keys
from rbnb.store.archive.block_reader import ArchiveBlocks, scan
from rbnb.store.damage import ChecksumError
from rbnb.store.encoding import doubled
from rbnb.store.ring.arrival_clock import ArrivalClock
from rbnb.store.ring.cache import Cache
from rbnb.store.ring.catalog import Catalog, ChannelExtent
from rbnb.store.ring.dropped import TimeRange
from rbnb.store.ring.hidden import HiddenSpans, StoredSpan
from rbnb.store.ring.ring import Correction, Ring
from rbnb.store.ring.stored_block import counted_bytes

_PLAIN_FIELDS = ("name", "id", "floor", "first", "end", "sample_bytes", "expired_bytes")
_COUNTERS = ("repeats", "compressed_end", "saved_bytes")  # left out of the head while they are 0
_METADATA = ("unit", "description", "mime", "attributes")
# The head's fields that are loaded into `Ring.annotations`. Unknown fields, which a later release
# may have written, are dropped: that release can detect a missing field, but not a stale one.
_ANNOTATIONS = ("place", "tag", "renames", "altered")
_LIMITS = ("cache", "archive", "max_bytes", "max_age", "defaults")


class SavedRing(NamedTuple):
    """A ring as read from its head, channel and extent records, before its tail is loaded."""

    ring: Ring  # with nothing in its cache
    tail_first: int  # the first frame that is not in a sealed block
    counted_end: int  # its catalog counts the frames up to here
    latest: int  # the time of its newest sample
    late_times: TimeRange | None  # the times of the late samples in its tail, if there are any
    counts_empty: bool  # whether its `sample_bytes` has a byte for each empty sample in its tail

    def with_tail(self, transaction: lmdb.Transaction) -> Ring:
        """Return the ring ready for use. This reads only its tail, so it is quick at any size."""
        ring, catalog = self.ring, self.ring.catalog
        tail = ArchiveBlocks(transaction, ring).stored(self.tail_first, ring.end)
        cache, sample_bytes = Cache.of(ring.end, tail, sealed=False), ring.sample_bytes
        for stored in cache:
            catalog = catalog.with_block(stored.block.slice(self.counted_end))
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
        corrections = read(keys.corrections(number)) if "corrections" in head else ()
        spans = [doubled.json_of(*item) for item in scan(transaction, keys.spans(number))]
        if len(spans) != head.get("spans", [0])[0]:
            raise ChecksumError
    except ChecksumError:
        raise Damaged(f"ring {title}: its description is damaged, so it cannot be opened") from None
    catalog = Catalog.of(map(_read_channel, described)).with_saved(saved)
    extents = {name: ChannelExtent(*extent) for name, extent in saved["extents"].items()}
    ring = Ring(
        number=number,
        limits=Limits.from_record(head["limits"] | {"counts_times": "counts_times" in head}),
        clock=ArrivalClock.from_record(head),
        has_wrapped=head.get("wrapped", False),
        sealed_time_bytes=head.get("time_bytes", 0),
        writer=bytes.fromhex(head["writer"]),
        sequences=tuple(map(tuple, head.get("sequences", ()))),
        catalog=catalog._replace(extents=extents),
        cache=Cache(head["end"]),
        annotations={name: head[name] for name in _ANNOTATIONS if name in head},
        hidden=HiddenSpans(tuple(map(StoredSpan.from_record, spans)), head.get("spans", [0, 0])[1]),
        former_names=tuple(head.get("former_names", ())),
        corrections=tuple(Correction(*each) for each in corrections),
        **{name: head[name] for name in _PLAIN_FIELDS},
        **{name: head.get(name, 0) for name in _COUNTERS},
    )
    return SavedRing(
        ring,
        head["tail"],
        saved["end"],
        head["latest"],
        head.get("late_times"),
        "time_bytes" in head,
    )


def _read_channel(fields: dict[str, Any]) -> tuple[str, str, Channel]:
    """Return the stored name, the name and the channel of a record. A dropped one has no name."""
    name, shape = fields.pop("name") or "", fields.pop("shape", None)
    stored = fields.pop("stored", name)
    history = tuple((until, Channel(**version)) for until, version in fields.pop("history", ()))
    return (
        stored,
        name,
        Channel(shape=None if shape is None else tuple(shape), history=history, **fields),
    )


def _channel_record(stored: str, name: str, channel: Channel) -> dict[str, Any]:
    def metadata(version: Channel) -> dict[str, Any]:
        return {field: getattr(version, field) for field in _METADATA}

    record = {"name": name, "dtype": channel.dtype, "shape": channel.shape, **metadata(channel)}
    history = [(until, metadata(version)) for until, version in channel.history]
    return record | _unless_empty(stored="" if stored == name else stored, history=history)


def _unless_empty(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def changed_records(ring: Ring, saved: Ring | None) -> Iterator[tuple[bytes, object]]:
    """Yield the key and content of each of a ring's records to write. None deletes it.

    `saved` is the ring as it is on disk, or None if it is not there. The head is always written.
    """
    catalog, limits, hidden = ring.catalog, ring.limits, ring.hidden
    if saved is None or catalog.channels is not saved.catalog.channels:
        yield from _changed_channels(ring, saved.catalog if saved else Catalog())
    if saved is None or hidden is not saved.hidden:
        yield from _changed_spans(ring, saved.hidden if saved else HiddenSpans())
    is_corrected = saved is None or ring.corrections is not saved.corrections
    if is_corrected and ring.corrections:
        yield keys.corrections(ring.number), ring.corrections
    # The extents need no saving while only the tail grows, since loading counts the tail again.
    if (
        saved is None
        or is_corrected
        or catalog.provenance is not saved.catalog.provenance
        or (ring.floor, ring.tail_first) != (saved.floor, saved.tail_first)
        or catalog.dropped is not saved.catalog.dropped  # a cleared channel has started over
        or len(catalog.extents) < len(saved.catalog.extents)
    ):
        extents = {"end": ring.end, "extents": {**catalog.extents}}
        dropped = {name: each if each.gaps else each[:3] for name, each in catalog.dropped.items()}
        optional = _unless_empty(
            late={**catalog.late}, live={**catalog.live}, provenance={**catalog.provenance}
        )
        yield keys.extents(ring.number), {**extents, "dropped": dropped, **optional}
    head = {name: getattr(ring, name) for name in _PLAIN_FIELDS} | {
        "limits": {name: getattr(limits, name) for name in _LIMITS},
        **ring.clock.to_record(),
        "wrapped": ring.has_wrapped,
        "time_bytes": ring.sealed_time_bytes,
        "channels": len(catalog.stored_names),
        "tail": ring.tail_first,
        "latest": max([each.last_time for each in catalog.extents.values()], default=MIN_TIME),
        "writer": ring.writer.hex(),
    }
    optional = _unless_empty(
        counts_times=limits.counts_times,
        former_names=ring.former_names,
        sequences=ring.sequences,
        corrections=bool(ring.corrections),
        spans=hidden.next_number and (len(hidden.spans), hidden.next_number),
        late_times=catalog.late and _late_times(ring),
        **{name: getattr(ring, name) for name in _COUNTERS},
    )
    yield keys.head(ring.number), {**head, **optional, **ring.annotations}


def _changed_channels(ring: Ring, saved: Catalog) -> Iterator[tuple[bytes, object]]:
    catalog = ring.catalog
    for number, stored in enumerate(catalog.stored_names):
        key, name = keys.channel(ring.number, number), catalog.name_of(stored)
        is_same = number < len(saved.stored_names) and saved.name_of(stored) == name
        if not name and not is_same:
            yield key, {"name": None, "stored": stored}
        elif name and not (is_same and catalog.channels[name] is saved.channels[name]):
            yield key, _channel_record(stored, name, catalog.channels[name])


def _changed_spans(ring: Ring, saved: HiddenSpans) -> Iterator[tuple[bytes, object]]:
    spans, number_of = ring.hidden.spans, attrgetter("number")
    kept = bisect_left(spans, saved.next_number, key=number_of)
    for span in spans[kept:]:
        yield keys.span(ring.number, span.number), span
    if kept < len(saved.spans):
        # Usually only the oldest have gone, and then the others need not be compared.
        oldest = saved.spans[: len(saved.spans) - kept]
        only_oldest = not kept or oldest[-1].number < spans[0].number
        left = set() if only_oldest else set(map(number_of, spans[:kept]))
        for span in oldest if only_oldest else saved.spans:
            if span.number not in left:
                yield keys.span(ring.number, span.number), None


def _late_times(ring: Ring) -> TimeRange | None:
    """Return the times of the tail's late samples, which are needed if a block of it is damaged."""
    flagged = (stored for stored in ring.cache.tail if stored.block.flags is not None)
    late = [track for stored in flagged for track in stored.header.tracks if track.is_late]
    if not late:
        return None
    return min(track.first_time for track in late), max(track.last_time for track in late)
