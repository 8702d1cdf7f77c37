"""Writes series as an NPZ file that `numpy.load` opens without pickles.

docs/reference/export.md lists the keys. A zip file holds one array after another, each with its
length in front, while each chunk brings a little of every channel. So the arrays are first gathered
in temporary files.
"""

import json
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from rbnb.formats.arrays.npy import npy_header
from rbnb.formats.metadata import metadata_of
from rbnb.formats.table_writers.row_alignment import split_chunks
from rbnb.model.series import Series, timing_of
from rbnb.model.timing import Run, Timing, anchor_of

VERSION = 1
# A row of a channel's array of runs. `index` is the place of the run's first sample in the
# channel's values, and the other fields are those of `Run`.
RUNS = np.dtype(
    [
        ("index", "<i8"),
        ("count", "<i8"),
        ("anchor", "<M8[ns]"),
        ("first", "<u8"),
        ("rate_numerator", "<i8"),
        ("rate_denominator", "<i8"),
    ]
)

# Characters to percent-encode in a key: those that would make it collide with another array's key,
# or lead out of the folder in which the file is unzipped.
_UNSAFE = re.compile(
    r"\.(?=(?:times|runs|offsets|unit|npy)$)|^m(?=etadata$)"
    r"|\\|(?<![^/])\.(?=\.?(?:/|$))|%(?=2E|6D|5C|25)"
)
_COPY_BYTES = 1 << 20
# Text is stored as a NumPy string array, padded to its longest sample, if that takes at most
# `_MAX_PADDING` times its size plus `_FREE_CHARACTERS`. Otherwise it is stored like blobs, as bytes
# and offsets.
_MAX_PADDING = 8
_FREE_CHARACTERS = 4 << 20


def write_npz(chunks: Iterable[Mapping[str, Series]], file: BinaryIO, scratch: Path) -> None:
    """Write chunks to `file`. `scratch` is an empty folder for the temporary files."""
    channels: dict[str, _ChannelArrays] = {}
    for chunk in split_chunks(chunks):
        for place, (name, series) in enumerate(chunk.items()):
            if name not in channels:
                channels[name] = _ChannelArrays(name, series, scratch / str(place))
            if len(series):
                channels[name].add(series)
    with zipfile.ZipFile(file, "w") as archive:
        for channel in channels.values():
            channel.write(archive)
        about = {name: {"key": each.key, **each.metadata} for name, each in channels.items()}
        text = json.dumps({"rbnb": VERSION, "channels": about}, ensure_ascii=False)
        _write_text(archive, "metadata", text)


class _GrowingArray:
    """An array that is appended to in a temporary file, and finally copied into the zip file.

    The file is opened only briefly for each append, since there may be thousands of them.
    """

    def __init__(self, path: Path, dtype: Any, shape: tuple[int, ...] = ()) -> None:
        self.path = path
        self.count = 0
        self._dtype, self._shape = np.dtype(dtype), shape

    def add(self, values: Any) -> None:
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(values, self._dtype).reshape(-1).view(np.uint8).data)
        self.count += len(values)

    def write(self, archive: zipfile.ZipFile, key: str) -> None:
        with _member(archive, key, self._dtype, self.count, *self._shape) as member:
            if self.count:
                with self.path.open("rb") as file:
                    shutil.copyfileobj(file, member, _COPY_BYTES)
        self.path.unlink(missing_ok=True)


class _ChannelArrays:
    """Gathers one channel's arrays: its values, times, runs and, for text or blobs, offsets."""

    def __init__(self, name: str, series: Series, stem: Path) -> None:
        self.key = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name)
        self.metadata = metadata_of(series)
        values, self._text = series.values, self.metadata["dtype"] == "text"
        self._strings = values.dtype.kind == "O"
        self._values = _GrowingArray(
            stem, np.uint8 if self._strings else values.dtype, values.shape[1:]
        )
        self._times = _GrowingArray(stem.with_suffix(".times"), "<M8[ns]")
        self._offsets = _GrowingArray(stem.with_suffix(".offsets"), "<i8")
        self._runs = _GrowingArray(stem.with_suffix(".runs"), RUNS)
        # The last run and its index, which the next chunk may continue.
        self._open_run: list[tuple[int, Run]] = []
        self._longest = 1  # the length of the longest text
        self._ends_in_zero = False  # a text ends in NUL, which numpy would strip as padding
        if self._strings:
            self._offsets.add([0])

    def add(self, series: Series) -> None:
        timing, values = timing_of(series), series.values
        self._add_runs(timing)
        self._times.add(timing.to_array().view("M8[ns]"))
        if self._text:
            self._longest = max(self._longest, max(map(len, values)))
            self._ends_in_zero |= any(each.endswith("\0") for each in values)
        if self._strings:
            samples = [each.encode() for each in values] if self._text else values.tolist()
            self._offsets.add(self._values.count + np.cumsum([*map(len, samples)], dtype=np.int64))
            values = np.frombuffer(b"".join(samples), np.uint8)
        self._values.add(values)

    def write(self, archive: zipfile.ZipFile) -> None:
        room = _MAX_PADDING * self._values.count + _FREE_CHARACTERS
        fits = self._longest <= _COPY_BYTES and self._longest * self._times.count <= room
        if self._text and fits and not self._ends_in_zero:
            self._write_padded(archive)
        else:
            self._values.write(archive, self.key)
            if self._strings:
                self._offsets.write(archive, f"{self.key}.offsets")
        self._times.write(archive, f"{self.key}.times")
        if self._open_run:
            self._close_runs(self._open_run)
            self._runs.write(archive, f"{self.key}.runs")
        if unit := self.metadata["unit"]:
            _write_text(archive, f"{self.key}.unit", unit)

    def _add_runs(self, timing: Timing) -> None:
        """Record a timing's runs, and merge each with the one before if it continues that."""
        runs, index = self._open_run, self._times.count
        for segment in timing.segments:
            if isinstance(segment, Run):
                runs.append((index, segment))
                if len(runs) > 1 and runs[-2][0] + runs[-2][1].count == index:
                    whole = Timing.join(Timing([run]) for _, run in runs[-2:]).segments
                    if len(whole) == 1 and isinstance(whole[0], Run):
                        runs[-2:] = [(runs[-2][0], whole[0])]
            index += len(segment)
        if len(runs) > 1:
            self._close_runs(runs[:-1])
        self._open_run = runs[-1:]

    def _close_runs(self, runs: list[tuple[int, Run]]) -> None:
        self._runs.add(
            [
                (index, run.count, anchor_of(run), run.first, *run.rate.as_integer_ratio())
                for index, run in runs
            ]
        )

    def _write_padded(self, archive: zipfile.ZipFile) -> None:
        """Write text as a NumPy string array, in which all samples have the longest one's width."""
        dtype, count = np.dtype(f"<U{self._longest}"), self._times.count
        step = max(_COPY_BYTES // dtype.itemsize, 1)
        with _member(archive, self.key, dtype, count) as member:
            for start in range(0, count, step):
                offsets = np.fromfile(self._offsets.path, "<i8", step + 1, offset=8 * start)
                with self._values.path.open("rb") as file:
                    file.seek(offsets[0])
                    texts = [file.read(size).decode() for size in np.diff(offsets).tolist()]
                member.write(np.array(texts, dtype).tobytes())


@contextmanager
def _member(
    archive: zipfile.ZipFile, key: str, dtype: np.dtype[Any], *shape: int
) -> Iterator[IO[bytes]]:
    """Open an array of the zip file for writing, with its npy header already written."""
    info = zipfile.ZipInfo(f"{key}.npy")  # undated, so that equal data gives an equal file
    with archive.open(info, "w", force_zip64=True) as member:
        member.write(npy_header(dtype, *shape))
        yield member


def _write_text(archive: zipfile.ZipFile, key: str, text: str) -> None:
    array = np.array(text)
    with _member(archive, key, array.dtype) as member:
        member.write(array.tobytes())
