"""`SampleIndex`: the times of some channels' samples, sorted in memory, with or without values.

One without values tells where the ring holds nothing. It serves all channels that arrive together,
since they mostly have the same times. One with values tells which samples one channel has.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbnb.model.column import Column
from rbnb.model.times import Int64s
from rbnb.model.timing import Timing
from rbnb.store.late.comparison import Bools, sample_digests
from rbnb.store.late.lookup import fragments_near
from rbnb.store.layers.samples import FramedSamples
from rbnb.store.ring.view import RingView

_MAX_MERGED = 1 << 23  # larger parts are not merged, which would take a long pause and much memory
_READ_BYTES = 8 << 20  # of frames, at once


class SampleIndex(NamedTuple):
    """An immutable index of the samples from `low` to `high`, in the frames `first` up to `end`.

    It has the hidden ones too, and keeps those that expire.
    """

    has_values: bool
    low: int
    high: int
    first: int = 0
    end: int = 0
    received_bytes: int = 0  # the ring's count at `end`
    # The first row of each part has sorted keys. These are times or, with values, the samples'
    # digests. Then two more rows have their times and their frames.
    parts: tuple[Int64s, ...] = ()

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    def filled(
        self, view: RingView, names: Sequence[str], max_samples: int, max_bytes: int
    ) -> "SampleIndex | None":
        """Read some channels into an empty index. Return None if that would pass either limit."""
        ring, bounds = view.ring, np.array([[self.low], [self.high]])
        fragments = []
        for channel in map(view.channel, names):
            for fragment, _ in fragments_near(channel, *bounds):
                fragments.append((fragment, count := fragment.read_timing().count))
                if (max_samples := max_samples - count) < 0:
                    return None
        index = self._replace(first=ring.first, end=ring.end, received_bytes=ring.received_bytes)
        for fragment, count in fragments:
            if index.nbytes + count * (24 if self.has_values else 8) > max_bytes:
                return None
            if self.has_values:
                index = index._with_samples(fragment.read(ring.first, ring.end))
            else:
                index = index._with_times(fragment.read_timing())
        return index

    def caught_up(self, view: RingView, names: Sequence[str]) -> "SampleIndex | None":
        """Add the frames that have come since. Return None if it had better be built anew."""
        ring, index = view.ring, self
        unseen = ring.received_bytes - self.received_bytes
        if ring.first < self.first or ring.end < self.end:  # a cluster's replica has started over
            return None
        if unseen > self.nbytes * len(ring.catalog.channels) + _READ_BYTES:
            return None
        frame = max(self.end, ring.first)
        while frame < ring.end:
            block = view.read(frame, ring.end, _READ_BYTES, frozenset(names))
            if self.has_values:
                index = index._with_samples(FramedSamples.of(block))
            else:
                for track in block.tracks:
                    index = index._with_times(track.timing)
            frame = block.end
        return index._replace(end=ring.end, received_bytes=ring.received_bytes)

    def has_keys(self, lows: Int64s, highs: Int64s) -> Bools:
        """Return for each range, which includes both its ends, whether a key lies in it."""
        found = np.zeros(len(lows), bool)
        for keys, *_ in self.parts:
            nearest = keys.take(keys.searchsorted(lows), mode="clip")
            found |= (lows <= nearest) & (nearest <= highs)
        return found

    def has_samples(self, times: Int64s, column: Column, first: int) -> tuple[Bools, Bools]:
        """Return for each sample whether one like it may be held, and whether it certainly is.

        `first` is the ring's first frame now.
        """
        digests = sample_digests(times, column)
        order = digests.argsort()  # searching is several times as fast in order
        digests, times = digests[order], times[order]
        found = np.zeros((2, len(times)), bool)
        for part in self.parts:
            places = part[0].searchsorted(digests, "right") - 1
            keys, own_times, frames = part.take(places, axis=1, mode="clip")
            is_alike = (keys == digests) & (own_times == times)
            is_held = is_alike & (frames >= first)
            # Another entry with the same digest may be the one that is held.
            has_twin = (places > 0) & (part[0].take(places - 1, mode="clip") == digests)
            found |= is_held | has_twin, is_held
        found[:, order] = found.copy()
        return found[0], found[1]

    def _with_times(self, timing: Timing) -> "SampleIndex":
        """Add times, except those that another channel has brought already."""
        times = timing.times
        times = np.sort(times[(self.low <= times) & (times <= self.high)])
        return self._with_part(times[np.newaxis, ~self.has_keys(times, times)])

    def _with_samples(self, samples: FramedSamples | None) -> "SampleIndex":
        if samples is None:
            return self
        times = samples.timing.times
        new = np.stack([sample_digests(times, samples.column), times, samples.frames()])
        new = new.compress((self.low <= times) & (times <= self.high), axis=1)
        return self._with_part(new.take(new[0].argsort(), axis=1))

    def _with_part(self, new: Int64s) -> "SampleIndex":
        """Add a part. Those of like size are merged, so there are few, and copying stays cheap."""
        if not new.size:
            return self
        parts = [*self.parts]
        while parts and parts[-1].size <= min(2 * new.size, _MAX_MERGED - new.size):
            new = np.concatenate([parts.pop(), new], axis=1)
            new = new.take(new[0].argsort(kind="stable"), axis=1)  # quick for two sorted halves
        return self._replace(parts=(*parts, new))
