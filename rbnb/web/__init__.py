"""The HTTP API and the plot page. All other modules of this package need the extra `web`.

A request goes through these, in this order:

- `http_server` and `connections` accept it, and `cross_site` refuses it if another site sent it.
- `app` finds its route in `routes`, whose arguments are declared in `arguments`, and whose
  answers in `schemas`. `request_body` reads its body.
- `web_client` checks its token. The route then makes the same calls as a gRPC client would, inside
  the process.
- `responses` and `streams` send the answer over HTTP or a WebSocket, and `errors` any error.

`json_frames` turns posted JSON into frames, and `downloads` turns a window into a file, with the
help of `two_pass_reader`. `traces` and `trace_loader` prepare samples for the page, whose own files
are in `page/`.
"""

from importlib.util import find_spec

from rbnb.model.errors import MissingExtra

_NEEDED = ("bokeh", "fastapi", "prometheus_client", "uvicorn", "websockets")


def require_extra() -> None:
    """Raise `MissingExtra` unless the packages of the extra `web` are installed."""
    if not all(map(find_spec, _NEEDED)):
        raise MissingExtra("HTTP, with the plot page,", "web")
