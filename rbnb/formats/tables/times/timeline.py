"""Turns the times that a table states into its frames' timing: in UTC, and as runs."""

from collections.abc import Callable
from copy import copy
from datetime import UTC, tzinfo
from fractions import Fraction

import numpy as np

from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.table import BadLine
from rbnb.formats.tables.times.zones import LocalTimeConverter, first_repeated, zone_that_repeats
from rbnb.model.plurals import counted
from rbnb.model.times import HOUR, SECOND, Int64s
from rbnb.model.timing import Run, Timing, anchor_of

_MAX_RUNS = 2000  # in one frame; times that need more are stored one by one


class Timeline:
    """Converts successive chunks of row times to UTC, and refuses steps back that are ambiguous.

    With a `--rate`, all rows form one run. If the table is `timed`, meaning that it has a time
    column, those times are checked against the run. `cell_on` returns the text of the time on a
    line, for error messages. `dateless` means that the table has only times of day, and `jumbled`
    that its times go back all the time.
    """

    def __init__(
        self,
        zone: tzinfo | None,
        hints: Hints,
        cell_on: Callable[[int], str],
        *,
        timed: bool,
        dateless: bool,
        jumbled: bool,
    ) -> None:
        self._zone, self._hints, self._timed, self._cell_on = zone, hints, timed, cell_on
        self._dateless, self._jumbled = dateless, jumbled
        has_one_offset = zone is not None and zone.utcoffset(None) is not None
        # A lone step back may show that the logger did not keep to the offset that the user has
        # given. Among jumbled rows it shows nothing.
        self._trusts_zone = jumbled and bool(hints.timezone) and has_one_offset
        self._converter = LocalTimeConverter(zone or UTC)
        self._steps_back = self._first_back = 0  # how often time goes back, and the first such line
        self._before = np.empty(0, np.int64)  # the last two times
        # With a `--rate`, the first time and the rows so far. Without, the rows that repeat a time.
        self._start = self._count = self._repeats = 0
        self._has_local_times = False

    def fork(self) -> "Timeline":
        """Return a copy that continues from here, and leaves this one unchanged."""
        other = copy(self)
        other._converter = copy(self._converter)
        return other

    def advance(self, stated: Int64s, zoned: np.ndarray, lines: Int64s) -> Timing:
        """Return the timing of the next chunk of rows.

        `stated` are their times as the file gives them: in UTC where `zoned` is true, and else
        local.
        """
        times, local = stated, ~zoned
        if local.any():
            self._has_local_times = True
            times = stated.copy()
            times[local] = self._converter.to_utc(stated[local], lines[local])
        if self._hints.rate:
            return self._at_rate(self._hints.rate, times, lines)
        known = len(self._before)
        joined = np.concatenate([self._before, times])
        self._before = joined[-2:]
        stalled = np.flatnonzero(joined[1:] <= joined[:-1]) + 1  # rows not later than the last
        stalled = stalled[stalled >= known]
        is_back = joined[stalled] < joined[stalled - 1]
        back, stalled = stalled[is_back], stalled[~is_back]
        if len(rows := back - known):
            is_short = joined[back - 1] <= joined[back] + HOUR
            self._check_steps_back(stated[rows], local[rows], lines[rows], is_short)
        hourly = stalled[(stalled > 1) & (joined[stalled - 1] - joined[stalled - 2] == HOUR)]
        for row in (hourly - known)[local[hourly - known] & (not self._hints.timezone)]:
            # Where times repeat throughout, as with several sensors, a repeated hour is no sign
            # that the clocks changed.
            alone = len(stalled) == len(hourly) < 3
            if alone and zone_that_repeats(stated[row], None, any_zone=False):
                raise self._clocks_changed(stated[row], lines[row], "the hour repeats, at")
        self._repeats += len(stalled)
        return Timing([times])

    def finish(self) -> list[str]:
        """Check that no local time is left ambiguous, and return notes on all rows so far."""
        self._converter.finish()
        notes = []
        if self._has_local_times and not self._zone:
            notes.append("Times with no zone are read as UTC; --timezone names another.")
        elif self._has_local_times and self._zone != UTC and not self._hints.timezone:
            notes.append(f"Times are {self._zone}, as the header says; --timezone names another.")
        if self._steps_back:
            notes.append(
                f"Time goes back on {counted(self._steps_back, 'row')}, first on line"
                f" {self._first_back}. Each row is stored at its own time, and all are kept."
            )
        if self._repeats:
            notes.append(f"Rows with the time of the row before are kept: {self._repeats:,}.")
        if self._hints.rate and self._hints.rate > SECOND:
            notes.append(
                "The step is finer than a nanosecond, so samples share times; the --rate is kept."
            )
        return notes

    def _check_steps_back(
        self, stated: Int64s, local: np.ndarray, lines: Int64s, is_short: np.ndarray
    ) -> None:
        """Count rows that are earlier than the row before, and refuse one whose time is in doubt.

        `is_short` marks those that go back by an hour at most.
        """
        if self._dateless and not is_short.all():
            line = lines[is_short.argmin()]
            raise BadLine(
                line,
                f"time goes back, to {self._cell_on(line)!r}, which may be on the next day:"
                " add a column of dates, or import each day by itself",
            )
        suspects = np.flatnonzero(local & is_short & (not self._trusts_zone))
        if (found := first_repeated(stated[suspects])) is not None:
            row = suspects[found]
            raise self._clocks_changed(stated[row], lines[row], "time goes back, to")
        self._first_back = self._first_back or int(lines[0])
        self._steps_back += len(lines)

    def _at_rate(self, rate: Fraction, times: Int64s, lines: Int64s) -> Timing:
        """Return the rows as the next part of the run. Refuse a time over half a step off."""
        self._start = self._start if self._count else int(times[0])
        timing = Timing([Run(self._start, rate, self._count, len(times))])
        self._count += len(times)
        if self._timed:
            off = np.abs(timing.to_array() - times) > max(int(SECOND / rate / 2), 2)
            if off.any():
                line = lines[off.argmax()]
                raise BadLine(
                    line,
                    f"the file has times, and {self._cell_on(line)!r} is out of step,"
                    " so --rate cannot apply",
                )
        return timing

    def _clocks_changed(self, local: int, line: int, what: str) -> BadLine:
        """Return the error for times that suggest the end of daylight saving, naming a zone."""
        offset = self._zone.utcoffset(None) if self._zone else None
        zone = zone_that_repeats(local, offset, any_zone=True)
        zone = zone or zone_that_repeats(local, None, any_zone=True)
        return BadLine(
            line,
            f"{what} {self._cell_on(line)!r}, as when daylight saving ends and an hour is repeated:"
            f" name the place whose clocks the logger followed, as in --timezone {zone}"
            + ", or give its one offset"
            * self._jumbled,
        )


class RunFinder:
    """Recovers a channel's runs from its times and its rate, since Parquet keeps only those.

    It takes the times in order. The runs that it returns give exactly those times.
    """

    def __init__(self, rate: Fraction) -> None:
        self._rate = rate
        self._period = SECOND / rate
        self._last: Run | None = None

    def runs_in(self, times: Int64s) -> Timing:
        """Return the next times as runs, or unchanged if they would need too many runs."""
        whole, done, runs = int(self._period), 0, list[Run]()
        if max(whole, self._period.denominator * len(times)) >= 2**61:
            return Timing([times])
        steps = np.diff(times) - whole
        for end in [*(np.flatnonzero((steps < 0) | (steps > 1)) + 1).tolist(), len(times)]:
            while done < end:
                if len(runs) == _MAX_RUNS:
                    return Timing([times])
                self._last = self._continued(times[done:end]) or self._new_run(times[done:end])
                runs.append(self._last)
                done += self._last.count
        return Timing(runs)

    def _continued(self, times: Int64s) -> Run | None:
        """Return these times as a continuation of the last run, or None if they are not one."""
        if (last := self._last) is None:
            return None
        run = Run(anchor_of(last), self._rate, last.first + last.count, len(times))
        try:
            fits = Timing([run]).to_array() == times
        except OverflowError:
            return None
        return run if fits.all() else None

    def _new_run(self, times: Int64s) -> Run:
        """Return the longest run that matches the start of these times.

        With a period of `top / bottom` nanoseconds, sample i lies `(phase + i * top) // bottom`
        after the first. So each sample narrows the range of the phase, and the run ends when none
        is left.
        """
        top, bottom = self._period.numerator, self._period.denominator
        whole, rest = divmod(top, bottom)
        index = np.arange(len(times), dtype=np.int64)
        least = (times - times[0] - index * whole) * bottom - index * rest
        low, high = np.maximum.accumulate(least), np.minimum.accumulate(least) + bottom
        count = int(np.count_nonzero(low < high))
        first = int(low[count - 1]) * pow(top, -1, bottom) % bottom
        return Run(int(times[0]) - first * top // bottom, self._rate, first, count)
