"""HTTP and the plot page. Its other modules need the extra `web`."""

from importlib.util import find_spec

from rbnb.model.errors import MissingExtra

_NEEDED = ("bokeh", "fastapi", "prometheus_client", "uvicorn", "websockets")


def require_extra() -> None:
    if not all(map(find_spec, _NEEDED)):
        raise MissingExtra("HTTP, with the plot page,", "web")
