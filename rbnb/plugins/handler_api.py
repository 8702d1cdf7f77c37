"""What a handler is given: a read or a call, and the way to fetch in its sender's name."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rbnb.client.connection import Connection
from rbnb.client.request_answer import Answer, Pieces
from rbnb.model.channel import Channel, to_attributes
from rbnb.model.errors import Busy, Closed, InvalidArgument
from rbnb.model.limits import format_size
from rbnb.model.patterns import Pattern
from rbnb.model.series import Series, timing_of
from rbnb.model.times import DurationLike, as_datetime64, to_timeout
from rbnb.model.timing import Timing
from rbnb.model.window import Window
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_window
from rbnb.wire.transport import JOB

_TIME_BYTES = 8


@dataclass(frozen=True, slots=True)
class Sender:
    """Who has sent a call or asked for a channel, in the server's words.

    Attributes
    ----------
    name : str
        That of its token. Empty on a server with no tokens.
    peer : str
        Its network address.
    """

    name: str
    peer: str


class FetchBudget:
    """A job counts with its latest fetch until it ends, since its answer is about as large."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: dict[object, int] = {}
        self._lock = threading.Lock()

    def hold(self, job: object, nbytes: int, name: str) -> None:
        most, advice = format_size(self._max_bytes), "or let its handler use fetch_chunks()"
        if nbytes > self._max_bytes:
            raise InvalidArgument(
                f"this window of {name!r} has over {most}, the most that the plugin fetches at"
                f" once: ask for less, {advice}"
            )
        with self._lock:
            self._held[job] = nbytes
            if sum(self._held.values()) > self._max_bytes:
                del self._held[job]
                raise Busy(
                    f"with {name!r}, the plugin's reads would hold over {most}, its max_bytes: try"
                    f" again when others are done, ask for fewer channels at once, {advice}"
                )

    def release(self, job: object) -> None:
        with self._lock:
            self._held.pop(job, None)


class PluginResources(NamedTuple):
    """What the jobs of one plugin share."""

    connection: Connection
    # Held while a handler runs, but not while it waits in a fetch, which may need this plugin.
    turns: threading.Semaphore
    allowance: FetchBudget


@dataclass(slots=True)
class AnswerMetadata:
    """What a handler's work has shown of its answer."""

    registered: Channel = field(default_factory=Channel)
    truncated: bool = False  # some of its input has expired
    timings: deque[Timing] = field(default_factory=lambda: deque(maxlen=4))  # of its last fetches


class _WorkItemBase:
    def __init__(self, job: pb.Job, means: PluginResources) -> None:
        self.sender = Sender(job.token_name, job.peer)
        self._ticket = job.ticket
        self._means = means
        self._given_up = threading.Event()
        self._fetches: set[Callable[[], object]] = set()  # each cancels one
        self._findings = AnswerMetadata()

    @property
    def cancelled(self) -> bool:
        """Nobody waits for the answer any longer. A long handler should look now and then."""
        return self._given_up.is_set()

    def wait(self, timeout: DurationLike | None = None) -> bool:
        """Sleep this long, or until the job is cancelled. Returns whether it is."""
        return self._given_up.wait(min(to_timeout(timeout), threading.TIMEOUT_MAX))

    def fetch(self, channel: str | None = None, **window: Any) -> Series:
        """One channel's samples, read with the sender's rights.

        In a `Request`, the default is its input over its window. Otherwise the window is given as
        to `Sink.request`. Raises `Closed` once the job is cancelled.
        """
        name, size = self._channel(channel), 0

        def check(pieces: Pieces) -> None:
            nonlocal size
            size += sum(len(each) * _TIME_BYTES + each.nbytes for _, each in pieces.get(name, ()))
            self._means.allowance.hold(self, size, name)

        with self._fetching(name, window) as answer, self._waiting():
            return self._noted(answer.whole(check)[name])

    def fetch_chunks(self, channel: str | None = None, **window: Any) -> Iterator[Series]:
        """As `fetch`, in pieces of bounded size. There is at least one."""
        name = self._channel(channel)
        with self._fetching(name, window) as answer:
            chunks = answer.chunks()
            while True:
                with self._waiting():
                    chunk = next(chunks, None)
                if chunk is None:
                    return
                yield self._noted(chunk[name])

    def _channel(self, channel: str | None) -> str:
        if channel is None:
            raise TypeError("a call has no input, so name the channel to fetch")
        if not (pattern := Pattern(channel)).exact:
            raise TypeError(f"fetch takes the name of one channel, not the pattern {channel!r}")
        return pattern.text

    def _window(self, window: Mapping[str, Any]) -> Window:
        return Window.parse(**window)

    @contextmanager
    def _fetching(self, name: str, window: Mapping[str, Any]) -> Iterator[Answer]:
        request, mine = encode_window(self._window(window), [name], 0), []

        def begun(cancel: Callable[[], object]) -> None:
            mine.append(cancel)
            self._fetches.add(cancel)
            if self.cancelled:
                cancel()

        try:
            with self._waiting():
                connection, ticket = self._means.connection, [(JOB, self._ticket)]
                answer = Answer(connection.read("Request", request, metadata=ticket, begun=begun))
            yield answer
        finally:
            for cancel in mine:
                self._fetches.discard(cancel)
                cancel()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._means.turns.release()
        try:
            yield
        finally:
            self._means.turns.acquire()
            if self.cancelled:
                raise Closed("the job is cancelled")

    def _noted(self, series: Series) -> Series:
        self._findings.truncated |= series.truncated
        self._findings.timings.append(timing_of(series))
        return series


class Call(_WorkItemBase):
    """A message from `Sink.call`, as a plugin's `on_call` gets it.

    Attributes
    ----------
    payload : JSON value, bytes or ChannelMap
    sender : Sender
    """

    def __init__(self, job: pb.Job, means: PluginResources) -> None:
        super().__init__(job, means)
        self.payload: Any = None  # decoded in the handler's thread

    def __repr__(self) -> str:
        return f"<Call from {self.sender.peer}>"


class Request(_WorkItemBase):
    """A window of a computed channel, as a plugin's handler gets it.

    Attributes
    ----------
    channel : str
        The whole name, as "spectrum/size=256/lab/mic".
    input : str
        The rest of it, after the plugin and its options.
    start, end : numpy.datetime64
        The window is `[start, end)`. Samples outside it are left out of the answer.
    single : bool
        Only the one last sample before `end` is wanted. `start` is the time of the input's.
    sender : Sender
    """

    def __init__(self, job: pb.Job, means: PluginResources) -> None:
        super().__init__(job, means)
        read = job.read
        self.channel = read.channel
        self.input = read.input
        self.start: np.datetime64 = as_datetime64(read.start)
        self.end: np.datetime64 = as_datetime64(read.end)
        self.single = read.single
        self._asked = Window("absolute", read.start, end=None if read.single else read.end)
        self._settle = read.single or read.settle

    def register(
        self,
        *,
        unit: str | None = None,
        description: str | None = None,
        mime: str | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Describe the computed channel, as `Source.register` does, before its first samples."""
        change = Channel(None, None, unit, description, mime, to_attributes(attributes))
        self._findings.registered = self._findings.registered.updated(self.channel, change)

    def _channel(self, channel: str | None) -> str:
        return super()._channel(self.input if channel is None else channel)

    def _window(self, window: Mapping[str, Any]) -> Window:
        return Window.parse(**window) if window else self._asked

    def __repr__(self) -> str:
        return f"<Request for {self.channel!r}>"


def cancel(job: Call | Request) -> None:
    job._given_up.set()
    for stop in list(job._fetches):
        stop()


def metadata_of(request: Request) -> AnswerMetadata:
    return request._findings


def must_settle(request: Request) -> bool:
    """Whether a filter should start before the window, so that it has settled there."""
    return request._settle
