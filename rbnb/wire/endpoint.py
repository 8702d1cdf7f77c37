"""Working out a client's server address, token and TLS settings from arguments and environment."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from rbnb.model.address import DEFAULT_ADDRESS, to_addresses
from rbnb.model.errors import InvalidArgument
from rbnb.wire import transport
from rbnb.wire.tls import TLS, channel_credentials

TLSLike: TypeAlias = bool | str | os.PathLike[str] | TLS | None

_TOKEN = re.compile(r"[!-~]{0,1000}")


class HasAddress(Protocol):
    """Anything that can be passed as `server=`, such as an embedded `Server`."""

    @property
    def address(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Endpoint:
    """All that a client needs in order to connect: the addresses, its token and its credentials."""

    addresses: tuple[str, ...]  # of one server, or of several in one cluster
    token: str = field(repr=False)
    credentials: Any  # None without TLS

    @property
    def address(self) -> str:
        return ",".join(self.addresses)

    @property
    def ping_seconds(self) -> int:
        alone = len(self.addresses) == 1
        return transport.CLIENT_PING_SECONDS if alone else transport.CLUSTER_PING_SECONDS

    @property
    def metadata(self) -> list[tuple[str, str]]:
        """The gRPC metadata that carries the token on each call."""
        return [("authorization", f"Bearer {self.token}")] if self.token else []

    def open_channel(self, api: Any, target: str, options: list[tuple[str, int | str]]) -> Any:
        """Return a gRPC channel with these credentials. `api` is `grpc` or `grpc.aio`."""
        if self.credentials:
            return api.secure_channel(target, self.credentials, options)
        return api.insecure_channel(target, options)


def resolve(
    server: str | HasAddress | None, token: str | None = None, tls: TLSLike = None
) -> Endpoint:
    """Build an `Endpoint` from a client's arguments. Any that is None comes from `$RBNB_*`."""
    if isinstance(server, Endpoint):
        return server
    token = os.environ.get("RBNB_TOKEN", "") if token is None else token
    if not isinstance(token, str) or not _TOKEN.fullmatch(token.strip()):
        raise InvalidArgument("a token is one line of ASCII with no spaces, and this one is not")
    files = _tls(tls)
    return Endpoint(_addresses(server), token.strip(), files and channel_credentials(files))


def _addresses(server: str | HasAddress | None) -> tuple[str, ...]:
    if server is None:
        try:
            return _addresses(os.environ.get("RBNB_SERVER") or DEFAULT_ADDRESS)
        except InvalidArgument as error:
            raise InvalidArgument(f"$RBNB_SERVER: {error}") from None
    return to_addresses(getattr(server, "address", server))


def _tls(tls: TLSLike) -> TLS | None:
    if isinstance(tls, TLS):
        return tls
    certificate = os.environ.get("RBNB_TLS_CERTIFICATE") or None
    key = os.environ.get("RBNB_TLS_KEY") or None
    if tls is None:
        tls = os.environ.get("RBNB_TLS") or bool(certificate or key)
    if tls in (False, "off"):
        return None
    if not isinstance(tls, bool | str | os.PathLike) or tls == "":
        raise InvalidArgument(f"tls {tls!r} is not True, False, the path of a certificate or a TLS")
    return TLS(None if isinstance(tls, bool) or tls == "on" else tls, certificate, key)
