"""The tables of a server's config that name other machines: mirrors, routes and its cluster."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rbnb.config.mirror_spec import MirrorSpec, to_bandwidth, to_prefix, to_selection, to_start
from rbnb.config.toml import NewTable, Table, named_tables, plain_name, read_text, to_path
from rbnb.model.address import split_address, to_addresses
from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import LimitsRequest
from rbnb.model.patterns import Selection
from rbnb.wire.endpoint import Endpoint, resolve
from rbnb.wire.tls import TLS

_PROOF = ("token", "token_file", "tls", "certificate", "key")
_SIZES = ("cache", "archive", "max_bytes", "max_age")
KEYS = {
    "mirrors.NAME": (
        *("patterns", "from", "to", "prefix", "start", "append", "compress", "bandwidth"),
        *_SIZES,
        *_PROOF,
    ),
    "routes.NAME": ("address", *_PROOF),
    "cluster": ("nats", "replicas", "name", "keep", "tls", "certificate", "key"),
}
MAX_REPLICAS = 5  # JetStream's own limit
_NATS_PORT = 4222


class MirrorConfig(NamedTuple):
    name: str
    spec: MirrorSpec
    endpoint: Endpoint
    pushes: bool


class ClusterConfig(NamedTuple):
    nats: tuple[str, ...] = ()  # URLs, which may hold a password
    replicas: int = 3
    name: str = "rbnb"
    keep: Selection | None = None
    tls: TLS | None = None

    def overridden(self, nats: str | None, replicas: int | None) -> "ClusterConfig":
        config = self if nats is None else self._replace(nats=to_nats_urls(nats))
        if replicas is not None and not config.nats:
            raise InvalidArgument("only a cluster has replicas: name its NATS with --cluster")
        return config if replicas is None else config._replace(replicas=to_replicas(replicas))


def to_nats_urls(text: str) -> tuple[str, ...]:
    if not isinstance(text, str):
        raise InvalidArgument("give the nodes of NATS as one text, with commas between them")
    urls, parts = [], [split_url(part.strip()) for part in text.split(",")]
    logins = [login for _, login, _ in parts]
    if {*logins} - {"", logins[0]}:  # so no part of a password is taken for a host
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
    """Its scheme, its login and its address. A password may hold anything but a comma."""
    scheme, _, rest = url.partition("://") if "://" in url else ("", "", url)
    login, _, address = rest.rstrip("/").rpartition("@")
    return scheme, login, address


def to_replicas(count: int) -> int:
    if type(count) is not int or not 1 <= count <= MAX_REPLICAS:
        raise InvalidArgument(f"a ring can have from 1 to {MAX_REPLICAS} replicas, not {count}")
    return count


def read_mirrors(top: Table, folder: Path, new: NewTable) -> tuple[MirrorConfig, ...]:
    mirrors = []
    for name, table in named_tables(top, "mirrors", KEYS["mirrors.NAME"], new):
        sides = [side for side in ("from", "to") if table.get(side, str) is not None]
        if len(sides) != 1:
            raise InvalidArgument(f"mirrors.{name} needs either `to`, to push, or `from`, to pull")
        try:
            limits = LimitsRequest.parse(*(table.get(key, object) for key in _SIZES))
        except InvalidArgument as error:
            raise InvalidArgument(f"mirrors.{name}: {error}") from None
        given = {
            "prefix": table.get("prefix", str, to_prefix),
            "start": table.get("start", object, _start),
            "compress": table.get("compress", bool),
            "bandwidth": table.get("bandwidth", object, to_bandwidth),
            "append": table.get("append", bool),
        }
        spec = MirrorSpec(
            table.require("patterns", object, to_selection),
            limits=limits,
            **{key: value for key, value in given.items() if value is not None},
        )
        mirrors.append(MirrorConfig(name, spec, _endpoint(table, sides[0], folder), "to" in sides))
    return tuple(mirrors)


def read_routes(top: Table, folder: Path, new: NewTable) -> tuple[tuple[str, Endpoint], ...]:
    routes = []
    for name, table in named_tables(top, "routes", KEYS["routes.NAME"], new):
        if name.startswith("_"):
            raise InvalidArgument(f"routes.{name}: names that start with '_' are the server's")
        routes.append((name, _endpoint(table, "address", folder)))
    return tuple(routes)


def read_cluster(top: Table, folder: Path, new: NewTable) -> ClusterConfig:
    values = top.get("cluster", dict)
    table = new(values or {}, "cluster", KEYS["cluster"])
    given = {
        "nats": (table.require if values is not None else table.get)("nats", str, to_nats_urls),
        "replicas": table.get("replicas", int, to_replicas),
        "name": table.get("name", str, lambda name: plain_name(name, "a cluster's name")),
        "keep": table.get("keep", object, to_selection),
        "tls": _tls(table, folder),
    }
    return ClusterConfig(**{key: value for key, value in given.items() if value is not None})


def _start(value: object) -> str | int:
    if isinstance(value, datetime) and value.tzinfo is None:
        value = value.isoformat()  # refused like any text with no zone
    return to_start(value)


def _endpoint(table: Table, key: str, folder: Path) -> Endpoint:
    """It takes nothing from the environment, which is for this machine's own server."""
    address = ",".join(table.require(key, str, to_addresses))
    in_file = table.get("token_file", str, lambda text: read_text(to_path(text, folder), "token"))
    if in_file is not None and table.get("token", str) is not None:
        raise InvalidArgument(f"give a token or a token_file for {address}, not both")
    return resolve(address, in_file or table.get("token", str) or "", _tls(table, folder) or False)


def _tls(table: Table, folder: Path) -> TLS | None:
    def path(text: str) -> Path:
        return to_path(text, folder)

    certificate, key = (table.get(each, str, path) for each in ("certificate", "key"))
    given = table.get("tls", object)
    if given in (False, "off") or (given is None and not (certificate or key)):
        return None
    public = given is None or given is True or given == "on"
    return TLS(None if public else table.get("tls", str, path), certificate, key)
