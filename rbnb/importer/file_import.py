"""Drives an import: reads and checks one file or several, and orders them by time."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import rbnb
from rbnb.formats.recording import NoRows, Recording
from rbnb.formats.tables.hints import Hints
from rbnb.importer.files import open_recording
from rbnb.importer.plan import ImportPlan, channels_in, fit_to_ring, plan_recording
from rbnb.importer.survey import RecordingView, Survey
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import MAX_TIME, format_time

# Makes a progress bar from a description, a total and a unit. The bar has the method `update`.
Progress = Callable[[str, int, str], AbstractContextManager[Any]]

# A start time and an exclusive end time for each channel.
_WindowsByChannel = dict[str, tuple[int, int]]


@dataclass(frozen=True, slots=True)
class Importer:
    """The settings of one import, and the steps that turn a file into a plan.

    With no `sink`, as in a dry run with no source, files are planned as for an empty ring.
    """

    source: str
    hints: Hints
    allow_future: bool
    sink: rbnb.Sink | None
    progress: Progress
    clock: Callable[[], tuple[int, int]]  # returns the time, and the latest that the server accepts
    default_bytes: Callable[[], int]  # returns the server's default size for a new ring

    def read(self, path: Path) -> ImportPlan:
        """Read and check a file, and return a plan to store all of it."""
        known = channels_in(self.sink, self.source) if self.sink else {}
        types = {name: each.dtype for name, each in known.items()}
        with self.progress("Checking", path.stat().st_size, "B") as bar:
            recording = open_recording(path, self.source, self.hints, bar.update, types)
        return self.place(recording)

    def place(self, recording: Recording) -> ImportPlan:
        """Return a plan to store all of an opened file, at its own times or from `--start`."""
        now, horizon = self.clock()
        return plan_recording(
            recording, self.hints.start, now, MAX_TIME if self.allow_future else horizon
        )

    def fit(self, plan: ImportPlan) -> ImportPlan:
        """Check a plan against the ring, and leave out the samples that the ring already has."""
        return fit_to_ring(plan, self.sink, self.source) if self.sink else plan

    def with_hints(self, **changes: Any) -> "Importer":
        return replace(self, hints=replace(self.hints, **changes))


@dataclass(frozen=True, slots=True)
class CheckedFiles:
    """Several files that have all been checked, in the order in which to store them.

    Each is read again when its turn comes, so that only one is in memory at a time.
    """

    paths: list[Path]
    # The totals of the samples that the ring lacks; rows that two files share count twice.
    survey: Survey
    notes: dict[Path, list[str]]

    @classmethod
    def check(cls, importer: Importer, paths: Sequence[Path]) -> "CheckedFiles":
        """Read every file, and check it against the ring and the other files."""
        surveys, wholes, notes = {}, {}, {}
        for path in paths:
            with errors_naming(path):
                try:
                    whole = importer.read(path)
                except NoRows:
                    notes[path] = ["It has no rows, and is left out."]
                    continue
                if not whole.view.recording.dated:
                    raise InvalidArgument("it has no dates, so import it alone, with its --start")
                plan = importer.fit(whole)
            surveys[path], wholes[path] = plan.survey, whole.survey
            notes[path] = plan.all_notes
        if not surveys:
            raise InvalidArgument("none of the files has rows")
        total, order = Survey(), sorted(wholes, key=lambda path: wholes[path].first_time)
        for path in order:
            with errors_naming(path):
                total.extend(surveys[path])
        new = [path for path in order if surveys[path].filled]
        check_agreement({path: wholes[path] for path in new}, lambda path: importer.read(path).view)
        return cls(new, total, notes)

    def plans(self, importer: Importer) -> Iterator[ImportPlan]:
        """Yield each file's plan.

        Store each plan before asking for the next, since files may share rows.
        """
        for done, path in enumerate(self.paths):
            try:
                with errors_naming(path):
                    plan = importer.fit(importer.read(path))
            except InvalidArgument as error:
                stored = f". The files before it, up to {self.paths[done - 1]}, are stored"
                raise InvalidArgument(f"{error}{stored * bool(done)}") from None
            yield plan


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Put the file's name before the message of an error that does not already start with it."""
    try:
        yield
    except InvalidArgument as error:
        if str(error).startswith(str(path)):
            raise
        raise InvalidArgument(f"{path}: {error}") from None


def check_agreement(surveys: Mapping[Path, Survey], read: Callable[[Path], RecordingView]) -> None:
    """Refuse files that overlap in time but have different samples there.

    `surveys` must be in the order in which the files are to be stored.
    """
    furthest: dict[str, Path] = {}  # for each channel, the file so far that ends latest
    for path, survey in surveys.items():
        shared: dict[Path, _WindowsByChannel] = {}
        for name, content in survey.filled.items():
            earlier = furthest.setdefault(name, path)
            before = surveys[earlier].contents[name]
            # The last row is left out, since it may have been caught half written.
            end = min(before.last_time, content.last_time + 1)
            if earlier != path and content.first_time < end:
                shared.setdefault(earlier, {})[name] = content.first_time, end
            if content.last_time >= before.last_time:
                furthest[name] = path
        for earlier, windows in shared.items():
            ours, theirs = (_checksums(read(each), windows) for each in (path, earlier))
            for name in (name for name in windows if ours[name] != theirs[name]):
                span = " and ".join(map(format_time, windows[name]))
                raise InvalidArgument(
                    f"{path} and {earlier} differ in {name!r} between {span}, and a ring"
                    " takes nothing into its past: import each into a source of its own"
                )


def _checksums(view: RecordingView, windows: _WindowsByChannel) -> dict[str, tuple[int, int]]:
    """Return checksums of each channel's times and values in its window.

    They do not depend on how the samples are divided into frames.
    """
    sums = dict.fromkeys(windows, (0, 0))
    for frame in view.frames():
        for name in windows.keys() & frame.keys():
            times = frame[name].times.view(np.int64)
            inside = slice(*times.searchsorted(windows[name]))
            values = frame[name].values[inside]
            strings = values.dtype == object
            data = "".join(map(repr, values)).encode() if strings else values.tobytes()
            of_times, of_values = sums[name]
            sums[name] = zlib.crc32(times[inside].tobytes(), of_times), zlib.crc32(data, of_values)
    return sums
