"""Follows files that a logger is still writing, for `rbnb import --follow`.

A last line with no line end may be half a row. It is stored only once its file is *finished*: the
file was rotated, or another begins where it ends. No file is held open, since on Windows the logger
could then not rename it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from rbnb.formats.recording import NoRows
from rbnb.importer.file_import import Importer, errors_naming
from rbnb.importer.files import files_in, is_text
from rbnb.importer.plan import ImportPlan, fit_to_ring
from rbnb.model.errors import InvalidArgument

if TYPE_CHECKING:
    from rbnb.formats.tables.reader import TableRecording


class _FileState(NamedTuple):
    """What the file system says of a file, to tell whether it has changed or been replaced."""

    inode: int
    modified: int
    size: int

    @classmethod
    def of(cls, path: Path) -> _FileState:
        status = path.stat()
        return cls(status.st_ino, status.st_mtime_ns, status.st_size)


@dataclass(frozen=True, slots=True)
class _StoredFile:
    """A file as it was when its rows were last stored."""

    state: _FileState
    first_time: int
    last_time: int
    finished: bool = False  # the logger has moved on, so its last line was stored too


class FileFollower:
    """Polls files and folders, and makes plans for the rows that have been added."""

    def __init__(self, importer: Importer, paths: Sequence[Path]) -> None:
        self._importer, self._paths = importer, paths
        self._stored: dict[Path, _StoredFile] = {}
        # The one file whose reader is kept, so that only its new rows are parsed.
        self._growing: tuple[Path, TableRecording] | None = None

    def plans(self) -> Iterator[ImportPlan]:
        """Yield a plan for each changed file.

        A plan counts as stored once the next is asked for.
        """
        states = self._states()
        several, renamed = len(states) > 1, self._renamed(states)
        states |= {path: _FileState.of(path) for path in renamed.values()}
        ranges = self._time_ranges(states)
        latest = max((first for first, _ in ranges.values()), default=0)
        for path in sorted(ranges, key=ranges.__getitem__):
            first, last = ranges[path]
            # A file is finished if it was rotated, or the newest file begins at or after its end.
            finished = path in renamed.values() or (first < latest and last <= latest)
            was = self._stored.get(path)
            if was and (was.state, was.finished) == (states[path], finished):
                continue
            # A logger may be between removing a file, making the next, and its first row.
            with errors_naming(path), suppress(NoRows, FileNotFoundError):
                plan, seen = self._plan(path, states[path], finished, several=several)
                if was and was.last_time < seen.first_time and path not in renamed:
                    plan = replace(plan, notes=[*plan.notes, _note_on_replaced(path)])
                yield plan
                recording = cast("TableRecording", plan.view.recording)
                self._stored[path], self._growing = seen, None if finished else (path, recording)
        self._stored = {
            path: seen
            for path, seen in self._stored.items()
            if path in states and states[path].inode == seen.state.inode
        }

    def _states(self) -> dict[Path, _FileState]:
        states = {}
        for path in (file for each in self._paths for file in files_in(each)):
            if not is_text(path):
                raise InvalidArgument(f"--follow is for tables in text, and {path} is none")
            with suppress(FileNotFoundError):
                states[path] = _FileState.of(path)
        return states

    def _renamed(self, states: dict[Path, _FileState]) -> dict[Path, Path]:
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

    def _time_ranges(self, states: dict[Path, _FileState]) -> dict[Path, tuple[int, int]]:
        """Return each file's first and last time, only as exactly as ordering the files needs."""
        if len(states) == 1:
            return dict.fromkeys(states, (0, 0))
        ranges = {}
        for path, state in states.items():
            seen = self._stored.get(path)
            if seen and seen.state.inode == state.inode and seen.state.size <= state.size:
                ranges[path] = seen.first_time, seen.last_time
                continue
            with errors_naming(path), suppress(NoRows, FileNotFoundError):
                survey = self._importer.with_hints(follow=True).read(path).survey
                ranges[path] = survey.first_time, survey.last_time
        return ranges

    def _plan(
        self, path: Path, state: _FileState, finished: bool, several: bool
    ) -> tuple[ImportPlan, _StoredFile]:
        """Plan only a file's new rows if its reader can resume, and otherwise reread all of it."""
        importer, was = self._importer, self._growing
        self._growing = None
        assert importer.sink
        if was and was[0] == path and path in self._stored and not finished and was[1].grow():
            added, seen = importer.place(was[1]), self._stored[path]
            last = added.survey.last_time if added.survey.filled else seen.last_time
            plan = fit_to_ring(added, importer.sink, importer.source, all_new=True)
            return plan, _StoredFile(state, seen.first_time, last)
        whole = importer.with_hints(follow=not finished).read(path)
        if not whole.view.recording.dated:
            if several:
                raise InvalidArgument("it has no dates, so follow it alone")
            self._importer = importer.with_hints(start=whole.view.shift)
        seen = _StoredFile(state, whole.survey.first_time, whole.survey.last_time, finished)
        return importer.fit(whole), seen


def _note_on_replaced(path: Path) -> str:
    return (
        f"{path} has been begun anew, and its old rows are not beside it under another name:"
        " any that were written in the last moment before that are not stored."
    )
