"""Stores lines as samples at a fixed rate, for `rbnb push --rate`.

Every line is one sample of every channel. A missing value is filled with NaN or empty text, so that
it does not shift the times of those after it.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from rbnb.devices.readings.fields import Fields, Unreadable
from rbnb.devices.readings.tally import Tally
from rbnb.devices.readings.writer import ReadingWriter
from rbnb.model.channel import Channel, SampleType
from rbnb.model.clocks import ArrivalTime
from rbnb.model.errors import InvalidFrame
from rbnb.model.series import Series
from rbnb.model.times import SECOND, format_time
from rbnb.model.timing import Run, Timing, anchor_of, time_in

_MAX_GATHERED_BYTES = 16 << 20  # rows are flushed once they take more than this
_ROW_OVERHEAD_BYTES = 24
_SLACK = 2 * SECOND  # how far samples may run ahead of the clock before that is noticed


@dataclass(eq=False)
class FixedRateWriter:
    """Gathers readings into rows, and flushes them as runs at the given rate.

    Live input is timed by its arrival, and follows the clock. The lines of a file become one exact
    run, which begins at `start` or else ends about now.
    """

    writer: ReadingWriter
    tally: Tally
    rate: Fraction
    start: int | None
    live: bool | None  # if None, the input counts as a file if it comes much faster than the rate

    def __post_init__(self) -> None:
        self.live = self.live if self.start is None else False
        # The samples of the last flush; its `first` counts all earlier ones.
        self._run: Run | None = None
        self._began = self._arrived = 0  # when the first and the latest row arrived
        self._fillers: dict[str, Any] = {}  # each channel's value for a missing sample
        self._new: dict[str, SampleType] = {}  # channels registered since the last flush
        self._row_bytes = _ROW_OVERHEAD_BYTES
        self._rows: list[dict[str, Any]] = []
        self._text_bytes = 0
        self._gap = False  # the next flush follows a gap
        self._began_live = False  # some rows were flushed as live ones

    def add(self, fields: Fields, arrival: int) -> None:
        """Add a reading as the next row. A value that its channel refuses is kept as unfit."""
        row = {}
        for name, value in self.writer.fitted(fields, arrival).items():
            try:
                plain = type(value) is float and type(self._fillers.get(name)) is float
                row[name] = value if plain else self._sample(name, value)
            except InvalidFrame as error:
                self.writer.keep_unfit(name, value, arrival, str(error))
        self.writer.stored += bool(row)
        self._began, self._arrived = self._began or arrival, arrival
        self._append(row)

    def skip(self) -> None:
        """Add a row of fillers for a line that could not be read."""
        if self._fillers and (self._rows or not self._gap):
            self.tally.report_once(
                "NaN", "a skipped line counts as one sample of NaN, so the next keep their times"
            )
            self._arrived = self.writer.now()
            self._append({})

    def interrupt(self) -> None:
        """Leave a gap in live input: the device or its port restarted, and lines may be missing."""
        if self.live is not False and self._fillers and not self._is_faster_than_rate():
            self.flush()
            self._gap = True

    def flush_if_live(self) -> None:
        """Flush, unless the input seems to be a file.

        A file's rows are gathered first, so that they can be timed to end at the present.
        """
        if not self._is_faster_than_rate():
            self.flush()

    def end(self) -> None:
        """Flush the last rows, and warn if a file's samples reach into the future."""
        self.flush()
        if self._run and self.live is False and self.start is None:
            last = time_in(self._run, self._run.count - 1)
            if last > self.writer.date_of(self.writer.now()) + _SLACK:
                self.tally.report(
                    f"the samples reach into the future, to {format_time(last)};"
                    " --start says when the first was taken"
                )

    def flush(self) -> None:
        """Write the gathered rows as one frame, with fillers for the missing values."""
        self._leave_out_refused()
        if not (self._rows and self._fillers):
            return
        if self.live is None and self._is_faster_than_rate():
            self.live = False
        rows, self._rows, self._text_bytes = self._rows, [], 0
        frame = {
            name: np.array(
                [row.get(name, filler) for row in rows], object if type(filler) is str else float
            )
            for name, filler in self._fillers.items()
        }
        try:
            self._send(frame, len(rows))
        except Unreadable as error:
            raise InvalidFrame(f"{error}; --start says when the first line was taken") from None
        self._gap = False

    def _leave_out_refused(self) -> None:
        """Drop the channels that the server has no room for, and keep their values as unfit.

        With even one such channel in it, every frame would be refused.
        """
        writer = self.writer
        writer.retry_refused()
        if self._new:
            writer.confirm_channels(self._new)
            self._new = {}
        if not writer.quota.refusals:
            return
        refused = [name for name in self._fillers if name not in writer.quota]
        for name in refused:
            del self._fillers[name]
        for row in self._rows if refused else ():
            for name in filter(row.__contains__, refused):
                writer.keep_unfit(name, row.pop(name), self._arrived, writer.quota.limit)

    def _send(self, frame: dict[str, np.ndarray], count: int) -> None:
        """Flush a frame of `count` rows, as part of a file's exact run or as live samples."""
        flush, rate, last = self.writer.flush, self.rate, self._run
        if not (last or self.start is not None or self.writer.source.connected):
            # Without the server, this machine's date may be wrong. The source corrects the times of
            # live samples later, but not those of an exact run.
            self.live = True
        if last:
            self._run = Run(anchor_of(last), rate, last.first + last.count, count)
        else:
            self._run = Run(self._anchor(count), rate, 0, count)
        if self.live is False:
            timing = Timing([self._run])
            series = {name: Series(name, Channel(), timing, frame[name]) for name in frame}
            try:
                # The run must not reach back among the rows that were flushed as live ones.
                return flush(series, late="refuse" if self._began_live else "merge")
            except Unreadable:
                if self.start is not None:
                    raise
                self.live = True
        self._began_live = True
        return flush(frame, rate=rate, gap=self._gap, time=ArrivalTime(self._arrived))

    def _anchor(self, count: int) -> int:
        """Return the first sample's time.

        Unless `start` is given, the `count` rows end when the last of them arrived. A file's rows
        are moved later if they would overlap an earlier file's, which would mix two signals.
        """
        if self.start is not None:
            return self.start
        anchor = self.writer.date_of(self._arrived) - self._duration_of(count - 1)
        if self.live is not False:
            return anchor
        return max(anchor, self.writer.end_of_run(self._fillers, self.rate) + self._duration_of(1))

    def _is_faster_than_rate(self) -> bool:
        """Whether far more lines have come than a device at this rate could have sent."""
        count = len(self._rows) + (self._run.first + self._run.count if self._run else 0)
        elapsed = self.writer.now() - self._began
        return not self.live and self._duration_of(count - 1) > 2 * elapsed + _SLACK

    def _duration_of(self, count: int) -> int:
        return count * SECOND // self.rate

    def _append(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        if len(self._rows) * self._row_bytes + self._text_bytes > _MAX_GATHERED_BYTES:
            self.flush()

    def _sample(self, name: str, value: Any) -> Any:
        """Convert a value to floats or text, and register its channel if that is new."""
        if isinstance(value, str):
            value = value.encode(errors="backslashreplace").decode()
            self._text_bytes += len(value)
            filler: Any = ""
        else:
            value = np.asarray(value, float)  # only floats have a NaN
            filler = np.full(value.shape, math.nan) if value.shape else math.nan
        dtype = self.writer.dtypes.get(name, "")
        dtype = "text" if isinstance(value, str) else dtype if "float" in dtype else "float64"
        if name not in self._fillers or np.shape(filler) != np.shape(self._fillers[name]):
            self.writer.source.register(name, dtype=dtype, shape=np.shape(value))
            if name not in self.writer.dtypes:
                self._new[name] = SampleType(dtype, np.shape(value))
            self.writer.note_written({name: value})
            self._fillers[name] = filler
            self._row_bytes += 8 * np.size(value)
        return value
