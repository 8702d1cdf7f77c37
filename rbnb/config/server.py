"""A server's settings, from a TOML file."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from rbnb.config import jobs as job_config
from rbnb.config import links
from rbnb.config.jobs import JobsConfig
from rbnb.config.links import ClusterConfig, MirrorConfig
from rbnb.config.toml import Table, misplaced_keys, parse_toml, plain_name, read_text, to_path
from rbnb.model.address import DEFAULT_HTTP_PORT, split_address
from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import UNLIMITED, to_size
from rbnb.model.rights import RIGHTS, Caller, Grant
from rbnb.wire.endpoint import Endpoint
from rbnb.wire.tls import TLS

LOG_LEVELS = ("info", "warning", "error")

KEYS = {
    "": (
        *("data", "listen", "http", "http_hosts", "memory", "max_disk", "log_level", "no_auth"),
        *("tls", "tokens", "limits", "mirrors", "routes", "cluster", "jobs", "triggers"),
    ),
    "tls": ("certificate", "key", "client_ca"),
    "limits": ("streams", "streams_per_client"),
    "tokens.NAME": ("hash", *RIGHTS),
    **links.KEYS,
    **job_config.KEYS,
}
_MIN_SIZE = 100_000  # a bare number below this was meant in a larger unit
_HASH = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class Config:
    data: Path | None = None
    listen: str | None = None
    http: str | None = None  # an address, or "off"
    http_hosts: tuple[str, ...] = ()
    memory: int = 512 << 20
    max_disk: int = UNLIMITED
    log_level: str = "warning"
    no_auth: bool = False
    tls: TLS | None = None  # its `ca` vouches for clients
    grants: tuple[Grant, ...] = ()
    streams: int = 4_000
    streams_per_client: int = 1_000
    mirrors: tuple[MirrorConfig, ...] = ()
    routes: tuple[tuple[str, Endpoint], ...] = ()
    cluster: ClusterConfig = ClusterConfig()  # noqa: RUF009 (it is a tuple)
    jobs: JobsConfig = JobsConfig()  # noqa: RUF009

    def __post_init__(self) -> None:
        if self.no_auth and self.grants:
            raise InvalidArgument("no_auth contradicts the tokens: remove one of them")


ConfigLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Config | None


def read_config(config: ConfigLike) -> Config:
    if config is None or isinstance(config, Config):
        return config or Config()
    if isinstance(config, Mapping):
        return _config(config, Path())
    path = Path(config).expanduser()
    return parse_config(read_text(path, "config file"), path)


def parse_config(text: str, path: Path) -> Config:
    """Paths in it are relative to the file."""
    try:
        return _config(parse_toml(text), path.parent)
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from None


def _config(values: Mapping[str, Any], folder: Path) -> Config:
    path = partial(to_path, folder=folder)
    top = _table(values, "", KEYS[""])
    limits = _table(top.get("limits", dict) or {}, "limits", KEYS["limits"])
    tokens = top.get("tokens", dict) or {}
    settings = {
        "data": top.get("data", str, path),
        "listen": top.get("listen", str, lambda text: "{}:{}".format(*split_address(text))),
        "http": top.get("http", str, http_address),
        "http_hosts": top.get("http_hosts", list, _hosts),
        "memory": top.get("memory", object, _size),
        "max_disk": top.get("max_disk", object, _size),
        "log_level": top.get("log_level", str, _log_level),
        "no_auth": top.get("no_auth", bool),
        "grants": _grants(_table(tokens, "tokens", tokens), tokens),
        **{key: limits.get(key, int, _positive) for key in KEYS["limits"]},
        "mirrors": links.read_mirrors(top, folder, _table),
        "routes": links.read_routes(top, folder, _table),
        "cluster": links.read_cluster(top, folder, _table),
        "jobs": job_config.read_jobs(top, _table),
    }
    if (given := top.get("tls", dict)) is not None:
        tls = _table(given, "tls", KEYS["tls"])
        settings["tls"] = TLS(
            ca=tls.get("client_ca", str, path),
            certificate=tls.require("certificate", str, path),
            key=tls.require("key", str, path),
        )
    return Config(**{key: value for key, value in settings.items() if value is not None})


def http_address(text: str) -> str:
    return text if text == "off" else "{}:{}".format(*split_address(text, DEFAULT_HTTP_PORT))


def token_name(name: str) -> str:
    return plain_name(name, "a token's name")


def _grants(tokens: Table, names: Collection[str]) -> tuple[Grant, ...]:
    grants: dict[str, Grant] = {}
    for name in map(token_name, names):
        token = _table(tokens.get(name, dict), f"tokens.{name}", KEYS["tokens.NAME"])
        digest = token.require("hash", str, _hash)
        if digest in grants:
            raise InvalidArgument(f"tokens {grants[digest].caller.name} and {name} have one hash")
        rights = {right: token.get(right, object, _patterns) or [] for right in RIGHTS}
        if not any(rights.values()):
            raise InvalidArgument(f"tokens.{name} has no right: give it one of {', '.join(RIGHTS)}")
        grants[digest] = Grant(digest, Caller(name, rights))
    return tuple(grants.values())


_HOMES = {table: KEYS[table] for table in ("", "tls", "limits", "tokens.NAME")}
_table = partial(Table, hint=partial(misplaced_keys, _HOMES))


def _hosts(names: list[Any]) -> tuple[str, ...]:
    return tuple(split_address(name)[0].lower() for name in names)


def _log_level(text: str) -> str:
    if text.lower() not in LOG_LEVELS:
        raise InvalidArgument(f"{text!r} is not one of {', '.join(LOG_LEVELS)}")
    return text.lower()


def _size(value: object) -> int:
    size = to_size(value, "the value")
    if size < _MIN_SIZE and str(value).isdigit():
        raise InvalidArgument(f'{value} would be bytes: add a unit, as in "{value}MiB"')
    return size


def _positive(number: int) -> int:
    if number < 1:
        raise InvalidArgument(f"{number} is not 1 or more")
    return number


def _hash(text: str) -> str:
    if not _HASH.fullmatch(text):  # it may be the token itself, so it is not repeated
        raise InvalidArgument("it is not a hash as `rbnb token new` prints it")
    return text


def _patterns(value: object) -> list[str]:
    patterns = [value] if isinstance(value, str) else value
    if not isinstance(patterns, list) or not all(isinstance(each, str) for each in patterns):
        raise InvalidArgument('it must be a list of sources or patterns, such as ["buoy-*"]')
    Caller("", {"read": patterns})  # refuses a bad pattern here, where its key can be named
    return patterns
