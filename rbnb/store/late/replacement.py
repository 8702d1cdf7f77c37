"""Working out what replacing frames must hide, in as few spans as possible.

Each frame hides what its channel holds from the frame's first time to its last. A frame needs no
span if nothing is held there, and is a repeat if just its own samples are visible there. Neighbours
share one span if nothing is held between them. So rewriting a stretch row by row, or sending it
again, leaves few spans or none.
"""

from typing import NamedTuple

import numpy as np

from rbnb.model.column import Column
from rbnb.model.errors import Damaged
from rbnb.model.times import Int64s
from rbnb.store.late.comparison import Bools, matches
from rbnb.store.late.lookup import fragments_near
from rbnb.store.late.search import Search
from rbnb.store.layers.fragment import Fragment
from rbnb.store.layers.samples import FramedSamples
from rbnb.store.ring.channel_view import ChannelView


class Replacement(NamedTuple):
    """The outcome for one channel's frames."""

    spans: list[tuple[int, int, int]]  # a first time, a last time, and the first frame not to hide
    unchanged: Int64s  # the frames that are repeats
    replacing: Int64s  # the frames for which the spans are made


def replacement(
    view: ChannelView,
    frames: Int64s,
    search: Search,
    times: Int64s,
    column: Column,
    converts: bool,
) -> Replacement:
    """Compare replacing frames with a channel.

    The frames are given by their numbers in the block, and the search from their first to their
    last times. `times` and `column` are all their samples, sorted. If they are in another unit,
    `converts` is true, and none of them is a repeat.
    """
    order = search.lows.argsort(kind="stable")
    frames, lows, highs = frames[order], search.lows[order], search.highs[order]
    overlaps = lows[1:] <= np.maximum.accumulate(highs)[:-1]
    tangled = np.append(overlaps, False) | np.append(False, overlaps)
    # Frames that overlap each other are rare. Each simply gets a span, up to its own number.
    spans = [*zip(*(each[tangled].tolist() for each in (lows, highs, frames)), strict=True)]
    replacing = frames[tangled]
    surveyed = search.may_hold[order] & ~tangled
    frames, lows, highs = frames[surveyed], lows[surveyed], highs[surveyed]
    if not len(frames):
        return Replacement(spans, frames, replacing)
    survey = _Survey(view, lows, highs, times, column)
    for count in survey.missed:
        search.missed(count)
    unchanged = survey.unchanged() & (not converts)
    hiding = np.flatnonzero(survey.holds & ~unchanged)
    # Two frames cannot share a span if anything that must stay visible lies between them.
    obstacles = (survey.holds_before.astype(np.int64) + unchanged).cumsum()[hiding]
    for group in np.split(hiding, np.flatnonzero(np.diff(obstacles)) + 1) if len(hiding) else ():
        spans.append((int(lows[group[0]]), int(highs[group[-1]]), 0))
    return Replacement(spans, frames[unchanged], np.append(replacing, frames[hiding]))


class _Survey:
    """What a channel holds within and between some frames, whose times rise and do not overlap."""

    def __init__(
        self, view: ChannelView, lows: Int64s, highs: Int64s, times: Int64s, column: Column
    ) -> None:
        self._lows, self._highs, self._times, self._column = lows, highs, times, column
        # For each frame: whether any sample is held within it, or between it and the one before.
        self.holds, self.holds_before = np.zeros(len(lows), bool), np.zeros(len(lows), bool)
        self._visible = np.zeros(len(lows), np.int64)  # how many samples are visible within each
        self._differs = np.zeros(len(lows), bool)  # whether one of those is not in the frame
        self._is_stored = np.zeros(len(times), bool)  # for each new sample
        self._shared_times = times[1:][times[1:] == times[:-1]]  # those of several new samples
        self._at_shared_times = list[FramedSamples]()  # the visible samples there
        self.missed = list[int]()  # the sizes of the fragments that had no sample within a frame
        # The newest come first, so that those which they have replaced can be passed over.
        near = sorted(fragments_near(view, lows, highs), key=lambda each: -each[0].last_frame)
        for fragment, touches in near:
            if not touches:
                self.holds_before[highs.searchsorted(fragment.first_time)] = True
                continue
            if self._adds_nothing(view, fragment):
                continue
            try:
                self._note(view, fragment)
            except Damaged:  # assume that it has samples wherever it could
                first, last = highs.searchsorted([fragment.first_time, fragment.last_time])
                for flags in (self.holds, self.holds_before, self._differs):
                    flags[first : last + 1] = True

    def unchanged(self) -> Bools:
        """Return for each frame whether just its own samples are visible within it."""
        starts, stops = (
            self._times.searchsorted(self._lows),
            self._times.searchsorted(self._highs, "right"),
        )
        if self._at_shared_times:
            joined = FramedSamples.join(self._at_shared_times)
            self._compare_in_order(joined.take(joined.order()))
        stored = np.append(0, self._is_stored.cumsum())
        is_stored = stored[stops] - stored[starts] == stops - starts
        return np.asarray(is_stored & ~self._differs & (self._visible == stops - starts))

    def _compare_in_order(self, stored: FramedSamples) -> None:
        """Count a sample that shares its time as stored only if its place there is the same."""
        times, stored_times = self._times, stored.timing.times
        ranks = np.arange(len(stored)) - stored_times.searchsorted(stored_times)
        # Each stored sample is paired with a new one, whose index then stands in for their time.
        partners = times.searchsorted(stored_times) + ranks
        paired = np.flatnonzero(partners < times.searchsorted(stored_times, "right"))
        own = np.flatnonzero(np.isin(times, self._shared_times))
        theirs = partners[paired], stored.column.take(paired)
        self._is_stored[own] = matches(own, self._column.take(own), *theirs)[0]

    def _adds_nothing(self, view: ChannelView, fragment: Fragment) -> bool:
        """Return whether a fragment is hidden here, and lies where samples are known to be held."""
        if not (mask := view.scope.mask):
            return False
        lows, highs = self._lows, self._highs
        low, high = max(fragment.first_time, int(lows[0])), min(fragment.last_time, int(highs[-1]))
        start, stop = int(highs.searchsorted(low)), int(lows.searchsorted(high, "right"))
        known = self.holds[start:stop].all() and self.holds_before[max(start, 1) : stop + 1].all()
        return bool(known) and fragment.last_frame < mask.bounds(low, high)[0]

    def _note(self, view: ChannelView, fragment: Fragment) -> None:
        lows, highs, times = self._lows, self._highs, self._times
        low, high = int(lows[0]), int(highs[-1])
        held = [*view.with_hidden().read(fragment, low, high)]
        for samples in held:
            places, is_within = self._places(samples.timing.times)
            self.holds[places[is_within]] = self.holds_before[places[~is_within]] = True
            self.missed += [] if is_within.any() else [len(samples)]
        for samples in view.read(fragment, low, high) if view.scope.mask else held:
            places, is_within = self._places(stored_times := samples.timing.times)
            np.add.at(self._visible, places[is_within], 1)
            start, stop = (
                times.searchsorted(stored_times[0]),
                times.searchsorted(stored_times[-1], "right"),
            )
            if start < stop:
                new = times[start:stop], self._column.slice(int(start), int(stop))
                is_stored, is_new = matches(*new, stored_times, samples.column)
                self._is_stored[start:stop] |= is_stored
                is_within &= ~is_new
            self._differs[places[is_within]] = True
            if len(self._shared_times):
                shared = samples.keep(np.isin(stored_times, self._shared_times))
                self._at_shared_times += [shared] if shared else []

    def _places(self, times: Int64s) -> tuple[Int64s, Bools]:
        """Return for each time the first frame that reaches it, and whether it lies within that."""
        places = self._highs.searchsorted(times)
        return places, self._lows[places] <= times
