"""Compares the frames of files with what a ring holds at their times, and chooses what to store.

The ring is read one frame's time after another, and in chunks, so neither side need fit in memory.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rbnb.importer.file_group import FileGroup
from rbnb.importer.repeats import (
    Bools,
    between,
    count_repeats,
    first_within_run,
    has_ties,
    last_instant,
    ranks_of,
    times_of,
)
from rbnb.importer.ring_reader import RingReader
from rbnb.importer.survey import Frame, shown_value
from rbnb.model.errors import InvalidArgument, Overrun, with_hint
from rbnb.model.series import Series, by_version, cut, taken, timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME, Int64s, format_time

_ADVICE = (
    ": give --replace to put the file's values in place of the ring's, or choose another --source"
)
_ATTEMPTS = 3  # at reading a ring that drops the very samples that are being read


class Conflict(InvalidArgument):
    """The ring has other values at a file's times, or samples in another unit among them."""


def _conflict(cause: str) -> Conflict:
    return with_hint(Conflict(cause), _ADVICE)


@dataclass(slots=True)
class SampleCounts:
    """How many of the files' samples are left out, by reason, and how many stored ones go."""

    stored: int = 0
    hidden: int = 0
    expired: int = 0
    replaced: int = 0


class Choice(NamedTuple):
    """Which samples of one series to store."""

    bits: bytes  # a packed mask, which is empty if it would have none
    # How many of the last samples of the channel's previous series to send again. A replacing frame
    # then hides what lies between the two.
    bridge: int = 0

    @classmethod
    def of(cls, mask: Bools, bridge: int = 0) -> "Choice":
        return cls(np.packbits(mask).tobytes() if mask.any() else b"", bridge)


class Twins(NamedTuple):
    """An instant at which a file has a sample more often than the ring. A merge would skip that."""

    new: Series
    whole: Series  # with those that the ring shows already


class _End(NamedTuple):
    """How far a channel has been compared: its last frame, its last time and the samples there."""

    frame: int
    time: int
    samples: int


class _SeriesComparison:
    """One series of the files, and what the ring shows from the time `low` to the series' end."""

    def __init__(self, series: Series, low: int) -> None:
        self.series, self.times, self.low = series, times_of(series), low
        self.ranks, self.totals = ranks_of(series)
        # For each sample, how many equal ones the ring shows, and how many it has in all.
        self.shown, self.held = np.zeros((2, len(series)), np.int64)
        # The ring's other samples: their number, their first and last time, and for each of our
        # samples whether one has its time.
        self.others, self.other_low, self.other_high = 0, MAX_TIME, MIN_TIME
        self.has_other = np.zeros(len(series), bool)
        self.other_unit: Series | None = None  # the first samples that are in another unit
        self.other_run: int | None = None  # the first time at which another run is within ours
        self.truncated = False

    def add_shown(self, piece: Series, unit: str | None) -> None:
        self.truncated |= piece.truncated
        for part in by_version(between(piece, self.low, int(self.times[-1]))):
            if not len(part):
                continue
            if unit and part.unit not in (None, unit):
                self.other_unit = self.other_unit or part
                others = times_of(part)
            else:
                is_other = self._count(self.shown, part)
                others = times_of(part)[is_other]
            if len(others):
                if self.other_run is None and part.rate:
                    self.other_run = first_within_run(self.series, others)
                self.others += len(others)
                self.other_low = min(self.other_low, int(others[0]))
                self.other_high = int(others[-1])
                own = self.within(others[0], others[-1])
                self.has_other[own] |= (
                    others[others.searchsorted(self.times[own])] == self.times[own]
                )

    def add_held(self, piece: Series) -> None:
        if len(piece):
            self._count(self.held, piece)

    def within(self, low: int, high: int) -> slice:
        return slice(self.times.searchsorted(low), self.times.searchsorted(high, "right"))

    def _count(self, counts: Int64s, piece: Series) -> Bools:
        """Add the repeats in a piece to the counts, and mark its other samples."""
        own = self.within(timing_of(piece).first, timing_of(piece).last)
        if (size := own.stop - own.start) == 0:
            return np.ones(len(piece), bool)
        ours = self.series if size == len(counts) else cut(self.series, own.start, own.stop)
        found, is_other = count_repeats(ours, piece)
        counts[own] += found
        return is_other


class RingComparison:
    """Compares a group's frames, in their order, with the channels `names` of a ring.

    With `skips_expired`, samples are left out if the ring has had and dropped their time. `grown`
    means that the rows have only just been added to their file, so that none was stored before.
    """

    def __init__(
        self,
        ring: RingReader,
        group: FileGroup,
        names: Collection[str],
        *,
        replace: bool,
        skips_expired: bool,
        grown: bool,
    ) -> None:
        self._ring, self._group, self._names = ring, group, names
        self._replace, self._skips_expired, self._grown = replace, skips_expired, grown
        self._ends: dict[str, _End] = {}
        self.counts = SampleCounts()
        self.twins: dict[int, dict[str, Twins]] = {}  # by time and channel

    def choose(self, number: int, frame: Frame) -> dict[str, Choice]:
        """Return what to store of the next frame. A channel with no choice is stored whole."""
        parts = self._compared(frame)
        if self._replace:
            choices = {name: self._replacing(name, each) for name, each in parts.items()}
        else:
            choices = self._merging(parts)
        for name, each in parts.items():
            self._ends[name] = _End(number, int(each.times[-1]), len(last_instant(each.series)))
        return choices

    def beyond_the_ends(self) -> dict[tuple[int, int], list[str]]:
        """Find what a replace must hide before each channel's first sample, and after its last.

        Returns the channels for each first and last time.
        """
        group, edges = self._group, dict[tuple[int, int], list[str]]()
        for name in self._names:
            own = group.survey.contents[name]
            sides = (group.first_time, own.first_time - 1), (own.last_time + 1, group.last_time)
            for low, high in sides if own.samples else [(group.first_time, group.last_time)]:
                if low <= high:
                    edges.setdefault((low, high), []).append(name)
        found: dict[tuple[int, int], dict[str, None]] = {}
        for times, names in edges.items():
            for name, piece in self._ring.pieces(names, *times):
                if len(piece):
                    self.counts.replaced += len(piece)
                    found.setdefault(times, {})[name] = None
        return {times: [*names] for times, names in found.items()}

    def _compared(self, frame: Frame) -> dict[str, _SeriesComparison]:
        """Read the ring for a frame, again if a live writer makes it wrap in the meantime."""
        # A seldom-written channel's window starts long ago, so it gets a request of its own.
        by_start: dict[int | None, dict[str, Series]] = {}
        for name, series in frame.items():
            if name in self._names and len(series):
                last_frame = self._ends[name].frame if name in self._ends else None
                by_start.setdefault(last_frame, {})[name] = series
        parts: dict[str, _SeriesComparison] = {}
        for some in by_start.values():
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    parts |= self._compared_at_once(some)
                    break
                except Overrun:
                    if not attempts_left:
                        raise
        return parts

    def _compared_at_once(self, frame: Frame) -> dict[str, _SeriesComparison]:
        parts, contents = {}, self._group.survey.contents
        for name, series in frame.items():
            low = self._ends[name].time + 1 if name in self._ends else timing_of(series).first
            parts[name] = _SeriesComparison(series, low)
        low = min(each.low for each in parts.values())
        high = max(int(each.times[-1]) for each in parts.values())
        for name, piece in self._ring.pieces(parts, low, high):
            parts[name].add_shown(piece, contents[name].channel.unit)
        lacking = {name: each.times[each.ranks >= each.shown] for name, each in parts.items()}
        lacking = {name: times for name, times in lacking.items() if len(times)}
        if lacking and not self._replace:  # the ring may have them, but hidden
            low = min(int(times[0]) for times in lacking.values())
            high = max(int(times[-1]) for times in lacking.values())
            for name, piece in self._ring.pieces(lacking, low, high, hidden=True):
                parts[name].add_held(piece)
        return parts

    def _merging(self, parts: Mapping[str, _SeriesComparison]) -> dict[str, Choice]:
        """Choose the samples that the ring lacks, or refuse them."""
        for name, each in parts.items():
            self._check_unit(name, each)
        new = {name: self._new(each) for name, each in parts.items()}
        if self._skips_expired:
            self._leave_out_expired(parts, new)
        self._check_values(parts, new)
        for name, each in parts.items():
            self._check_runs(name, each, new[name])
            self._note_twins(name, each, new[name])
        return {name: Choice.of(mask) for name, mask in new.items()}

    def _replacing(self, name: str, part: _SeriesComparison) -> Choice:
        """Choose the samples from the first difference to the last, or the nearest beyond them."""
        times, chosen = part.times, np.zeros(len(part.times), bool)
        differing = times[part.shown != part.totals]
        low = int(differing.min(initial=part.other_low))
        high = int(differing.max(initial=part.other_high))
        if low <= high:
            before = max(int(times.searchsorted(low, "right")) - 1, 0)
            chosen[part.within(times[before], times[times.searchsorted(high)])] = True
            self.counts.replaced += part.others + int(part.shown[chosen & (part.ranks == 0)].sum())
        self.counts.stored += int(np.count_nonzero(~chosen))
        return Choice.of(chosen, self._ends[name].samples if low < times[0] else 0)

    def _new(self, part: _SeriesComparison) -> Bools:
        """Mark the samples that the ring lacks, and count the others."""
        new = part.ranks >= part.shown
        if not new.any():
            self.counts.stored += len(new)
            return new
        is_twin = new & (part.shown > 0)
        is_hidden = new & (part.held - part.shown >= np.where(is_twin, part.totals, 1))
        is_hidden &= ~(is_twin & self._grown)
        if is_twin.any():
            # A lone instant is where an earlier file was cut off. A longer stretch is one that this
            # file has twice, as when two dumps overlap, and the ring needs no second copy of it.
            instants = np.unique(part.times, return_inverse=True)[1]
            twins = instants[is_twin]
            is_stretch = np.isin(instants - 1, twins) | np.isin(instants + 1, twins)
            new &= ~(is_twin & ~is_hidden & (is_stretch | part.has_other))
        self.counts.stored += int(np.count_nonzero(~new))
        self.counts.hidden += int(np.count_nonzero(is_hidden))
        return np.asarray(new & ~is_hidden)

    def _note_twins(self, name: str, part: _SeriesComparison, new: Bools) -> None:
        for time in np.unique(part.times[new & (part.shown > 0)]).tolist():
            own = part.within(time, time)
            masks = new[own], new[own] | (part.ranks[own] < part.shown[own])
            twins = Twins(*(taken(part.series, np.flatnonzero(each) + own.start) for each in masks))
            self.twins.setdefault(time, {})[name] = twins

    def _leave_out_expired(
        self, parts: Mapping[str, _SeriesComparison], new: Mapping[str, Bools]
    ) -> None:
        by_times: dict[bytes, list[str]] = {}
        for name, part in parts.items():
            if part.truncated and new[name].any():
                by_times.setdefault(part.times[new[name]].tobytes(), []).append(name)
        for times, names in by_times.items():
            for name, gone in self._ring.dropped(names, np.frombuffer(times, np.int64)).items():
                places = np.flatnonzero(new[name])[gone]
                new[name][places] = False
                self.counts.expired += len(places)

    def _check_unit(self, name: str, part: _SeriesComparison) -> None:
        if other := part.other_unit:
            time, unit = timing_of(other).first, self._group.survey.contents[name].channel.unit
            raise _conflict(
                f"{self._group.paths_at(time)}: {self._ring.source}/{name} is in {other.unit}, not"
                f" {unit}, and has samples among the file's, from {format_time(time)}"
            )

    def _check_runs(self, name: str, part: _SeriesComparison, new: Bools) -> None:
        """Refuse to interleave two runs, such as two recordings of sound, which spoils both."""
        if (time := part.other_run) is not None and new[part.within(time, part.other_high)].any():
            raise _conflict(
                f"{self._group.paths_at(time)}: {self._ring.source}/{name} has another run of"
                f" samples between the file's, from {format_time(time)}"
            )

    def _check_values(
        self, parts: Mapping[str, _SeriesComparison], new: Mapping[str, Bools]
    ) -> None:
        """Refuse the first new sample at whose time the ring shows one that the files lack."""
        firsts = []
        for name, part in parts.items():
            if (clashes := new[name] & part.has_other).any():
                self._allow_seams(name, part, clashes)
                firsts += [(int(part.times[at]), name, at) for at in np.flatnonzero(clashes)[:1]]
        if not firsts:
            return
        time, name, place = min(firsts)
        ours, theirs = parts[name].series, "another value"
        for _, piece in self._ring.pieces([name], time, time):
            if len(piece) and (is_other := count_repeats(ours, piece)[1]).any():
                theirs = shown_value(piece, is_other.argmax())
                break
        raise _conflict(
            f"{self._group.paths_at(time)}: {self._ring.source}/{name} has {theirs} at"
            f" {format_time(time)}, and the file has {shown_value(ours, place)}"
        )

    def _allow_seams(self, name: str, part: _SeriesComparison, clashes: Bools) -> None:
        """Clear the clashes at the files' first and last time, if they only touch the ring there.

        If rows share times, a logger may begin its next file among those of one time.
        """
        own, times = self._group.survey.contents[name], part.times
        if not has_ties(part.series) or times[0] == times[-1]:
            return
        first, last = part.within(times[0], times[0]), part.within(times[-1], times[-1])
        for edge, time, inner in (
            (first, own.first_time, first.stop),
            (last, own.last_time, last.start - 1),
        ):
            beside = part.within(times[inner], times[inner])
            if times[edge.start] == time and not (
                part.has_other[beside].any() or part.shown[beside].any()
            ):
                clashes[edge] = False
