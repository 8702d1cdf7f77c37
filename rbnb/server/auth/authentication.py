"""Authentication: finds the caller that a token belongs to, and refuses calls without one.

Both gRPC and HTTP use the `Authenticator`. For gRPC, an interceptor refuses a call with no valid
token before any of its messages is read. Only hashes of tokens are kept, and no error message
repeats what a client presented.
"""

import hashlib
import hmac
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import grpc
from grpc_health.v1 import health

from rbnb.model.errors import Denied, with_hint
from rbnb.model.rights import NOT_ON_SOURCES, Caller, Grant
from rbnb.server.rpc.call import peer_of
from rbnb.wire.failover import HEALTH_CHECK, NOT_SERVING, SERVING
from rbnb.wire.transport import to_status

_HEALTH_WATCH = f"/{health.SERVICE_NAME}/Watch"


def new_token() -> str:
    """Return a new token. It is random enough that a fast, unsalted hash stores it safely."""
    return f"rbnb_{secrets.token_urlsafe(32)}"


def hash_token(token: str) -> str:
    return f"sha256:{hashlib.sha256(token.encode()).hexdigest()}"


class Authenticator:
    """Identifies callers by their tokens. If no tokens are configured, anyone may do anything."""

    def __init__(self, grants: Sequence[Grant]) -> None:
        self._grants = grants
        rights = {right: ["*"] for right in NOT_ON_SOURCES}
        self._anyone = Caller("", {"admin": ["*", "_*"], **rights})

    def identify(self, authorization: str | None) -> Caller:
        """Return the caller for an `authorization` header of gRPC or HTTP, or raise `Denied`."""
        if not self._grants:
            return self._anyone
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not token:
            hint = ": give one with --token, token= or $RBNB_TOKEN"
            raise with_hint(Denied("this server needs a token"), hint)
        presented = hash_token(token)
        # Every hash is compared in full, so that the time taken does not show how near a guess was.
        found = [each.caller for each in self._grants if hmac.compare_digest(each.hash, presented)]
        if not found:
            raise Denied("this server does not know the token; it learns new ones when it starts")
        return found[0]


class TokenInterceptor(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    """Checks the token of each call to any gRPC service, including reflection.

    Only the health check needs no token. It answers NOT_SERVING while `is_healthy` returns false.
    """

    def __init__(self, authenticator: Authenticator, log: logging.Logger) -> None:
        self.authenticator = authenticator
        self._log = log
        self.is_healthy: Callable[[], bool] = lambda: True

    def identify(self, metadata: Iterable[tuple[str, Any]] | None) -> Caller:
        return self.authenticator.identify(dict(metadata or ()).get("authorization"))

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], details: Any
    ) -> Any:
        if details.method == HEALTH_CHECK and not self.is_healthy():
            return _health_answer(NOT_SERVING)
        try:
            self.identify(details.invocation_metadata)
        except Denied as refusal:
            if details.method == HEALTH_CHECK:
                return _health_answer(SERVING)
            return self._refusal(refusal)
        # The health service's Watch is not served: it would keep its message in memory for ever.
        return None if details.method == _HEALTH_WATCH else await continuation(details)

    def _refusal(self, error: Denied) -> Any:
        """Return a handler that logs the call and ends it as UNAUTHENTICATED."""

        async def refuse(requests: Any, context: Any) -> None:
            host = peer_of(context).rpartition(":")[0]
            self._log.warning("refused a call from %s with no valid token", host)
            _, text, trailers = to_status(error)
            context.set_code(grpc.StatusCode.UNAUTHENTICATED)
            context.set_details(text)
            context.set_trailing_metadata(trailers)

        return grpc.stream_stream_rpc_method_handler(refuse)


def _health_answer(status: bytes) -> Any:
    """Return a handler that answers a health check without reading its message.

    A supervisor's check has no token, so anyone could send a huge message here.
    """

    async def handle(requests: Any, context: Any) -> None:
        await context.write(status)

    return grpc.stream_stream_rpc_method_handler(handle)
