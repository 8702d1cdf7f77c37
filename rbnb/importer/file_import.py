"""Drives an import: reads and checks one file or several, and plans what to store of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rbnb.formats.recording import NoRows, Recording
from rbnb.formats.tables.hints import Hints
from rbnb.importer.file_group import CheckedFile, groups_of
from rbnb.importer.files import FileState, open_recording
from rbnb.importer.plan import (
    ImportPlan,
    RingPlanner,
    check_room,
    check_same_type,
    limits_of,
    plan_alone,
    total_of,
)
from rbnb.importer.ring_reader import RingReader
from rbnb.importer.survey import Frame, Survey, moved_frames
from rbnb.model.channel import SHARED_UNFIT, check_channel_count
from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import Limits, LimitsRequest
from rbnb.model.times import MAX_TIME, MIN_TIME, format_time

# Makes a progress bar from a description, a total and a unit. The bar has the method `update`.
Progress = Callable[[str, int, str], AbstractContextManager[Any]]

_Types = Mapping[str, str | None]  # the dtypes of the ring's channels

# So many files stay parsed: those that were changed last, since a logger may still be writing them.
_KEPT_FILES = 4


@dataclass(frozen=True, slots=True)
class Importer:
    """The settings of one import, and the steps that turn files into plans.

    With no `ring`, as in a dry run with no source, files are planned as for an empty one.
    """

    ring: RingReader | None
    hints: Hints
    limits: LimitsRequest
    allow_future: bool
    replace: bool
    progress: Progress
    clock: Callable[[], tuple[int, int]]  # returns the time, and the latest that the server accepts
    default_bytes: Callable[[], int]  # returns the server's default size for a new ring

    @property
    def source(self) -> str:
        return self.ring.source if self.ring else ""

    def with_hints(self, **changes: Any) -> "Importer":
        return replace(self, hints=replace(self.hints, **changes))

    def horizon(self) -> int | None:
        """Return the latest time that a row may have now, or None if any will do."""
        return None if self.allow_future else self.clock()[1]

    def read(self, path: Path) -> CheckedFile:
        """Read and check a file."""
        return self.place(path, self._open(path, self._types(), self.horizon()))

    def read_several(self, paths: Sequence[Path]) -> tuple[list[CheckedFile], list[Path]]:
        """Read and check files, and return them and the paths of those that have no rows.

        Most are closed again, so that only a few are in memory at a time.
        """
        states, types = {path: FileState.of(path) for path in paths}, self._types()
        kept = sorted(paths, key=lambda path: states[path].modified)[-_KEPT_FILES:]
        files, empty = [], []
        horizon = self.horizon()  # taken once, since a second reading must give the same rows
        for path in paths:
            with errors_naming(path):
                try:
                    file = self.place(path, self._open(path, types, horizon))
                except NoRows:
                    empty.append(path)
                    continue
                if not file.dated:
                    raise InvalidArgument("it has no dates, so import it alone, with its --start")
            if path not in kept:
                frames = partial(self._read_again, path, types, horizon, states[path], file.shift)
                file = replace(file, frames=frames, recording=None)
            files.append(file)
        if not files:
            raise InvalidArgument("none of the files has rows")
        return files, empty

    def place(self, path: Path, recording: Recording) -> CheckedFile:
        """Check all frames of an opened file, and shift them to their place in time.

        `--start` is the time for its first sample if it has dates, and otherwise for its time 0.
        With neither, it ends now.
        """
        survey, (now, horizon) = Survey.of(recording.frames()), self.clock()
        start, notes = self.hints.start, [*recording.notes]
        if ends_now := start is None and not recording.dated:
            start = now - survey.last_time
            notes.append("The file has no absolute time, so it ends now; --start sets one.")
        shift = 0 if start is None else start - survey.first_time * recording.dated
        survey = survey.moved(shift)
        if survey.first_time < MIN_TIME or survey.last_time > MAX_TIME:
            raise InvalidArgument("the file would reach outside the years 1678 to 2261")
        if survey.last_time > horizon and not self.allow_future:
            raise InvalidArgument(
                f"the file would end over an hour ahead, at {format_time(survey.last_time)};"
                " if its times are local, give --timezone, or else pass --allow-future"
            )
        frames = partial(moved_frames, recording, shift)
        return CheckedFile(path, survey, notes, frames, recording.dated, shift, ends_now, recording)

    def plan(self, files: Sequence[CheckedFile], *, grown: bool = False) -> list[ImportPlan]:
        """Check files against each other and the ring, and return plans to store what it lacks.

        `grown` means that the one file has only the rows that were just added to it.
        """
        ring, planner, whole = self.ring.info() if self.ring else None, None, Survey()
        if self.ring and ring:
            planner = RingPlanner(self.ring, ring, self.ring.channels(), self.limits, self.replace)
        for file in sorted(files, key=lambda each: each.survey.first_time):
            with errors_naming(file.path):
                if planner:
                    planner.check_types(file.survey)
                if planner and file.ends_now:
                    planner.check_guess(file.survey)
                for name in whole.contents.keys() & file.survey.contents.keys():
                    channels = (each.contents[name].channel for each in (whole, file.survey))
                    check_same_type(name, *channels)
                whole.extend(file.survey)
        names = {*whole.contents, *(planner.known if planner else ())}
        check_channel_count(len(names - {SHARED_UNFIT}))
        now = self.clock()[0] if grown else None
        plans = [
            planner.plan(group, whole, now) if planner else plan_alone(group)
            for group in groups_of(files)
        ]
        if ring:
            check_room(total_of(plans), self.source, limits_of(ring).grown(self.limits)[0])
        elif self.ring:
            limits = Limits.new(self.limits, Limits.unsized(self.default_bytes()))
            check_room(total_of(plans), self.source, limits)
        return plans

    def _types(self) -> _Types:
        known = self.ring.channels() if self.ring else {}
        return {name: each.dtype for name, each in known.items()}

    def _open(self, path: Path, types: _Types, horizon: int | None) -> Recording:
        hints = replace(self.hints, horizon=horizon)
        with self.progress("Checking", path.stat().st_size, "B") as bar:
            return open_recording(path, self.source, hints, bar.update, types)

    def _read_again(
        self, path: Path, types: _Types, horizon: int | None, state: FileState, shift: int
    ) -> Iterator[Frame]:
        """Yield the frames of a file that has been checked and closed."""
        hints = replace(self.hints, horizon=horizon)
        with errors_naming(path):
            recording = open_recording(path, self.source, hints, lambda _: None, types)
            if FileState.of(path) != state:
                raise InvalidArgument("it has changed during the import: run the command again")
            yield from moved_frames(recording, shift)


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Put the file's name before the message of an error that does not already start with it."""
    try:
        yield
    except InvalidArgument as error:
        if str(error).startswith(str(path)):
            raise
        raise InvalidArgument(f"{path}: {error}") from None
