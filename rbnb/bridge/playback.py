"""Runs a program alone on its recording, and compares what it writes with what it wrote then."""

import operator
import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, takewhile, zip_longest
from pathlib import Path
from time import monotonic
from typing import IO, NamedTuple

from rbnb.bridge.output.stderr_lines import LOG_RATE, StderrLines
from rbnb.bridge.recording import STDIN, STDOUT, find_recording, recorded_program
from rbnb.bridge.report import Report, Say
from rbnb.bridge.taskbus import packets
from rbnb.system import pipes
from rbnb.system.child_process import ChildProcess, resolve_program
from rbnb.system.processes import describe_exit

REPLAYED = "stdout.dat.debug"

_LOOK_SECONDS = 0.02
_GRACE_SECONDS = 2.0
# Output beyond the recorded size and this much more is a runaway.
_SPARE_BYTES = 1 << 20


class PlaybackResult(NamedTuple):
    text: str
    status: int


def play_back(folder: Path, executable: str | None, patience: float, say: Say) -> PlaybackResult:
    folder = find_recording(folder)
    program, taskbus = recorded_program(folder)
    if executable:
        options = [each.startswith("--instance=") for each in program.argv]
        rest = program.argv[options.index(True) if taskbus and any(options) else 1 :]
        path = Path(executable)
        program = program._replace(argv=(str(path.absolute() if path.exists() else path), *rest))
    report = Report(Path(program.argv[0]).name, say)
    with (folder / STDIN).open("rb") as fed, (folder / STDOUT).open("rb") as expected:
        # A source was stopped at some moment, so only what it gave until then can be compared.
        source = not any(_items(fed, taskbus, report))
        fed.seek(0)
        with (
            (folder / REPLAYED).open("w+b") as replayed,
            ChildProcess(
                resolve_program(program), stdin=subprocess.PIPE, stdout=subprocess.PIPE
            ) as child,
        ):
            size = (folder / STDOUT).stat().st_size
            status = _Replay(child, report, replayed, size, patience).run(fed, taskbus, source)
            replayed.seek(0)
            old, new = (_items(file, taskbus, report) for file in (expected, replayed))
            text, same = (_compare_packets if taskbus else _compare_bytes)(old, new, source)
    if status:
        return PlaybackResult(f"{text} The program failed with {describe_exit(status)}.", 1)
    return PlaybackResult(text, 0 if same else 1)


class _Replay:
    def __init__(
        self, child: ChildProcess, report: Report, replayed: IO[bytes], size: int, patience: float
    ) -> None:
        self._child = child
        self._report = report
        self._replayed = replayed
        self._size = size
        self._patience = patience
        self._pipe = pipes.Pipe(child.stdin)
        self._over = threading.Event()
        self._given = 0
        self._state, self._moved = (0, 0), monotonic()

    def run(self, fed: IO[bytes], taskbus: bool, source: bool) -> int:
        """Returns its exit status, which is 0 if it had to be stopped."""
        child, pipe = self._child, self._pipe
        feeder = threading.Thread(target=self._feed, args=[fed], daemon=True)
        readers = [threading.Thread(target=each, daemon=True) for each in (self._keep, self._relay)]
        for thread in (feeder, *readers):
            thread.start()
        if source:
            while self._given < self._size and self._goes_on(self._patience):
                pass
        else:
            while (feeder.is_alive() or pipe.read < pipe.written) and self._goes_on(self._patience):
                pass
        if not feeder.is_alive():
            self._say_goodbye(taskbus, source)
            while self._goes_on(self._patience if self._given < self._size else _GRACE_SECONDS):
                pass
        status = child.status if taskbus or not source else 0
        child.terminate(_GRACE_SECONDS, self._over)
        self._over.set()
        for thread in (feeder, *readers):
            thread.join()
        pipe.close()
        return status or 0

    def _say_goodbye(self, taskbus: bool, source: bool) -> None:
        if taskbus:  # not end of file, on which some modules repeat themselves
            with suppress(BlockingIOError, BrokenPipeError):
                os.write(self._pipe.file, packets.QUIT)
        elif source:
            self._child.signal(signal.SIGINT)
        else:
            self._pipe.close()

    def _goes_on(self, silence: float) -> bool:
        self._over.wait(_LOOK_SECONDS)
        if (state := (self._pipe.read, self._given)) != self._state:
            self._state, self._moved = state, monotonic()
        runaway = self._given > self._size + _SPARE_BYTES
        return self._child.status is None and not runaway and monotonic() - self._moved < silence

    def _feed(self, fed: IO[bytes]) -> None:
        with suppress(BrokenPipeError):
            while not self._over.is_set() and (data := fed.read(pipes.PIPE_BYTES)):
                self._pipe.write(data, self._over)

    def _keep(self) -> None:
        for data in pipes.read_chunks(self._child.stdout, self._over):
            if self._given <= self._size + _SPARE_BYTES:
                self._replayed.write(data)
                self._given += len(data)

    def _relay(self) -> None:
        text = StderrLines(self._report.relay, LOG_RATE)
        for data in chain(pipes.read_chunks(self._child.stderr, self._over), [b""]):
            text.take(data)


def _items(file: IO[bytes], taskbus: bool, report: Report) -> Iterator[tuple[int, int, bytes]]:
    """Packets without the commands, which hold heartbeats. Plain bytes come in equal pieces."""
    unpacker = packets.PacketParser(
        lambda text: report.fault("bad packets", f"{file.name}: {text}")
    )
    while data := file.read(pipes.PIPE_BYTES):
        if taskbus:
            yield from (each for each in unpacker.feed(data) if each[0] != packets.CONTROL)
        else:
            yield 0, 0, data


def _compare_packets(
    old: Iterator[tuple[int, int, bytes]], new: Iterator[tuple[int, int, bytes]], source: bool
) -> tuple[str, bool]:
    count = 0
    for count, (then, now) in enumerate(zip_longest(old, new), 1):
        if then is None:
            if source:
                return f"The output is the same, in all {count - 1:,} recorded packets.", True
            return (
                f"The output differs: it goes on after the {count - 1:,} recorded packets.",
                False,
            )
        if now is None:
            total = count + sum(1 for _ in old)
            return f"The output differs: it ends after {count - 1:,} of {total:,} packets.", False
        if then[:2] != now[:2]:
            how = "it has subject {} and path {}, not {} and {}".format(*now[:2], *then[:2])
            return f"The output differs at packet {count:,}: {how}.", False
        if then != now:
            place = f"packet {count:,}, on subject {then[0]} and path {then[1]}"
            return f"The output differs at {place}: {_difference(then[2], now[2], 0)}.", False
    return f"The output is the same, in all {count:,} packets.", True


def _compare_bytes(
    old: Iterator[tuple[int, int, bytes]], new: Iterator[tuple[int, int, bytes]], source: bool
) -> tuple[str, bool]:
    offset = 0
    for (*_, then), (*_, now) in zip_longest(old, new, fillvalue=(0, 0, b"")):
        if then != (now[: len(then)] if source else now):
            return f"The output differs: {_difference(then, now, offset)}.", False
        offset += len(then)
    return f"The output is the same, in all {offset:,} bytes.", True


def _difference(then: bytes, now: bytes, offset: int) -> str:
    same = sum(1 for _ in takewhile(bool, map(operator.eq, then, now)))
    if same == len(now):
        return f"it ends after {offset + same:,} bytes"
    if same == len(then):
        return f"it goes on after the {offset + same:,} recorded bytes"
    return f"byte {offset + same:,} is 0x{now[same]:02x}, not 0x{then[same]:02x}"
