"""Merges files that overlap in time into one sequence of frames.

The frames keep each channel in order of time, and never part its samples that have the same time.
The server would take the later of two equal ones for a repeat, and a replacing frame would hide the
earlier.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from rbnb.formats.recording import Recording
from rbnb.importer.repeats import (
    between,
    count_repeats,
    first_within_run,
    has_ties,
    ranks_of,
    times_of,
)
from rbnb.importer.survey import ChannelSurvey, Frame, Survey, shown_value, size_of
from rbnb.model.channel import MAX_FRAME_BYTES
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series, cut, joined, taken, timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME, format_time

_ADVICE = (
    "import the right one last, by itself and with --replace, or each into a source of its own"
)


@dataclass(frozen=True, slots=True, eq=False)
class CheckedFile:
    """A file that has been read to its end, and placed in time."""

    path: Path
    survey: Survey
    notes: list[str]
    frames: Callable[[], Iterator[Frame]]
    dated: bool
    shift: int  # what is added to its own times
    ends_now: bool  # it has no dates and no `--start`, so its place in time is a guess
    recording: Recording | None  # None if it has been closed, and `frames` must read it again


class FileGroup:
    """Some channels of files that all have them, and that together cover one stretch of time."""

    def __init__(self, files: Sequence[CheckedFile], names: Sequence[str]) -> None:
        self.files = files
        self.first_time = min(each.survey.first_time for each in files)
        self.last_time = max(each.survey.last_time for each in files)
        # Samples that several files have are counted for each.
        self.survey = Survey()
        for each in files:
            self.survey.extend(each.survey.only(names))
        for name, content in self.survey.contents.items():
            if len(content.units) > 1:
                ours, theirs = (self._first_in(name, unit) for unit in content.units[:2])
                raise InvalidArgument(
                    f"{ours} has {name!r} in {content.units[0]}, and {theirs} in"
                    f" {content.units[1]}: import them one at a time"
                )

    @property
    def is_plain(self) -> bool:
        """Whether its frames are just those of its one file."""
        splits_ties = any(each.splits_ties for each in self.survey.contents.values())
        return len(self.files) == 1 and not splits_ties

    def paths_at(self, time: int) -> str:
        """Name the files that cover a time."""
        paths = (
            str(each.path)
            for each in self.files
            if each.survey.first_time <= time <= each.survey.last_time
        )
        return " or ".join(paths)

    def frames(self) -> Iterator[Frame]:
        """Yield the samples, once each. Refuse files that have different values at one time.

        It always reads on in the file that lags most, so a file is open only during its own time.
        """
        mergers = {name: _ChannelMerger(name, self.files) for name in self.survey.contents}
        turns = [(each.survey.first_time, at) for at, each in enumerate(self.files)]
        heapq.heapify(turns)
        readers: dict[int, Iterator[Frame]] = {}
        while turns:
            reached, at = heapq.heappop(turns)
            readers[at] = readers.get(at) or self.files[at].frames()
            if (frame := next(readers[at], None)) is None:
                del readers[at]
                continue
            ends = (timing_of(each).last for each in frame.values() if len(each))
            heapq.heappush(turns, (max(ends, default=reached), at))
            yield from _within_limit(
                {name: mergers[name].add(at, frame[name]) for name in frame if name in mergers}
            )

    def _first_in(self, name: str, unit: str) -> Path:
        return next(each.path for each in self.files if unit in each.survey.contents[name].units)


def groups_of(files: Sequence[CheckedFile]) -> Iterator[FileGroup]:
    """Divide files into groups that share no sample. Each channel's groups are in order of time."""
    for overlapping in _overlapping(files):
        owners: dict[str, list[CheckedFile]] = {}
        for file in overlapping:
            for name in file.survey.contents:
                owners.setdefault(name, []).append(file)
        names_by_owners: dict[tuple[CheckedFile, ...], list[str]] = {}
        for name, own in owners.items():
            names_by_owners.setdefault(tuple(own), []).append(name)
        for shared, names in names_by_owners.items():
            yield from (FileGroup(each, names) for each in _overlapping(shared))


def _overlapping(files: Sequence[CheckedFile]) -> list[list[CheckedFile]]:
    """Sort files by time, and divide them wherever none reaches the start of the next."""
    parts, reached = list[list[CheckedFile]](), MIN_TIME - 1
    for file in sorted(files, key=lambda each: each.survey.first_time):
        if file.survey.first_time > reached:
            parts.append([])
        parts[-1].append(file)
        reached = max(reached, file.survey.last_time)
    return parts


class _ChannelMerger:
    """Holds back one channel's samples until no file can have any more at or before their times."""

    def __init__(self, name: str, files: Sequence[CheckedFile]) -> None:
        self._name, self._files = name, files
        # Heaps of the first times of all the files' series, and of those that have been read.
        self._starts = sorted(time for at in range(len(files)) for time in self._content(at).starts)
        self._read: list[int] = []
        self._held: dict[int, list[Series]] = {}  # by file

    def add(self, file: int, series: Series) -> Series:
        """Take a file's next series, and return the samples that are now complete."""
        if not len(series):
            return series
        heapq.heappush(self._read, timing_of(series).first)
        while self._read and self._starts and self._read[0] == self._starts[0]:
            heapq.heappop(self._read), heapq.heappop(self._starts)
        complete = self._starts[0] - 1 if self._starts else MAX_TIME
        self._held.setdefault(file, []).append(series)
        due = {}
        for at, parts in [*self._held.items()]:
            if timing_of(parts[0]).first <= complete:
                whole = joined(self._held.pop(at))
                due[at] = between(whole, MIN_TIME, complete)
                if len(due[at]) < len(whole):
                    self._held[at] = [cut(whole, len(due[at]), len(whole))]
        return self._union(due) if due else cut(series, 0, 0)

    def _union(self, parts: dict[int, Series]) -> Series:
        """Join the files' samples. One that several have is kept as often as any one has it."""
        (first, union), *others = sorted(parts.items())
        for at, series in others:
            counts, is_lacking = count_repeats(series, union)
            is_new = ranks_of(series)[0] >= counts
            lacking = times_of(union)[is_lacking]
            for time in np.intersect1d(times_of(series)[counts == 0], lacking).tolist():
                self._check_agreement(parts, time)
            if is_new.any():
                if union.rate and (time := first_within_run(series, lacking)) is not None:
                    raise InvalidArgument(
                        f"{self._files[first].path} and {self._files[at].path} have different runs"
                        f" of {self._name!r} at {format_time(time)}: {_ADVICE}"
                    )
                union = joined([union, taken(series, np.flatnonzero(is_new))])
        return union

    def _check_agreement(self, parts: dict[int, Series], time: int) -> None:
        """Refuse two files that each have a value at this time which the other lacks."""
        instants = {at: between(series, time, time) for at, series in sorted(parts.items())}
        for early, late in combinations((at for at in instants if len(instants[at])), 2):
            # If rows share times, a logger may begin its next file among those of one time.
            goes_on = self._content(early).last_time == time == self._content(late).first_time
            if goes_on and (has_ties(parts[early]) or has_ties(parts[late])):
                continue
            ours, theirs = instants[early], instants[late]
            counts, is_lacking = count_repeats(ours, theirs)
            if is_lacking.any() and not counts.all():
                raise InvalidArgument(
                    f"{self._files[early].path} has {shown_value(ours, counts.argmin())} for"
                    f" {self._name!r} at {format_time(time)}, and {self._files[late].path} has"
                    f" {shown_value(theirs, is_lacking.argmax())}: {_ADVICE}"
                )

    def _content(self, file: int) -> ChannelSurvey:
        return self._files[file].survey.contents[self._name]


def _within_limit(frame: Frame) -> Iterator[Frame]:
    """Halve a frame until each part is small enough to be sent."""
    if sum(map(size_of, frame.values())) <= MAX_FRAME_BYTES:
        yield frame
        return
    items = [*frame.items()]
    if len(items) > 1:
        halves = [dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])]
    else:
        name, series = items[0]
        timing = timing_of(series)
        middle = timing.at(len(series) // 2)
        count = timing.count_before(middle) or timing.count_before(middle + 1)
        if count == len(series):
            raise InvalidArgument(
                f"{name!r} has over {MAX_FRAME_BYTES >> 20} MiB of samples at one time,"
                f" {format_time(middle)}, which is too much for a frame"
            )
        halves = [{name: cut(series, 0, count)}, {name: cut(series, count, len(series))}]
    for half in halves:
        yield from _within_limit(half)
