"""No call gets past here without a token that the server knows, whichever service it is for."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2

from rbnb.model.errors import Denied
from rbnb.server.access import Access, Caller
from rbnb.server.call import peer_of

_HEALTH_CHECK = f"/{health.SERVICE_NAME}/Check"
_HEALTH_WATCH = f"/{health.SERVICE_NAME}/Watch"
_SERVING = health_pb2.HealthCheckResponse(status="SERVING").SerializeToString()


class Gate(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    def __init__(self, access: Access, log: logging.Logger) -> None:
        self._access = access
        self._log = log

    def identify(self, metadata: Iterable[tuple[str, Any]] | None) -> Caller:
        return self._access.identify(dict(metadata or ()).get("authorization"))

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], details: Any
    ) -> Any:
        try:
            self.identify(details.invocation_metadata)
        except Denied as refusal:
            if details.method == _HEALTH_CHECK:
                return grpc.stream_stream_rpc_method_handler(_say_serving)
            return self._refusing(str(refusal))
        # A watch would keep its message for as long as it likes, and the answer never changes.
        return None if details.method == _HEALTH_WATCH else await continuation(details)

    def _refusing(self, text: str) -> Any:
        async def refuse(requests: Any, context: Any) -> None:
            host = peer_of(context).rpartition(":")[0]
            self._log.warning("refused a call from %s with no valid token", host)
            context.set_code(grpc.StatusCode.UNAUTHENTICATED)
            context.set_details(text)

        return grpc.stream_stream_rpc_method_handler(refuse)


async def _say_serving(requests: Any, context: Any) -> None:
    """A supervisor's health check has no token, so its message, which may be huge, stays unread."""
    await context.write(_SERVING)
