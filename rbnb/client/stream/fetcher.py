"""The background thread that fills a stream's inbox, and the reader's waits for frames."""

import asyncio
import atexit
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Protocol

from rbnb.client import log
from rbnb.client.channel_map import ChannelMap
from rbnb.client.connection import Connection, reconnect_backoff
from rbnb.client.thread_waits import wait_once, wait_until
from rbnb.model.errors import Closed, Error, Unavailable, no_answer

# An inbox's `frame` or `batch` method.
_Take = Callable[[], ChannelMap | None]


class InboxLike(Protocol):
    """What a stream needs of its inbox. `Inbox` describes the members."""

    skipped: int
    ready: Iterator[ChannelMap]

    @property
    def drained_enough(self) -> bool: ...

    def has_room(self) -> bool: ...

    def frame(self) -> ChannelMap | None: ...

    def batch(self) -> ChannelMap | None: ...


class Fetcher(ABC):
    """Runs `_fetch` in a thread, again after each lost connection, and lets readers take frames.

    The thread waits while the inbox is full, and readers wait while it is empty. The condition
    `changed` guards the inbox and every attribute.
    """

    inbox: InboxLike

    def __init__(self, patterns: Iterable[str], connection: Connection) -> None:
        self.title = f"of {', '.join(map(repr, patterns))}"
        self.lock = threading.RLock()  # quicker to take than the condition that wraps it
        self.changed = threading.Condition(self.lock)
        self.connected = False
        self.closed = False
        self._connection = connection
        self._started = False  # the server has accepted the stream
        self._awaits_room = False  # the thread waits for room in the inbox
        self._failure: Error | None = None
        self._wakers: set[Callable[[], object]] = set()  # one for each waiting async reader

    @property
    @abstractmethod
    def position(self) -> str:
        """The value of `Stream.position`. The caller holds the lock."""

    @property
    def state(self) -> str:
        return "closed" if self.closed else "connected" if self.connected else "reconnecting"

    def start(self, timeout: float) -> None:
        """Start the thread, and wait until the server has accepted the stream."""
        atexit.register(self.close)  # or it would log the loss of an embedded server at exit
        threading.Thread(target=self._run, name="rbnb-stream", daemon=True).start()
        try:
            with self.changed:
                if not wait_until(self.changed, lambda: self._started or self._failure, timeout):
                    raise no_answer(self._connection.address)
                if self._failure and not self._started:
                    raise self._failure
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        atexit.unregister(self.close)
        with self.changed:
            self.closed, self.connected = True, False
            self._wake()
        self._connection.close()

    def abandon(self) -> None:
        """Close the stream from a new thread, for the garbage collector.

        The collector may run in any thread, even in one that holds a lock of gRPC's.
        """
        if not self.closed:
            threading.Thread(target=self.close, name="rbnb-close", daemon=True).start()

    def take(self, take: _Take, timeout: float) -> ChannelMap | None:
        """Wait until `take`, a method of the inbox, returns a map. Returns None after `timeout`."""
        deadline = time.monotonic() + timeout
        with self.changed:
            while (result := self._try(take)) is None and (left := deadline - time.monotonic()) > 0:
                wait_once(self.changed, min(left, self._until_due()))
            return result

    def next(self, take: _Take) -> ChannelMap:
        """Wait for the next map, for `__next__`. Closing the stream ends the iteration."""
        try:
            result = self.take(take, math.inf)
        except Closed:
            raise StopIteration from None
        assert result is not None
        return result

    async def anext(self, take: _Take) -> ChannelMap:
        """Await the next map, for `__anext__`.

        This is safe to cancel: a frame is taken only in the step that returns it.
        """
        await asyncio.sleep(0)  # a full inbox must not starve the loop's other tasks
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def waker() -> None:
            with suppress(RuntimeError):  # its loop has closed
                loop.call_soon_threadsafe(woken.set)

        try:
            while True:
                with self.changed:
                    if (result := self._try(take)) is not None:
                        return result
                    woken.clear()
                    self._wakers.add(waker)
                    due = self._until_due()
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if due == math.inf else due):
                        await woken.wait()
        except Closed:
            raise StopAsyncIteration from None
        finally:
            with self.changed:
                self._wakers.discard(waker)

    @abstractmethod
    def _fetch(self) -> None:
        """Fill the inbox until the connection fails. Returning means that no data is left."""

    def _until_due(self) -> float:
        """Return the seconds until a waiting frame falls due. Only a replay has such frames."""
        return math.inf

    def _raise_at_end(self) -> None:
        """Raise the error that has ended the stream, if any. The inbox has just given no frame."""
        if self._failure:
            raise self._failure.with_traceback(None)

    def _try(self, take: _Take) -> ChannelMap | None:
        """Call `take` once, and wake the thread if that has made room. The caller has the lock."""
        if self.closed:
            raise Closed(f"the stream {self.title} is closed")
        if (result := take()) is None:
            self._raise_at_end()
        if self._awaits_room and self.inbox.drained_enough:
            self._awaits_room = False
            self.changed.notify_all()
        return result

    def _wake(self) -> None:
        self.changed.notify_all()
        while self._wakers:
            self._wakers.pop()()

    def _has_room(self) -> bool:
        """Return whether the thread may go on. If not, a reader that makes room will wake it."""
        self._awaits_room = not (self.closed or self.inbox.has_room())
        return not self._awaits_room

    def _run(self) -> None:
        """Fetch until the data ends or an error is final, and retry after a lost connection."""
        backoff = reconnect_backoff()
        while True:
            try:
                return self._fetch()
            except Error as error:
                failure = error
            except Exception as error:
                log.exception("the stream %s failed", self.title)
                failure = Error(f"the stream failed: {error!r}")
            with self.changed:
                if not (isinstance(failure, Unavailable) and self._started):
                    self._failure, self.connected = failure, False
                    self._wake()
                    return
                if self.connected:
                    log.warning("the stream %s has lost its server, and reconnects", self.title)
                    self.connected = False
                    backoff.reset()
            time.sleep(backoff.next_delay())
