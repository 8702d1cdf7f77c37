"""No call gets past here without a token that the server knows, whichever service it is for."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import grpc
from grpc_health.v1 import health

from rbnb.model.errors import Denied
from rbnb.model.rights import Caller
from rbnb.server.auth.tokens import Authenticator
from rbnb.server.rpc.call import peer_of
from rbnb.wire.failover import HEALTH_CHECK, NOT_SERVING, SERVING

_HEALTH_WATCH = f"/{health.SERVICE_NAME}/Watch"


class TokenInterceptor(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    def __init__(self, authenticator: Authenticator, log: logging.Logger) -> None:
        self._authenticator = authenticator
        self._log = log
        self.is_healthy: Callable[[], bool] = lambda: True

    def identify(self, metadata: Iterable[tuple[str, Any]] | None) -> Caller:
        return self._authenticator.identify(dict(metadata or ()).get("authorization"))

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], details: Any
    ) -> Any:
        if details.method == HEALTH_CHECK and not self.is_healthy():
            return _saying(NOT_SERVING)
        try:
            self.identify(details.invocation_metadata)
        except Denied as refusal:
            if details.method == HEALTH_CHECK:
                return _saying(SERVING)
            return self._refusing(str(refusal))
        # A watch would keep its message for as long as it likes.
        return None if details.method == _HEALTH_WATCH else await continuation(details)

    def _refusing(self, text: str) -> Any:
        async def refuse(requests: Any, context: Any) -> None:
            host = peer_of(context).rpartition(":")[0]
            self._log.warning("refused a call from %s with no valid token", host)
            context.set_code(grpc.StatusCode.UNAUTHENTICATED)
            context.set_details(text)

        return grpc.stream_stream_rpc_method_handler(refuse)


def _saying(answer: bytes) -> Any:
    """A supervisor's health check has no token, so its message, which may be huge, stays unread."""

    async def say(requests: Any, context: Any) -> None:
        await context.write(answer)

    return grpc.stream_stream_rpc_method_handler(say)
