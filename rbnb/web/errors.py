"""Maps rbnb's errors to HTTP statuses. Each is answered with the body `{"error": text}`."""

from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from rbnb.model import errors


class Unauthenticated(errors.Denied):
    """The request has no token, or one that the server does not know."""


class TooLarge(errors.InvalidArgument):
    """A request's body or its answer is over its limit."""


# The first entry that matches applies, so subclasses come before their bases.
_STATUSES: dict[type[errors.Error], int] = {
    Unauthenticated: 401,
    errors.Denied: 403,
    errors.NotFound: 404,
    errors.SourceBusy: 409,
    errors.Overrun: 410,
    TooLarge: 413,
    errors.InvalidArgument: 400,
    errors.Busy: 429,
    errors.Timeout: 504,
    errors.Unavailable: 503,
    errors.NoResponse: 503,
    errors.PluginError: 502,
    errors.StorageFull: 507,
    errors.Error: 500,
}

# The exceptions that `answer` handles.
KINDS = (errors.Error, HTTPException, RequestValidationError, WebSocketRequestValidationError)


def status_of(error: errors.Error) -> int:
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


def refusal(status: int, text: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """Build the response for an error."""
    printable = text.encode(errors="backslashreplace").decode()
    if status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    return JSONResponse({"error": printable}, status, headers)


async def answer(connection: Any, error: Exception) -> JSONResponse:
    """Turn an exception of one of `KINDS` into its response."""
    if isinstance(error, errors.Error):
        return refusal(status_of(error), str(error), _plugin_header(error))
    if isinstance(error, HTTPException):
        text = f"{error.detail.lower()}: {connection.url.path}; /openapi.json lists the routes"
        return refusal(error.status_code, text, error.headers)
    assert isinstance(error, RequestValidationError | WebSocketRequestValidationError)
    return refusal(400, "; ".join(map(_describe_fault, error.errors()[:5])))


def _plugin_header(error: errors.Error) -> dict[str, str] | None:
    """Return a header that marks a plugin's failure, whose status a proxy could also send."""
    if isinstance(error, errors.NoResponse):
        return {"Rbnb-Plugin": error.reason}
    return {"Rbnb-Plugin": "failed"} if isinstance(error, errors.PluginError) else None


def _describe_fault(fault: Mapping[str, Any]) -> str:
    """Put one of pydantic's validation errors into words."""
    name = fault["loc"][1]
    if fault["type"] == "extra_forbidden":
        return f"{name!r} is not an argument of this route"
    if cause := fault.get("ctx", {}).get("error"):
        return str(cause) if str(cause).startswith(name) else f"{name}: {cause}"
    return f"{name}: {fault['msg'].replace('Input', 'it')}"
