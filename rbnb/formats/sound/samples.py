"""What WAV and FLAC share: the format of their samples, and turning series into such samples."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rbnb.model.channel import NUMBER_DTYPES
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series, timing_of
from rbnb.model.times import format_time
from rbnb.model.timing import Run, Timing, anchor_of, continues, time_in


class SampleFormat(NamedTuple):
    """The rate, the number of channels (columns) and the type of the samples in a sound file."""

    rate: int
    columns: int
    dtype: str  # the narrowest NumPy type that holds a value
    width: int  # bytes of a value in the file

    @property
    def row_bytes(self) -> int:
        return self.columns * self.width

    def packed(self, values: np.ndarray) -> bytes:
        """Return values as little-endian bytes, `width` for each."""
        if self.width == values.itemsize:
            return values.tobytes()
        return values.reshape(-1, 1).view(np.uint8)[:, : self.width].tobytes()

    def unpacked(self, data: bytes, big_endian: bool = False) -> np.ndarray:
        """Return a file's bytes as an array, with a column for each channel."""
        dtype = NUMBER_DTYPES[self.dtype]
        stored = np.frombuffer(data, np.uint8).reshape(-1, self.width)
        spare = dtype.itemsize - self.width
        wide = np.empty((len(stored), dtype.itemsize), np.uint8)
        wide[:, spare:] = stored[:, ::-1] if big_endian else stored
        values = wide.view(dtype).reshape(-1, self.columns)
        return np.asarray(values >> 8 * spare) if spare else values  # the shift keeps the sign

    def holds(self, values: np.ndarray) -> bool:
        """Whether all values fit. Only 24-bit samples can fail, since they are held in int32."""
        return self.width != 3 or -(2**23) <= int(values.min()) <= int(values.max()) < 2**23


class SoundEncoder:
    """Checks that chunks can go into one sound file, converts their values, and counts their gaps.

    The series must have the same times and type, and one whole rate. Each becomes one or more of
    the file's channels. Subclasses give the rules of a format.
    """

    FORMAT: str

    def __init__(self) -> None:
        self.name = ""  # the first series' name, for messages
        self.fmt = SampleFormat(0, 0, "", 0)
        self.gaps = 0
        self.first_gap = ""  # the time at which the first gap ends
        self._last = Timing()  # the time of the last sample so far, to find a gap between chunks

    def take(self, chunk: Mapping[str, Series]) -> np.ndarray | None:
        """Return a chunk's values as the file stores them, in columns, or None if it is empty."""
        series = list(chunk.values())
        if not any(map(len, series)):
            return None
        head, (dtype, width) = series[0], self._encoding(series)
        rate = self._rate(series)
        if self.fmt.rate not in (0, rate):
            raise InvalidArgument(f"{head.name!r} changes its rate, and {self.FORMAT} has just one")
        values = np.column_stack([each.values.reshape(len(each), -1) for each in series])
        self.name, self.fmt = head.name, SampleFormat(rate, values.shape[1], dtype, width)
        timing = timing_of(head)
        joined = Timing.join([self._last, timing])
        if (overlap := _first_overlap(joined)) is not None:
            raise InvalidArgument(
                f"{head.name!r} has two runs at once at {format_time(overlap)}, which"
                f" {self.FORMAT} cannot hold: replace that stretch, or use NPZ or CSV"
            )
        if gaps := joined.gaps():
            self.gaps += len(gaps)
            self.first_gap = self.first_gap or format_time(joined.at(gaps[0]))
        self._last = timing.slice(timing.count - 1, timing.count)
        return self._stored(np.ascontiguousarray(values))

    def require_samples(self) -> None:
        if not self.fmt.rate:
            raise InvalidArgument(f"the window has no samples to write as {self.FORMAT}")

    def _encoding(self, series: Sequence[Series]) -> tuple[str, int]:
        """Return the dtype and the width in bytes to store these series with, or refuse them."""
        raise NotImplementedError

    def _stored(self, values: np.ndarray) -> np.ndarray:
        """Convert values to what the file stores, or refuse them if they do not fit."""
        raise NotImplementedError

    def _rate(self, series: Sequence[Series]) -> int:
        """Return the series' rate. They must share their times, their dtype and a whole rate."""
        head, *others = series
        for each in others:
            if not (each.dtype == head.dtype and np.array_equal(each.times, head.times)):
                raise InvalidArgument(
                    f"{head.name!r} and {each.name!r} differ in their times or dtype,"
                    f" so one {self.FORMAT} file cannot hold both"
                )
        if not isinstance(rate := head.rate, int):
            has = "no one rate" if rate is None else f"the rate {rate}"
            raise InvalidArgument(
                f"{head.name!r} has {has}, and {self.FORMAT} needs a whole one: use CSV"
            )
        return rate


def _first_overlap(timing: Timing) -> int | None:
    """Return the time at which a run first lies within another, as a late one can.

    Written one after the other, their samples would move all later ones in time.
    """
    runs = [each for each in timing.segments if isinstance(each, Run)]
    for place, run in enumerate(runs[1:]):
        before = runs[place]
        repeats = anchor_of(before) == anchor_of(run) and run.first < before.first + before.count
        if repeats or (place + 2 < len(runs) and continues(before, runs[place + 2])):
            return time_in(run, 0)
    return None


def silence(dtype: str) -> float:
    """Return the value that fills a gap: NaN for floats, and the midpoint for integers."""
    return np.nan if dtype.startswith("float") else 128 if dtype == "uint8" else 0
