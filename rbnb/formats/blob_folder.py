"""Exports and imports pictures and other blobs as a folder with one file for each sample.

`index.csv` lists the time, channel and file of each sample, and `channels.json` holds the channels'
metadata.
"""

import csv
import json
import mimetypes
import os
import re
import unicodedata
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import chain, count
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from rbnb.formats.formula_escape import unescape_formula
from rbnb.formats.metadata import channel_from_metadata, metadata_of
from rbnb.formats.recording import FRAME_BYTES, short_names
from rbnb.formats.table_writers.csv_writer import csv_line
from rbnb.model.channel import MAX_FRAME_BYTES, Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import channel_name
from rbnb.model.series import Series, channel_of
from rbnb.model.times import MIN_TIME, to_time
from rbnb.model.timing import Timing
from rbnb.system.atomic_files import move_into_place, partial_path, sync_content, sync_folder

_INDEX = "index.csv"
_CHANNELS = "channels.json"
_COLUMNS = ["time", "channel", "file"]
# The most characters of a channel's name in a file name. Even at four bytes each, they leave room
# for the time within the limit of 255 bytes.
_STEM_CHARACTERS = 50
_BLOB_OVERHEAD_BYTES = 64  # counted for each blob, so that a frame of empty blobs is bounded too
# File suffixes by a picture's first bytes. They are for channels with no MIME type, since viewers
# choose by the suffix.
_PICTURES = {b"\xff\xd8\xff": ".jpg", b"\x89PNG": ".png", b"II*\0": ".tif", b"MM\0*": ".tif"}


def write_folder(chunks: Iterable[Mapping[str, Series]], path: Path) -> None:
    """Write each blob to a file in the folder `path`, which may already exist.

    The files appear only once all are written and synced, since the ring may drop the samples
    afterwards. No existing file is overwritten.
    """
    existing = path.is_dir()
    if not existing and os.path.lexists(path):
        raise InvalidArgument(f"{path} is a file, and blobs go to a folder")
    _check_free(path, [_INDEX, _CHANNELS])
    with partial_path(path if existing else path.parent, path) as partial:
        partial.mkdir()
        _write_files(partial, chunks)
        if existing:
            sync_content(partial)
            _move_in(partial, path)
            sync_folder(path)
        else:
            move_into_place(partial, path)


def _write_files(folder: Path, chunks: Iterable[Mapping[str, Series]]) -> None:
    with (folder / _INDEX).open("x", encoding="utf-8", newline="") as index:
        index.write(csv_line(_COLUMNS))
        for number, chunk in enumerate(chunks):
            if number == 0:
                namers = _write_metadata(folder, chunk)
            samples = []
            for name, series in chunk.items():
                times = np.datetime_as_string(series.times, timezone="UTC").tolist()
                samples += [(at, name, blob) for at, blob in zip(times, series.values, strict=True)]
            for time, name, blob in sorted(samples, key=lambda sample: sample[0]):
                file_name = namers[name].next_for(time, blob)
                with (folder / file_name).open("xb") as file:
                    file.write(blob)
                index.write(csv_line([time, name, file_name]))


def _write_metadata(folder: Path, chunk: Mapping[str, Series]) -> dict[str, "_FileNamer"]:
    """Check that all channels hold blobs, write `channels.json`, and return a namer for each."""
    for name, series in chunk.items():
        if channel_of(series).dtype not in ("blob", None):
            raise InvalidArgument(
                f"{name!r} holds {series.dtype}, and a folder only blobs: name the channels of"
                " blobs, or keep all in one .npz or .parquet file"
            )
    metadata = {name: metadata_of(series) for name, series in chunk.items()}
    (folder / _CHANNELS).write_text(json.dumps(metadata, ensure_ascii=False, indent=2), "utf-8")
    taken: set[str] = set()
    return {name: _FileNamer(name, series.mime, taken) for name, series in chunk.items()}


class _FileNamer:
    """Names one channel's files to sort by time, like `lab_cam_20250301T120000.000000000Z.jpg`.

    The *stem* is the part before the time. `taken` holds the other channels' stems, and this
    channel's is added to it.
    """

    def __init__(self, channel: str, mime: str | None, taken: set[str]) -> None:
        plain = re.sub(r"\W+", "_", channel)[:_STEM_CHARACTERS]
        stems = chain([plain], (f"{plain}-{number}" for number in count(2)))
        self._stem = next(stem for stem in stems if _folded(stem) not in taken)
        taken.add(_folded(self._stem))
        self._suffix = _suffix_for(mime or "")
        self._last, self._repeats = "", 0

    def next_for(self, time: str, blob: bytes) -> str:
        self._repeats = self._repeats + 1 if time == self._last else 0
        self._last = time
        repeat = f"_{self._repeats:03}" if self._repeats else ""
        shown = (suffix for start, suffix in _PICTURES.items() if blob.startswith(start))
        suffix = self._suffix or next(shown, ".bin")
        return f"{self._stem}_{re.sub('[-:]', '', time)}{repeat}{suffix}"


def _folded(stem: str) -> str:
    """Fold case and Unicode forms, so that names which some file system would confuse are equal."""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", stem).upper().casefold())


def _suffix_for(mime: str) -> str | None:
    """Return the file suffix for a MIME type, or None if it has no specific one."""
    kind = mime.partition(";")[0].strip()
    spellings = (kind, kind.replace("/", "/x-"))  # Python knows audio/wav as audio/x-wav
    suffixes = (mimetypes.guess_extension(each, strict=False) for each in spellings)
    suffix = next(filter(None, suffixes), ".bin")
    return None if suffix == ".bin" else suffix


def _check_free(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if os.path.lexists(folder / name):
            raise InvalidArgument(
                f"{folder / name} exists, and an export does not overwrite files in a folder:"
                " choose another, or remove it"
            )


def _move_in(partial: Path, folder: Path) -> None:
    """Move the files of `partial` into an existing folder, and remove them again on failure.

    The index is moved last, so a folder that has an index is complete.
    """
    with ExitStack() as readers:  # on Windows, an index that is still open cannot be removed

        def names() -> Iterator[str]:
            rows = readers.enter_context(closing(_rows(partial)))
            return chain((file for _, _, _, file in rows), [_CHANNELS])

        _check_free(folder, chain(names(), [_INDEX]))
        try:
            for name in chain(names(), [_INDEX]):
                (partial / name).rename(folder / name)
        finally:
            if (partial / _INDEX).exists():
                for name in names():
                    if not (partial / name).exists():
                        (folder / name).unlink(missing_ok=True)


def _rows(folder: Path) -> Generator[tuple[int, str, str, str], None, None]:
    """Yield the line number, time, channel and file name of each row of the folder's index."""
    with (folder / _INDEX).open(encoding="utf-8-sig", newline="") as index:
        reader = csv.DictReader(index, restval="")
        if not set(reader.fieldnames or ()) >= set(_COLUMNS):
            raise InvalidArgument("it needs the columns time, channel and file")
        for row in reader:
            if any(row.values()):
                name, file = unescape_formula(row["channel"]), unescape_formula(row["file"])
                yield reader.line_num, row["time"], name, file


class FolderRecording:
    """A folder of blobs as a `Recording`.

    Without `channels.json`, a channel's MIME type is guessed from the name of its first file.
    """

    dated = True

    def __init__(self, path: Path) -> None:
        self._path = path
        if not (path / _INDEX).is_file():
            raise InvalidArgument(
                f"{path} is a folder with no {_INDEX}, which lists the time, channel and file"
                " of each blob: name a file in it instead"
            )
        first_files: dict[str, Path] = {}
        self._is_sorted, last = True, MIN_TIME
        for time, name, file, _ in self._samples():
            first_files.setdefault(name, file)
            self._is_sorted, last = self._is_sorted and time >= last, time
        if not first_files:
            raise InvalidArgument(f"{path / _INDEX} lists no files")
        metadata = self._metadata()
        self._names = short_names(metadata | first_files)
        self._channels: dict[str, Channel] = {}
        for name, file in first_files.items():
            about = metadata.get(name, {"mime": mimetypes.guess_type(file.name, strict=False)[0]})
            self._channels[name] = channel_from_metadata(name, "blob", (), about)
        self.notes = [
            f"Channel {name!r} has no samples." for name in metadata if name not in first_files
        ]

    def frames(self) -> Iterator[Mapping[str, Series]]:
        held: dict[str, list[tuple[int, bytes]]] = {}
        size = 0
        samples = self._samples() if self._is_sorted else sorted(self._samples(), key=itemgetter(0))
        for time, name, file, nbytes in samples:
            if held and size + nbytes > FRAME_BYTES:
                yield self._frame(held)
                held, size = {}, 0
            held.setdefault(name, []).append((time, file.read_bytes()))
            size += nbytes + _BLOB_OVERHEAD_BYTES
        yield self._frame(held)

    def _frame(self, held: dict[str, list[tuple[int, bytes]]]) -> dict[str, Series]:
        frame = {}
        for full_name, samples in held.items():
            name, (times, blobs) = self._names[full_name], zip(*samples, strict=True)
            timing = Timing([np.array(times, np.int64)])
            frame[name] = Series(name, self._channels[full_name], timing, np.array(blobs, object))
        return frame

    def _metadata(self) -> dict[str, Any]:
        path = self._path / _CHANNELS
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (RecursionError, TypeError, ValueError) as error:
            raise InvalidArgument(f"{path} is not as an export writes it: {error}") from None

    def _samples(self) -> Iterator[tuple[int, str, Path, int]]:
        """Check each row of the index, and yield its time, channel, file and the file's size."""
        root, line = self._path.resolve(), 1
        names: set[str] = set()
        try:
            for line, moment, name, listed in _rows(root):  # noqa: B007 (for the message)
                time, file = to_time(moment), (root / listed).resolve()
                if name not in names:
                    channel_name(name.partition("/")[2] or name)
                    names.add(name)
                if not (file.is_relative_to(root) and file.is_file()):
                    raise InvalidArgument(f"{listed!r} is not a file in the folder")
                if (size := file.stat().st_size) > MAX_FRAME_BYTES:
                    raise InvalidArgument(
                        f"{listed!r} is over the {MAX_FRAME_BYTES >> 20} MiB of a frame"
                    )
                yield time, name, file, size
        except (csv.Error, ValueError) as error:
            raise InvalidArgument(f"{self._path / _INDEX}, line {line}: {error}") from None
