"""Samples as sound files hold them: a column for each channel, at one whole rate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rbnb.model.channel import NUMBER_DTYPES
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series, timing_of
from rbnb.model.times import format_time
from rbnb.model.timing import Timing


class SampleFormat(NamedTuple):
    """What a file's header says of its samples."""

    rate: int
    columns: int
    dtype: str  # the narrowest that holds a value
    width: int  # bytes of a value in the file

    def packed(self, values: np.ndarray) -> bytes:
        if self.width == values.itemsize:
            return values.tobytes()
        return values.reshape(-1, 1).view(np.uint8)[:, : self.width].tobytes()

    def unpacked(self, data: bytes, big_endian: bool = False) -> np.ndarray:
        dtype = NUMBER_DTYPES[self.dtype]
        stored = np.frombuffer(data, np.uint8).reshape(-1, self.width)
        spare = dtype.itemsize - self.width
        wide = np.empty((len(stored), dtype.itemsize), np.uint8)
        wide[:, spare:] = stored[:, ::-1] if big_endian else stored
        values = wide.view(dtype).reshape(-1, self.columns)
        return np.asarray(values >> 8 * spare) if spare else values  # the shift keeps the sign

    def holds(self, values: np.ndarray) -> bool:
        """Only 24-bit samples come in a type that has room for more."""
        return self.width != 3 or -(2**23) <= int(values.min()) <= int(values.max()) < 2**23


class SoundEncoder:
    """Chunks on their way into one file.

    Several channels become the file's channels, if they have the same times and type.
    """

    FORMAT: str

    def __init__(self) -> None:
        self.name = ""
        self.sample_format = SampleFormat(0, 0, "", 0)
        self.gaps = 0
        self.first_gap = ""  # when it ends
        self._last = Timing()

    def take(self, chunk: Mapping[str, Series]) -> np.ndarray | None:
        """Its values as the file stores them, in rows and columns, or None if it has none."""
        series = list(chunk.values())
        if not any(map(len, series)):
            return None
        head, (dtype, width) = series[0], self._encoding(series)
        rate = self._rate(series)
        if self.sample_format.rate not in (0, rate):
            raise InvalidArgument(f"{head.name!r} changes its rate, and {self.FORMAT} has just one")
        values = np.column_stack([each.values.reshape(len(each), -1) for each in series])
        self.name, self.sample_format = head.name, SampleFormat(rate, values.shape[1], dtype, width)
        timing = timing_of(head)
        joined = Timing.join([self._last, timing])
        if gaps := joined.gaps():
            self.gaps += len(gaps)
            self.first_gap = self.first_gap or format_time(joined.at(gaps[0]))
        self._last = timing.slice(timing.count - 1, timing.count)
        return self._stored(np.ascontiguousarray(values))

    def require_samples(self) -> None:
        if not self.sample_format.rate:
            raise InvalidArgument(f"the window has no samples to write as {self.FORMAT}")

    def _encoding(self, series: Sequence[Series]) -> tuple[str, int]:
        """The dtype and the width to store them with."""
        raise NotImplementedError

    def _stored(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _rate(self, series: Sequence[Series]) -> int:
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


def silence(dtype: str) -> float:
    """What fills a gap."""
    return np.nan if dtype.startswith("float") else 128 if dtype == "uint8" else 0
