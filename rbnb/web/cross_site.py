"""Keeps other web sites out, since a browser lets any page send requests to any server.

A request from another site's page has that site in its `Origin` header. If the site has pointed its
own DNS name at this server (DNS rebinding), that name is in the `Host` header. Both are refused.
"""

import ipaddress
import socket
from collections.abc import Collection
from email.utils import formatdate
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rbnb.config.server import Config
from rbnb.server.rpc.listen_address import is_loopback
from rbnb.web.errors import refusal

# Inline styles are allowed because BokehJS styles its own elements.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self';"
    " img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
}


def hosts_of(host: str, config: Config) -> set[str] | None:
    """Return the host names that the server answers to, or None for any.

    IP addresses are always accepted.
    """
    names = {"localhost", host.lower(), *config.http_hosts}
    if is_loopback(host):
        return names
    own = socket.gethostname().lower()
    # With tokens any name is safe, since no other site has a token.
    return None if config.grants else {*names, own, f"{own}.local"}


class CrossSiteGuard:
    """ASGI middleware that refuses other sites' requests, and adds the security headers."""

    def __init__(self, app: ASGIApp, hosts: Collection[str] | None) -> None:
        self._app = app
        self._hosts = hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Date"] = formatdate(usegmt=True)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        objection = self._objection(Headers(scope=scope))
        answer = refusal(403, objection) if objection else self._app
        await answer(scope, receive, with_headers)

    def _objection(self, headers: Headers) -> str | None:
        """Return why the request is refused, or None if it is allowed."""
        host = headers.get("host", "").lower()
        if host and not self._answers_to(host):
            return f"Host {host!r} is not a name of this server: add it to http_hosts if it is"
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return f"Origin {origin!r} is another site, and those may not use this server"
        # Another site may link to a page here, since it cannot read what the link leads to.
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and (
            headers.get("sec-fetch-dest") != "document"
        ):
            return "another site may not use this server"
        return None

    def _answers_to(self, host: str) -> bool:
        if self._hosts is None:
            return True
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
