"""Sends a message to one worker or to all, and turns the replies into values or errors."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rbnb.client.calls.call_streams import CallStreamPool
from rbnb.client.calls.payloads import decode_payload, encode_payload
from rbnb.client.connection import Connection
from rbnb.model.errors import Error, InvalidArgument, Timeout, WorkerTimeout
from rbnb.model.names import call_target, routed_context
from rbnb.model.times import FOREVER, SECOND, to_duration
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import error_of, malformed

# The server enforces the timeout, since it knows why no answer came. The client waits this much
# longer, for the server's error to arrive.
_GRACE_SECONDS = 2.0


def call(pool: CallStreamPool, target: str, payload: Any, timeout: object) -> Any:
    """Send a message to one worker, and return its answer or raise its error."""
    request = _request(call_target(target), payload, timeout)
    with _as_worker_timeout():
        reply = pool.exchange(request.SerializeToString(), _seconds(request))
    answer = _answer(reply)
    if isinstance(answer, Error):
        raise answer
    return answer


def call_all(connection: Connection, context: str, payload: Any, timeout: object) -> dict[str, Any]:
    """Send a message to all workers of a context, and return each one's answer or error."""
    request = _request(routed_context(context), payload, timeout)
    with _as_worker_timeout(), connection.stream("CallAll", request, _seconds(request)) as replies:
        answers = {reply.worker: _answer(reply) for reply in replies}
    if "" in answers:  # a reply that names no worker is an error for the whole call
        raise answers[""]
    return answers


def _request(target: str, payload: Any, timeout: object) -> pb.CallRequest:
    length = FOREVER if timeout is None else to_duration(timeout, "timeout")
    if not length:
        raise InvalidArgument("a call needs a timeout above 0, or None for no limit")
    # The modulo turns `FOREVER` into 0, which means no limit on the wire.
    return pb.CallRequest(context=target, payload=encode_payload(payload), timeout=length % FOREVER)


def _seconds(request: pb.CallRequest) -> float:
    """Return how long the client waits for the reply."""
    return request.timeout / SECOND + _GRACE_SECONDS if request.timeout else math.inf


def _answer(reply: pb.CallReply) -> Any:
    """Return a reply's payload or, if the call has failed, the error to raise."""
    if reply.HasField("failure"):
        return error_of(reply.failure.kind, reply.failure.text, is_read=False)
    try:
        return decode_payload(reply.payload)
    except InvalidArgument as fault:
        return malformed(reply.worker, fault)


@contextmanager
def _as_worker_timeout() -> Iterator[None]:
    """Raise a `Timeout` of the connection as `WorkerTimeout`, as for any unanswered call."""
    try:
        yield
    except Timeout as error:
        raise WorkerTimeout(str(error)) from None
