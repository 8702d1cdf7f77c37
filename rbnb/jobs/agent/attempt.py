"""Runs one attempt at a job, in a thread of its own: the pretest, and then the task's program.

A pretest is an optional command whose exit status decides about the job: 0 runs it, 1 returns it to
the queue for later, and 2 skips it.
"""

import codecs
import json
import logging
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from threading import Event, Thread
from time import monotonic
from typing import NamedTuple

from rbnb.jobs.agent.config import Task
from rbnb.jobs.agent.guardian import GRACE_SECONDS, Guardian
from rbnb.model.errors import InvalidArgument
from rbnb.model.jobs import MAX_OUTPUT_BYTES, PERMANENT_FAILURE_STATUS, output_cost, to_metadata
from rbnb.model.patterns import Selection
from rbnb.model.times import format_time
from rbnb.system import pipes
from rbnb.system.backoff import Backoff
from rbnb.system.child_process import ChildProcess, resolve_program
from rbnb.system.processes import Program, describe_exit
from rbnb.wire import rbnb_pb2 as pb

PREFIX = "RBNB_JOB_"  # of the environment variables that describe a job to its program
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.002, 0.1
_INTERPRETER = re.compile(r"python.*|sh|dash|perl|Rscript|julia|node|ruby")
_SCRIPT = re.compile(r"\.(py|sh|pl|[Rr]|jl|[cm]?js|rb)$")
# An option such as -c or -m, after which no script is named.
_CODE_FOLLOWS = re.compile(r"-\w*[cm]")

_Kind = pb.AttemptOutcome
_EXPORT_OUTCOMES = {
    0: _Kind.KIND_COMPLETED,
    1: _Kind.KIND_FAILED,
    PERMANENT_FAILURE_STATUS: _Kind.KIND_HOPELESS,
}
_log = logging.getLogger("rbnb.agent")

# Of a long output, the first `_HEAD_BYTES` and the last `_TAIL_BYTES` are kept.
_TAIL_BYTES = 64 << 10
# The 256 bytes are for the overhead of the last piece, and for the note on what is left out.
_HEAD_BYTES = MAX_OUTPUT_BYTES - _TAIL_BYTES - 256
_MAX_LAST_LINE = 300  # characters


class AttemptContext(NamedTuple):
    """What all of an agent's attempts share."""

    environment: Mapping[str, str]
    guardian: Guardian
    on_end: Callable[["Attempt"], object]


class _EndedError(Exception):
    """Ends an attempt early. Its arguments are the kind of outcome and the reason."""


class Attempt:
    """One try at a job on this agent. It collects the output, and always ends with an `outcome`."""

    def __init__(self, assignment: pb.Assignment, context: AttemptContext) -> None:
        self.assignment = assignment
        self.transcript = Transcript()
        self.outcome: pb.AttemptOutcome | None = None  # set once the transcript is whole
        self._context = context
        self._stopping = Event()
        self._why_stopped = ""
        self._status: int | None = None  # the exit status of the last program that ran

    def start(self, task: Task, folder: Path) -> None:
        Thread(target=self._run, args=(task, folder), name="rbnb-job", daemon=True).start()

    def refuse(self, reason: str) -> None:
        """End the attempt without starting it, so that the job goes back to the queue."""
        self._end(_Kind.KIND_INTERRUPTED, reason)

    def stop(self, reason: str) -> None:
        """Ask the attempt's thread to end its processes. This does not wait for them."""
        self._why_stopped = reason
        self._stopping.set()

    def _run(self, task: Task, folder: Path) -> None:
        try:
            self._end(*self._run_programs(task, folder))
        except _EndedError as ended:
            self._end(*ended.args)
        except (InvalidArgument, OSError) as error:
            self._end(_Kind.KIND_FAILED, str(error))
        except Exception as error:  # with no outcome, the job would run for ever
            _log.exception("job %d could not be run", self.assignment.job.id)
            self._end(_Kind.KIND_FAILED, f"the agent failed with {error!r}")

    def _end(self, kind: int, reason: str) -> None:
        self.transcript.close()
        self.outcome = pb.AttemptOutcome(
            key=self.assignment.attempt.key,
            kind=kind,  # type: ignore[arg-type]
            reason=reason.encode(errors="backslashreplace").decode(),
            exit_status=self._status,
        )
        self._context.on_end(self)

    def _run_programs(self, task: Task, folder: Path) -> tuple[int, str]:
        """Run the pretest and the program, and return the kind of outcome with its reason."""
        environment = {**self._context.environment, **variables_of(self.assignment.job)}
        deadline = monotonic() + task.timeout

        def run(argv: tuple[str, ...], stdin: int = subprocess.DEVNULL) -> int:
            self._status = None
            return self._execute(checked_program(argv, folder, environment), stdin, deadline, task)

        if task.pretest and (status := run(task.pretest)):
            if status == 1:
                return _Kind.KIND_RETURNED, self._with_last_line("its pretest said not yet")
            if status == 2:
                return _Kind.KIND_SKIPPED, self._with_last_line("its pretest said to skip it")
            ending = f"its pretest ended with {describe_exit(status)}"
            return _Kind.KIND_FAILED, self._with_last_line(ending)
        if task.command:
            status = run(task.command)
        else:
            with tempfile.TemporaryFile() as given:
                given.write(self.assignment.SerializeToString())
                given.seek(0)
                status = run(_builtin_command(task), given.fileno())
        if task.output and status in _EXPORT_OUTCOMES:  # an export's last line says what happened
            return _EXPORT_OUTCOMES[status], self.transcript.last_line
        if status:
            return _Kind.KIND_FAILED, self._with_last_line(describe_exit(status))
        return _Kind.KIND_COMPLETED, ""

    def _with_last_line(self, reason: str) -> str:
        return ": ".join(filter(None, [reason, self.transcript.last_line]))

    def _execute(self, program: Program, stdin: int, deadline: float, task: Task) -> int:
        """Run a program to its end, and return its status. No process that it started survives."""
        if self._stopping.is_set():
            raise _EndedError(_Kind.KIND_INTERRUPTED, self._why_stopped)
        child = ChildProcess(program, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        over = Event()
        reader = Thread(target=self._read, args=(child.stdout, over), daemon=True)
        with self._context.guardian.guarding(child.pid), child:
            reader.start()
            backoff = Backoff(_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS, factor=1.2)
            while (status := child.status) is None and monotonic() < deadline:
                if self._stopping.wait(backoff.next_delay()):
                    break
            if status is None or child.process_tree():
                child.terminate(GRACE_SECONDS, hurry=Event())
        over.set()
        reader.join()
        self._status = child.status
        # A signal for the agent's whole service may have reached the program first.
        if status != 0 and self._stopping.is_set():
            raise _EndedError(_Kind.KIND_INTERRUPTED, self._why_stopped)
        if status is None:
            raise _EndedError(_Kind.KIND_FAILED, f"it passed its timeout of {task.timeout:g} s")
        return status

    def _read(self, pipe: int, over: Event) -> None:
        """Copy a program's output into the transcript.

        `over` is set when the program has ended. After that it reads at most twice, which empties
        the pipe, since a descendant that could not be killed might write for ever.
        """
        reads_left = 2
        with closing(pipes.read_chunks(pipe, over)) as contents:
            for data in contents:
                self.transcript.write(data)
                if not (reads_left := reads_left - over.is_set()):
                    return


def checked_program(argv: tuple[str, ...], folder: Path, environment: Mapping[str, str]) -> Program:
    """Resolve a command, and check that the script that it names exists.

    An interpreter exits with 1 or 2 for a missing script, which would be mistaken for a pretest's
    "not yet" or "skip".
    """
    program = resolve_program(Program(argv, folder, environment))
    if (script := _script_in(argv)) and not (folder / script).is_file():
        raise InvalidArgument(f"there is no script {folder / script}")
    return program


def _script_in(argv: tuple[str, ...]) -> str | None:
    """Return the first word after an interpreter's options, if that names a script."""
    if not _INTERPRETER.fullmatch(Path(argv[0]).name):
        return None
    for word in argv[1:]:
        if _CODE_FOLLOWS.fullmatch(word):
            return None
        if not word.startswith("-"):
            return word if _SCRIPT.search(word) else None
    return None


def variables_of(job: pb.JobInfo) -> dict[str, str]:
    """Return a job's environment variables.

    The metadata is checked again here, so that not even the server can set any other variable.
    """
    order = job.order
    values = {
        "ID": str(job.id),
        "TASK": order.task,
        "ATTEMPT": str(job.attempts),
        "CHANNELS": "\n".join(Selection(order.channels).texts if order.channels else ()),
        "START": format_time(order.start) if order.HasField("start") else "",
        "END": format_time(order.end) if order.HasField("end") else "",
        "INCOMPLETE": "\n".join(job.incomplete),
        **{f"META_{key.upper()}": value for key, value in to_metadata(order.metadata).items()},
    }
    return {PREFIX + name: value for name, value in values.items()}


def _builtin_command(task: Task) -> tuple[str, ...]:
    """Return the command for a function or an export.

    The option -P keeps a file in the task's folder from shadowing one of rbnb's modules.
    """
    python = (sys.executable, "-P", "-m")
    if task.function:
        return (*python, "rbnb.jobs.agent.function", task.function)
    options = {name: getattr(task, name) for name in ("output", "units", "gaps", "salvage")}
    return (*python, "rbnb.jobs.agent.export", json.dumps(options))


class Transcript:
    """Collects an attempt's output as numbered pieces of text, for the agent to send.

    The head of the output is available as it is written. Once the head is full, only the tail is
    kept, and `close` adds it. So a long output loses its middle.
    """

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._lock = threading.Lock()
        self._pieces: list[str] = []  # kept, since a new connection needs them again
        self._room = _HEAD_BYTES  # the bytes that the head may still take, including `_fresh`
        # `_fresh` is not yet in a piece, and `_ending` has the last bytes, for `last_line`.
        self._fresh = self._tail = self._ending = b""
        self._overflow = 0  # how many bytes did not fit in the head

    @property
    def last_line(self) -> str:
        lines = self._ending.decode(errors="ignore").strip().splitlines()
        return lines[-1].strip()[:_MAX_LAST_LINE] if lines else ""

    def write(self, data: bytes, *, final: bool = False) -> None:
        text = self._decoder.decode(data, final).encode()
        with self._lock:
            self._ending = (self._ending + text)[-4 * _MAX_LAST_LINE :]
            room = 0 if self._overflow else max(self._room - len(self._fresh), 0)
            head = text[:room].decode(errors="ignore").encode()  # whole characters
            self._fresh += head
            self._overflow += len(text) - len(head)
            self._tail = (self._tail + text[len(head) :])[-_TAIL_BYTES:]

    def close(self) -> None:
        """Add the tail to the output, after a note on how much is left out before it."""
        self.write(b"", final=True)
        with self._lock:
            tail = self._tail.decode(errors="ignore").encode()
            if left_out := self._overflow - len(tail):
                self._fresh += f"\n[{left_out:,} bytes of output are left out]\n".encode()
            self._fresh += tail

    def pieces(self, first: int) -> list[str]:
        """Return the pieces from number `first` on. Output since the last call is one piece."""
        with self._lock:
            if self._fresh:
                self._pieces.append(piece := self._fresh.decode())
                self._room, self._fresh = self._room - output_cost(piece), b""
            return self._pieces[first:]
