"""Reads NPZ files for import, a little of each array at a time, so that memory stays bounded.

It reads rbnb's own exports, and any other file that has exactly one array of times. Channels
whose times go back are sorted first, as the rows of a table are.
"""

import json
import math
import sys
import tokenize
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from rbnb.formats.arrays.npz_writer import RUNS, VERSION
from rbnb.formats.metadata import channel_from_metadata
from rbnb.formats.recording import FRAME_BYTES, short_names
from rbnb.formats.tables.row_buffer import ParsedRows, RowBuffer, Samples
from rbnb.formats.tables.row_order import sorted_rows
from rbnb.model.channel import MAX_FRAME_BYTES, STRING_DTYPES, Channel, check_frame_size
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import channel_name
from rbnb.model.plurals import counted
from rbnb.model.samples import to_dtype
from rbnb.model.series import Series
from rbnb.model.times import MAX_TIME, Int64s, to_times
from rbnb.model.timing import Run, Segment, Timing, cut_segment, to_rate

_MIN_BUDGET = 4 << 10  # the least bytes that a channel may have in a frame
_RUNS_AT_ONCE = 64
_TIMES_AT_ONCE = 1 << 15
_MAX_METADATA_BYTES = 512 << 20
_MAX_HEADER_BYTES = 1 << 16


class NpzRecording:
    """An NPZ file as a `Recording`.

    Each channel gets a budget of bytes in a frame, in proportion to its size, so that all channels
    advance through time together.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.dated = True
        self.notes: list[str] = []
        with self._opened() as archive:
            self._channels = _export_channels(archive) or _foreign_channels(archive)
            for name, metadata in list(self._channels.items()):
                if not _ChannelCursor(archive, name, metadata).nbytes:
                    self.notes.append(f"Channel {name!r} has no samples.")
                    del self._channels[name]
            if not self._channels:
                raise InvalidArgument("it has no samples")
            # The sorted samples of the channels that need it, which are taken out of `_channels`.
            self._rows, self._row_channels = RowBuffer(), list[tuple[str, Channel]]()
            by_times: dict[str, list[str]] = {}
            for name, metadata in self._channels.items():
                by_times.setdefault(_times_key(metadata), []).append(name)
            for key, names in by_times.items():
                self._sort(archive, key, names)

    def frames(self) -> Iterator[Mapping[str, Series]]:
        with self._opened() as archive:
            cursors = _cursors(archive, self._channels)
            while cursors:
                # The frame ends at the earliest time at which a channel has used up its budget.
                budget_end = min([each.budget_end() for each in cursors])
                frame: dict[str, Series] = {}
                size = 0
                for each in cursors:
                    count, nbytes = each.count_until(budget_end)
                    if frame and count and size + nbytes > MAX_FRAME_BYTES // 2:
                        yield frame
                        frame, size = {}, 0
                    if count:
                        frame[each.name], size = each.take(count), size + nbytes
                if not frame:  # sorted times always give one
                    raise InvalidArgument("it has changed during the import: run the command again")
                yield frame
                cursors = [each for each in cursors if each.left]
            for rows in self._rows.read(False):
                yield from self._frames_of(rows)

    def _sort(self, archive: zipfile.ZipFile, key: str, names: Sequence[str]) -> None:
        """Move the channels that share an array of times to `_rows`, if those times go back."""
        rises, falls = _steps(_ArrayReader(archive, key))
        if not falls:
            return
        self.notes.append(
            f"Time goes back on {counted(falls, 'row')} of {key!r}. Each row is stored at its own"
            " time, and all are kept."
        )
        cursors = _cursors(archive, {name: self._channels.pop(name) for name in names})
        unsorted, first = RowBuffer(), len(self._row_channels)
        self._row_channels += [(each.name, each.channel) for each in cursors]
        while cursors[0].left:
            count = min([each.read_ahead() for each in cursors])
            check_frame_size(sum(each.size_of(count) for each in cursors))
            samples = {}
            for index, each in enumerate(cursors, first):
                times, values = each.take_arrays(count)
                samples[index] = Samples(None, values)
            unsorted.add(ParsedRows(np.zeros_like(times), times, np.ones(count, bool), samples))
        # If the newest row is first, so it is among the rows of one time.
        for rows in sorted_rows(unsorted.read(backward=falls > rises)).read(False):
            self._rows.add(rows)

    def _frames_of(self, rows: ParsedRows) -> Iterator[Mapping[str, Series]]:
        """Cut sorted rows into frames, since sorting may have brought the large ones together."""
        sizes = np.full(len(rows.times), 8)
        for _, values in rows.samples.values():
            sizes += [*map(len, values)] if values.dtype == object else values[:1].nbytes
        starts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // FRAME_BYTES, prepend=-1))
        for start, stop in pairwise([*starts, len(sizes)]):
            timing, frame = Timing([rows.times[start:stop]]), {}
            for index, (_, values) in rows.samples.items():
                name, channel = self._row_channels[index]
                frame[name] = Series(name, channel, timing, values[start:stop])
            yield frame

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            # A zip file that opened the path itself would keep it open for its unfinished members.
            with self._path.open("rb") as file, zipfile.ZipFile(file) as archive:
                yield archive
        except InvalidArgument as error:
            raise InvalidArgument(f"{self._path}: {error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise InvalidArgument(f"{self._path} cannot be read as an NPZ file: {error}") from None


class _ArrayReader:
    """Reads one array of the file, in order along its first axis."""

    def __init__(self, archive: zipfile.ZipFile, key: str) -> None:
        if not _has(archive, key):
            raise InvalidArgument(f"it lacks the array {key!r}")
        self._key = key
        member = archive.getinfo(f"{key}.npy")
        # Python decompresses the other methods with no bound on the size.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidArgument(f"{key!r} is not compressed as numpy does it, by deflate")
        self._file = archive.open(member)
        self.shape, by_column, self.dtype = _header(self._file, key)
        if self.dtype.hasobject:
            raise InvalidArgument(f"{key!r} holds pickled objects, which are not safe to load")
        if by_column:
            raise InvalidArgument(
                f"{key!r} is stored by column: save numpy.ascontiguousarray of it"
            )
        self.left = self.shape[0] if self.shape else 1  # rows not yet read
        self.row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        if self.left * self.row_bytes > member.file_size:
            raise InvalidArgument(f"the array {key!r} is cut off")

    def read(self, count: int) -> np.ndarray:
        """Return the next `count` rows, or fewer if the array ends."""
        count = min(count, self.left)
        data = self._file.read(count * self.row_bytes)
        if len(data) < count * self.row_bytes:
            raise InvalidArgument(f"the array {self._key!r} is cut off")
        if self.dtype.kind == "U":
            characters = np.frombuffer(data, f"{self.dtype.byteorder}u4")
            if characters.max(initial=0) > sys.maxunicode:
                raise InvalidArgument(f"the text in {self._key!r} is not Unicode")
        self.left -= count
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


def _header(file: IO[bytes], key: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return an array's shape, whether it is stored by column, and its dtype.

    They are checked here, since numpy checks little of them.
    """
    broken = InvalidArgument(f"the header of the array {key!r} is damaged")
    old = npy.read_magic(file) == (1, 0)
    if not old and int.from_bytes(file.peek(4)[:4], "little") > _MAX_HEADER_BYTES:  # type: ignore[attr-defined]
        raise broken
    try:
        header = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
    except (LookupError, MemoryError, RecursionError, SyntaxError, TypeError, tokenize.TokenError):
        raise broken from None
    if not all(type(size) is int and 0 <= size < 1 << 63 for size in header[0]):
        raise InvalidArgument(f"the array {key!r} cannot have the shape {header[0]}")
    return header


class _ChannelCursor:
    """Reads one channel's arrays, and remembers how far it has got.

    It reads ahead in the times and the samples' sizes, to plan a frame. Values are read only by
    `take`. A sample's size in a frame is that of its value, and 8 bytes for its time.
    """

    def __init__(self, archive: zipfile.ZipFile, name: str, metadata: dict[str, Any]) -> None:
        key = metadata["key"]
        self.name, self.budget = channel_name(name), _MIN_BUDGET
        self._values = values = _ArrayReader(archive, key)
        self._times = times = _ArrayReader(archive, _times_key(metadata))
        self._offsets = None
        # The bytes of text or blobs that have been read ahead, and the samples taken.
        self._offset = self._done = 0
        dtype = {"U": "text", "S": "blob"}.get(values.dtype.kind) or to_dtype(name, values.dtype)
        if dtype == "uint8" and str(metadata.get("dtype")) in STRING_DTYPES:
            dtype, self._offsets = metadata["dtype"], _ArrayReader(archive, f"{key}.offsets")
            if self._offsets.dtype != "<i8" or self._offsets.read(1).tolist() != [0]:
                raise InvalidArgument(f"the offsets of {key!r} are not int64, from 0")
        if times.dtype.kind != "M" or len(times.shape) != 1:
            raise InvalidArgument(f"the times of {key!r} are not a list of datetime64")
        if self._offsets and len(values.shape) != 1:
            raise InvalidArgument(f"the bytes of {key!r} are not a list")
        if not values.shape or (self._offsets or values).left != times.left:
            raise InvalidArgument(
                f"{key!r} does not have one sample for each of {times.left:,} times"
            )
        check_frame_size(values.row_bytes)  # before a huge text is unpacked
        self.channel = channel_from_metadata(name, dtype, values.shape[1:], metadata)
        self._runs = _ArrayReader(archive, f"{key}.runs") if _has(archive, f"{key}.runs") else None
        self._next_runs: deque[tuple[int, Run]] = deque()
        self.left = times.left  # samples not yet taken
        self.nbytes = values.left * values.row_bytes + 8 * times.left
        self._ahead = self._sizes = np.empty(0, np.int64)  # the times and sizes read ahead
        self._within = 0  # how many of the samples read ahead fit in the budget

    def read_ahead(self) -> int:
        """Read ahead, and return how many samples fit in the channel's budget, or else 1."""
        size = 8 + (0 if self._offsets else self._values.row_bytes)
        if self._times.left and (wanted := self.budget // size + 1 - len(self._ahead)):
            self._read_times(wanted)
        self._within = max(int((self._sizes + 8).cumsum().searchsorted(self.budget, "right")), 1)
        return self._within

    def budget_end(self) -> int:
        """Read ahead, and return the time up to which the channel's samples fit in its budget."""
        count = self.read_ahead()
        return MAX_TIME if count == self.left else int(self._ahead[count - 1])

    def count_until(self, budget_end: int) -> tuple[int, int]:
        """Return the number of samples to take up to this time, and their size in bytes."""
        count = min(int(self._ahead.searchsorted(budget_end, "right")), self._within)
        return count, self.size_of(count) + 8 * count

    def size_of(self, count: int) -> int:
        """Return the bytes of the next `count` values."""
        return int(self._sizes[:count].sum())

    def take(self, count: int) -> Series:
        """Read the next `count` samples, whose times must be sorted and have been read ahead."""
        timing = self._timing(self._ahead[:count])
        return Series(self.name, self.channel, timing, self.take_arrays(count)[1])

    def take_arrays(self, count: int) -> tuple[Int64s, np.ndarray]:
        """Return the times and the values of the next `count` samples, which were read ahead."""
        if self._offsets:
            ends = self._sizes[:count].cumsum().tolist()
            check_frame_size(ends[-1])
            data = self._values.read(ends[-1]).tobytes()
            samples = [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
            text = self.channel.dtype == "text"
            values = np.array([each.decode() for each in samples] if text else samples, object)
        else:
            values = self._values.read(count)
            values = values.astype(object) if self.channel.dtype in STRING_DTYPES else values
        times = self._ahead[:count]
        self._ahead, self._sizes = self._ahead[count:], self._sizes[count:]
        self._done, self.left = self._done + count, self.left - count
        return times, values

    def _read_times(self, count: int) -> None:
        times = to_times(self._times.read(count))
        sizes = np.full(len(times), self._values.row_bytes)
        if self._offsets:
            ends = self._offsets.read(count)
            sizes, self._offset = np.diff(ends, prepend=self._offset), int(ends[-1])
            if sizes.min() < 0 or self._offset > self._values.shape[0]:
                raise InvalidArgument(f"the offsets of {self.name!r} do not fit its bytes")
        self._ahead, self._sizes = np.append(self._ahead, times), np.append(self._sizes, sizes)

    def _timing(self, times: Int64s) -> Timing:
        """Return these times as a timing, with the file's stored runs wherever they match.

        Where they differ, the array of times is used, since a user may have edited it.
        """
        segments: list[Segment] = []
        done = 0
        while (found := self._next_run()) and found[0] < self._done + len(times):
            index, run = found[0] - self._done, found[1]
            start, stop = max(index, done), min(index + run.count, len(times))
            if start < stop:
                part = Timing([cut_segment(run, start - index, stop - index)])
                same_ends = (part.first, part.last) == (times[start], times[stop - 1])
                if same_ends and np.array_equal(part.to_array(), times[start:stop]):
                    segments += [times[done:start], *part.segments]
                    done = stop
            if index + run.count > len(times):
                break
            self._next_runs.popleft()
        return Timing(filter(len, [*segments, times[done:]]))

    def _next_run(self) -> tuple[int, Run] | None:
        """Return the next stored run and the index of its first sample, without consuming it."""
        runs = self._runs
        if not self._next_runs and runs and runs.dtype == RUNS and len(runs.shape) == 1:
            for index, count, anchor, first, *terms in runs.read(_RUNS_AT_ONCE).tolist():
                if anchor is not None and min(terms) > 0:
                    run = Run(anchor, to_rate(Fraction(*terms)), first, count)
                    self._next_runs.append((index, run))
        return self._next_runs[0] if self._next_runs else None


def _cursors(archive: zipfile.ZipFile, channels: Mapping[str, Any]) -> list[_ChannelCursor]:
    """Return a cursor for each channel, with its share of a frame's bytes."""
    cursors = [_ChannelCursor(archive, *each) for each in channels.items()]
    total = sum(each.nbytes for each in cursors)
    for each in cursors:
        each.budget = max(FRAME_BYTES * each.nbytes // total, _MIN_BUDGET)
    return cursors


def _times_key(metadata: Mapping[str, Any]) -> str:
    return str(metadata.get("times", f"{metadata['key']}.times"))


def _steps(array: _ArrayReader) -> tuple[int, int]:
    """Count how often a time in an array is later than the one before, and how often earlier."""
    rises = falls = 0
    times = np.empty(0, array.dtype)
    while array.left:
        times = np.concatenate([times[-1:], array.read(_TIMES_AT_ONCE)])
        ticks = times.view(np.int64)
        rises += int(np.count_nonzero(ticks[1:] > ticks[:-1]))
        falls += int(np.count_nonzero(ticks[1:] < ticks[:-1]))
    return rises, falls


def _has(archive: zipfile.ZipFile, key: str) -> bool:
    return f"{key}.npy" in archive.NameToInfo


def _export_channels(archive: zipfile.ZipFile) -> dict[str, dict[str, Any]] | None:
    """Return each channel's metadata if rbnb exported the file, and otherwise None."""
    if not _has(archive, "metadata"):
        return None
    array = _ArrayReader(archive, "metadata")
    if array.dtype.kind != "U" or array.shape or array.row_bytes > _MAX_METADATA_BYTES:
        return None
    text = array.read(1).item()
    if not text.startswith('{"rbnb":'):
        return None
    metadata = json.loads(text)
    if (version := metadata["rbnb"]) != VERSION:
        raise InvalidArgument(f"its layout has version {version}, and this reads {VERSION}")
    channels = metadata.get("channels")
    if not isinstance(channels, dict) or not all(
        isinstance(each, dict) and "key" in each for each in channels.values()
    ):
        raise InvalidArgument("its metadata is not as an export writes it")
    return {short: channels[name] for name, short in short_names(channels).items()}


def _foreign_channels(archive: zipfile.ZipFile) -> dict[str, dict[str, Any]]:
    """Treat each array of another program's file as a channel, timed by its one array of dates."""
    keys = [name.removesuffix(".npy") for name in archive.namelist()]
    dates = [
        key for key in keys if _has(archive, key) and _ArrayReader(archive, key).dtype.kind == "M"
    ]
    if len(dates) != 1:
        raise InvalidArgument(
            f"it is not an export of rbnb, and has {len(dates) or 'no'} arrays of datetime64:"
            " save one such array of times, and arrays with a sample for each of them"
        )
    return {key: {"key": key, "times": dates[0]} for key in keys if key != dates[0]}
