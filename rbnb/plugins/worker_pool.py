"""Workers in processes of their own, started again when they die."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Self

from rbnb.model.errors import Error
from rbnb.system.processes import describe_exit, treat_break_as_sigterm

# It calls its first argument once it is on the bus, and serves until its second returns True.
Work = Callable[[Callable[[], object], Callable[[], bool]], object]

_LOOK_SECONDS = 0.05
_RESTART_SECONDS = 1.0
_REFUSED = 3  # the exit status of a worker that has sent its complaint


class _Member:
    def __init__(self, work: Work) -> None:
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        self.began = time.monotonic()
        self._news, theirs = context.Pipe(duplex=False)
        # Nothing is sent on this pipe. The worker stops when it closes, as it also does if we die.
        lifeline, self._lifeline = context.Pipe(duplex=False)
        self.process = context.Process(target=_main, args=(work, theirs, lifeline))
        self.process.start()
        theirs.close()
        lifeline.close()

    def dismiss(self) -> None:
        self._lifeline.close()
        # The signal also ends a worker that is still loading. On Windows it would kill a busy one.
        if sys.platform != "win32":
            self.process.terminate()

    @property
    def has_news(self) -> bool:
        return self._news.poll()

    def complaint(self) -> str:
        """Why it has not got on the bus, or nothing if it has."""
        try:
            return str(self._news.recv())
        except EOFError:
            self.process.join()
            return f"a worker ended with {describe_exit(self.process.exitcode or 0)} as it started"


class WorkerPool:
    def __init__(self, work: Work, size: int) -> None:
        self._work = work
        self._members = [_Member(work) for _ in range(size)]

    def await_start(self, stopped: Callable[[], bool]) -> bool:
        """Returns whether all are on the bus. Raises what keeps one from it."""
        for member in self._members:
            while not member.has_news:
                if stopped():
                    return False
                time.sleep(_LOOK_SECONDS)
            if (complaint := member.complaint()) and not stopped():
                raise Error(complaint)
        return not stopped()

    def keep_up(self, stopped: Callable[[], bool], tell: Callable[[str], object]) -> None:
        said = ""
        while not stopped():
            for place, member in enumerate(self._members):
                status = member.process.exitcode
                if status is None or time.monotonic() < member.began + _RESTART_SECONDS:
                    continue
                why = member.complaint() if status == _REFUSED else ""
                why = (
                    why or f"worker process {member.process.pid} ended with {describe_exit(status)}"
                )
                if stopped():  # Ctrl-C reaches the workers too
                    return
                if why != said:
                    tell(f"{why}; starting another")
                said, self._members[place] = why, _Member(self._work)
            time.sleep(_LOOK_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Each finishes what it holds, unless Ctrl-C cuts that short."""
        try:
            for member in self._members:
                member.dismiss()
            for member in self._members:
                member.process.join()
        finally:
            for member in self._members:
                member.process.kill()


def _main(work: Work, news: Connection, lifeline: Connection) -> None:
    treat_break_as_sigterm()
    try:
        work(lambda: news.send(""), lambda: bool(wait([lifeline], 0)))
    except Error as error:
        news.send(str(error))
        raise SystemExit(_REFUSED) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
