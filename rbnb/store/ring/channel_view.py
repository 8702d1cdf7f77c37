"""`ChannelView`: reads one channel by time, through all its layers, without what is hidden."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from itertools import chain, takewhile
from typing import NamedTuple

from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Timing
from rbnb.model.window import Span, overlaps
from rbnb.store.damage import ChecksumError, DamagedFrames
from rbnb.store.key_values import KeyValues
from rbnb.store.layers.fragment import Fragment, Layer, LoneFragment
from rbnb.store.layers.late_index import START, LateEntry, LateIndex
from rbnb.store.layers.samples import FramedSamples, Key, merged
from rbnb.store.layers.sorted_copy import CopyReader
from rbnb.store.ring.cache import BlockSource
from rbnb.store.ring.dropped import DroppedSamples, TimeRange, ranges_of
from rbnb.store.ring.hidden import Mask
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import LATE_MARK
from rbnb.store.summary.tree import SummaryTree


class Scope(NamedTuple):
    """Which samples a view shows: those of the frames `first` up to `end` that `mask` leaves."""

    first: int
    end: int
    mask: Mask | None


class ChannelView:
    """One channel of a ring, by time. It is the `ChannelHistory` that the window rules use."""

    def __init__(
        self, ring: Ring, sources: list[BlockSource], records: KeyValues, name: str
    ) -> None:
        self.ring = ring
        self.name = name
        self.number = ring.catalog.numbers[name]
        self.channel = ring.catalog.channels[name]
        self.extent = ring.catalog.extents.get(name)
        self.scope = Scope(ring.first, ring.end, ring.hidden.mask(self.number))
        self._sources = sources
        self._records = records
        self._column = ring.catalog.stored_names[self.number]

    def scoped(self, scope: Scope) -> "ChannelView":
        """Return a view with another scope. Frames that have expired stay left out."""
        if scope[:2] == self.scope[:2] and scope.mask is self.scope.mask:
            return self
        view = copy(self)
        view.scope = scope._replace(first=max(scope.first, self.ring.first))
        vars(view).pop("newest", None)
        return view

    def since(self, frame: int) -> "ChannelView":
        """Return a view of only the frames from this one on."""
        return self.scoped(self.scope._replace(first=frame))

    def narrowed(self, span: Span) -> "ChannelView":
        """Return a view without the oldest frames, as far as they have nothing in this span.

        A replacement or a backfill may lie among dropped samples. A long read of it uses this view,
        so that it does not fail each time the ring drops an older frame.
        """
        if not self.holds_late or span.single or span.low > span.high:
            return self
        key, high = (span.low, 0), span.high
        first = next(self.in_order.forward(key), None)
        fragments = [*filter(None, [first]), *self.tail_fragments()]
        frames = [each.first_frame for each in fragments if each.first_time <= high]
        for layer in self.late_layers:
            entries = self.late_index.outline(layer, key)
            within = takewhile(lambda entry: entry.first[0] <= high, entries)
            frames += [each.first_frame for each in within if each.last_frame >= self.scope.first]
        return self.since(max(min(frames, default=self.scope.end), self.scope.first))

    def with_hidden(self) -> "ChannelView":
        return self.scoped(self.scope._replace(mask=None))

    @property
    def holds_samples(self) -> bool:
        return self.extent is not None and self.extent.last_frame >= self.scope.first

    @property
    def holds_late(self) -> bool:
        return self.ring.catalog.late.get(self.name, -1) >= self.scope.first

    @property
    def samples(self) -> int:
        """How many samples of the channel the ring holds, hidden ones too."""
        return self.extent.samples - self._expired[0] if self.extent else 0

    @cached_property
    def newest(self) -> int | None:
        """The time of its newest visible sample or, if there is none, of the newest it has had."""
        if self.extent is None:
            dropped = self.ring.catalog.dropped.get(self.name)
            return dropped.last_time if dropped else None
        visible = self.last_until(MAX_TIME)
        return self.extent.last_time if visible is None else visible

    @property
    def oldest_stored(self) -> int | None:
        """The time of its first sample in any fragment. That may have expired, or be hidden."""
        firsts = (next(layer.forward(START), None) for layer in self.layers())
        return min((fragment.first_time for fragment in firsts if fragment), default=None)

    @property
    def dropped_samples(self) -> DroppedSamples | None:
        """The channel's dropped samples, including the expired ones in the ring's oldest block."""
        return self._expired[1]

    @property
    def dropped_times(self) -> list[TimeRange]:
        return self.dropped_samples.ranges if self.dropped_samples else []

    def has_dropped_from(self, frame: int) -> bool:
        """Return whether the ring has dropped any of its samples in this frame or a later one."""
        return (
            self.ring.first > frame
            and self.dropped_samples is not None
            and self.dropped_samples.last_frame >= frame
        )

    def has_lost(self, key: Key, high: int) -> bool:
        """Return whether samples from this key up to the time `high` may have been dropped.

        Ask only after the ring has dropped samples of the channel that were in a reader's scope.
        """
        (time, frame), dropped = key, self.dropped_times
        if not dropped or self.ring.first >= self.scope.end:  # as after a clear
            return True
        at_key = overlaps(dropped, time, time) and self.has_dropped_from(frame)
        return at_key or overlaps(dropped, time + 1, high)

    def channel_in(self, span: Span) -> Channel:
        """Return the channel with the metadata of the samples in this span."""
        if not self.channel.history or span.low > span.high:
            return self.channel.during(MAX_TIME, MAX_TIME)
        last = self.last_until(span.high)
        if last is None or last < span.low:
            return self.channel.during(span.high, span.high)
        first = last if span.single else self.first_from(span.low)
        return self.channel.of_samples(last if first is None else first, last, self.first_from)

    def first_from(self, time: int, until: int = MAX_TIME) -> int | None:
        layers = (self.layer_samples(layer, (time, 0), until) for layer in self.layers())
        firsts = (samples.timing.first for layer in layers if (samples := next(layer, None)))
        return min((first for first in firsts if first <= until), default=None)

    def last_until(self, time: int) -> int | None:
        if self.extent and self.extent.last_time <= time and self._shows_newest():
            return self.extent.last_time
        found = self.sample_until(time)
        return found.timing.first if found else None

    def sample_until(self, time: int = MAX_TIME) -> FramedSamples | None:
        """Return the last sample at or before this time."""
        found: FramedSamples | None = None
        for layer in self.layers() if self.holds_samples else ():
            for fragment in layer.backward(time):
                if found and fragment.last_time < found.timing.first:
                    break
                if parts := [*self.read(fragment, MIN_TIME, time)]:
                    last = parts[-1].slice(len(parts[-1]) - 1, len(parts[-1]))
                    found = last if found is None or last.key(0) > found.key(0) else found
                    break
        return found

    def sample_within(self, low: int, high: int) -> FramedSamples | None:
        """Return the last sample whose time is from `low` to `high`."""
        found = self.sample_until(high)
        return found if found and found.timing.first >= low else None

    def first_frame_from(self, time: int) -> int:
        """Return the first frame with a sample at or after this time, or else the ring's end."""
        frame = self.ring.end
        for layer in self.layers():
            for fragment in layer.forward((time, 0)):
                if fragment.first_frame < frame:
                    parts = self.read(fragment, time, MAX_TIME)
                    frame = min([frame, *(part.frame_limits()[0] for part in parts)])
                elif isinstance(layer, _InOrder):
                    break
        return frame

    def samples_from(self, key: Key, high: int) -> Iterator[FramedSamples]:
        """Yield the samples in order, from this key up to the time `high`.

        The samples with one key come together. A few later ones may follow at the end, from which
        a reader can tell that it has got them all.
        """
        return merged([self.layer_samples(layer, key, high) for layer in self.layers()])

    def layer_samples(self, layer: Layer, key: Key, high: int) -> Iterator[FramedSamples]:
        """Do `samples_from` for one layer."""
        for fragment in layer.forward(key):
            if fragment.first_time > high:
                return
            for samples in self.read(fragment, key[0], high, beyond=1):
                start = samples.count_before(key) if key[1] and fragment.first_time <= key[0] else 0
                if start < len(samples):
                    yield samples.slice(start, len(samples))

    def read(
        self, fragment: Fragment, low: int, high: int, beyond: int = 0
    ) -> Iterator[FramedSamples]:
        """Yield a fragment's visible samples from `low` to `high`, in order.

        Up to `beyond` later samples follow them.
        """
        first, end, mask = self.scope
        if mask:
            all_hidden, none_hidden = mask.bounds(fragment.first_time, fragment.last_time)
            first = max(first, all_hidden)
            mask = mask if none_hidden > max(first, fragment.first_frame) else None
        if fragment.last_frame < first or fragment.first_frame >= end:
            return
        samples = fragment.read(first, end)
        if samples and mask and not samples.timing.is_sorted:
            # Hiding comes first, since sorting would break up runs that overlap hidden ones.
            samples, mask = _visible(samples, mask), None
        if samples is None:
            return
        samples = samples.sorted() if self.holds_late else samples
        timing = samples.timing
        start = timing.count_before(low) if fragment.first_time < low else 0
        stop = timing.count_before(high + 1) + beyond if fragment.last_time > high else timing.count
        if start < (stop := min(stop, timing.count)):
            samples = samples.slice(start, stop)
            for part in samples.split() if mask or self.holds_late else [samples]:
                if visible := _visible(part, mask) if mask else part:
                    yield visible

    def is_whole(self, first_time: int, last_time: int, first_frame: int) -> bool:
        """Return whether nothing is hidden between these times, from this frame on."""
        mask = self.scope.mask
        return mask is None or mask.bounds(first_time, last_time)[1] <= first_frame

    @property
    def in_order(self) -> Layer:
        """The layer of the samples that were not late."""
        return _InOrder(self._sources, self._column)

    @property
    def tree(self) -> SummaryTree:
        """The summaries of that layer."""
        return SummaryTree(self._records, self.ring.number)

    @cached_property
    def late_index(self) -> LateIndex:
        title = f"{self.ring.name}/{self.name}"
        return LateIndex(self._records, self.ring.number, self.number, title)

    def layers(self) -> list[Layer]:
        """Return all layers. Each block of the tail that has late samples is one of its own."""
        if not self.holds_late:
            return [self.in_order]
        indexed = (_Late(self, number) for number in self.late_layers)
        return [self.in_order, *indexed, *map(LoneFragment, self.tail_fragments())]

    def tail_fragments(self) -> list[Fragment]:
        return self.ring.cache.tail_fragments(LATE_MARK + self._column)

    @cached_property
    def late_layers(self) -> list[int]:
        # These are only numbers, since the layers refer to the view. Caching them would make a
        # cycle, which would keep the transaction, and its slot in LMDB's table of readers, until
        # the next collection.
        return self.late_index.layers()

    def late_fragment(self, entry: LateEntry) -> Fragment:
        """Return the fragment that an entry of the late index describes."""
        index = self.late_index

        def in_block() -> Fragment:
            source = self._sources[-1 if entry.first_frame >= self.ring.cache.first else 0]
            if fragment := source.late_fragment(LATE_MARK + self._column, entry.first_frame):
                return fragment
            raise index.damaged()

        def in_copy() -> CopyReader:
            return CopyReader(key := index.copy_key(entry), index.get(key))

        def read(first: int, end: int) -> FramedSamples | None:
            if not entry.copy_bytes:
                return in_block().read(first, end)
            try:
                samples = in_copy().samples(self._column, self.channel.type)
            except ChecksumError:
                raise index.damaged() from None
            if first <= entry.first_frame and entry.last_frame < end:
                return samples
            return samples.keep((first <= (frames := samples.frames())) & (frames < end))

        def read_timing() -> Timing:
            try:
                return in_copy().timing() if entry.copy_bytes else in_block().read_timing()
            except ChecksumError:
                raise index.damaged() from None

        frames = entry.first_frame, entry.last_frame
        return Fragment(entry.first[0], entry.last[0], *frames, read, read_timing)

    def _shows_newest(self) -> bool:
        """Return whether the catalog alone shows that the newest sample is held and visible."""
        assert self.extent
        (first, end, _), (_, time, last_frame) = self.scope, self.extent
        if not (first <= last_frame < end and self.is_whole(time, time, first)):
            return False
        if not self.holds_late:
            return True
        return first == self.ring.first and not overlaps(self.dropped_times, time, time)

    @cached_property
    def _expired(self) -> tuple[int, DroppedSamples | None]:
        """The count of its expired samples in the oldest block, and the `dropped_samples`."""
        ring, count = self.ring, 0
        dropped = ring.catalog.dropped.get(self.name)
        if ring.floor == ring.first:
            return count, dropped
        has_gaps = self.name in ring.catalog.late or bool(dropped and dropped.gaps)
        try:
            fragments = [next(self.in_order.forward(START), None)]
            if self.name in ring.catalog.late:
                fragments.append(
                    self._sources[0].late_fragment(LATE_MARK + self._column, ring.floor)
                )
            for fragment in fragments:
                if (
                    fragment
                    and fragment.first_frame < ring.first
                    and (gone := fragment.read(0, ring.first))
                ):
                    timing, before = gone.timing, dropped or DroppedSamples()
                    frame = int(gone.frames(len(gone) - 1)[0])
                    if has_gaps:
                        dropped = before.adding(ranges_of(timing), frame)
                    else:
                        dropped = before.widened(timing.first, timing.last, frame)
                    count += timing.count
        except Damaged as damage:  # a read that needs those frames will say so
            known = damage if isinstance(damage, DamagedFrames) else None
            time = known.times[0] if known and known.times else MIN_TIME
            dropped = (dropped or DroppedSamples()).adding([(time, time)], ring.first - 1)
        return count, dropped


class _InOrder(NamedTuple):
    """The `Layer` of the samples that were not late: a column of the archive, then of the cache."""

    sources: list[BlockSource]
    column: str

    def forward(self, key: Key) -> Iterator[Fragment]:
        return chain.from_iterable(source.forward(self.column, key) for source in self.sources)

    def backward(self, time: int) -> Iterator[Fragment]:
        return chain.from_iterable(each.backward(self.column, time) for each in self.sources[::-1])


class _Late(NamedTuple):
    """One `Layer` of a channel's late index."""

    view: ChannelView
    number: int

    def forward(self, key: Key) -> Iterator[Fragment]:
        return map(self.view.late_fragment, self.view.late_index.forward(self.number, key))

    def backward(self, time: int) -> Iterator[Fragment]:
        return map(self.view.late_fragment, self.view.late_index.backward(self.number, time))


def _visible(samples: FramedSamples, mask: Mask) -> FramedSamples | None:
    return samples.keep(mask.visible(samples.timing.times, samples.frames()))
