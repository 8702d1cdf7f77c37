"""WAV files. Samples keep the type and the values that the file stores."""

import struct
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from rbnb.model.errors import DataWarning, Error, InvalidArgument
from rbnb.model.series import Series, timing_of
from rbnb.model.times import format_time
from rbnb.model.timing import Timing

_MAX_WAV_BYTES = 2**32 - 4096  # its sizes have 32 bits, and past that it reads back cut short
_SUBTYPES = {
    "uint8": "PCM_U8",
    "int16": "PCM_16",
    "int32": "PCM_32",
    "float32": "FLOAT",
    "float64": "DOUBLE",
}
_DTYPES = {subtype: dtype for dtype, subtype in _SUBTYPES.items()} | {"PCM_24": "int32"}


class Audio:
    """Chunks on their way into one WAV file.

    Several channels become the file's channels, if they have the same times and type.
    """

    def __init__(self) -> None:
        self.name = self.subtype = ""
        self.rate = self.channels = self.nbytes = self.gaps = 0
        self.first_gap = ""  # when it ends
        self._last = Timing()

    def take(self, chunk: Mapping[str, Series]) -> np.ndarray | None:
        """Its values as frames by channels, or None if it has none."""
        series = list(chunk.values())
        if not any(map(len, series)):
            return None
        timing, rate, self.subtype = _audio_form(series)
        values = np.column_stack([each.values.reshape(len(each), -1) for each in series])
        self.name, self.channels = series[0].name, values.shape[1]
        self.nbytes += values.size * _width(self.subtype)
        if self.nbytes > _MAX_WAV_BYTES:
            raise InvalidArgument("a WAV file holds at most 4 GiB: choose a shorter window")
        if self.rate not in (0, rate):
            raise InvalidArgument(f"{self.name!r} changes its rate, and WAV has just one")
        if self.subtype == "PCM_24" and (values.min() < -(2**23) or values.max() >= 2**23):
            raise InvalidArgument(f"{self.name!r} has the attribute bits=24, but larger values")
        joined = Timing.join([self._last, timing])
        if gaps := joined.gaps():
            self.gaps += len(gaps)
            self.first_gap = self.first_gap or format_time(joined.at(gaps[0]))
        self.rate, self._last = rate, timing.slice(timing.count - 1, timing.count)
        return values

    def require_samples(self) -> None:
        if not self.nbytes:
            raise InvalidArgument("the window has no samples to write as WAV")

    def header(self) -> bytes:
        """For all that it has taken. libsndfile cannot write a file that is sent as it is made."""
        self.require_samples()
        width, tag = _width(self.subtype), 1 if self.subtype.startswith("PCM") else 3
        frame = width * self.channels
        try:
            form = struct.pack(
                "<HHIIHH", tag, self.channels, self.rate, self.rate * frame, frame, 8 * width
            )
        except struct.error:
            raise InvalidArgument(f"WAV cannot hold the rate and shape of {self.name!r}") from None
        whole = 36 + self.nbytes + self.nbytes % 2
        return struct.pack(
            "<4sI8sI16s4sI", b"RIFF", whole, b"WAVEfmt ", 16, form, b"data", self.nbytes
        )

    def encoded(self, values: np.ndarray) -> bytes:
        """What `take` gave, as it follows the header."""
        if self.subtype == "PCM_24":
            return values.reshape(-1, 1).view(np.uint8)[:, :3].tobytes()
        return values.tobytes()


def write_wav(chunks: Iterable[Mapping[str, Series]], path: Path) -> None:
    file: Any = None
    audio = Audio()
    with ExitStack() as stack:
        for values in map(audio.take, chunks):
            if values is None:
                continue
            try:
                if file is None:
                    opened = soundfile.SoundFile(
                        path, "w", audio.rate, audio.channels, audio.subtype, format="WAV"
                    )
                    file = stack.enter_context(opened)
                file.write(_widened(values, audio.subtype))
            except (soundfile.LibsndfileError, OverflowError) as error:
                raise Error(f"cannot write {audio.name!r} as WAV: {error}") from None
    audio.require_samples()
    if audio.gaps:
        warnings.warn(
            f"WAV cannot show gaps, so they are closed up: {audio.gaps} in all, the first ending at"
            f" {audio.first_gap}",
            DataWarning,
            stacklevel=4,
        )


def _audio_form(series: list[Series]) -> tuple[Timing, int, str]:
    head = series[0]
    for each in series:
        if each.dtype not in _SUBTYPES:
            raise InvalidArgument(
                f"{each.name!r} has dtype {each.dtype}, and WAV holds only {', '.join(_SUBTYPES)}"
            )
        if each is not head and not (
            each.dtype == head.dtype and np.array_equal(each.times, head.times)
        ):
            raise InvalidArgument(
                f"{head.name!r} and {each.name!r} differ in their times or dtype,"
                " so one WAV file cannot hold both"
            )
    if not isinstance(head.rate, int):
        has = "no one rate" if head.rate is None else f"the rate {head.rate}"
        raise InvalidArgument(f"{head.name!r} has {has}, and WAV needs a whole one: use CSV")
    narrow = head.dtype == "int32" and all(each.attributes.get("bits") == 24 for each in series)
    return timing_of(head), head.rate, "PCM_24" if narrow else _SUBTYPES[head.dtype]


def _width(subtype: str) -> int:
    return 3 if subtype == "PCM_24" else np.dtype(_DTYPES[subtype]).itemsize


def _widened(values: np.ndarray, subtype: str) -> np.ndarray:
    if subtype == "PCM_U8":
        return np.asarray((values.astype(np.int16) - 128) << 8)
    return np.asarray(values << 8) if subtype == "PCM_24" else values
