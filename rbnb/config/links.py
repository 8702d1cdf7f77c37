"""Declares the tables of the server's config for other machines: mirrors, routes and cluster."""

from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from msgspec import field
from msgspec.structs import replace

from rbnb.config.mirror_spec import MirrorSpec, to_bandwidth, to_prefix, to_selection, to_start
from rbnb.config.schema import (
    BadSetting,
    FilePath,
    Parsed,
    TomlTable,
)
from rbnb.config.toml import plain_name, read_text, to_path
from rbnb.model.address import split_address, to_addresses
from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import UNLIMITED, LimitsRequest
from rbnb.model.patterns import Selection
from rbnb.wire.endpoint import Endpoint, resolve
from rbnb.wire.tls import TLS

MAX_REPLICAS = 5  # JetStream's own limit
_NATS_PORT = 4222


def to_nats_urls(text: str) -> tuple[str, ...]:
    """Parse NATS nodes, separated by commas, into full URLs. No error quotes the password."""
    if not isinstance(text, str):
        raise InvalidArgument("give the nodes of NATS as one text, with commas between them")
    urls, parts = [], [split_url(part.strip()) for part in text.split(",")]
    logins = [login for _, login, _ in parts]
    if {*logins} - {"", logins[0]}:  # a comma in a password would look like a second URL
        raise InvalidArgument("put NATS's login in its first URL, with %2C for a comma in it")
    for scheme, login, address in parts:
        try:
            host, port = split_address(address if scheme in ("", "nats", "tls") else "", _NATS_PORT)
        except InvalidArgument:
            shown = f"{scheme}://{address}" if scheme and not login else address
            raise InvalidArgument(f"{shown!r} is not such as 'nats://127.0.0.1:4222'") from None
        urls.append(f"{scheme or 'nats'}://{login}@{host}:{port}")
    return tuple(urls)


def split_url(url: str) -> tuple[str, str, str]:
    """Split a URL into scheme, login and address. A password may hold anything but a comma."""
    scheme, _, rest = url.partition("://") if "://" in url else ("", "", url)
    login, _, address = rest.rstrip("/").rpartition("@")
    return scheme, login, address


def to_replicas(count: int) -> int:
    if type(count) is not int or not 1 <= count <= MAX_REPLICAS:
        raise InvalidArgument(f"a ring can have from 1 to {MAX_REPLICAS} replicas, not {count}")
    return count


def _start(value: object) -> str | int:
    if isinstance(value, datetime) and value.tzinfo is None:
        value = value.isoformat()  # so that it is refused like a text with no time zone
    return to_start(value)


def _cluster_name(name: str) -> str:
    return plain_name(name, "a cluster's name")


def _read_token(text: str, folder: Path) -> str:
    return read_text(to_path(text, folder), "token")


def _tls(value: object, folder: Path, certificate: Path | None, key: Path | None) -> TLS | None:
    """Parse the key `tls`: off, on to trust the public authorities, or an authority's file."""
    if value in (False, "off"):
        return None
    if value is True or value == "on":
        return TLS(None, certificate, key)
    if not isinstance(value, str):
        raise BadSetting(" must be text in quotes")
    return TLS(to_path(value, folder), certificate, key)


_Addresses: TypeAlias = Annotated[Sequence[str], Parsed(str, to_addresses)]


class _TLSKeys(TomlTable, kw_only=True):
    """The keys that encrypt a connection to another machine. A certificate implies `tls`."""

    certificate: FilePath = None
    key: FilePath = None
    tls: Annotated[TLS | None, Parsed(Any, _tls, "folder", "certificate", "key")] = None

    def finish(self, name: str, given: Collection[str]) -> None:
        if "tls" not in given and (self.certificate or self.key):
            self.tls = TLS(None, self.certificate, self.key)


class _LinkKeys(_TLSKeys, kw_only=True):
    """The keys with which this server logs in to another rbnb server."""

    token: str | None = None
    token_file: Annotated[str | None, Parsed(str, _read_token, "folder")] = None  # its content

    __repr__ = object.__repr__  # never show the token

    def _resolve(self, addresses: Sequence[str]) -> Endpoint:
        """Return the other server's endpoint.

        It takes nothing from the environment, whose variables are for this machine's own server.
        """
        address = ",".join(addresses)
        if self.token is not None and self.token_file is not None:
            raise InvalidArgument(f"give a token or a token_file for {address}, not both")
        return resolve(address, self.token_file or self.token or "", self.tls or False)


class MirrorConfig(_LinkKeys, kw_only=True):
    """A table [mirrors.NAME]. Once loaded, it also has a `name`, a `spec` and an `endpoint`."""

    patterns: Annotated[Selection | None, Parsed(Any, to_selection)] = None
    origin: _Addresses = field(default=(), name="from")
    destination: _Addresses = field(default=(), name="to")
    prefix: Annotated[str, Parsed(str, to_prefix)] = ""
    start: Annotated[str | int, Parsed(Any, _start)] = "oldest"
    append: bool = False
    compress: bool = False
    bandwidth: Annotated[int, Parsed(Any, to_bandwidth)] = UNLIMITED
    # `LimitsRequest` checks these four together.
    cache: Any = None
    archive: Any = None
    max_bytes: Any = None
    max_age: Any = None

    @property
    def pushes(self) -> bool:
        """Whether this server is the origin, and sends its rings to the other one."""
        return bool(self.destination)

    def finish(self, name: str, given: Collection[str]) -> None:
        super().finish(name, given)
        if bool(self.origin) == self.pushes:
            raise BadSetting(" needs either `to`, to push, or `from`, to pull")
        limits = LimitsRequest.parse(self.cache, self.archive, self.max_bytes, self.max_age)
        if self.patterns is None:
            raise BadSetting(".patterns is missing")
        self.name, self.endpoint = name, self._resolve(self.origin or self.destination)
        options = self.compress, self.bandwidth, self.append
        self.spec = MirrorSpec(self.patterns, self.prefix, self.start, limits, *options)


class RouteConfig(_LinkKeys, kw_only=True):
    """A table [routes.NAME]. Once loaded, it also has an `endpoint`."""

    address: _Addresses

    def finish(self, name: str, given: Collection[str]) -> None:
        super().finish(name, given)
        if name.startswith("_"):
            raise InvalidArgument("names that start with '_' are the server's")
        self.endpoint = self._resolve(self.address)


class ClusterConfig(_TLSKeys, kw_only=True):
    """The table [cluster]. A server with no `nats` is not part of a cluster."""

    nats: Annotated[tuple[str, ...], Parsed(str, to_nats_urls)] = ()  # they may hold a password
    replicas: Annotated[int, Parsed(int, to_replicas)] = 3
    name: Annotated[str, Parsed(str, _cluster_name)] = "rbnb"
    keep: Annotated[Selection | None, Parsed(Any, to_selection)] = None

    def finish(self, name: str, given: Collection[str]) -> None:
        super().finish(name, given)
        if not self.nats:
            raise BadSetting(".nats is missing")

    def overridden(self, nats: str | None, replicas: int | None) -> "ClusterConfig":
        """Return a copy with the options --cluster and --replicas applied, if they are given."""
        config = self if nats is None else replace(self, nats=to_nats_urls(nats))
        if replicas is not None and not config.nats:
            raise InvalidArgument("only a cluster has replicas: name its NATS with --cluster")
        return config if replicas is None else replace(config, replicas=to_replicas(replicas))
