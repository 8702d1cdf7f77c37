"""One connection of a worker to the bus. Its jobs end with it."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from rbnb.client.connection import Connection
from rbnb.plugins.handler_api import Means, cancel
from rbnb.plugins.handler_threads import Hands
from rbnb.plugins.tasks import Handlers, Task
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport

_HEARTBEAT = b""
_HEARTBEATS_IN_SILENCE = 10


class Session:
    def __init__(self, offer: pb.Offer, handlers: Handlers, means: Means, hands: Hands) -> None:
        self._handlers = handlers
        self._means = means
        self._hands = hands
        # Bounded, since the server asks for each result.
        self._outbox = queue.SimpleQueue[pb.ServeRequest | bytes | None]()
        self._outbox.put(pb.ServeRequest(offer=offer))
        self._tasks: dict[int, Task] = {}
        self._to_close = deque[Task]()
        self._lock = threading.Lock()

    def run(self, connection: Connection, joined: Callable[[str], object]) -> None:
        """Returns when the server lets it go, and raises when the link fails."""
        try:
            with connection.stream("Serve", self._messages()) as replies:
                for reply in replies:
                    match reply.WhichOneof("kind"):
                        case "job":
                            self._tasks[reply.job.id] = Task(reply.job, self._handlers, self._means)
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

    def _step(self, task: Task) -> Callable[[], object]:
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
