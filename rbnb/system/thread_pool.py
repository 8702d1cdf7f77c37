"""A thread pool, for work that must not block the event loop or the store's writer.

The standard `ThreadPoolExecutor` refuses work once the main thread has returned, but an embedded
server must serve for as long as any of the program's threads runs.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class ThreadPool:
    """A fixed number of daemon threads that run submitted functions in order of arrival."""

    def __init__(self, name: str, threads: int) -> None:
        # The queue needs no limit, since each call to the server submits only a few items at once.
        self._queue = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()
        self._threads = [
            threading.Thread(target=self._run, name=name, daemon=True) for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        done: Future[T] = Future()
        self._queue.put((work, done))
        return done

    def close(self) -> None:
        """Finish the work that has been submitted, and then end the threads."""
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _run(self) -> None:
        while item := self._queue.get():
            _do(*item)
            del item  # otherwise an idle thread would keep its last result alive


def _do(work: Callable[[], T], done: Future[T]) -> None:
    if done.set_running_or_notify_cancel():
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)
