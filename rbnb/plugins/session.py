"""One connection of a worker to the bus, and the threads in which its handlers run."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from rbnb.client.connection import Connection
from rbnb.client.thread_waits import wait_until
from rbnb.plugins.handler_api import PluginResources, cancel
from rbnb.plugins.invocation import Handlers, Invocation
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport

_HEARTBEAT = b""
# The server drops a worker that is silent for too long. This many heartbeats fit in that time.
_HEARTBEATS_IN_SILENCE = 10


class HandlerThreads:
    """A pool of threads for a plugin's handlers, which grows whenever all are busy.

    The server bounds how much work comes at once. `ThreadPoolExecutor` would not do: it takes no
    work once the main thread has returned, and at exit it waits for a handler that is stuck.
    """

    def __init__(self) -> None:
        self._work = queue.SimpleQueue[Callable[[], Callable[[], object]] | None]()
        self._changed = threading.Condition(threading.Lock())
        self._threads: list[threading.Thread] = []
        self._busy = 0

    @property
    def is_current_thread(self) -> bool:
        """Whether the calling thread is one of the pool's."""
        return threading.current_thread() in self._threads

    def submit(self, work: Callable[[], Callable[[], object]]) -> None:
        """Run `work` in a thread. Then mark the thread as free, and call what `work` returned.

        The returned function sends the result, which may make the server send more work. That work
        finds the same thread free, so a handler with a concurrency of 1 stays in one thread.
        """
        with self._changed:
            self._busy += 1
            if self._busy > len(self._threads):
                self._threads.append(threading.Thread(None, self._run, "rbnb-handler", daemon=True))
                self._threads[-1].start()
        self._work.put(work)

    def finish(self, seconds: float) -> None:
        """Let each thread end after its current work, and wait up to `seconds` for that."""
        with self._changed:
            for _ in self._threads:
                self._work.put(None)
            wait_until(self._changed, lambda: not self._busy, seconds)

    def _run(self) -> None:
        while work := self._work.get():
            afterwards = work()
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()
            afterwards()
            del work, afterwards  # or an idle thread would keep its last answer


@dataclass(eq=False)
class PluginSession:
    """One `Serve` stream: it takes work items, runs their steps, and sends the results.

    When the stream ends, all its work items are cancelled. A reconnect gets a new session.
    """

    offer: pb.Offer
    handlers: Handlers
    resources: PluginResources
    handler_threads: HandlerThreads

    def __post_init__(self) -> None:
        # The messages for the server. This queue stays short, since a result is made only when the
        # server has asked for it.
        self._to_send = queue.SimpleQueue[pb.ServeRequest | bytes | None]()
        self._to_send.put(pb.ServeRequest(offer=self.offer))
        self._invocations: dict[int, Invocation] = {}
        self._to_close = deque[Invocation]()
        self._lock = threading.Lock()

    def run(self, connection: Connection, joined: Callable[[str], object]) -> None:
        """Serve until the server ends the stream. Raises if the connection fails.

        `joined` is called with the worker's address, once the server has accepted its offer.
        """
        try:
            with connection.stream("Serve", self._messages()) as replies:
                for reply in replies:
                    match reply.WhichOneof("kind"):
                        case "job":
                            invocation = Invocation(reply.job, self.handlers, self.resources)
                            self._invocations[invocation.id] = invocation
                            self._begin_step(invocation.id)
                        case "more":
                            self._begin_step(reply.more)
                        case "cancel":
                            self._cancel(reply.cancel)
                        case "address":
                            joined(reply.address)
        finally:
            self._to_send.put(None)
            for item_id in list(self._invocations):
                self._cancel(item_id)

    def leave(self) -> None:
        """Ask the server to send no new work items, and to end the stream after the last."""
        self._to_send.put(pb.ServeRequest(leave=pb.Leave()))

    def _messages(self) -> Iterator[pb.ServeRequest | bytes]:
        """Yield the messages for the server, and a heartbeat whenever there are none."""
        period = transport.WORKER_SILENCE_SECONDS / _HEARTBEATS_IN_SILENCE
        while True:
            try:
                if (message := self._to_send.get(timeout=period)) is None:
                    return
            except queue.Empty:
                message = _HEARTBEAT
            yield message

    def _begin_step(self, item_id: int) -> None:
        invocation = self._invocations[item_id]
        invocation.running = True
        self.handler_threads.submit(partial(self._step, invocation))

    def _step(self, invocation: Invocation) -> Callable[[], object]:
        """Run one step in a handler thread, and return the function that sends its result."""
        result, continues = invocation.step()
        with self._lock:
            invocation.running = False
            if finished := not continues or invocation.work_item.cancelled:
                self._invocations.pop(invocation.id, None)
        if finished:
            invocation.close()
        return partial(self._to_send.put, result)

    def _cancel(self, item_id: int) -> None:
        """Cancel a work item, and have its invocation closed.

        If a step is running, `_step` closes the invocation afterwards. Otherwise `_close_all` does.
        """
        with self._lock:
            if invocation := self._invocations.pop(item_id, None):
                cancel(invocation.work_item)
                if not invocation.running:
                    self._to_close.append(invocation)
                    if len(self._to_close) == 1:
                        self.handler_threads.submit(self._close_all)

    def _close_all(self) -> Callable[[], object]:
        """Close the cancelled invocations in turn.

        One thread does them all, since each may have to wait until a running handler frees its
        concurrency slot.
        """
        while True:
            self._to_close[0].close()
            with self._lock:
                self._to_close.popleft()
                if not self._to_close:
                    return lambda: None
