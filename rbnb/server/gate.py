"""No call gets past here without a token that the server knows, whichever service it is for."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import grpc
from grpc_health.v1 import health

from rbnb.model.errors import Denied
from rbnb.server.access import Access, Caller
from rbnb.server.call import peer_of


class Gate(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    def __init__(self, access: Access, log: logging.Logger) -> None:
        self._access = access
        self._log = log

    def identify(self, metadata: Iterable[tuple[str, Any]] | None) -> Caller:
        return self._access.identify(dict(metadata or ()).get("authorization"))

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], details: Any
    ) -> Any:
        # A supervisor's health check has no token, and learns only that the server is up.
        if not details.method.startswith(f"/{health.SERVICE_NAME}/"):
            try:
                self.identify(details.invocation_metadata)
            except Denied as refusal:
                return self._refusing(str(refusal))
        return await continuation(details)

    def _refusing(self, text: str) -> Any:
        async def refuse(requests: Any, context: Any) -> None:
            host = peer_of(context).rpartition(":")[0]
            self._log.warning("refused a call from %s with no valid token", host)
            context.set_code(grpc.StatusCode.UNAUTHENTICATED)
            context.set_details(text)

        return grpc.stream_stream_rpc_method_handler(refuse)
