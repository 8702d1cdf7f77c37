"""Offline debugging: records what one process reads and writes, and plays that back to it later.

Playback runs the program alone on its recorded input, and compares its output with the recorded
one.

The folder is in Taskbus's format: `pidN/` with stdin.dat, stdout.dat and stderr.txt, and the
command line at the top of stderr.txt. `rbnb.json` adds what that format cannot hold: the exact
arguments, the working folder and the environment.
"""

import json
import operator
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile, zip_longest
from pathlib import Path
from subprocess import PIPE
from time import monotonic
from typing import IO, NamedTuple

from rbnb.bridge.output.stderr_lines import LOG_RATE, StderrLines
from rbnb.bridge.report import PrintLine, Report
from rbnb.bridge.taskbus import packets
from rbnb.model.errors import InvalidArgument
from rbnb.system import pipes
from rbnb.system.child_process import ChildProcess, resolve_program
from rbnb.system.processes import Program, describe_exit

STDIN, STDOUT, STDERR, DETAILS = "stdin.dat", "stdout.dat", "stderr.txt", "rbnb.json"
REPLAYED = "stdout.dat.debug"  # the file for the new output

_MAX_ARGUMENTS = 100_000
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 2.0
# A program that writes this much more than was recorded is a runaway, and is stopped.
_SPARE_BYTES = 1 << 20

_Items = Iterator[tuple[int, int, bytes]]  # each packet's subject, path and payload


class ProcessRecorder:
    """Writes one recording. Each write is flushed, so that a crash loses none of it."""

    def __init__(self, parent: Path, pid: int, program: Program, *, taskbus: bool) -> None:
        self.folder = parent / f"pid{pid}"
        try:
            self.folder.mkdir(parents=True)
        except FileExistsError:  # process ids are reused
            self.folder = Path(tempfile.mkdtemp(prefix=f"pid{pid}-", dir=parent))
        details = {
            "command": program.argv,
            "folder": str((program.folder or Path()).absolute()),
            "environment": dict(program.environment),
            "taskbus": taskbus,
        }
        (self.folder / DETAILS).write_text(json.dumps(details, indent=2) + "\n", "utf-8")
        with ExitStack() as files:
            self._files = {
                name: files.enter_context((self.folder / name).open("wb"))
                for name in (STDIN, STDOUT, STDERR)
            }
            self.close = files.pop_all().close
        lines = [str(len(program.argv)), *(each.replace("\n", " ") for each in program.argv)]
        self.write(STDERR, os.fsencode("".join(f"{line}\n" for line in lines)))

    def write(self, name: str, data: bytes | memoryview) -> None:
        self._files[name].write(data)
        self._files[name].flush()


def find_recording(folder: Path) -> Path:
    """Return `folder` if it is a recording, or else the only recording inside it."""
    if (folder / STDERR).is_file():
        return folder
    found = sorted(each.parent for each in folder.glob(f"pid*/{STDERR}"))
    if len(found) > 1:
        names = ", ".join(each.name for each in found[:10])
        raise InvalidArgument(f"{folder} holds {len(found)} recordings; name one of {names}")
    if not found:
        raise InvalidArgument(f"{folder} is no recording: it has no {STDERR}")
    return found[0]


def recorded_program(folder: Path) -> tuple[Program, bool]:
    """Return the program that a recording is of, and whether it is a Taskbus module.

    A recording that Taskbus itself made has no `rbnb.json`, so its command comes from stderr.txt.
    """
    if (path := folder / DETAILS).is_file():
        try:
            details = json.loads(path.read_text("utf-8-sig"))
            argv, where = tuple(map(str, details["command"])), Path(details["folder"])
            program = Program(argv, where if where.is_dir() else None, {**details["environment"]})
            return program, bool(details["taskbus"])
        except (ValueError, LookupError, RecursionError, TypeError) as error:
            raise InvalidArgument(f"{path} is broken: {error!r}") from None
    with (path := folder / STDERR).open("rb") as file:
        count = file.readline(16).strip()
        if not (count.isdigit() and 0 < int(count) <= _MAX_ARGUMENTS):
            raise InvalidArgument(f"{path}: line 1 is not the number of arguments")
        lines = [file.readline(1 << 20) for _ in range(int(count))]
    if not lines[-1]:
        raise InvalidArgument(f"{path} ends before its {int(count)} arguments do")
    return Program(tuple(os.fsdecode(line.rstrip(b"\r\n")) for line in lines)), True


class PlaybackResult(NamedTuple):
    """The outcome of a comparison: a sentence for the user, and an exit status."""

    text: str
    status: int


def play_back(
    folder: Path, executable: str | None, patience: float, print_line: PrintLine
) -> PlaybackResult:
    """Run the recorded program, or else `executable` with the recorded arguments, and compare.

    The new output is saved beside the recording. `patience` is how many seconds the program may go
    without reading or writing.
    """
    folder = find_recording(folder)
    program, taskbus = recorded_program(folder)
    if executable:
        options = [each.startswith("--instance=") for each in program.argv]
        rest = program.argv[options.index(True) if taskbus and any(options) else 1 :]
        path = Path(executable)
        program = program._replace(argv=(str(path.absolute() if path.exists() else path), *rest))
    report = Report(Path(program.argv[0]).name, print_line)
    with (folder / STDIN).open("rb") as stdin_file, (folder / STDOUT).open("rb") as expected:
        # A source reads no input and was stopped at an arbitrary moment, so it may now write more
        # than was recorded. Only the recorded part is compared.
        is_source = not any(_read_items(stdin_file, taskbus, report))
        stdin_file.seek(0)
        with (
            (folder / REPLAYED).open("w+b") as replayed,
            ChildProcess(resolve_program(program), stdin=PIPE, stdout=PIPE) as child,
        ):
            size = (folder / STDOUT).stat().st_size
            playback = _PlaybackRun(child, report, replayed, size, patience)
            status = playback.run(stdin_file, taskbus, is_source)
            replayed.seek(0)
            old, new = (_read_items(file, taskbus, report) for file in (expected, replayed))
            text, same = (_compare_packets if taskbus else _compare_bytes)(old, new, is_source)
    if status:
        return PlaybackResult(f"{text} The program failed with {describe_exit(status)}.", 1)
    return PlaybackResult(text, 0 if same else 1)


@dataclass(eq=False)
class _PlaybackRun:
    """Feeds one process the recorded stdin, and saves its stdout, with a thread per pipe."""

    child: ChildProcess
    report: Report
    replayed: IO[bytes]
    expected: int  # how many bytes of output were recorded
    patience: float

    def __post_init__(self) -> None:
        self._pipe = pipes.Pipe(self.child.stdin)
        self._finished = threading.Event()
        self._written = 0  # bytes of output so far
        self._progress, self._last_progress = (0, 0), monotonic()

    def run(self, stdin_file: IO[bytes], taskbus: bool, is_source: bool) -> int:
        """Play the input to its end, and return the program's exit status.

        The status is 0 if the program had to be stopped, and always for a plain source.
        """
        child, pipe = self.child, self._pipe
        work = partial(self._feed, stdin_file), self._save_stdout, self._relay_stderr
        feeder, *readers = (threading.Thread(target=each, daemon=True) for each in work)
        for thread in (feeder, *readers):
            thread.start()
        if is_source:
            while self._written < self.expected and self._poll(self.patience):
                pass
        else:
            while (feeder.is_alive() or pipe.read < pipe.written) and self._poll(self.patience):
                pass
        if not feeder.is_alive():
            self._ask_to_exit(taskbus, is_source)
            while self._poll(self.patience if self._written < self.expected else _GRACE_SECONDS):
                pass
        status = child.status if taskbus or not is_source else 0
        child.terminate(_GRACE_SECONDS, self._finished)
        self._finished.set()
        for thread in (feeder, *readers):
            thread.join()
        pipe.close()
        return status or 0

    def _ask_to_exit(self, taskbus: bool, is_source: bool) -> None:
        if taskbus:  # keep stdin open: at end of file, some modules repeat their last packet
            with suppress(BlockingIOError, BrokenPipeError):
                os.write(self._pipe.file, packets.QUIT)
        elif is_source:
            self.child.signal(signal.SIGINT)
        else:
            self._pipe.close()

    def _poll(self, silence: float) -> bool:
        """Wait a moment, and return whether the process is still worth waiting for.

        The answer is False if the process has exited, has written far more than was recorded, or
        has neither read nor written for `silence` seconds.
        """
        self._finished.wait(_POLL_SECONDS)
        if (state := (self._pipe.read, self._written)) != self._progress:
            self._progress, self._last_progress = state, monotonic()
        runaway = self._written > self.expected + _SPARE_BYTES
        is_silent = monotonic() - self._last_progress >= silence
        return self.child.status is None and not (runaway or is_silent)

    def _feed(self, stdin_file: IO[bytes]) -> None:
        with suppress(BrokenPipeError):
            while not self._finished.is_set() and (data := stdin_file.read(pipes.PIPE_BYTES)):
                self._pipe.write(data, self._finished)

    def _save_stdout(self) -> None:
        for data in pipes.read_chunks(self.child.stdout, self._finished):
            if self._written <= self.expected + _SPARE_BYTES:
                self.replayed.write(data)
                self._written += len(data)

    def _relay_stderr(self) -> None:
        text = StderrLines(self.report.relay_stderr, LOG_RATE)
        for data in chain(pipes.read_chunks(self.child.stderr, self._finished), [b""]):
            text.feed(data)


def _read_items(file: IO[bytes], taskbus: bool, report: Report) -> _Items:
    """Yield the subject, path and payload of each packet in a recorded file.

    Command packets are left out, because they hold heartbeats, which differ each time. A plain
    program's bytes are yielded in reads of a fixed size, with 0 as the subject and the path.
    """
    parser = packets.PacketParser(lambda text: report.fault("bad packets", f"{file.name}: {text}"))
    while data := file.read(pipes.PIPE_BYTES):
        if taskbus:
            yield from (each for each in parser.feed(data) if each[0] != packets.CONTROL)
        else:
            yield 0, 0, data


def _compare_packets(old: _Items, new: _Items, is_source: bool) -> tuple[str, bool]:
    """Return a sentence that names the first difference, and whether the two are equal."""
    count = 0
    for count, (recorded, actual) in enumerate(zip_longest(old, new), 1):
        if recorded is None:
            if is_source:
                return f"The output is the same, in all {count - 1:,} recorded packets.", True
            how = f"it goes on after the {count - 1:,} recorded packets"
            return f"The output differs: {how}.", False
        if actual is None:
            total = count + sum(1 for _ in old)
            return f"The output differs: it ends after {count - 1:,} of {total:,} packets.", False
        if recorded[:2] != actual[:2]:
            how = "it has subject {} and path {}, not {} and {}".format(*actual[:2], *recorded[:2])
            return f"The output differs at packet {count:,}: {how}.", False
        if recorded != actual:
            place = f"packet {count:,}, on subject {recorded[0]} and path {recorded[1]}"
            how = _difference(recorded[2], actual[2], 0)
            return f"The output differs at {place}: {how}.", False
    return f"The output is the same, in all {count:,} packets.", True


def _compare_bytes(old: _Items, new: _Items, is_source: bool) -> tuple[str, bool]:
    """As `_compare_packets`, for the output of a plain program."""
    offset = 0
    for (*_, recorded), (*_, actual) in zip_longest(old, new, fillvalue=(0, 0, b"")):
        if recorded != (actual[: len(recorded)] if is_source else actual):
            return f"The output differs: {_difference(recorded, actual, offset)}.", False
        offset += len(recorded)
    return f"The output is the same, in all {offset:,} bytes.", True


def _difference(recorded: bytes, actual: bytes, offset: int) -> str:
    """Describe where two unequal byte strings first differ. Both begin at `offset`."""
    same = sum(1 for _ in takewhile(bool, map(operator.eq, recorded, actual)))
    if same == len(actual):
        return f"it ends after {offset + same:,} bytes"
    if same == len(recorded):
        return f"it goes on after the {offset + same:,} recorded bytes"
    return f"byte {offset + same:,} is 0x{actual[same]:02x}, not 0x{recorded[same]:02x}"
