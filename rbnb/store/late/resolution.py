"""Resolving new frames: leaving out repeats, and working out what to hide and to relabel."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rbnb.model.block import REPLACEMENT, Block, Track
from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged
from rbnb.model.frame_layout import as_array
from rbnb.model.times import Int64s
from rbnb.store.late.comparison import Bools, in_earlier_frame
from rbnb.store.late.index_cache import IndexCache
from rbnb.store.late.labels import other_unit, relabelled
from rbnb.store.late.lookup import fragments_near, has_time_in
from rbnb.store.late.policy import LateMode, LatePolicy
from rbnb.store.late.repeats import stored_already
from rbnb.store.late.replacement import replacement
from rbnb.store.late.search import Search
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.ring.hidden import HiddenRange
from rbnb.store.ring.metadata import Period
from rbnb.store.ring.stored_form import by_newest_time
from rbnb.store.ring.view import RingView


class Resolution(NamedTuple):
    """What to store."""

    block: Block | None  # without its repeats, and None if it had nothing else
    repeats: int
    hidden: list[HiddenRange]
    described: list[tuple[str, Channel, Period]]


def resolve(
    block: Block,
    policy: LatePolicy,
    view: RingView,
    indexes: IndexCache,
    copied: Sequence[HiddenRange],
) -> Resolution:
    """Resolve a block whose frames are each sorted.

    `copied` is what a mirror hides with it. The ring must have those spans, and the channels.
    """
    tracks, repeats, catalog = list[Track](), 0, view.ring.catalog
    replacing = block.flagged(REPLACEMENT)  # the comparisons add to this
    spans: dict[tuple[int, int, int], list[str]] = {}
    for whole in block.tracks:
        for newest, track in by_newest_time(whole, catalog):
            # Channels stay together if they keep the same samples, as they usually do.
            groups: dict[bytes, tuple[Bools, list[str]]] = {}
            strictly = policy.compares_newest([track], catalog)
            search = partial(Search, indexes, view, track.names)
            comparison = _Comparison(
                track, newest, policy.mode, replacing, search, strictly=strictly
            )
            for name in track.names:
                unit = policy.declared[name].unit if name in policy.declared else None
                is_repeat, own_spans = comparison.compare(view.channel(name), unit)
                groups.setdefault(np.packbits(is_repeat).tobytes(), (is_repeat, []))[1].append(name)
                for span in own_spans:
                    spans.setdefault(span, []).append(name)
            for is_repeat, names in groups.values():
                repeats += int(is_repeat.sum()) * len(names)
                kept = (track.select(names) if len(groups) > 1 else track).keep(~is_repeat)
                tracks += [kept] if kept else []
    if not tracks:
        return Resolution(None, repeats, [each._replace(before=0) for each in copied], [])
    block = block.with_tracks(tracks) if repeats else block
    if spans:
        flags = replacing * np.uint8(REPLACEMENT)
        block = block.with_flags(flags if block.flags is None else flags | block.flags)
    hidden = [*copied, *(HiddenRange(names, *place) for place, names in spans.items())]
    if hidden and repeats:  # a frame of only repeats is not stored, so the later ones move up
        filled = np.asarray(block.filled_frames())
        hidden = [each._replace(before=int(filled.searchsorted(each.before))) for each in hidden]
    return Resolution(block.compacted(), repeats, hidden, relabelled(block, policy, view))


class _Comparison:
    """Compares the channels of one new track with the ring. They all have the same newest time."""

    def __init__(
        self,
        track: Track,
        newest: int,
        mode: LateMode,
        replacing: Bools,
        search: Callable[[Int64s, Int64s], Search],
        *,
        strictly: bool,
    ) -> None:
        self._begin_search = search
        self._track, self._mode, self._replacing = track, mode, replacing
        self._places = Block(0, 0, [track]).places
        self._lows, self._highs = track.frame_times()
        self._overlaps = bool((self._lows[1:] <= self._highs[:-1]).any())  # or goes back
        # For each frame, the latest time that the ring and the frames before it have.
        reached = np.maximum.accumulate(np.append(newest, self._highs[:-1]))
        self._may_repeat = self._lows <= reached if strictly else self._lows < reached
        if mode is LateMode.COPY:
            self._may_repeat &= ~replacing[as_array(track.layout.frames)]

    def compare(
        self, view: ChannelView, unit: str | None
    ) -> tuple[Bools, Sequence[tuple[int, int, int]]]:
        """Return for each sample of a channel whether it is a repeat, and the spans to hide.

        `unit` is the one that the session has declared. Equal numbers in another unit are replaced.
        """
        if not self._may_repeat.any() or self._fills_gap(view):
            return np.zeros(self._track.timing.count, bool), ()
        (_, whole, row), (order, times, frames) = self._places[view.name], self._sorted
        column = whole.pick(row, view.name)
        column = column if order is None else column.take(order)
        layout = self._track.layout
        if self._mode is LateMode.REPLACE:
            numbers = as_array(layout.frames)
            converts = other_unit(view, unit, Period(*self._track.timing.limits))
            found = replacement(view, numbers, self._search, times, column, bool(converts))
            self._replacing[found.replacing] = True
            return np.isin(numbers, found.unchanged).repeat(layout.counts), found.spans
        if self._mode is LateMode.COPY:
            is_repeat = stored_already(view, column, self._search)
        else:
            is_repeat = stored_already(view.with_hidden(), column, self._search)
            is_repeat |= in_earlier_frame(times, column, frames)
        if order is not None:
            is_repeat[order] = is_repeat.copy()
        return is_repeat & self._may_repeat.repeat(layout.counts), ()

    def _fills_gap(self, view: ChannelView) -> bool:
        """Return whether the frames are in order, and nothing is held among them.

        That is the usual backfill, whose samples then need not be looked at.
        """
        if not self._overlaps:
            with suppress(Damaged):
                whole = self._lows[:1], self._highs[-1:]
                near = fragments_near(view, *whole)
                return not any(has_time_in(each.read_timing(), *whole) for each, _ in near)
        return False

    @cached_property
    def _search(self) -> Search:
        """The search for what a frame would replace, or else for each of the sorted samples."""
        if self._mode is LateMode.REPLACE:
            return self._begin_search(self._lows, self._highs)
        _, times, _ = self._sorted
        return self._begin_search(times, times)

    @cached_property
    def _sorted(self) -> tuple[Int64s | None, Int64s, Int64s]:
        """The indices that sort the samples, if they need it, and their sorted times and frames."""
        times, frames = self._track.timing.times, self._track.layout.sample_frames()
        if self._track.timing.is_sorted:
            return None, times, frames
        order = times.argsort(kind="stable")
        return order, times[order], frames[order]
