"""Follows files that a logger is still writing, for `rbnb import --follow`.

A last line with no line end may be half a row. It is stored only once its file is *finished*: the
file was rotated, or another begins where it ends. No file is held open, since on Windows the logger
could then not rename it.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from rbnb.formats.recording import NoRows
from rbnb.importer.file_group import CheckedFile
from rbnb.importer.file_import import Importer, errors_naming
from rbnb.importer.files import FileState, files_in, is_text
from rbnb.importer.overlap import Conflict
from rbnb.importer.plan import ImportPlan
from rbnb.importer.repeats import last_instant
from rbnb.importer.survey import Frame, Survey
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME

if TYPE_CHECKING:
    from rbnb.formats.tables.reader import TableRecording

# A file that changes though a later one exists is probably being copied. It is finished once it has
# been left alone for this long.
QUIET_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class _StoredFile:
    """A file as it was when its rows were last stored."""

    state: FileState
    first_time: int
    last_time: int
    finished: bool = False  # the logger has moved on, so its last line was stored too


class _GrowingFile(NamedTuple):
    """The one file whose reader is kept, so that only its new rows are parsed."""

    path: Path
    table: TableRecording
    ends: Frame  # each channel's samples at its last time, which the next rows may share


class FileFollower:
    """Polls files and folders, and has `store` store the plans for the rows that were added.

    A file that is refused goes to `on_refusal`, and is tried again when it changes.
    """

    def __init__(
        self,
        importer: Importer,
        paths: Sequence[Path],
        store: Callable[[ImportPlan, list[str]], object],
        on_refusal: Callable[[Path, Exception], object],
    ) -> None:
        self._importer, self._paths = importer, paths
        self._store, self._on_refusal = store, on_refusal
        self._stored: dict[Path, _StoredFile] = {}
        self._refused: dict[Path, FileState] = {}
        self._growing: _GrowingFile | None = None
        self._start = importer.hints.start  # of a file with no dates
        self._latest = MIN_TIME  # when the newest of the stored files begins
        # For each file that may be being copied: when it counts as quiet, if it changes no more.
        self._copied: dict[Path, float] = {}

    def poll(self) -> None:
        """Store what is new in each file that has changed."""
        states = self._states()
        several, renamed = len(states) > 1, self._renamed(states)
        states |= {path: FileState.of(path) for path in renamed.values()}
        self._refused = {
            path: was for path, was in self._refused.items() if states.get(path) == was
        }
        self._copied = {path: was for path, was in self._copied.items() if path in states}
        ranges = self._time_ranges(states, several)
        latest = max((first for first, _ in ranges.values()), default=MIN_TIME)
        for path in sorted(ranges, key=ranges.__getitem__):
            (first, last), was = ranges[path], self._stored.get(path)
            has_changed = not was or was.state != states[path]
            if has_changed and first < self._latest and last <= self._latest:
                self._copied[path] = time.monotonic() + QUIET_SECONDS
            is_quiet = time.monotonic() >= self._copied.get(path, 0)
            # A file is finished if it was rotated, or the newest file begins at or after its end.
            finished = path in renamed.values() or (first < latest and last <= latest and is_quiet)
            if has_changed or (was and was.finished != finished):
                with self._trying(path, states[path]):
                    self._update(path, states[path], finished, several, path in renamed)
        self._latest = max((each.first_time for each in self._stored.values()), default=MIN_TIME)
        self._stored = {
            path: seen
            for path, seen in self._stored.items()
            if path in states and states[path].inode == seen.state.inode
        }

    @contextmanager
    def _trying(self, path: Path, state: FileState) -> Iterator[None]:
        """Let an error in one file cost only that file."""
        try:
            # A logger may be between removing a file, making the next, and its first row.
            with errors_naming(path), suppress(NoRows, FileNotFoundError):
                yield
        except (TimeoutError, ConnectionError):  # these are no faults of the file
            raise
        except (InvalidArgument, OSError) as error:
            self._refused[path] = state
            self._on_refusal(path, error)

    def _states(self) -> dict[Path, FileState]:
        states = {}
        for path in (file for each in self._paths for file in files_in(each)):
            with suppress(FileNotFoundError):
                states[path] = FileState.of(path)
        return states

    def _renamed(self, states: dict[Path, FileState]) -> dict[Path, Path]:
        """Map each rotated file's old path to its new one.

        Rows may have been added to such a file just before it was renamed.
        """
        renamed = {}
        for path, seen in self._stored.items():
            if seen.finished or (path in states and states[path].inode == seen.state.inode):
                continue
            for other in filter(is_text, path.parent.glob("*")):
                with suppress(FileNotFoundError):
                    if other.stat().st_ino == seen.state.inode:
                        renamed[path] = other
        return renamed

    def _time_ranges(
        self, states: dict[Path, FileState], several: bool
    ) -> dict[Path, tuple[int, int]]:
        """Return each file's first and last time, only as exactly as ordering the files needs."""
        ranges = {}
        for path, state in states.items():
            seen = self._stored.get(path)
            if path in self._refused:
                continue
            if seen and seen.state.inode == state.inode and seen.state.size <= state.size:
                ranges[path] = seen.first_time, seen.last_time
            elif len(states) == 1:
                ranges[path] = MAX_TIME, MAX_TIME
            else:
                with self._trying(path, state):
                    survey = self._read(path, several, finished=False).survey
                    ranges[path] = survey.first_time, survey.last_time
        return ranges

    def _read(self, path: Path, several: bool, *, finished: bool) -> CheckedFile:
        if not is_text(path):
            raise InvalidArgument(f"{path} is no table in text, which --follow is for")
        start = self._importer.hints.start if several else self._start
        file = self._importer.with_hints(follow=not finished, start=start).read(path)
        if several and not file.dated:
            raise InvalidArgument("it has no dates, so follow it alone")
        return file

    def _update(
        self, path: Path, state: FileState, finished: bool, several: bool, is_rotated: bool
    ) -> None:
        """Store only a file's new rows if its reader can resume, and otherwise reread all of it."""
        was, growing, self._growing = self._stored.get(path), self._growing, None
        may_grow = growing and growing.path == path and not finished
        if was and growing and may_grow and growing.table.grow(self._importer.horizon()):
            # If the rows go back in time, the other values may be the file's own.
            with suppress(Conflict):
                last = max(was.last_time, self._store_added(growing))
                self._stored[path] = _StoredFile(state, was.first_time, last)
                return
        file = self._read(path, several, finished=finished)
        first, last = file.survey.first_time, file.survey.last_time
        is_anew = was and was.last_time < first and not is_rotated
        self._store_file(
            file, [_note_on_replaced(path)] if is_anew else [], None if finished else {}
        )
        self._stored[path] = _StoredFile(state, first, last, finished)
        self._start = self._start if file.dated else file.shift

    def _store_added(self, growing: _GrowingFile) -> int:
        """Store the rows that a file's reader has just parsed, and return their last time."""
        importer = (
            self._importer if growing.table.dated else self._importer.with_hints(start=self._start)
        )
        file = importer.place(growing.path, growing.table)
        if not file.survey.filled:
            self._growing = growing
            return MIN_TIME
        shared = {
            name: growing.ends[name]
            for name, own in file.survey.filled.items()
            if name in growing.ends and timing_of(growing.ends[name]).last == own.first_time
        }
        if shared:  # the ring is compared with all samples of a time at once
            added = file.frames

            def frames() -> Iterator[Frame]:
                return chain([shared], added())

            file = replace(file, frames=frames, survey=Survey.of(frames()))
        self._store_file(file, [], growing.ends)
        return file.survey.last_time

    def _store_file(self, file: CheckedFile, notes: list[str], ends: Frame | None) -> None:
        """Store a file. `ends` are those of its earlier rows, or None if it will not grow."""
        (plan,) = self._importer.plan([file], grown=bool(ends))
        self._store(plan, [*file.notes, *notes])
        if ends is not None:
            last = {
                name: each
                for frame in plan.group.frames()
                for name, each in frame.items()
                if len(each)
            }
            ends = {**ends, **{name: last_instant(each) for name, each in last.items()}}
            self._growing = _GrowingFile(file.path, cast("TableRecording", file.recording), ends)


def _note_on_replaced(path: Path) -> str:
    return (
        f"{path} has been begun anew, and its old rows are not beside it under another name:"
        " any that were written in the last moment before that are not stored."
    )
