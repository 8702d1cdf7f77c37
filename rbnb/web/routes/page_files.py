"""Serves the page's files, and BokehJS from its package, so that the page opens quickly.

Their URL contains a hash of their contents. So a browser caches them without asking again, and
never mixes the files of two releases.
"""

import hashlib
from importlib.metadata import distribution
from pathlib import Path, PurePosixPath
from string import Template

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

_PAGE = Path(__file__).parents[1] / "page"
_BOKEHJS = ("bokeh.min.js", "bokeh-api.min.js")
# `mimetypes` is not used, because on Windows it reports what other programs put in the registry.
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CACHE_FOR_EVER = {"Cache-Control": "max-age=31536000, immutable"}


def add_page(app: FastAPI) -> None:
    """Read the page's files into memory, and add the routes that serve them."""
    own = {
        path.relative_to(_PAGE).as_posix(): path.read_bytes()
        for path in sorted(_PAGE.rglob("*"))
        if path.suffix in _TYPES
    }
    files = own | _bokehjs()
    folder = f"page/{hashlib.sha256(b''.join(files.values())).hexdigest()[:12]}"
    # A browser would otherwise learn of each module only from the one that imports it.
    preloads = "".join(
        f'<link rel="modulepreload" href="{folder}/{name}">' for name in own if name.endswith(".js")
    )
    template = Template((_PAGE / "index.html").read_text(encoding="utf-8"))
    html = template.substitute(folder=folder, preloads=preloads)

    async def index(request: Request) -> Response:
        return HTMLResponse(html)

    async def file(request: Request) -> Response:
        name = request.path_params["name"]
        if name not in files:
            raise HTTPException(404)
        media_type = _TYPES[PurePosixPath(name).suffix]
        return Response(files[name], media_type=media_type, headers=_CACHE_FOR_EVER)

    app.add_route("/", index)
    app.add_route(f"/{folder}/{{name:path}}", file)


def _bokehjs() -> dict[str, bytes]:
    """Read the files of BokehJS without importing bokeh, which would take a second."""
    folder = Path(str(distribution("bokeh").locate_file("bokeh/server/static/js")))
    return {f"bokeh/{name}": (folder / name).read_bytes() for name in _BOKEHJS}
