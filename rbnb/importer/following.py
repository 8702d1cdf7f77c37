"""Files that a logger is still writing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rbnb.formats.recording import NoRows
from rbnb.formats.tables.recording import TableRecording
from rbnb.importer.files import files_in, is_text
from rbnb.importer.job import Job, naming
from rbnb.importer.plan import Plan, fitted, placed
from rbnb.model.errors import InvalidArgument


class Follower:
    """Only the file that changed last may end in half a row. Only it is kept open."""

    def __init__(self, job: Job, paths: Sequence[Path]) -> None:
        self._job, self._paths = job, paths
        self._done: dict[Path, tuple[int, int, bool]] = {}
        self._open: tuple[Path, TableRecording] | None = None

    def plans(self) -> Iterator[Plan]:
        """For what has changed. A plan counts as stored once the next is asked for."""
        states = self._states()
        for path in sorted(states, key=states.__getitem__):
            live = states[path] == max(states.values())
            if self._done.get(path) == (state := (*states[path], live)):
                continue
            # A logger may be between removing a file, making the next, and its first row.
            with naming(path), suppress(NoRows, FileNotFoundError):
                plan = self._plan(path, live, several=len(states) > 1)
                yield plan
                recording = plan.selection.recording
                assert isinstance(recording, TableRecording)
                self._open = (path, recording) if live else None
            self._done[path] = state
        self._done = {path: state for path, state in self._done.items() if path in states}

    def _states(self) -> dict[Path, tuple[int, int]]:
        states = {}
        for path in (file for each in self._paths for file in files_in(each)):
            if not is_text(path):
                raise InvalidArgument(f"--follow is for tables in text, and {path} is none")
            with suppress(FileNotFoundError):
                status = path.stat()
                states[path] = status.st_mtime_ns, status.st_size
        return states

    def _plan(self, path: Path, live: bool, several: bool) -> Plan:
        job, (was, self._open) = self._job, (self._open, None)
        assert job.sink
        if was and was[0] == path and live and was[1].grow():
            added = placed(was[1], job.hints.start, job.allow_future)
            return fitted(added, job.sink, job.source, all_new=True)
        whole = job.with_hints(follow=live).read(path)
        if not whole.selection.recording.dated:
            if several:
                raise InvalidArgument("it has no dates, so follow it alone")
            self._job = job.with_hints(start=whole.selection.shift)
        return job.fit(whole)
