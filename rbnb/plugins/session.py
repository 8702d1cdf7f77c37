"""One connection of a worker to the bus. Its jobs end with it."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from rbnb.client.connection import Connection
from rbnb.client.thread_waits import wait_until
from rbnb.plugins.handler_api import PluginResources, cancel
from rbnb.plugins.invocation import Handlers, Invocation
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport

_HEARTBEAT = b""
_HEARTBEATS_IN_SILENCE = 10


class HandlerThreads:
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


class PluginSession:
    def __init__(
        self, offer: pb.Offer, handlers: Handlers, means: PluginResources, hands: HandlerThreads
    ) -> None:
        self._handlers = handlers
        self._means = means
        self._hands = hands
        # Bounded, since the server asks for each result.
        self._outbox = queue.SimpleQueue[pb.ServeRequest | bytes | None]()
        self._outbox.put(pb.ServeRequest(offer=offer))
        self._tasks: dict[int, Invocation] = {}
        self._to_close = deque[Invocation]()
        self._lock = threading.Lock()

    def run(self, connection: Connection, joined: Callable[[str], object]) -> None:
        """Returns when the server lets it go, and raises when the link fails."""
        try:
            with connection.stream("Serve", self._messages()) as replies:
                for reply in replies:
                    match reply.WhichOneof("kind"):
                        case "job":
                            self._tasks[reply.job.id] = Invocation(
                                reply.job, self._handlers, self._means
                            )
                            self._begin_step(reply.job.id)
                        case "more":
                            self._begin_step(reply.more)
                        case "cancel":
                            self._cancel(reply.cancel)
                        case "address":
                            joined(reply.address)
        finally:
            self._outbox.put(None)
            for number in list(self._tasks):
                self._cancel(number)

    def leave(self) -> None:
        self._outbox.put(pb.ServeRequest(leave=pb.Leave()))

    def _messages(self) -> Iterator[pb.ServeRequest | bytes]:
        period = transport.WORKER_SILENCE_SECONDS / _HEARTBEATS_IN_SILENCE
        while True:
            try:
                if (message := self._outbox.get(timeout=period)) is None:
                    return
            except queue.Empty:
                message = _HEARTBEAT
            yield message

    def _begin_step(self, number: int) -> None:
        task = self._tasks[number]
        task.running = True
        self._hands.give(partial(self._step, task))

    def _step(self, task: Invocation) -> Callable[[], object]:
        result, continues = task.step()
        with self._lock:
            task.running = False
            if over := not continues or task.job.cancelled:
                self._tasks.pop(task.id, None)
        if over:
            task.close()
        return partial(self._outbox.put, result)

    def _cancel(self, number: int) -> None:
        with self._lock:
            if task := self._tasks.pop(number, None):
                cancel(task.job)
                if not task.running:
                    self._to_close.append(task)
                    if len(self._to_close) == 1:
                        self._hands.give(self._close_all)

    def _close_all(self) -> Callable[[], object]:
        """In one thread, since each may have to wait for a handler that runs."""
        while True:
            self._to_close[0].close()
            with self._lock:
                self._to_close.popleft()
                if not self._to_close:
                    return lambda: None
