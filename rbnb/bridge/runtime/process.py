"""One process of a module, from its start to its end, with a thread for each of its pipes."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from time import monotonic
from typing import NamedTuple

from rbnb.bridge import recording
from rbnb.bridge.graph.spec import Module
from rbnb.bridge.input.encoders import Encoder
from rbnb.bridge.input.stdin_queue import StdinFeeder, StdinQueue
from rbnb.bridge.output import stderr_lines
from rbnb.bridge.output.packets import PacketOutput, Unanswered
from rbnb.bridge.output.plain import PlainOutput
from rbnb.bridge.output.ring_writer import ModuleWriter
from rbnb.bridge.report import Report
from rbnb.bridge.runtime.watchdog import STALL_SECONDS, Watchdog
from rbnb.bridge.taskbus.packets import QUIT
from rbnb.bridge.timing.timestamper import InputHistory
from rbnb.model.errors import Error
from rbnb.system import pipes
from rbnb.system.child_process import ChildProcess

_TICK_SECONDS = 0.05
_LAST_READ_SECONDS, _HURRIED_READ_SECONDS = 10.0, 1.0


class ProcessContext(NamedTuple):
    """What a module's processes share."""

    module: Module
    inlet: StdinQueue
    encoder: Encoder
    writer: ModuleWriter
    report: Report
    on_command: Callable[[str], object]
    on_cycle: bool
    spawn: Callable[[Callable[[], object]], threading.Thread]  # a failure in it sets `halt`
    bounded: threading.Event  # its input has an end, though it may not have got there
    halt: threading.Event
    hurry: threading.Event


class ProcessOutcome(NamedTuple):
    status: int  # 0 also if we ended it
    forced: bool
    last_lines: list[str]
    left_input: bool


class ModuleProcess:
    """With no program, our own stdout stands for its stdin, and our stdin for its stdout."""

    def __init__(self, parts: ProcessContext) -> None:
        self._parts, self._module, self._report = parts, parts.module, parts.report
        self._account = InputHistory()
        self._over = threading.Event()  # no process is left that could write
        self._cut_off = False
        self._pipe: pipes.Pipe | None = None
        self._feeder: StdinFeeder | None = None
        self._recorder: recording.ProcessRecorder | None = None
        self._readers: list[threading.Thread] = []
        self._output: PlainOutput | PacketOutput | None = None
        self._errors = self._error_text()
        self._watchdog = Watchdog(self._module, self._report)

    @property
    def quiet_for(self) -> float:
        """Seconds in which it has had nothing to read, and has written nothing."""
        return 0 if self._feeder and self._feeder.backed_up else self._watchdog.quiet_for

    def run(self) -> ProcessOutcome:
        with ExitStack() as stack:
            if self._module.program is None:
                return self._run_own(stack)
            child = self._start(stack)
            forced = self._watch(child)
            self._sweep(child)
            self._finish_reading()
            left_input = bool(self._feeder and self._feeder.backed_up)
            failed = self._parts.halt.is_set() and bool(self._report.status)
            # A failure of ours closes its stdout, and the cause matters more than that effect.
            ours = forced or (failed and child.status == -signal.SIGPIPE)
            status = 0 if ours else child.status or 0
            if self._output:
                self._output.end(cut_short=bool(status or forced or left_input or failed))
        return ProcessOutcome(status, forced, list(self._errors.last), left_input)

    def _start(self, stack: ExitStack) -> ChildProcess:
        module, program = self._module, self._module.program
        assert program
        unfed = None if module.shares_stdin else subprocess.DEVNULL
        child = ChildProcess(
            program,
            stdin=subprocess.PIPE if module.taskbus or module.inputs else unfed,
            stdout=subprocess.PIPE if module.taskbus or module.outputs or module.record else None,
        )
        stack.enter_context(child)
        if module.nice:
            self._renice(child)
        if module.record:
            self._recorder = recording.ProcessRecorder(
                module.record, child.pid, program, taskbus=module.taskbus
            )
            stack.callback(self._recorder.close)
            self._report.tell(f"recording in {self._recorder.folder}")
        self._connect(child.stdin, child.stdout, stack)
        self._readers.append(self._parts.spawn(partial(self._read_errors, child.stderr)))
        return child

    def _run_own(self, stack: ExitStack) -> ProcessOutcome:
        halt, feeds = self._parts.halt, bool(self._module.inputs)
        if feeds:
            self._pipe = pipes.Pipe(os.dup(1))
            self._feeder = feeder = self._new_feeder(self._pipe)
            self._parts.spawn(feeder.run)  # never joined, since a write to a terminal can block
            stack.callback(feeder.stop)
            while not (feeder.done or halt.wait(_TICK_SECONDS)):
                pass
        else:
            self._connect(-1, os.dup(0), stack)
            while self._readers[0].is_alive() and not halt.is_set():
                self._readers[0].join(_TICK_SECONDS)
            # Ctrl-C has reached the whole shell pipe, whose last samples are on their way.
            self._readers[0].join(min(self._module.grace, threading.TIMEOUT_MAX))
            self._cut_off = True
            self._finish_reading()
            assert self._output
            self._output.end(cut_short=True)
        return ProcessOutcome(0, False, [], False)

    def _connect(self, stdin: int, stdout: int, stack: ExitStack) -> None:
        parts, account = self._parts, self._account
        if stdin >= 0:
            self._pipe = pipes.Pipe(stdin)
            self._feeder = self._new_feeder(self._pipe)
            thread = parts.spawn(self._feeder.run)
            for step in (self._pipe.close, self._feeder.give_back, thread.join, self._feeder.stop):
                stack.callback(step)
        if stdout >= 0 and not (self._module.taskbus or self._module.outputs):
            self._readers.append(parts.spawn(partial(self._pass_output, stdout)))
        elif stdout >= 0:
            shared = self._module, parts.writer, account, self._report
            if self._module.taskbus:
                record = partial(self._record, recording.STDOUT) if self._recorder else None
                self._output = PacketOutput(*shared, parts.on_command, record)
            else:
                self._output = PlainOutput(
                    *shared, lambda: parts.encoder.first, parts.bounded.is_set
                )
            self._readers.append(parts.spawn(partial(self._read_output, stdout, self._output)))

    def _new_feeder(self, pipe: pipes.Pipe) -> StdinFeeder:
        # A Taskbus module never gets end of file: some then repeat their last packet for ever.
        return StdinFeeder(
            self._parts.inlet,
            pipe,
            QUIT if self._module.taskbus else b"",
            partial(self._parts.encoder.enter, ledgers=self._account.ledgers),
            partial(self._record, recording.STDIN),
        )

    def _watch(self, child: ChildProcess) -> bool:
        """Until it has exited. Returns whether that was by a signal of ours."""
        parts = self._parts
        while child.status is None:
            if parts.halt.wait(_TICK_SECONDS):
                return self._halt(child)
            if self._feeder:
                bounded = parts.bounded.is_set()
                if why := self._watchdog.verdict(self._feeder, bounded=bounded, debt=self._debt):
                    return child.status is None and self._force(child, why)
        return False

    def _debt(self) -> Unanswered:
        return self._output.debt if isinstance(self._output, PacketOutput) else Unanswered.NONE

    def _halt(self, child: ChildProcess) -> bool:
        module = self._module
        self._parts.inlet.end(abandon=True)
        if unfed := self._feeder is None:
            child.signal(signal.SIGINT)  # as from a terminal
        if child.await_end(module.grace, self._parts.hurry) or child.status is not None:
            return unfed
        asking = "the quit message" if module.taskbus else "SIGINT" if unfed else "end of file"
        return self._force(child, f"it has not obeyed {asking}")

    def _force(self, child: ChildProcess, why: str) -> bool:
        means = child.terminate(self._module.grace, self._parts.hurry)
        self._report.tell(f"{why}, so it was {means}")
        return True

    def _sweep(self, child: ChildProcess) -> None:
        grace = 0 if self._parts.halt.is_set() else self._module.grace
        if not child.await_end(grace, self._parts.halt):
            self._force(child, "it left something running")

    def _finish_reading(self) -> None:
        """The pipes hold little more, but the server may be away."""
        self._over.set()
        for reader in self._readers:
            while reader.is_alive() and not self._parts.halt.is_set():
                reader.join(_TICK_SECONDS)
            deadline = monotonic() + _LAST_READ_SECONDS
            while reader.is_alive() and monotonic() < deadline and not self._parts.hurry.is_set():
                reader.join(_TICK_SECONDS)
            reader.join(_HURRIED_READ_SECONDS)
            if reader.is_alive():
                self._cut_off = True
                raise Error("the server does not take its last output")

    def _read_output(self, file: int, output: PlainOutput | PacketOutput) -> None:
        pipe, account = self._pipe, self._account

        def note_reading() -> None:
            account.read_before = pipe.read if pipe else 0

        with closing(pipes.read_chunks(file, self._over, note_reading)) as contents:
            for data in contents:
                if not data:
                    with self._watchdog.storing():
                        output.pause()
                    if self.quiet_for > STALL_SECONDS:
                        output.idle()
                    continue
                self._await_input()
                account.read_after = pipe.read if pipe else 0
                if not self._module.taskbus:
                    self._record(recording.STDOUT, data)
                with self._watchdog.storing():
                    if output.take(data):
                        self._watchdog.wrote()
                if self._cut_off:
                    return

    def _pass_output(self, file: int) -> None:
        """A sink's stdout is ours, and comes this way only to be recorded."""
        with closing(pipes.read_chunks(file, self._over)) as contents, suppress(BrokenPipeError):
            for data in contents:
                self._record(recording.STDOUT, data)
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()

    def _await_input(self) -> None:
        """What a filter writes before any input, such as a heading, waits for a type and a time."""
        module, feeder = self._module, self._feeder
        if feeder and not (module.taskbus or module.timing == "clock" or self._parts.on_cycle):
            while not (self._account.ledgers or feeder.done or self._over.wait(_TICK_SECONDS)):
                pass

    def _read_errors(self, file: int) -> None:
        with closing(pipes.read_chunks(file, self._over)) as contents:
            for data in contents:
                self._record(recording.STDERR, data)
                self._errors.take(data)
        self._errors.take(b"")

    def _error_text(self) -> stderr_lines.StderrLines:
        if channel := self._module.stderr:
            outlet = self._parts.writer.outlet(channel)
            return stderr_lines.StderrLines(outlet.put, stderr_lines.CHANNEL_RATE)
        return stderr_lines.StderrLines(self._report.relay, stderr_lines.LOG_RATE)

    def _record(self, name: str, data: bytes | memoryview) -> None:
        if self._recorder:
            self._recorder.write(name, data)

    def _renice(self, child: ChildProcess) -> None:
        try:
            child.renice(self._module.nice)
        except PermissionError:
            self._report.warn("nice", f"this user cannot give it nice {self._module.nice}")
