"""Writes FLAC files.

libsndfile compresses the samples. The *label*, rbnb's embedded metadata, is added afterwards.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import soundfile

from rbnb.formats.sound.flac_blocks import FlacBlocks, add_label
from rbnb.formats.sound.samples import SampleFormat, SoundEncoder
from rbnb.model.errors import Error, InvalidArgument
from rbnb.model.series import Series

_MAX_COLUMNS = 8
# libsndfile's name for each width in bytes.
_SUBTYPES = {1: "PCM_S8", 2: "PCM_16", 3: "PCM_24"}
# The stored dtype and its width in bytes, by channel dtype. Other integers get 24 bits.
_ENCODINGS = {"int8": ("int8", 1), "uint8": ("int8", 1), "int16": ("int16", 2)}


class FlacEncoder(SoundEncoder):
    """Converts chunks to FLAC's samples, which are signed integers of up to 24 bits."""

    FORMAT = "FLAC"

    def _encoding(self, series: Sequence[Series]) -> tuple[str, int]:
        for each in series:
            if "int" not in each.dtype:
                other = "WAV" if each.dtype in ("float32", "float64") else "CSV"
                raise InvalidArgument(
                    f"{each.name!r} has dtype {each.dtype}, and FLAC holds only integers of up to"
                    f" 24 bits: use {other}"
                )
        return _ENCODINGS.get(series[0].dtype, ("int32", 3))

    def _stored(self, values: np.ndarray) -> np.ndarray:
        if not self.fmt.holds(values):
            other = "WAV" if values.dtype == np.int32 else "Parquet"
            raise InvalidArgument(
                f"{self.name!r} has values that need over 24 bits, which FLAC cannot hold:"
                f" use {other}"
            )
        if values.dtype == np.uint8:
            values = values ^ 0x80  # FLAC has only signed samples, so silence moves from 128 to 0
        return values.astype(self.fmt.dtype, copy=False)


class FlacWriter:
    """Writes encoded samples, and then rbnb's embedded metadata, to a FLAC file."""

    def __init__(self, path: Path, name: str, fmt: SampleFormat, tags: Mapping[str, str]) -> None:
        if fmt.columns > _MAX_COLUMNS:
            raise InvalidArgument(
                f"{name!r} makes {fmt.columns:,} channels, and FLAC holds {_MAX_COLUMNS}: use WAV"
            )
        # Each frame's header repeats the rate in 16 bits, as hertz or as tens of them.
        if fmt.rate > (65_535 if fmt.rate % 10 else 655_350):
            raise InvalidArgument(f"FLAC cannot hold the rate {fmt.rate} of {name!r}: use WAV")
        self._path, self._name = path, name
        self._shift = 32 - 8 * fmt.width  # libsndfile takes integers at the full scale of int32
        self._count = 0
        try:
            self._file = soundfile.SoundFile(
                path, "w", fmt.rate, fmt.columns, _SUBTYPES[fmt.width], format="FLAC"
            )
        except soundfile.LibsndfileError as error:
            raise Error(f"cannot write {name!r} as FLAC: {error.error_string}") from None
        for tag, text in tags.items():
            setattr(self._file, tag, text)

    def write(self, values: np.ndarray) -> None:
        try:
            self._file.write(values.astype(np.int32) << self._shift)
        except (soundfile.LibsndfileError, AssertionError):  # soundfile asserts a whole write
            raise self._unwritten() from None
        self._count += len(values)

    def finish(self, label: IO[bytes]) -> None:
        self._file.close()
        with self._path.open("r+b") as file:
            # libsndfile does not report a failure to write the end, but the count then stays 0.
            if FlacBlocks(file).count != self._count:
                raise self._unwritten()
            add_label(file, label)

    def close(self) -> None:
        self._file.close()

    def _unwritten(self) -> Error:
        return Error(f"cannot write all of {self._name!r} as FLAC: the disk may be full")
