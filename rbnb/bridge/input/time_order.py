"""Keeps a program's live input going forward in time, although frames come in order of arrival."""

import time
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

import rbnb
from rbnb.bridge.graph.payload_types import PayloadType
from rbnb.bridge.graph.spec import Module
from rbnb.bridge.input.chunks import SeriesSlice
from rbnb.bridge.input.sorted_window import SortedWindow
from rbnb.bridge.report import Report
from rbnb.model.clocks import returns_to_present
from rbnb.model.plurals import counted
from rbnb.model.series import timing_of
from rbnb.model.times import MIN_TIME, format_time


class TimeOrder:
    """Passes over the samples that are not later than what their channel has been fed.

    A program would take them for the next ones, since a pipe carries no times. Lines with no rate
    are let through if the module `times_each_line`.
    """

    def __init__(self, module: Module, report: Report) -> None:
        self._module = module
        self._report = report
        # By channel: the last time that was fed, or the series that ends with it.
        self._last: dict[str, int | rbnb.Series] = {}
        self._past: SortedWindow | None = None
        self._past_ends: Mapping[str, int] = {}
        self._passed_over = 0

    def go_on_from(self, past: SortedWindow, ends: Mapping[str, int]) -> None:
        """Note that the channels were fed all of a request for the past.

        The frames of each source before its end in `ends` may have been part of that.
        """
        self._last, self._past, self._past_ends = {**past.last_times}, past, ends

    def kept(self, frames: rbnb.ChannelMap, slices: Iterable[SeriesSlice]) -> Iterator[SeriesSlice]:
        """Yield what is to be fed of the slices of these frames."""
        numbers = frames.frames or range(0)
        # Slices of a single frame number it 0, and those of a batch by its number in the ring.
        past_end = self._past_ends.get(frames.source or "", 0)
        is_usual = not frames.late and numbers.start >= past_end
        for part in slices:
            if rest := part if is_usual else self._going_on(part, frames, past_end):
                self._last[rest.series.name] = rest.series
                yield rest

    def summarize(self) -> None:
        if self._passed_over:
            self._report.note(f"it was not fed {counted(self._passed_over, 'late sample')} in all")

    def _going_on(
        self, part: SeriesSlice, frames: rbnb.ChannelMap, past_end: int
    ) -> SeriesSlice | None:
        """Return the samples of a slice that go on from those before them, frame by frame."""
        series, now = part.series, time.time_ns()
        has_rate, fed = bool(series.runs), self._last.get(series.name, MIN_TIME)
        last = fed if isinstance(fed, int) else timing_of(fed).last
        is_line = PayloadType(series.dtype).is_lines(self._module.lines) and not has_rate
        takes_any = is_line and self._module.times_each_line
        times, bounds = part.timing.to_array(), part.bounds.tolist()
        kept, first_frame = np.zeros(len(times), bool), (frames.frames or range(0)).start
        for place, number in enumerate(part.numbers.tolist()):
            start, stop = bounds[place : place + 2]
            first, skipped = times.item(start), 0
            if self._past and max(number, first_frame) < past_end:
                given = self._past.given_until(series.name, last, first)
                skipped = int(times[start:stop].searchsorted(given, "right"))
            elif frames.backfill and frames.late and not takes_any:
                skipped = self._pass_over(series.name, first, stop - start)
            elif not (takes_any or returns_to_present(last, first, now)):
                behind = times[start:stop].searchsorted(last, "right" if has_rate else "left")
                skipped = self._pass_over(series.name, first, int(behind))
            if start + skipped < stop:
                kept[start + skipped : stop], last = True, times.item(stop - 1)
        return part.take(np.flatnonzero(kept) - bounds[0]) if kept.any() else None

    def _pass_over(self, channel: str, first: int, count: int) -> int:
        if count:
            self._passed_over += count
            self._report.warn_once(
                "late input",
                f"{channel} got late samples from {format_time(first)} on. Late samples are passed"
                " over, since the program would take them for the next ones; a window has them",
            )
        return count
