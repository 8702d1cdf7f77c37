"""A gRPC channel to one server, whose failures come out as rbnb errors."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import grpc

from rbnb.client.endpoint import Endpoint
from rbnb.model.errors import Busy, Closed, Error, Timeout, Unavailable
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bulk import parse
from rbnb.wire.transport import CLIENT_PING_SECONDS, METHODS, client_options, to_error

FIRST_RETRY_SECONDS = 0.05
MAX_RETRY_SECONDS = 1.0

# Waits are cut into slices, since on Windows Ctrl-C does not interrupt a wait for a lock. Only the
# main thread gets Ctrl-C, and hundreds of others that woke as often would keep a core busy.
_MAIN_SLICE, _OTHER_SLICE = 0.2, 60.0

# Each reply of these comes as a pair, with the way to its samples.
_WITH_SAMPLES = ("Subscribe", "Monitor", "Request")

_Explain = Callable[[grpc.RpcError], Error]


def wait_until(condition: threading.Condition, ready: Callable[[], object], seconds: float) -> bool:
    """`Condition.wait_for`, for any number of seconds up to infinity."""
    deadline = time.monotonic() + seconds
    while not ready():
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        wait_once(condition, left)
    return True


def wait_once(condition: threading.Condition, seconds: float) -> None:
    """It may return early."""
    main = threading.current_thread() is threading.main_thread()
    condition.wait(min(seconds, _MAIN_SLICE if main else _OTHER_SLICE))


class Replies:
    """The replies to one call. Closing it cancels the call."""

    def __init__(self, call: Any, explain: _Explain) -> None:
        self._call = call
        self._explain = explain
        self._ahead = [next(self._pull(), None)]

    def __iter__(self) -> Iterator[Any]:
        if self._ahead and (first := self._ahead.pop()) is not None:
            yield first
        yield from self._pull()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._call.cancel()

    def on_end(self, callback: Callable[[], object]) -> None:
        """It runs in a thread of gRPC's, or at once."""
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


class Connection:
    """Thread-safe. `close` ends every call that is under way."""

    def __init__(self, endpoint: Endpoint, options: Sequence[tuple[str, int]] = ()) -> None:
        self._options = options
        self.endpoint = endpoint
        self.address = endpoint.address
        self.closed = False
        self.ping_seconds = CLIENT_PING_SECONDS  # for the next channel
        self._lock = threading.RLock()
        self._channel: Any = None  # a grpc.Channel, once a call needs one
        self._methods: dict[str, Any] = {}

    def stream(
        self,
        method: str,
        request: Any,
        timeout: float = math.inf,
        *,
        metadata: Sequence[tuple[str, str]] = (),
        begun: Callable[[Callable[[], object]], object] | None = None,
    ) -> Replies:
        """Start a call that streams its replies, and wait for the first.

        Before that wait, `begun` is given the means to cancel the call.
        """
        call, explain = self._start(method, request, timeout, metadata, unary=False)
        try:
            if begun:
                begun(call.cancel)
            return Replies(call, explain)
        except BaseException:
            call.cancel()
            raise

    def read(self, method: str, request: Any, timeout: float = math.inf, **more: Any) -> Replies:
        """As `stream`, for a call that is safe to repeat: the channel may predate a restart."""
        was_open, began = self._channel is not None, time.monotonic()
        try:
            return self.stream(method, request, timeout, **more)
        except Unavailable as error:
            if isinstance(error, Timeout | Busy) or not was_open:
                raise
        return self.stream(method, request, timeout - (time.monotonic() - began), **more)

    def unary(self, method: str, request: Any) -> Any:
        call, explain = self._start(method, request, math.inf, unary=True)
        try:
            return call.result()
        except grpc.RpcError as failure:
            raise explain(failure) from None

    def close(self) -> None:
        with self._lock:
            self.closed, channel = True, self._channel
        if channel is not None:
            self._drop(channel)

    def _start(
        self,
        method: str,
        request: Any,
        timeout: float,
        metadata: Sequence[tuple[str, str]] = (),
        *,
        unary: bool,
    ) -> tuple[Any, _Explain]:
        with self._lock:
            if self.closed:
                raise self._closed()
            if self._channel is None:
                self._channel = self._open()
                self._methods = {}
            if method not in self._methods:
                self._methods[method] = _method(self._channel, method)
            start = self._methods[method]
            limit = None if timeout > 1e9 else max(timeout, 0)
            call = (start.future if unary else start)(
                request, timeout=limit, metadata=[*self.endpoint.metadata, *metadata]
            )
            return call, partial(self._explain, self._channel)

    def _open(self) -> grpc.Channel:
        target, options = (
            f"dns:///{self.address}",
            [*client_options(self.ping_seconds), *self._options],
        )
        if credentials := self.endpoint.credentials:
            return grpc.secure_channel(target, credentials, options)
        return grpc.insecure_channel(target, options)

    def _explain(self, channel: grpc.Channel, failure: grpc.RpcError) -> Error:
        if self.closed:
            return self._closed()
        error = to_error(failure, self.address, tls=bool(self.endpoint.credentials))
        if failure.code() == grpc.StatusCode.UNAVAILABLE and not isinstance(error, Busy):
            self._drop(channel)  # a new channel tries at once, where this one would back off
        return error

    def _drop(self, channel: grpc.Channel) -> None:
        with self._lock:
            if channel is not self._channel:
                return
            self._channel = None
        channel.close()

    def _closed(self) -> Closed:
        return Closed(f"the connection to {self.address} is closed")


def _method(channel: grpc.Channel, name: str) -> Any:
    method = METHODS[name]
    service = method.containing_service
    sides = (
        "stream" if many else "unary" for many in (method.client_streaming, method.server_streaming)
    )
    reply = getattr(pb, method.output_type.name)
    decode = partial(parse, reply) if name in _WITH_SAMPLES else reply.FromString
    return getattr(channel, "_".join(sides))(f"/{service.full_name}/{name}", _encoded, decode)


def _encoded(request: Any) -> bytes:
    return request if isinstance(request, bytes) else bytes(request.SerializeToString())
