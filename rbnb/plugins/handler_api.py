"""What a plugin's handler is given: a `Request` or a `Call`, through which it can fetch data.

Both are work items. Each comes with a ticket from the server, and a fetch sends that ticket back.
The server then applies the rights of the client that sent the work item, and not those of the
plugin.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rbnb.client.connection import Connection
from rbnb.client.request_answer import Answer, Pieces
from rbnb.model.channel import Channel, to_attributes
from rbnb.model.errors import Busy, Closed, InvalidArgument
from rbnb.model.limits import format_size
from rbnb.model.patterns import Pattern
from rbnb.model.series import Series, timing_of, whole_channel_of
from rbnb.model.times import DurationLike, as_datetime64, to_timeout
from rbnb.model.timing import Timing
from rbnb.model.window import Window
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_window
from rbnb.wire.transport import TICKET_KEY

_TIME_BYTES = 8  # what a sample's time counts for in the fetch budget


@dataclass(frozen=True, slots=True)
class Sender:
    """The client that has sent a call or asked for a channel, as the server identifies it.

    Attributes
    ----------
    name : str
        The name of its token. Empty on a server with no tokens.
    peer : str
        Its network address.
    """

    name: str
    peer: str


class FetchBudget:
    """Limits the memory that a plugin's work items hold from `fetch` together.

    A work item is charged for the size of its latest fetch. The charge stays until the work item
    ends, since its answer is about as large.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: dict[object, int] = {}
        self._lock = threading.Lock()

    def hold(self, work_item: object, nbytes: int, name: str) -> None:
        """Set what a work item holds to `nbytes`, for a fetch of the channel `name`.

        Raises `InvalidArgument` if that could never fit, and `Busy` if it does not fit beside the
        others.
        """
        most, advice = format_size(self._max_bytes), "or let its handler use fetch_chunks()"
        if nbytes > self._max_bytes:
            raise InvalidArgument(
                f"this window of {name!r} has over {most}, the most that the plugin fetches at"
                f" once: ask for less, {advice}"
            )
        with self._lock:
            self._held[work_item] = nbytes
            if sum(self._held.values()) > self._max_bytes:
                del self._held[work_item]
                raise Busy(
                    f"with {name!r}, the plugin's reads would hold over {most}, its max_bytes: try"
                    f" again when others are done, ask for fewer channels at once, {advice}"
                )

    def release(self, work_item: object) -> None:
        with self._lock:
            self._held.pop(work_item, None)


class PluginResources(NamedTuple):
    """What all the work items of one plugin share."""

    connection: Connection  # for fetches
    # One slot for each handler that may run at once. A handler gives up its slot while it waits in
    # a fetch, since that fetch may need this same plugin.
    slots: threading.Semaphore
    fetch_budget: FetchBudget


@dataclass(slots=True)
class AnswerMetadata:
    """What is known of a read's answer from the handler's calls of `register` and `fetch`."""

    registered: Channel = field(default_factory=Channel)
    truncated: bool = False  # some of its input has expired
    mixes_units: bool = False  # the unit of some of its input changes within one fetch
    timings: deque[Timing] = field(default_factory=lambda: deque(maxlen=4))  # of its last fetches


class _WorkItemBase:
    """What a `Request` and a `Call` have in common: a sender, cancellation and fetching."""

    def __init__(self, message: pb.Job, resources: PluginResources) -> None:
        self.sender = Sender(message.token_name, message.peer)
        self._ticket = message.ticket
        self._resources = resources
        self._cancelled = threading.Event()
        self._fetches: set[Callable[[], object]] = set()  # cancels each open fetch
        self._metadata = AnswerMetadata()

    @property
    def cancelled(self) -> bool:
        """Whether nobody waits for the answer any longer. A long handler should check it."""
        return self._cancelled.is_set()

    def wait(self, timeout: DurationLike | None = None) -> bool:
        """Sleep for `timeout`, or until this request or call is cancelled. Return `cancelled`."""
        return self._cancelled.wait(min(to_timeout(timeout), threading.TIMEOUT_MAX))

    def fetch(self, channel: str | None = None, **window: Any) -> Series:
        """Return one channel's samples, read with the sender's rights.

        In a `Request`, the default is its input over its window. Otherwise the window is given as
        to `Sink.request`. Raises `Closed` once the request or call is cancelled.
        """
        name, size = self._channel(channel), 0

        def check(pieces: Pieces) -> None:
            nonlocal size
            size += sum(len(each) * _TIME_BYTES + each.nbytes for _, each in pieces.get(name, ()))
            self._resources.fetch_budget.hold(self, size, name)

        with self._fetching(name, window) as answer, self._slot_released():
            return self._note_fetched(answer.whole(check)[name])

    def fetch_chunks(self, channel: str | None = None, **window: Any) -> Iterator[Series]:
        """As `fetch`, but yield the samples in chunks of bounded size: at least one."""
        name = self._channel(channel)
        with self._fetching(name, window) as answer:
            chunks = answer.chunks()
            while True:
                with self._slot_released():
                    chunk = next(chunks, None)
                if chunk is None:
                    return
                yield self._note_fetched(chunk[name])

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
        """Open a request with the work item's ticket, and cancel it on leaving."""
        request, cancels = encode_window(self._window(window), [name], 0), []

        def begun(cancel: Callable[[], object]) -> None:
            cancels.append(cancel)
            self._fetches.add(cancel)
            if self.cancelled:
                cancel()

        try:
            with self._slot_released():
                connection, ticket = self._resources.connection, [(TICKET_KEY, self._ticket)]
                answer = Answer(connection.read("Request", request, metadata=ticket, begun=begun))
            yield answer
        finally:
            for cancel in cancels:
                self._fetches.discard(cancel)
                cancel()

    @contextmanager
    def _slot_released(self) -> Iterator[None]:
        """Give up this handler's slot during the block. Afterwards, raise `Closed` if cancelled."""
        self._resources.slots.release()
        try:
            yield
        finally:
            self._resources.slots.acquire()
            if self.cancelled:
                raise Closed("the request or call is cancelled")

    def _note_fetched(self, series: Series) -> Series:
        self._metadata.truncated |= series.truncated
        self._metadata.mixes_units |= len(whole_channel_of(series).units) > 1
        self._metadata.timings.append(timing_of(series))
        return series


class Call(_WorkItemBase):
    """A message from `Sink.call`, as a plugin's `on_call` gets it.

    Attributes
    ----------
    payload : JSON value, bytes or ChannelMap
    sender : Sender
    """

    payload: Any = None  # set in the handler's thread, which decodes it

    def __repr__(self) -> str:
        return f"<Call from {self.sender.peer}>"


class Request(_WorkItemBase):
    """A window of a computed channel, as a plugin's handler gets it.

    Attributes
    ----------
    channel : str
        The computed channel's whole name, such as "spectrum/size=256/lab/mic".
    input : str
        The part of that name after the plugin and its options, such as "lab/mic".
    start, end : numpy.datetime64
        The window is `[start, end)`. Samples outside it are left out of the answer.
    single : bool
        Whether only the last sample before `end` is wanted. `start` is then the time of the
        input's last sample before `end`.
    hidden : bool
        Whether the sender has asked for hidden samples too. Fetches then include them by default.
    sender : Sender
    """

    def __init__(self, message: pb.Job, resources: PluginResources) -> None:
        super().__init__(message, resources)
        read = message.read
        self.channel = read.channel
        self.input = read.input
        self.start: np.datetime64 = as_datetime64(read.start)
        self.end: np.datetime64 = as_datetime64(read.end)
        self.single = read.single
        self.hidden = read.hidden
        self._own_window = Window("absolute", read.start, end=None if read.single else read.end)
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
        self._metadata.registered = self._metadata.registered.updated(self.channel, change)

    def _channel(self, channel: str | None) -> str:
        return super()._channel(self.input if channel is None else channel)

    def _window(self, window: Mapping[str, Any]) -> Window:
        own = Window.parse(**window) if window.keys() - {"hidden"} else self._own_window
        return replace(own, hidden=bool(window.get("hidden", self.hidden)))

    def __repr__(self) -> str:
        return f"<Request for {self.channel!r}>"


def cancel(work_item: Call | Request) -> None:
    """Mark a work item as cancelled, and abort its open fetches.

    This and the two functions below are not methods, to keep them out of the public classes.
    """
    work_item._cancelled.set()
    for stop in list(work_item._fetches):
        stop()


def metadata_of(request: Request) -> AnswerMetadata:
    return request._metadata


def must_settle(request: Request) -> bool:
    """Return whether a filter should start before the window, so that it has settled there."""
    return request._settle
