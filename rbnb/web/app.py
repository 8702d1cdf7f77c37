"""Builds the FastAPI application from the routes and the page's files."""

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel

import rbnb
from rbnb.model.errors import InvalidArgument, Unavailable
from rbnb.web import errors
from rbnb.web.routes import admin, jobs, metrics, plots, read, websockets, write
from rbnb.web.routes.page_files import add_page
from rbnb.web.web_client import AppState, Authenticated

_DESCRIPTION = """Read, write and manage the rings of a time-series server.

OpenAPI cannot describe its two WebSockets. `/api/subscribe` takes `channel` and one of `start`,
`last` and `after`. `/api/monitor` takes `channel`, `max_lag` and `paced`. Both send JSON objects
with `rows`."""


class Refusal(BaseModel):
    error: str


class Ticket(BaseModel):
    ticket: str


class _Bearer(HTTPBearer):
    """Declares the token in /openapi.json, and checks nothing. `Authenticated` does that."""

    async def __call__(self) -> None:  # type: ignore[override]
        return None


_tickets = APIRouter(prefix="/api")


@_tickets.post("/ticket")
async def ticket(client: Authenticated, request: Request) -> Ticket:
    """Get a ticket, which stands in for the token where a browser cannot send a header.

    It is valid once, for 30 s.
    """
    if request.query_params:  # or a ticket could be renewed for ever
        raise InvalidArgument("a ticket takes the token itself, and no arguments")
    return Ticket(ticket=client.app_state.ticket_for(client.caller))


async def healthz(request: Request) -> dict[str, str]:
    """Whether the server can take calls. It needs no token."""
    if not request.app.state.app_state.service.interceptor.is_healthy():
        raise Unavailable("this server is cut off from its cluster")
    return {"status": "ok"}


def make_app(app_state: AppState) -> FastAPI:
    app = FastAPI(
        title="rbnb",
        version=rbnb.__version__,
        description=_DESCRIPTION,
        docs_url=None,  # these pages would load from another site
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(errors.KINDS, errors.answer),
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.app_state = app_state
    for router in (read.router, write.router, admin.router, jobs.router, _tickets, metrics.router):
        app.include_router(
            router,
            dependencies=[Depends(_Bearer(scheme_name="token"))],
            responses={"4XX": {"model": Refusal, "description": "The text names the cause."}},
        )
    app.include_router(websockets.router)
    app.include_router(plots.router, include_in_schema=False)
    app.include_router(jobs.page_router, include_in_schema=False)
    app.add_api_route("/healthz", healthz)
    app.add_api_route("/healthz", healthz, methods=["HEAD"], include_in_schema=False)
    add_page(app)
    return app
