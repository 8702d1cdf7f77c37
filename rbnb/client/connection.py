"""A client's blocking gRPC connection to a server or a cluster, which raises rbnb's errors."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import grpc

from rbnb.client.thread_waits import wait_until
from rbnb.model.errors import Busy, Closed, Error, Timeout, Unavailable, Unreachable
from rbnb.model.names import source_of
from rbnb.system.backoff import Backoff
from rbnb.system.context_manager import ClosedOnExit
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.endpoint import Endpoint
from rbnb.wire.failover import HEALTH_CHECK, HEALTH_SECONDS, SERVING, Failover
from rbnb.wire.links import encoded
from rbnb.wire.resolver import Resolver
from rbnb.wire.transport import METHODS, client_options, path_of, to_error
from rbnb.wire.zero_copy import parse

# Each reply of these methods is a pair: the message, and the `SampleBytes` function that gives its
# samples without copying them.
_WITH_SAMPLES = ("Subscribe", "Monitor", "Request")
_ENDLESS_SECONDS = 1e9  # a longer timeout counts as none

# Translates a failure of gRPC's into an rbnb error.
_Explain = Callable[[grpc.RpcError], Error]


def reconnect_backoff() -> Backoff:
    """Return the delays that every client waits between its attempts to reach a server."""
    return Backoff(0.05, 1.0)


class Replies(ClosedOnExit):
    """An iterator over the replies to one call. Leaving its `with` block cancels the call.

    The constructor waits for the first reply, so that a call that fails at once raises there.
    """

    def __init__(self, call: Any, explain: _Explain) -> None:
        self._call = call
        self._explain = explain
        self._ahead = [next(self._pull(), None)]  # the first reply, until it is yielded

    def __iter__(self) -> Iterator[Any]:
        if self._ahead and (first := self._ahead.pop()) is not None:
            yield first
        yield from self._pull()

    def close(self) -> None:
        self._call.cancel()

    def on_end(self, callback: Callable[[], object]) -> None:
        """Have a thread of gRPC's call `callback` when the call ends, or call it now if it has."""
        self._call.add_done_callback(lambda call: callback())

    @property
    def ended(self) -> bool:
        return bool(self._call.done())

    def _pull(self) -> Iterator[Any]:
        try:
            for reply in self._call:  # noqa: UP028 (`yield from` would pass `close` on to gRPC)
                yield reply
        except grpc.RpcError as failure:
            raise self._explain(failure) from None


def routing_source_of(patterns: Sequence[str]) -> str:
    """Return the source by which a cluster's server is chosen for a call with these patterns."""
    return source_of(patterns[0])


class Connection(ClosedOnExit):
    """Makes calls to the first healthy server of an endpoint, opening channels as needed.

    It is thread-safe. `close` ends every call that is under way.

    `routing_source` is the source or the context that the calls are about. In a cluster, it decides
    the order in which the servers are tried. If `beside` is given, each call goes to the server
    which that other connection called last.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        options: Sequence[tuple[str, int]] = (),
        *,
        routing_source: str = "",
        beside: "Connection | None" = None,
    ) -> None:
        self._options = options
        self._routing_source = routing_source
        self._beside = beside
        self.endpoint = endpoint
        self.address = endpoint.address
        self.closed = False
        self.ping_seconds = endpoint.ping_seconds  # for the next channel
        self._failover = Failover(endpoint.addresses)
        self._chosen = endpoint.addresses[0]  # the address of the last call
        self._lock = threading.Condition()  # notified when a lookup ends, and by `close`
        self._resolver = Resolver()
        self._channels: dict[str, _Channel] = {}  # by address, once a call needs one

    def stream(
        self,
        method: str,
        request: Any,
        timeout: float = math.inf,
        *,
        metadata: Sequence[tuple[str, str]] = (),
        begun: Callable[[Callable[[], object]], object] | None = None,
        routing_source: str = "",
        start_by: float = math.inf,
    ) -> Replies:
        """Start a call that streams its replies, and wait for the first.

        Before that wait, `begun` is called with a function that cancels the call. `start_by` is a
        deadline on the monotonic clock for finding the server. Unlike `timeout`, it does not end
        the call.
        """
        call, explain = self._start(method, request, timeout, metadata, routing_source, start_by)
        try:
            if begun:
                begun(call.cancel)
            return Replies(call, explain)
        except BaseException:
            call.cancel()
            raise

    def read(self, method: str, request: Any, timeout: float = math.inf, **more: Any) -> Replies:
        """Start a call that is safe to repeat, as `stream` does, and retry it once.

        The retry is for a channel that was opened before the server restarted.
        """
        was_open, began = bool(self._channels), time.monotonic()
        try:
            return self.stream(method, request, timeout, **more)
        except Unavailable as error:
            if isinstance(error, Timeout | Busy | Unreachable) or not was_open:
                raise
        return self.stream(method, request, timeout - (time.monotonic() - began), **more)

    def read_all(self, method: str, request: Any, timeout: float = math.inf) -> Iterator[Any]:
        """Yield all replies of a call that is safe to repeat, such as a listing."""
        with self.read(method, request, timeout) as replies:
            yield from replies

    def unary(
        self, method: str, request: Any, timeout: float = math.inf, *, routing_source: str = ""
    ) -> Any:
        """Make a call that has one reply, and return that reply."""
        call, explain = self._start(method, request, timeout, (), routing_source, math.inf)
        try:
            return call.result()
        except grpc.RpcError as failure:
            raise explain(failure) from None

    def close(self) -> None:
        with self._lock:
            self.closed, channels = True, [*self._channels.values()]
            self._lock.notify_all()
        for channel in channels:
            self._drop(channel)

    def _start(
        self,
        method: str,
        request: Any,
        timeout: float,
        metadata: Sequence[tuple[str, str]],
        routing_source: str,
        start_by: float,
    ) -> tuple[Any, _Explain]:
        """Choose a server and start a call. Returns the call, and a translator for its errors."""
        deadline = time.monotonic() + timeout
        start_by = min(start_by, deadline)
        self._chosen = address = self._choose(routing_source or self._routing_source, start_by)
        with self._lock:
            channel = self._channel(address, start_by)
            start = channel.method(method)
            limit = None if timeout > _ENDLESS_SECONDS else max(deadline - time.monotonic(), 0)
            call = start(request, timeout=limit, metadata=[*self.endpoint.metadata, *metadata])
            return call, partial(self._explain, channel)

    def _choose(self, routing_source: str, deadline: float) -> str:
        """Return the address for the next call, after any health checks that are needed."""
        if self._beside:
            return self._beside._chosen
        for address, is_chosen in self._failover.search(routing_source):
            if not is_chosen:
                self._failover.note(address, healthy=self._is_healthy(address, deadline))
        return address

    def _is_healthy(self, address: str, deadline: float) -> bool:
        """Return whether the server at this address passes a gRPC health check."""
        with self._lock:
            try:
                channel = self._channel(address, min(time.monotonic() + HEALTH_SECONDS, deadline))
            except Unavailable:
                return False
            seconds = max(min(HEALTH_SECONDS, deadline - time.monotonic()), 0)
            answer = channel.grpc.unary_unary(HEALTH_CHECK).future(b"", timeout=seconds)
        if answer.code() == grpc.StatusCode.UNAVAILABLE:
            self._drop(channel)
        return bool(answer.code() == grpc.StatusCode.OK and answer.result() == SERVING)

    def _channel(self, address: str, deadline: float) -> "_Channel":
        """Return the channel to an address, and open it if there is none.

        The caller holds the lock, which is released while the host's name is looked up.
        """
        if not self.closed and address not in self._channels:
            lookup = self._resolver.target_of(address)
            lookup.add_done_callback(lambda _: self._notify())
            left = deadline - time.monotonic()
            if not wait_until(self._lock, lambda: lookup.done() or self.closed, left):
                raise Timeout(f"the name in {address} did not resolve in time")
            if not self.closed and address not in self._channels:
                options = [*client_options(address, self.ping_seconds), *self._options]
                opened = self.endpoint.open_channel(grpc, lookup.result(), options)
                self._channels[address] = _Channel(address, opened)
        if self.closed:
            raise self._closed_error()
        return self._channels[address]

    def _notify(self) -> None:
        with self._lock:
            self._lock.notify_all()

    def _explain(self, channel: "_Channel", failure: grpc.RpcError) -> Error:
        """Translate a failure of gRPC's into an rbnb error, and note a server that is down."""
        if self.closed:
            return self._closed_error()
        tls, alone = bool(self.endpoint.credentials), len(self.endpoint.addresses) == 1
        hints = transport.CLIENT_HINTS if alone else transport.CLUSTER_CLIENT_HINTS
        error = to_error(failure, channel.address, tls=tls, hints=hints)
        if failure.code() == grpc.StatusCode.UNAVAILABLE and not isinstance(error, Unreachable):
            self._failover.note(channel.address, healthy=False)
            if not isinstance(error, Busy):
                self._drop(channel)  # a new channel reconnects at once; this one backs off
        return error

    def _drop(self, channel: "_Channel") -> None:
        """Close a channel, so that the next call to its address opens a new one."""
        with self._lock:
            if channel is not self._channels.get(channel.address):
                return
            del self._channels[channel.address]
            self._resolver.forget(channel.address)
        channel.grpc.close()

    def _closed_error(self) -> Closed:
        return Closed(f"the connection to {self.address} is closed")


class _Channel:
    """A gRPC channel to one address, with a cached callable for each method."""

    def __init__(self, address: str, channel: Any) -> None:
        self.address = address
        self.grpc = channel
        self._methods: dict[str, Any] = {}

    def method(self, name: str) -> Any:
        """Return the function that starts a call of this method, without waiting for a reply."""
        if name not in self._methods:
            method = METHODS[name]
            many = method.client_streaming, method.server_streaming
            kind = "_".join("stream" if each else "unary" for each in many)
            reply = getattr(pb, method.output_type.name)
            decode = partial(parse, reply) if name in _WITH_SAMPLES else reply.FromString
            start = getattr(self.grpc, kind)(path_of(name), encoded, decode)
            self._methods[name] = start if method.server_streaming else start.future
        return self._methods[name]
