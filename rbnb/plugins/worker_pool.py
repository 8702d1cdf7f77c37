"""Runs workers in processes of their own, and starts a new one when one dies."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Self

from rbnb.model.errors import Error
from rbnb.system.processes import describe_exit, treat_break_as_sigterm

# What each process runs. It calls its first argument once it is on the bus, and serves until its
# second argument returns True.
Work = Callable[[Callable[[], object], Callable[[], bool]], object]

_POLL_SECONDS = 0.05
_RESTART_SECONDS = 1.0  # the least time between the starts of a worker and of its replacement
_REFUSED = 3  # the exit status of a worker that has sent us an error message


class _WorkerProcess:
    """One worker's process, with a pipe on which it reports whether it has got on the bus."""

    def __init__(self, work: Work) -> None:
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        self.began = time.monotonic()
        self._reports, child_end = context.Pipe(duplex=False)
        # Nothing is sent on this pipe. The worker stops when the pipe closes, which also happens if
        # this process dies.
        lifeline, self._lifeline = context.Pipe(duplex=False)
        self.process = context.Process(target=_main, args=(work, child_end, lifeline))
        self.process.start()
        child_end.close()
        lifeline.close()

    def stop(self) -> None:
        """Ask the worker to finish its work items and exit."""
        self._lifeline.close()
        # The signal also ends a worker that is still loading. On Windows it would kill a busy one.
        if sys.platform != "win32":
            self.process.terminate()

    @property
    def has_reported(self) -> bool:
        return self._reports.poll()

    def start_error(self) -> str:
        """Wait for the worker's report. Return why it is not on the bus, or "" if it is."""
        try:
            return str(self._reports.recv())
        except EOFError:
            self.process.join()
            return f"a worker ended with {describe_exit(self.process.exitcode or 0)} as it started"


class WorkerPool:
    """A fixed number of worker processes, for `rbnb plugin run --workers`."""

    def __init__(self, work: Work, size: int) -> None:
        self._work = work
        self._workers = [_WorkerProcess(work) for _ in range(size)]

    def await_start(self, stopped: Callable[[], bool]) -> bool:
        """Wait until all workers are on the bus, and return False if `stopped` comes first.

        Raises the error that keeps any of them off the bus.
        """
        for worker in self._workers:
            while not worker.has_reported:
                if stopped():
                    return False
                time.sleep(_POLL_SECONDS)
            if (start_error := worker.start_error()) and not stopped():
                raise Error(start_error)
        return not stopped()

    def supervise(self, stopped: Callable[[], bool], report: Callable[[str], object]) -> None:
        """Replace each worker that exits, until `stopped`. A repeated cause is reported once."""
        last_reported = ""
        while not stopped():
            for place, worker in enumerate(self._workers):
                status = worker.process.exitcode
                if status is None or time.monotonic() < worker.began + _RESTART_SECONDS:
                    continue
                why = worker.start_error() if status == _REFUSED else ""
                if not why:
                    why = f"worker process {worker.process.pid} ended with {describe_exit(status)}"
                if stopped():  # Ctrl-C reaches the workers too
                    return
                if why != last_reported:
                    report(f"{why}; starting another")
                last_reported, self._workers[place] = why, _WorkerProcess(self._work)
            time.sleep(_POLL_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Let each worker finish its work items. If Ctrl-C interrupts that, kill them."""
        try:
            for worker in self._workers:
                worker.stop()
            for worker in self._workers:
                worker.process.join()
        finally:
            for worker in self._workers:
                worker.process.kill()


def _main(work: Work, reports: Connection, lifeline: Connection) -> None:
    """Run `work` in the worker's process. Report "" once it is on the bus, or else its error."""
    treat_break_as_sigterm()
    try:
        work(lambda: reports.send(""), lambda: bool(wait([lifeline], 0)))
    except Error as error:
        reports.send(str(error))
        raise SystemExit(_REFUSED) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
