"""WAV files. Samples keep the type and the values that the file stores."""

import re
import struct
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from rbnb.formats.recording import Content, Samples
from rbnb.model.channel import Channel
from rbnb.model.errors import DataWarning, Error, InvalidArgument
from rbnb.model.series import Series, timing_of
from rbnb.model.times import as_datetime64, format_time
from rbnb.model.timing import Run, Timing, time_in

CHANNEL = "audio"

_FRAME_BYTES = 256 << 10
_MAX_WAV_BYTES = 2**32 - 4096  # its sizes have 32 bits, and past that it reads back cut short
_SUBTYPES = {
    "uint8": "PCM_U8",
    "int16": "PCM_16",
    "int32": "PCM_32",
    "float32": "FLOAT",
    "float64": "DOUBLE",
}
_DTYPES = {subtype: dtype for dtype, subtype in _SUBTYPES.items()} | {"PCM_24": "int32"}


class WavRecording:
    """A `Recording`, with the one channel `audio`."""

    def __init__(self, path: Path, start: int | None) -> None:
        self._path = path
        try:
            self._info = info = soundfile.info(path)
        except soundfile.LibsndfileError as error:
            raise InvalidArgument(f"{path} is not a WAV file: {error.error_string}") from None
        if not info.frames:
            raise InvalidArgument(f"{path} has no samples")
        self.notes = []
        self._dtype = _DTYPES.get(info.subtype, "int16")
        if info.subtype not in _DTYPES:
            self.notes.append(f"Its samples are {info.subtype_info}, and are decoded to int16.")
        # libsndfile reads what there is, and says only in its log that the header promised more.
        if re.search(r"^data : \d+ \(should be", info.extra_info, re.MULTILINE):
            self.notes.append("The file is shorter than its header says, so it may be cut off.")
        length = time_in(Run(0, Fraction(info.samplerate), 0, 0), info.frames - 1)
        if start is None:
            start = time.time_ns() - length
            self.notes.append("The file has no absolute time, so it ends now; --start sets one.")
        self._start = start
        # 24-bit samples need an int32, so the channel remembers what to export them as.
        bits = {"bits": int(info.subtype[-2:])} if self._dtype == "int32" else {}
        shape = () if info.channels == 1 else (info.channels,)
        channel = Channel(self._dtype, shape, attributes=bits)
        self.contents = {CHANNEL: Content(channel, info.frames, start, start + length)}

    def frames(self) -> Iterator[Mapping[str, Samples]]:
        info, start = self._info, as_datetime64(self._start)
        size = max(_FRAME_BYTES // self.contents[CHANNEL].channel.type.nbytes, 1)
        read_as = "int16" if self._dtype == "uint8" else self._dtype
        for number, block in enumerate(soundfile.blocks(self._path, size, dtype=read_as)):
            # libsndfile scales narrow integers up to fill the type that it reads them into.
            if info.subtype == "PCM_24":
                block >>= 8
            elif info.subtype == "PCM_U8":
                block = ((block >> 8) + 128).astype(np.uint8)
            yield {CHANNEL: Samples(block, None if number else start, rate=info.samplerate)}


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
