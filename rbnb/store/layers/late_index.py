"""The index of a channel's late layers: an entry for each fragment, by layer and by key.

A fragment is either the channel's late samples in one sealed block, or a sorted copy. Every late
sample of a sealed block is in exactly one fragment. An entry outlives its frames until it is
collected, so readers must leave out the expired ones.

For overviews, a sorted fragment has a summary, and consecutive fragments of a layer get parents
with coarser ones, in tiers. A parent has an entry like a fragment's, and is deleted by any change
within its range.

All these records can be rebuilt from the blocks, and are no part of the archive's format.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, takewhile
from typing import NamedTuple

from rbnb.model.block import Block
from rbnb.model.column import Buffer
from rbnb.model.errors import Damaged
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.store.damage import ChecksumError
from rbnb.store.encoding import doubled
from rbnb.store.key_values import KeyValues, WritableKeyValues
from rbnb.store.layers.samples import FramedSamples, Key
from rbnb.store.summary.summary import Summary, pack_summary, summarize_channel

_ENTRIES, _COPIES, _SUMMARIES = b"L", b"M", b"V"
_OWNER = struct.Struct(">II")  # the numbers of the ring and of the channel
_LAYER = struct.Struct(">I")
_KEY = struct.Struct(">QQ")
_ENTRY_KEY_BYTES = 1 + _OWNER.size + _LAYER.size + _KEY.size
_PAYLOAD = struct.Struct("<qQQQQQQ?")
_TIER = 1 << 24  # a parent's entry is in its children's layer plus this times its tier
START: Key = (MIN_TIME - 1, 0)  # before the key of any sample


def late_prefixes(ring: int, channel: int | None = None) -> list[bytes]:
    """Return what the keys of a ring's late layers start with, or those of one of its channels."""
    owner = ring.to_bytes(4, "big") if channel is None else _OWNER.pack(ring, channel)
    return [kind + owner for kind in (_ENTRIES, _COPIES, _SUMMARIES)]


class LateEntry(NamedTuple):
    """Describes one fragment. Its `last` key identifies it among all those of its channel."""

    first: Key
    last: Key
    first_frame: int  # if the fragment is no copy, this frame lies in its block
    last_frame: int
    samples: int
    nbytes: int  # of the samples and their times
    copy_bytes: int = 0  # of its sorted copy, or 0 if it lies in a block
    is_sorted: bool = False  # whether consolidation has nothing to improve within it
    layer: int = 0

    @property
    def tier(self) -> int:
        """0 for a fragment, and otherwise the height of a parent."""
        return self.layer // _TIER

    @property
    def after(self) -> Key:
        return self.last[0], self.last[1] + 1

    @classmethod
    def parent_of(cls, children: Sequence["LateEntry"]) -> "LateEntry":
        first_frame = min(each.first_frame for each in children)
        last_frame = max(each.last_frame for each in children)
        layer = max(each.layer for each in children) + _TIER
        return cls(children[0].first, children[-1].last, first_frame, last_frame, 0, 0, layer=layer)

    @classmethod
    def of(cls, samples: FramedSamples) -> "LateEntry":
        """Describe samples, which need not be sorted."""
        if is_sorted := samples.timing.is_sorted:
            first, last = samples.key(0), samples.key(len(samples) - 1)
        else:
            times, frames = samples.timing.times, samples.frames()
            low, high = samples.timing.limits
            first, last = (
                (low, int(frames[times == low].min())),
                (high, int(frames[times == high].max())),
            )
        return cls(first, last, *samples.frame_limits(), len(samples), samples.nbytes, 0, is_sorted)


class LateIndex:
    """Reads the late layers of the channel with this number. `title` names it in errors."""

    def __init__(self, records: KeyValues, ring: int, channel: int, title: str) -> None:
        self._records = records
        self._owner = _OWNER.pack(ring, channel)
        self._prefix = _ENTRIES + self._owner
        self._title = title

    def layers(self) -> list[int]:
        """Return the numbers of the layers that have a fragment."""
        found = [-1]
        while (entry := self._seek(found[-1] + 1, START)) and not entry.tier:
            found.append(entry.layer)
        return found[1:]

    def forward(self, layer: int, key: Key) -> Iterator[LateEntry]:
        """Yield a layer's entries, from the first that reaches this key."""
        entry = self._seek(layer, key)
        while entry and entry.layer == layer:
            yield entry
            entry = self._entry(self._records.key_from(self._entry_key(layer, entry.last) + b"\0"))

    def backward(self, layer: int, time: int) -> Iterator[LateEntry]:
        """Yield a layer's entries that begin at or before this time, the latest first."""
        key = (time + 1, 0)
        if (entry := next(self.forward(layer, key), None)) and entry.first[0] <= time:
            yield entry
        while entry := self._entry(self._records.key_before(self._entry_key(layer, key))):
            if entry.layer != layer:
                return
            yield entry
            key = entry.last

    def overlapping(self, layer: int, first: Key, last: Key) -> Iterator[LateEntry]:
        for entry in self.forward(layer, first):
            if entry.first > last:
                return
            yield entry

    def outline(self, layer: int, key: Key, below: int | None = None) -> Iterator[LateEntry]:
        """Like `forward`, but yield the highest parent in place of the fragments that it covers.

        With `below`, only parents of lower tiers are used.
        """
        above = [layer + tier * _TIER for tier in reversed(range(1, below or self._height() + 1))]
        while above and (entry := next(self.forward(layer, key), None)):
            parents = (
                each for tier in above for each in self.overlapping(tier, entry.last, entry.last)
            )
            yield (entry := next(parents, entry))
            key = entry.after
        yield from () if above else self.forward(layer, key)

    def children(self, parent: LateEntry, key: Key = START) -> Iterator[LateEntry]:
        """Yield a parent's children, from the first that reaches this key."""
        entries = self.outline(parent.layer % _TIER, max(key, parent.first), parent.tier)
        return takewhile(lambda entry: entry.last <= parent.last, entries)

    def summary(self, entry: LateEntry) -> Summary | None:
        """Return an entry's summary, if it has an intact one. Its only row is for channel 0."""
        with suppress(ChecksumError):
            if record := self.get(key := self.summary_key(entry)):
                return Summary(key, record)
        return None

    def copy_bytes(self) -> int:
        """Return the size of all sorted copies, as far as their entries are intact."""
        total = 0
        with suppress(Damaged):
            for layer in self.layers():
                total += sum(entry.copy_bytes for entry in self.forward(layer, START))
        return total

    def holds(self, entry: LateEntry) -> bool:
        return next(self.forward(entry.layer, entry.last), None) == entry

    def copy_key(self, entry: LateEntry) -> bytes:
        return _COPIES + self._owner + _packed(entry.last)

    def summary_key(self, entry: LateEntry) -> bytes:
        return _SUMMARIES + self._owner + _packed(entry.last) + bytes([entry.tier])

    def get(self, key: bytes) -> Buffer:
        return self._records.get(key)

    def packed_summary(self, entry: LateEntry, samples: FramedSamples) -> bytes:
        """Return the record of a fragment's summary, or b"" if it gets no cells."""
        group = summarize_channel(samples.timing, samples.column)
        return pack_summary(self.summary_key(entry), samples.nbytes, [group]) if group else b""

    def damaged(self) -> Damaged:
        return Damaged(
            f"the sorted order of the late samples of {self._title!r} is damaged;"
            " `rbnb archive rebuild` mends it"
        )

    def _height(self) -> int:
        """Return the highest tier that any layer has."""
        last = self._entry(self._records.key_before(self._entry_key(2**32 - 1, START)))
        return last.tier if last else 0

    def _entry_key(self, layer: int, key: Key) -> bytes:
        return self._prefix + _LAYER.pack(layer) + _packed(key)

    def _seek(self, layer: int, key: Key) -> LateEntry | None:
        """Return the first entry from this layer and key on.

        A damaged key can lead a seek astray, so the entry before is checked too.
        """
        sought = self._entry_key(layer, key)
        self._entry(self._records.key_before(sought))
        if (found := self._records.key_from(sought)) and found < sought:
            raise self.damaged()
        return self._entry(found)

    def _entry(self, key: bytes) -> LateEntry | None:
        """Read the entry with this key, or return None if the key is of another kind of record."""
        if len(key) != _ENTRY_KEY_BYTES or not (key[:1] == _ENTRIES or key[1:9] == self._owner):
            return None
        try:
            payload = doubled.payload_of(key, self._records.get(key))
        except ChecksumError:
            raise self.damaged() from None
        if not key.startswith(self._prefix):
            return None
        (layer,), (time, frame) = _LAYER.unpack_from(key, 9), _KEY.unpack_from(key, 13)
        first_time, first_frame, *rest = _PAYLOAD.unpack(payload)
        return LateEntry((first_time, first_frame), (time - 2**63, frame), *rest)._replace(
            layer=layer
        )


class LateIndexWriter(LateIndex):
    """Adds and removes the fragments of one channel."""

    _records: WritableKeyValues

    def __init__(self, records: WritableKeyValues, ring: int, channel: int, title: str) -> None:
        # This only narrows the type of `records`.
        super().__init__(records, ring, channel, title)

    def add_block(self, block: Block) -> None:
        """Add the fragment for a newly sealed block, which has only this channel's late samples."""
        samples = FramedSamples.of(block)
        assert samples
        entry = LateEntry.of(samples)
        self.add(entry, self.packed_summary(entry, samples) if entry.is_sorted else b"")

    def add(self, entry: LateEntry, summary: bytes = b"", copy: bytes = b"") -> None:
        """Put a fragment in the lowest layer that has room for it.

        One that is not sorted stays out of layer 0, since consolidation starts from the others.
        """
        layer = next(each for each in count(not entry.is_sorted) if self._fits(each, entry))
        self._remove_parents(entry := entry._replace(layer=layer))
        self.put(entry, summary, copy)

    def put(self, entry: LateEntry, summary: bytes, copy: bytes = b"") -> None:
        """Write an entry in its own layer, with those of its records that are given."""
        for key, record in (self.summary_key(entry), summary), (self.copy_key(entry), copy):
            if record:
                self._records.put(key, record)
        key = self._entry_key(entry.layer, entry.last)
        self._records.put(key, doubled.doubled(key, _PAYLOAD.pack(*entry.first, *entry[2:-1])))

    def move_down(self, entry: LateEntry) -> None:
        """Move a fragment to the lowest layer that has room for it."""
        self._remove_parents(entry)
        self._records.delete(self._entry_key(entry.layer, entry.last))
        self.add(entry)

    def remove(self, entry: LateEntry) -> None:
        self._records.delete(self._entry_key(entry.layer, entry.last))
        self._records.delete(self.summary_key(entry))
        if not entry.tier:
            self._records.delete(self.copy_key(entry))
            self._remove_parents(entry)

    def _remove_parents(self, entry: LateEntry) -> None:
        try:
            for tier in range(1, self._height() + 1):
                for parent in [
                    *self.overlapping(entry.layer + tier * _TIER, entry.first, entry.last)
                ]:
                    self.remove(parent)
        except Damaged:  # no stale parent may stay, so delete them all
            while (key := self._records.key_from(self._entry_key(_TIER, START))).startswith(
                self._prefix
            ):
                self._records.delete(key)

    def _fits(self, layer: int, entry: LateEntry) -> bool:
        try:
            return not any(self.overlapping(layer, entry.first, entry.last))
        except Damaged:  # damage must not stop new frames, so try the next layer
            return not self._records.key_from(sought := self._entry_key(layer, START)).startswith(
                sought[: -_KEY.size]
            )


def _packed(key: Key) -> bytes:
    return _KEY.pack(min(max(key[0], MIN_TIME - 1), MAX_TIME + 1) + 2**63, key[1])
