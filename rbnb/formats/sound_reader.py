"""WAV and FLAC files, read so that samples keep the type and the values that the file stores."""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from pathlib import Path

import numpy as np
import soundfile

from rbnb.formats.recording import FRAME_BYTES
from rbnb.formats.wav import _DTYPES
from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series
from rbnb.model.timing import Run, Timing

SUFFIXES = (".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac")
CHANNEL = "audio"


class SoundRecording:
    """A `Recording`, with the one channel `audio`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._info = info = soundfile.info(path)
        except soundfile.LibsndfileError as error:
            raise InvalidArgument(f"{path} is not a WAV file: {error.error_string}") from None
        if not info.frames:
            raise InvalidArgument(f"{path} has no samples")
        self.dated = False
        self.notes: list[str] = []
        dtype = _DTYPES.get(info.subtype, "int16")
        if info.subtype not in _DTYPES:
            self.notes.append(f"Its samples are {info.subtype_info}, and are decoded to int16.")
        if re.search(r"^data : \d+ \(should be", info.extra_info, re.MULTILINE):
            self.notes.append("The file is shorter than its header says, so it may be cut off.")
        bits = {"bits": int(info.subtype[-2:])} if dtype == "int32" else {}
        shape = () if info.channels == 1 else (info.channels,)
        self._channel = Channel(dtype, shape, attributes=bits)

    def frames(self) -> Iterator[Mapping[str, Series]]:
        info, kind = self._info, self._channel.type
        size = max(FRAME_BYTES // kind.nbytes, 1)
        read_as = "int16" if kind.dtype == "uint8" else kind.dtype
        for number, block in enumerate(soundfile.blocks(self._path, size, dtype=read_as)):
            if info.subtype == "PCM_24":
                block >>= 8
            elif info.subtype == "PCM_U8":
                block = ((block >> 8) + 128).astype(np.uint8)
            timing = Timing([Run(0, Fraction(info.samplerate), number * size, len(block))])
            yield {CHANNEL: Series(CHANNEL, self._channel, timing, block)}
