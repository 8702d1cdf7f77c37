"""Writing WAV files. Samples keep their type and, unless they have a `wav_divisor`, their values.

This is done without libsndfile, which can neither send a file as it is made nor give it a chunk
of ours. The rules for a file that may turn into RF64 are those of EBU Tech 3306.
"""

import os
import shutil
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from rbnb.formats.sound.samples import SampleFormat, SoundEncoder
from rbnb.formats.sound.wav_chunks import (
    FLOAT,
    LABEL_CHUNK,
    LABEL_LIST,
    PCM,
    UNKNOWN_SIZE,
    chunk,
    head,
)
from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series, channel_of, timing_of

_MAX_WAV_BYTES = 2**32 - 4096  # its sizes have 32 bits, and past that it reads back cut short
_DIVISOR = "wav_divisor"
_MAX_COLUMNS = 1024  # of libsndfile, which most programs read with
_WIDTHS = {"uint8": 1, "int16": 2, "int32": 4, "float32": 4, "float64": 8}
_TAGS = {"title": b"INAM", "date": b"ICRD", "comment": b"ICMT", "software": b"ISFT"}


def divisor_for(channel: Channel) -> dict[str, Any]:
    """The attribute for floats that are made from this channel's samples, and are as large.

    Players take 1 for the loudest float. A power of two loses nothing.
    """
    bits = {"int16": 16, "int32": 24 if channel.attributes.get("bits") == 24 else 32}
    if channel.dtype in bits:
        return {_DIVISOR: 2 ** (bits[channel.dtype] - 1)}
    return {key: value for key, value in channel.attributes.items() if key == _DIVISOR}


def apply_divisors(chunk: Mapping[str, Series]) -> Mapping[str, Series]:
    """As they go into a file. What is divided has neither its unit nor its divisor any longer."""
    result = dict(chunk)
    for name, series in chunk.items():
        rest = dict(series.attributes)
        divisor = rest.pop(_DIVISOR, None)
        if isinstance(divisor, int | float) and divisor > 0 and series.dtype.startswith("float"):
            channel = replace(channel_of(series), unit=None, attributes=rest)
            result[name] = Series(name, channel, timing_of(series), series.values / divisor)
    return result


class WavEncoder(SoundEncoder):
    FORMAT = "WAV"

    def _encoding(self, series: Sequence[Series]) -> tuple[str, int]:
        for each in series:
            if each.dtype not in _WIDTHS:
                other = "FLAC or Parquet" if each.dtype in ("int8", "uint16") else "CSV"
                raise InvalidArgument(
                    f"{each.name!r} has dtype {each.dtype}, and WAV holds only"
                    f" {', '.join(_WIDTHS)}: use {other}"
                )
        dtype = series[0].dtype
        narrow = dtype == "int32" and all(each.attributes.get("bits") == 24 for each in series)
        return dtype, 3 if narrow else _WIDTHS[dtype]

    def _stored(self, values: np.ndarray) -> np.ndarray:
        if not self.sample_format.holds(values):
            raise InvalidArgument(f"{self.name!r} has the attribute bits=24, but larger values")
        return values


class WavStream(WavEncoder):
    """For a plain file that is sent as it is made, and so must be measured first."""

    nbytes = 0

    def _stored(self, values: np.ndarray) -> np.ndarray:
        self.nbytes += values.size * self.sample_format.width
        if self.nbytes > _MAX_WAV_BYTES:
            raise InvalidArgument("a WAV file holds at most 4 GiB: choose a shorter window")
        return super()._stored(values)

    def header(self) -> bytes:
        """For all that it has taken."""
        self.require_samples()
        count = self.nbytes // (self.sample_format.columns * self.sample_format.width)
        body = b"WAVE" + _format(self.name, self.sample_format, count) + head(b"data", self.nbytes)
        return head(b"RIFF", len(body) + self.nbytes + self.nbytes % 2) + body

    def encoded(self, values: np.ndarray) -> bytes:
        """What `take` gave, as it follows the header."""
        return self.sample_format.packed(values)


class WavWriter:
    """A plain WAV file if it turns out to fit, and else RF64. Both headers have one length."""

    def __init__(
        self, path: Path, name: str, sample_format: SampleFormat, tags: Mapping[str, str]
    ) -> None:
        if sample_format.columns > _MAX_COLUMNS:
            raise InvalidArgument(
                f"cannot write {name!r} as WAV: it has {sample_format.columns:,} channels,"
                f" and programs open at most {_MAX_COLUMNS:,}; use Parquet or NPZ"
            )
        self._sample_format = sample_format
        self._name = name
        texts = [chunk(_TAGS[tag], text.encode() + b"\0") for tag, text in tags.items()]
        self._tags = chunk(b"LIST", b"".join([b"INFO", *texts]))
        self._nbytes = 0
        header = self._header(0)  # may refuse the form, and must then leave no file open
        self._file = path.open("wb")
        self._file.write(header)

    def write(self, values: np.ndarray) -> None:
        self._nbytes += self._file.write(self._sample_format.packed(values))

    def finish(self, label: IO[bytes]) -> None:
        file, size = self._file, label.seek(0, os.SEEK_END)
        file.write(bytes(self._nbytes % 2))
        file.write(head(b"LIST", 12 + size + size % 2) + LABEL_LIST + head(LABEL_CHUNK, size))
        label.seek(0)
        shutil.copyfileobj(label, file)
        file.write(bytes(size % 2))
        header = self._header(file.tell())
        file.seek(0)
        file.write(header)

    def close(self) -> None:
        self._file.close()

    def _header(self, file_bytes: int) -> bytes:
        whole, data = max(file_bytes - 8, 0), self._nbytes
        count = data // (self._sample_format.columns * self._sample_format.width)
        if whole > _MAX_WAV_BYTES:
            kind, sizes = b"RF64", chunk(b"ds64", struct.pack("<QQQI", whole, data, count, 0))
            whole = data = count = UNKNOWN_SIZE
        else:
            kind, sizes = b"RIFF", chunk(b"JUNK", bytes(28))
        fmt = _format(self._name, self._sample_format, count)
        return head(kind, whole) + b"WAVE" + sizes + fmt + self._tags + head(b"data", data)


def _format(name: str, sample_format: SampleFormat, count: int) -> bytes:
    """The chunks that describe so many samples.

    The format is never the extensible one, which Python 3.11's `wave` cannot read.
    """
    tag, row = (
        FLOAT if sample_format.dtype.startswith("float") else PCM,
        sample_format.width * sample_format.columns,
    )
    try:
        body = struct.pack(
            "<HHIIHH",
            tag,
            sample_format.columns,
            sample_format.rate,
            sample_format.rate * row,
            row,
            8 * sample_format.width,
        )
    except struct.error:
        raise InvalidArgument(f"WAV cannot hold the rate and shape of {name!r}") from None
    if tag == PCM:
        return chunk(b"fmt ", body)
    # Every other format has the size of its extension, and a count of the samples.
    return chunk(b"fmt ", body + bytes(2)) + chunk(b"fact", struct.pack("<I", count))
