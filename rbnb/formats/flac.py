"""FLAC files. libsndfile codes the samples; the metadata blocks before them are handled here."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import soundfile

from rbnb.formats.sound_samples import Form, Sound
from rbnb.model.errors import Error, InvalidArgument
from rbnb.model.series import Series

_STREAMINFO, _APPLICATION, _LAST = 0, 2, 0x80
_APPLICATION_ID = b"rbnb"
_PART_BYTES = 2**24 - 5  # a block's size has 24 bits, so a long label takes several
_MOVE_BYTES = 4 << 20
_MAX_COLUMNS = 8
_SUBTYPES = {1: "PCM_S8", 2: "PCM_16", 3: "PCM_24"}
_ENCODINGS = {"int8": ("int8", 1), "uint8": ("int8", 1), "int16": ("int16", 2)}


class FlacSound(Sound):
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
        if not self.form.holds(values):
            other = "WAV" if values.dtype == np.int32 else "Parquet"
            raise InvalidArgument(
                f"{self.name!r} has values that need over 24 bits, which FLAC cannot hold:"
                f" use {other}"
            )
        if values.dtype == np.uint8:
            values = values ^ 0x80  # FLAC has only signed samples, so silence moves from 128 to 0
        return values.astype(self.form.dtype, copy=False)


class FlacWriter:
    def __init__(self, path: Path, name: str, form: Form, tags: Mapping[str, str]) -> None:
        if form.columns > _MAX_COLUMNS:
            raise InvalidArgument(
                f"{name!r} makes {form.columns:,} channels, and FLAC holds {_MAX_COLUMNS}: use WAV"
            )
        # Each frame's header repeats the rate in 16 bits, as hertz or as tens of them.
        if form.rate > (65_535 if form.rate % 10 else 655_350):
            raise InvalidArgument(f"FLAC cannot hold the rate {form.rate} of {name!r}: use WAV")
        self._path, self._name = path, name
        self._shift = 32 - 8 * form.width
        self._count = 0
        try:
            self._file = soundfile.SoundFile(
                path, "w", form.rate, form.columns, _SUBTYPES[form.width], format="FLAC"
            )
        except soundfile.LibsndfileError as error:
            raise Error(f"cannot write {name!r} as FLAC: {error.error_string}") from None
        for tag, text in tags.items():
            setattr(self._file, tag, text)

    def write(self, values: np.ndarray) -> None:
        try:
            self._file.write(values.astype(np.int32) << self._shift)
        except (soundfile.LibsndfileError, AssertionError):  # the second is for a short write
            raise self._unwritten() from None
        self._count += len(values)

    def finish(self, label: IO[bytes]) -> None:
        self._file.close()
        size = label.seek(0, os.SEEK_END)
        label.seek(0)
        with self._path.open("r+b") as file:
            # libsndfile does not report a failure to write the end, but the count then stays 0.
            if FlacBlocks(file).count != self._count:
                raise self._unwritten()
            *_, (kind, start, length) = _blocks(file)
            _make_room(file, start + length, size + 8 * -(-size // _PART_BYTES))
            file.seek(start - 4)
            file.write(bytes([kind]))  # no longer the last
            file.seek(start + length)
            while part := label.read(_PART_BYTES):
                kind = _APPLICATION | (_LAST if label.tell() == size else 0)
                file.write(bytes([kind]) + (4 + len(part)).to_bytes(3) + _APPLICATION_ID)
                file.write(part)

    def close(self) -> None:
        self._file.close()

    def _unwritten(self) -> Error:
        return Error(f"cannot write all of {self._name!r} as FLAC: the disk may be full")


class FlacBlocks:
    """What the metadata says. An encoder that wrote to a pipe leaves `count` 0, and no `md5`."""

    def __init__(self, file: IO[bytes]) -> None:
        self.bits = self.count = 0
        self.md5 = b""
        parts = []
        for kind, _, length in _blocks(file):
            if kind == _STREAMINFO:
                info = file.read(34)
                fields = int.from_bytes(info[10:18])
                self.bits, self.count = (fields >> 36) % 32 + 1, fields % 2**36
                self.md5 = info[18:] if any(info[18:]) else b""
            elif kind == _APPLICATION and length > 4 and file.read(4) == _APPLICATION_ID:
                parts.append(file.read(length - 4))
        self.label = b"".join(parts)


def copy_as_24_bits(path: Path, copy: Path) -> None:
    """libsndfile opens only 8, 16 and 24 bits, but decodes each frame by the frame's own header.

    That can also name 12, 20 and 32 bits, so such a file is read from a copy that claims 24.
    """
    shutil.copyfile(path, copy)
    with copy.open("r+b") as file:
        _, start, _ = next(_blocks(file))
        fields = int.from_bytes(file.read(18)[10:])
        file.seek(start + 10)
        file.write((fields & ~(31 << 36) | 23 << 36).to_bytes(8))


def _blocks(file: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """The kind, start and length of each, with the file at its start."""
    file.seek(0)
    if file.read(4) != b"fLaC":
        return
    while len(head := file.read(4)) == 4 and any(head):
        start, length = file.tell(), int.from_bytes(head[1:])
        yield head[0] & ~_LAST, start, length
        if head[0] & _LAST:
            return
        file.seek(start + length)


def _make_room(file: IO[bytes], place: int, size: int) -> None:
    """Move all that follows a place, which unlike a copy needs no second file's worth of disk."""
    end = file.seek(0, os.SEEK_END)
    for start in reversed(range(place, end, _MOVE_BYTES)):
        file.seek(start)
        part = file.read(min(_MOVE_BYTES, end - start))
        file.seek(start + size)
        file.write(part)
