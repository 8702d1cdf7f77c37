"""Writes WAV files. Samples keep their type and, unless they have a `wav_divisor`, their values.

libsndfile is not used, since it can neither stream a file as it is made nor add a chunk of rbnb's
own. A file that outgrows 4 GiB becomes RF64, by the rules of EBU Tech 3306.
"""

import os
import shutil
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from rbnb.formats.sound import wav_chunks
from rbnb.formats.sound.samples import SampleFormat, SoundEncoder
from rbnb.formats.sound.wav_chunks import FLOAT, LABEL_CHUNK, LABEL_LIST, PCM, chunk, head
from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series, channel_of, timing_of

# WAV's sizes have 32 bits, so a larger file would read back cut short.
_MAX_WAV_BYTES = 2**32 - 4096
_DIVISOR = "wav_divisor"
_MAX_COLUMNS = 1024  # the limit of libsndfile, which most programs read with
_WIDTHS = {"uint8": 1, "int16": 2, "int32": 4, "float32": 4, "float64": 8}
_TAGS = {"title": b"INAM", "date": b"ICRD", "comment": b"ICMT", "software": b"ISFT"}


def divisor_for(channel: Channel) -> dict[str, Any]:
    """Return the `wav_divisor` attribute for floats that are computed from this channel.

    Such floats have the channel's scale, such as 32,768 for int16, but players take 1 as full
    scale. So an export to WAV divides them by the attribute. It is a power of two, which loses no
    precision.
    """
    bits = {"int16": 16, "int32": 24 if channel.attributes.get("bits") == 24 else 32}
    if channel.dtype in bits:
        return {_DIVISOR: 2 ** (bits[channel.dtype] - 1)}
    return {key: value for key, value in channel.attributes.items() if key == _DIVISOR}


def apply_divisors(chunk: Mapping[str, Series]) -> Mapping[str, Series]:
    """Divide each float series by its `wav_divisor`, and drop its unit and that attribute."""
    result = dict(chunk)
    for name, series in chunk.items():
        rest = dict(series.attributes)
        divisor = rest.pop(_DIVISOR, None)
        if isinstance(divisor, int | float) and divisor > 0 and series.dtype.startswith("float"):
            channel = replace(channel_of(series), unit=None, attributes=rest)
            result[name] = Series(name, channel, timing_of(series), series.values / divisor)
    return result


class WavEncoder(SoundEncoder):
    """Converts chunks to WAV's samples. An int32 with the attribute `bits=24` takes three bytes."""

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
        if not self.fmt.holds(values):
            raise InvalidArgument(f"{self.name!r} has the attribute bits=24, but larger values")
        return values


class WavStream(WavEncoder):
    """Encodes a plain WAV file, with no rbnb metadata, for a download that is sent as it is made.

    The header comes first and holds the size, so all chunks are first measured by `take`.
    """

    nbytes = 0

    def _stored(self, values: np.ndarray) -> np.ndarray:
        self.nbytes += values.size * self.fmt.width
        if self.nbytes > _MAX_WAV_BYTES:
            raise InvalidArgument("a WAV file holds at most 4 GiB: choose a shorter window")
        return super()._stored(values)

    def header(self) -> bytes:
        """Return the header for all the samples that `take` has seen."""
        self.require_samples()
        count = self.nbytes // self.fmt.row_bytes
        body = b"WAVE" + _format(self.name, self.fmt, count) + head(b"data", self.nbytes)
        return head(b"RIFF", len(body) + self.nbytes + self.nbytes % 2) + body


class WavWriter:
    """Writes encoded samples, and then the label (rbnb's embedded metadata), to a WAV file.

    The header is rewritten at the end, as plain WAV if the file fits and otherwise as RF64. Both
    headers have the same length.
    """

    def __init__(self, path: Path, name: str, fmt: SampleFormat, tags: Mapping[str, str]) -> None:
        if fmt.columns > _MAX_COLUMNS:
            raise InvalidArgument(
                f"cannot write {name!r} as WAV: it has {fmt.columns:,} channels,"
                f" and programs open at most {_MAX_COLUMNS:,}; use Parquet or NPZ"
            )
        self._fmt = fmt
        self._name = name
        texts = [chunk(_TAGS[tag], text.encode() + b"\0") for tag, text in tags.items()]
        self._tags = chunk(b"LIST", b"".join([b"INFO", *texts]))
        self._nbytes = 0
        header = self._header(0)  # this may raise, so it comes before the file is opened
        self._file = path.open("wb")
        self._file.write(header)

    def write(self, values: np.ndarray) -> None:
        self._nbytes += self._file.write(self._fmt.packed(values))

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
        count = data // self._fmt.row_bytes
        if whole > _MAX_WAV_BYTES:
            kind, sizes = b"RF64", chunk(b"ds64", struct.pack("<QQQI", whole, data, count, 0))
            whole = data = count = wav_chunks.UNKNOWN_SIZE
        else:
            kind, sizes = b"RIFF", chunk(b"JUNK", bytes(28))
        chunks = _format(self._name, self._fmt, count)
        return head(kind, whole) + b"WAVE" + sizes + chunks + self._tags + head(b"data", data)


def _format(name: str, fmt: SampleFormat, count: int) -> bytes:
    """Return the `fmt ` chunk and, for floats, the `fact` chunk for `count` samples.

    The extensible format is never used, since Python 3.11's `wave` cannot read it.
    """
    tag, row = FLOAT if fmt.dtype.startswith("float") else PCM, fmt.row_bytes
    try:
        body = struct.pack(
            "<HHIIHH", tag, fmt.columns, fmt.rate, fmt.rate * row, row, 8 * fmt.width
        )
    except struct.error:
        raise InvalidArgument(f"WAV cannot hold the rate and shape of {name!r}") from None
    if tag == PCM:
        return chunk(b"fmt ", body)
    # Every format but PCM also states the size of its extension, and the number of samples.
    return chunk(b"fmt ", body + bytes(2)) + chunk(b"fact", struct.pack("<I", count))
