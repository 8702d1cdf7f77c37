"""Runs one process of a module from its start to its exit, with a thread for each pipe."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from time import monotonic
from typing import NamedTuple, Protocol

from rbnb.bridge.graph.spec import Module
from rbnb.bridge.input.encoders import Encoder
from rbnb.bridge.input.stdin_queue import StdinFeeder, StdinQueue
from rbnb.bridge.output.packets import PacketOutput, Unanswered
from rbnb.bridge.output.plain import PlainOutput
from rbnb.bridge.output.ring_writer import ModuleWriter
from rbnb.bridge.output.stderr_lines import CHANNEL_RATE, LOG_RATE, StderrLines
from rbnb.bridge.playback import STDERR, STDIN, STDOUT, ProcessRecorder
from rbnb.bridge.report import Report
from rbnb.bridge.runtime.watchdog import STALL_SECONDS, Watchdog
from rbnb.bridge.taskbus.packets import QUIT
from rbnb.bridge.timing.timestamper import InputHistory
from rbnb.model.errors import Error
from rbnb.system import pipes
from rbnb.system.child_process import ChildProcess

_TICK_SECONDS = 0.05
# After a halt, storing the last output may take `_LAST_READ_SECONDS`. A second Ctrl-C cuts that to
# `_HURRIED_READ_SECONDS`.
_LAST_READ_SECONDS, _HURRIED_READ_SECONDS = 10.0, 1.0


class ProcessContext(Protocol):
    """What a process uses of its module's node."""

    module: Module
    stdin_queue: StdinQueue
    encoder: Encoder
    writer: ModuleWriter
    report: Report
    on_command: Callable[[str], object]  # takes the Taskbus commands that the process writes
    on_cycle: bool  # the module feeds itself, directly or through others
    input_is_finite: threading.Event  # its input will end, though it may not have yet
    halt: threading.Event  # end the process step by step, and start no other
    kill_now: threading.Event  # skip the waits between those steps

    def spawn(self, work: Callable[[], object]) -> threading.Thread: ...


class ProcessOutcome(NamedTuple):
    """How a process ended."""

    status: int  # negative for a signal, and 0 if the bridge itself ended it
    forced: bool  # the bridge ended it with a signal
    last_lines: list[str]  # the end of its stderr
    left_input_unread: bool  # it had not read all the samples that were queued for it


class ModuleProcess:
    """One process of a module's program, from its start to its exit.

    If the module has no program, its input goes to the bridge's own stdout, or its output comes
    from the bridge's own stdin.
    """

    def __init__(self, context: ProcessContext) -> None:
        self._context, self._module, self._report = context, context.module, context.report
        self._history = InputHistory()
        self._exited = threading.Event()  # no process is left that could write
        self._stop_reading = False
        self._feeder: StdinFeeder | None = None
        self._recorder: ProcessRecorder | None = None
        self._readers: list[threading.Thread] = []  # of its stdout and stderr
        self._output: PlainOutput | PacketOutput | None = None
        if channel := self._module.stderr:
            self._stderr = StderrLines(context.writer.channel_writer(channel).put, CHANNEL_RATE)
        else:
            self._stderr = StderrLines(self._report.relay_stderr, LOG_RATE)
        self._watchdog = Watchdog(self._module, self._report)

    @property
    def quiet_for(self) -> float:
        """For how many seconds the process has had nothing to read, and has written nothing."""
        return 0 if self._feeder and self._feeder.backed_up else self._watchdog.quiet_for

    def run(self) -> ProcessOutcome:
        """Start the program, and return once it has ended and its output is handed on."""
        with ExitStack() as stack:
            if self._module.program is None:
                return self._run_without_program(stack)
            child = self._start(stack)
            forced = self._wait_for_exit(child)
            self._end_descendants(child)
            self._finish_reading()
            left_input_unread = bool(self._feeder and self._feeder.backed_up)
            failed = self._context.halt.is_set() and bool(self._report.status)
            # When the bridge fails, it closes the program's stdout. Report that failure, and not
            # the SIGPIPE that follows from it.
            ended_by_bridge = forced or (failed and child.status == -signal.SIGPIPE)
            status = 0 if ended_by_bridge else child.status or 0
            if self._output:
                self._output.end(cut_short=bool(status or forced or left_input_unread or failed))
        return ProcessOutcome(status, forced, list(self._stderr.last), left_input_unread)

    def _start(self, stack: ExitStack) -> ChildProcess:
        """Start the program and the threads for its pipes. `stack` gets their cleanup."""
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
            try:
                child.renice(module.nice)
            except PermissionError:
                self._report.warn_once("nice", f"this user cannot give it nice {module.nice}")
        if module.record:
            self._recorder = ProcessRecorder(
                module.record, child.pid, program, taskbus=module.taskbus
            )
            stack.callback(self._recorder.close)
            self._report.note(f"recording in {self._recorder.folder}")
        self._connect(child.stdin, child.stdout, stack)
        self._readers.append(self._context.spawn(partial(self._read_stderr, child.stderr)))
        return child

    def _run_without_program(self, stack: ExitStack) -> ProcessOutcome:
        """Copy the module's input to our stdout, or our stdin to its output."""
        halt = self._context.halt
        if self._module.inputs:
            self._feeder = feeder = self._new_feeder(os.dup(1))
            self._context.spawn(feeder.run)  # never joined, since a write to a terminal can block
            stack.callback(feeder.stop)
            while not (feeder.done or halt.wait(_TICK_SECONDS)):
                pass
        else:
            self._connect(-1, os.dup(0), stack)
            while self._readers[0].is_alive() and not halt.is_set():
                self._readers[0].join(_TICK_SECONDS)
            # Ctrl-C also stops the program that is piped into the bridge. Wait for the last samples
            # that it writes.
            self._readers[0].join(min(self._module.grace, threading.TIMEOUT_MAX))
            self._stop_reading = True
            self._finish_reading()
            assert self._output
            self._output.end(cut_short=True)
        return ProcessOutcome(0, False, [], False)

    def _connect(self, stdin: int, stdout: int, stack: ExitStack) -> None:
        """Start the threads that feed `stdin` and read `stdout`. -1 stands for no pipe."""
        context, history = self._context, self._history
        if stdin >= 0:
            self._feeder = feeder = self._new_feeder(stdin)
            thread = context.spawn(feeder.run)
            cleanup = feeder.stop, thread.join, feeder.requeue_unread, feeder.pipe.close
            for step in reversed(cleanup):  # since the stack runs the last one first
                stack.callback(step)
        if stdout >= 0 and not (self._module.taskbus or self._module.outputs):
            self._readers.append(context.spawn(partial(self._forward_stdout, stdout)))
        elif stdout >= 0:
            shared = self._module, context.writer, history, self._report
            if self._module.taskbus:
                record = partial(self._record, STDOUT) if self._recorder else None
                self._output = PacketOutput(*shared, context.on_command, record)
            else:
                is_finite = context.input_is_finite.is_set
                self._output = PlainOutput(*shared, lambda: context.encoder.first_type, is_finite)
            self._readers.append(context.spawn(partial(self._read_stdout, stdout, self._output)))

    def _new_feeder(self, stdin: int) -> StdinFeeder:
        # A Taskbus module never gets end of file: some then repeat their last packet for ever.
        return StdinFeeder(
            self._context.stdin_queue,
            pipes.Pipe(stdin),
            QUIT if self._module.taskbus else b"",
            partial(self._context.encoder.log_chunk, logs=self._history.logs),
            partial(self._record, STDIN),
        )

    def _wait_for_exit(self, child: ChildProcess) -> bool:
        """Wait until the process exits, or end it if the runner or the watchdog says so.

        Returns whether the bridge ended it with a signal.
        """
        context = self._context
        while child.status is None:
            if context.halt.wait(_TICK_SECONDS):
                return self._halt(child)
            if self._feeder:
                finite = context.input_is_finite.is_set()
                if why := self._watchdog.reason_to_end(self._feeder, finite, self._unanswered):
                    return child.status is None and self._force(child, why)
        return False

    def _unanswered(self) -> Unanswered:
        output = self._output
        return output.unanswered if isinstance(output, PacketOutput) else Unanswered.NONE

    def _halt(self, child: ChildProcess) -> bool:
        """Ask the process to end, and force it after `grace`. Return whether it got a signal."""
        module = self._module
        self._context.stdin_queue.end(abandon=True)
        if unfed := self._feeder is None:
            child.signal(signal.SIGINT)  # as from a terminal
        if child.await_end(module.grace, self._context.kill_now) or child.status is not None:
            return unfed
        asking = "the quit message" if module.taskbus else "SIGINT" if unfed else "end of file"
        return self._force(child, f"it has not obeyed {asking}")

    def _force(self, child: ChildProcess, why: str) -> bool:
        how = child.terminate(self._module.grace, self._context.kill_now)
        self._report.note(f"{why}, so it was {how}")
        return True

    def _end_descendants(self, child: ChildProcess) -> None:
        """End any processes that the program started and left running, after `grace`."""
        grace = 0 if self._context.halt.is_set() else self._module.grace
        if not child.await_end(grace, self._context.halt):
            self._force(child, "it left something running")

    def _finish_reading(self) -> None:
        """Wait for the threads that read stdout and stderr.

        The pipes hold little more, but storing it blocks while the server is away. The wait has no
        limit until the module is halted.
        """
        halt, kill_now = self._context.halt, self._context.kill_now
        self._exited.set()
        for thread in self._readers:
            while thread.is_alive() and not halt.is_set():
                thread.join(_TICK_SECONDS)
            deadline = monotonic() + _LAST_READ_SECONDS
            while thread.is_alive() and monotonic() < deadline and not kill_now.is_set():
                thread.join(_TICK_SECONDS)
            thread.join(_HURRIED_READ_SECONDS)
            if thread.is_alive():
                self._stop_reading = True
                raise Error("the server does not take its last output")

    def _read_stdout(self, file: int, output: PlainOutput | PacketOutput) -> None:
        """Pass stdout to `output`.

        Before and after each read, this notes how much of its stdin the process has read. The
        timestamper needs those counts to tell which input an output answers.
        """
        pipe, history = self._feeder and self._feeder.pipe, self._history

        def note_bytes_read() -> None:
            history.read_before = pipe.read if pipe else 0

        with closing(pipes.read_chunks(file, self._exited, note_bytes_read)) as contents:
            for data in contents:
                if not data:
                    with self._watchdog.storing():
                        output.on_pause()
                    if self.quiet_for > STALL_SECONDS:
                        output.on_idle()
                    continue
                self._wait_for_first_input()
                history.read_after = pipe.read if pipe else 0
                if not self._module.taskbus:
                    self._record(STDOUT, data)
                with self._watchdog.storing():
                    if output.feed(data):
                        self._watchdog.note_output()
                if self._stop_reading:
                    return

    def _forward_stdout(self, file: int) -> None:
        """Record a sink's stdout, and copy it to the bridge's stdout.

        When it is not recorded, a sink simply inherits the bridge's stdout.
        """
        with closing(pipes.read_chunks(file, self._exited)) as contents, suppress(BrokenPipeError):
            for data in contents:
                self._record(STDOUT, data)
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()

    def _wait_for_first_input(self) -> None:
        """Hold back what a plain filter writes before any input, such as a heading.

        That output needs the input's type and time.
        """
        module, feeder = self._module, self._feeder
        if feeder and not (module.taskbus or module.timing == "clock" or self._context.on_cycle):
            while not (self._history.logs or feeder.done or self._exited.wait(_TICK_SECONDS)):
                pass

    def _read_stderr(self, file: int) -> None:
        with closing(pipes.read_chunks(file, self._exited)) as contents:
            for data in contents:
                self._record(STDERR, data)
                self._stderr.feed(data)
        self._stderr.feed(b"")

    def _record(self, name: str, data: bytes | memoryview) -> None:
        if self._recorder:
            self._recorder.write(name, data)
