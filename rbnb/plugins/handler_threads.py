"""The threads in which a plugin's handlers run.

`ThreadPoolExecutor` takes no work once the main thread has returned, and at exit it would wait for
a handler that is stuck. The server bounds how much work comes at once.
"""

import queue
import threading
from collections.abc import Callable

from rbnb.client.connection import wait_until


class Hands:
    def __init__(self) -> None:
        self._work = queue.SimpleQueue[Callable[[], Callable[[], object]] | None]()
        self._changed = threading.Condition(threading.Lock())
        self._threads: list[threading.Thread] = []
        self._busy = 0

    @property
    def include_this_thread(self) -> bool:
        return threading.current_thread() in self._threads

    def give(self, work: Callable[[], Callable[[], object]]) -> None:
        """What `work` returns is called once its thread counts as free.

        So work that this brings in finds that thread, and a lone handler keeps to one.
        """
        with self._changed:
            self._busy += 1
            if self._busy > len(self._threads):
                self._threads.append(threading.Thread(None, self._run, "rbnb-handler", daemon=True))
                self._threads[-1].start()
        self._work.put(work)

    def finish(self, seconds: float) -> None:
        """Wait this long for the work that is under way. Each thread ends after its own."""
        with self._changed:
            for _ in self._threads:
                self._work.put(None)
            wait_until(self._changed, lambda: not self._busy, seconds)

    def _run(self) -> None:
        while work := self._work.get():
            then = work()
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()
            then()
            del work, then  # or an idle thread would keep its last answer
