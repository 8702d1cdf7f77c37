"""The program of the built-in export task, which writes a job's window to a file.

It reads its job from stdin, and its last line of output becomes the job's reason. The file appears
only once it is complete and synced, and never replaces another file.
"""

import fcntl
import filecmp
import json
import math
import os
import re
import signal
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import rbnb
from rbnb.formats.save import ExportOptions, expiry_warning, save
from rbnb.jobs.agent.file_names import path_for, style_for
from rbnb.model.errors import Error, InvalidArgument, NotFound, Overrun
from rbnb.model.jobs import PERMANENT_FAILURE_STATUS, JobInfo
from rbnb.model.names import a_few, source_of
from rbnb.model.patterns import Pattern
from rbnb.model.plurals import counted
from rbnb.system.atomic_files import partial_path, sync_folder
from rbnb.system.processes import exit_by_signal
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.jobs import decode_job

_SALVAGE = "With salvage = true in the agent's file, a retry writes what is left"


def export(
    job: JobInfo, ring_ids: Mapping[str, str], output: str, *, salvage: bool, **options: Any
) -> str:
    """Write the job's channels to the path that `output` gives, and return a report for the user.

    `ring_ids` has, by source, the id of each ring in which the server saw samples for the job. If a
    ring has lost part of the window, this raises `Overrun`, unless `salvage` is set.
    """
    if not job.channels:
        raise InvalidArgument(
            "an export needs channels: give --channels, or the trigger `channels`"
        )
    path, style, window = path_for(output, job), style_for(output, **options), _window(job)
    with rbnb.Sink() as sink:
        try:
            first, chunks = _request(sink, job.channels, window)
        except NotFound:  # one channel that does not exist must not prevent the export of the rest
            if not (present := [each for each in job.channels if _exists(sink, each, window)]):
                raise
            first, chunks = _request(sink, present, window)
        names = [] if job.start is None else {*ring_ids, *map(source_of, first)}
        rings = {each.name: each for name in names for each in sink.sources(name)}
        loss = None
        if names:
            loss = expiry_warning(first) or _replacement_loss(sink, rings, job, ring_ids, first)
        if loss and not salvage:
            raise Overrun(f"no file is written, since {loss}. {_SALVAGE}")
        if not first:
            raise NotFound(f"no channel matches {' or '.join(map(repr, job.channels[:3]))}")
        sizes: list[int] = []
        final = _publish(_counted(chain([first], chunks), sizes), path, style, job.id)
    written = f"wrote {counted(sum(sizes), 'sample')} to {final}"
    if final != path:
        written += (
            f", beside {path.name}, which differs: delete that if it is this job's earlier try"
        )
    return "; ".join(filter(None, [written, loss, *_remarks(job, rings, first)]))


def _request(
    sink: rbnb.Sink, channels: Sequence[str], window: Mapping[str, Any]
) -> tuple[rbnb.ChannelMap, Iterator[rbnb.ChannelMap]]:
    """Start a request, and return its first chunk and an iterator over the rest."""
    with warnings.catch_warnings(action="ignore", category=rbnb.DataWarning):
        chunks = sink.request_chunks(channels, **window)
        return next(chunks), chunks


def _exists(sink: rbnb.Sink, channel: str, window: Mapping[str, Any]) -> bool:
    """Return whether a channel exists. It requests it, since listings can lack computed ones."""
    try:
        _request(sink, [channel], window)
    except NotFound:
        return False
    return True


def _remarks(
    job: JobInfo, rings: Mapping[str, rbnb.SourceInfo], channels: Collection[str]
) -> Iterator[str]:
    """Yield the reasons why the file may hold less than the user expects."""
    if job.incomplete:
        yield f"{a_few(job.incomplete)} had not reached the end of the window"
    if new := [name for name, ring in rings.items() if _begins_within(ring, job)]:
        yield f"the ring of {a_few(sorted(new))} begins within the window"
    if absent := {pattern for pattern in job.channels if not _matches_any(pattern, channels)}:
        yield f"no channel matches {a_few(sorted(absent))}"


def _matches_any(pattern: str, channels: Collection[str]) -> bool:
    expression = re.compile(Pattern(pattern).name_expression())
    return any(expression.match(f"{name}/") for name in channels)


def _begins_within(ring: rbnb.SourceInfo, job: JobInfo) -> bool:
    """Return whether a ring has dropped nothing, and yet begins after the window's start.

    The source may then have had an earlier ring, with samples that are gone.
    """
    assert job.start is not None
    return not ring.frames.start and ring.oldest is not None and bool(ring.oldest > job.start)


def _window(job: JobInfo) -> dict[str, Any]:
    """Return the arguments of a request for the job's window or, if it has none, for everything."""
    if job.start is None:
        return {"reference": "oldest", "duration": math.inf}
    return {"start": job.start, "end": job.end}


def _replacement_loss(
    sink: rbnb.Sink,
    rings: Mapping[str, rbnb.SourceInfo],
    job: JobInfo,
    ring_ids: Mapping[str, str],
    found: Iterable[str],
) -> str | None:
    """Describe the loss if a ring that had samples for the job has been deleted or replaced.

    A ring with a new id does not know what the old one held, so it counts as a loss. The exception
    is a ring whose channels reach back to the window's start, as after a restore from a backup.
    """
    channels = {*found, *(each for each in job.channels if Pattern(each).exact)}

    def reaches_back(source: str) -> bool:
        assert job.start is not None
        listed = sink.channels(source)
        early = {c.name for c in listed if c.oldest is not None and c.oldest <= job.start}
        wanted = {each for each in channels if source_of(each) == source}
        return bool(wanted) and wanted <= early

    for name, ring_id in sorted(ring_ids.items()):
        if not (name in rings and (rings[name].ring_id == ring_id or reaches_back(name))):
            return f"ring {name!r} was deleted, or lost in a restart, or renamed"
    return None


def _counted(chunks: Iterable[rbnb.ChannelMap], sizes: list[int]) -> Iterator[rbnb.ChannelMap]:
    """Pass the chunks on, and append the number of samples in each to `sizes`."""
    for chunk in chunks:
        sizes.append(sum(map(len, chunk.values())))
        yield chunk


def _publish(
    chunks: Iterable[rbnb.ChannelMap], path: Path, style: ExportOptions, job_id: int
) -> Path:
    """Save the chunks as `path` or, if that is taken, under a similar name. Return the name.

    A file with identical content, as from an earlier attempt, counts as the result. A file that
    differs is left alone.
    """
    with partial_path(path.parent, path) as scratch:
        try:
            scratch.mkdir(parents=True)
        except OSError as error:
            raise OSError(f"cannot write to the folder {path.parent}: {error.strerror}") from None
        # Write under a name that no pattern for the finished files matches.
        save(chunks, finished := scratch / "export", style)
        tags = chain(["", f".job{job_id}"], (f".job{job_id}-{number}" for number in count(2)))
        names = (path.with_name(path.stem + tag + path.suffix) for tag in tags)
        final = next(name for name in names if _claim(finished, name))
    for each in final.absolute().parents:  # any of them may be a new folder
        sync_folder(each)
    return final


def _claim(finished: Path, path: Path) -> bool:
    """Rename `finished` to `path` if that is free. Return whether `path` now has its content.

    The folder is locked, so that jobs that end together cannot take the same name.
    """
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(folder, fcntl.LOCK_EX)
        if os.path.lexists(path):
            return _is_same(finished, path)
        finished.rename(path)
        return True
    finally:
        os.close(folder)


def _is_same(ours: Path, theirs: Path) -> bool:
    """Return whether `theirs` has the content of `ours`. A folder may have further files."""
    if ours.is_dir():
        return theirs.is_dir() and all(
            _is_same(each, theirs / each.name) for each in ours.iterdir()
        )
    return theirs.is_file() and filecmp.cmp(ours, theirs, shallow=False)


def main(options: str) -> None:
    assignment = pb.Assignment.FromString(sys.stdin.buffer.read())
    # Make SIGTERM raise an exception, so that the unfinished file is removed.
    signal.signal(signal.SIGTERM, exit_by_signal)
    warnings.showwarning = lambda message, *where, **more: print(f"warning: {message}")
    try:
        print(export(decode_job(assignment.job), assignment.ring_ids, **json.loads(options)))
    except (Error, OSError) as error:
        print(error)
        sys.exit(PERMANENT_FAILURE_STATUS if isinstance(error, InvalidArgument | Overrun) else 1)


if __name__ == "__main__":
    main(sys.argv[1])
