"""Declares and reads the server's config file."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from msgspec import field
from msgspec.structs import asdict

from rbnb.config.jobs import JobsConfig, TriggerConfig
from rbnb.config.links import ClusterConfig, MirrorConfig, RouteConfig
from rbnb.config.schema import (
    BadSetting,
    FilePath,
    Parsed,
    TomlTable,
    load,
    misplaced_key_hint,
    prefix_errors,
)
from rbnb.config.toml import parse_toml, read_text
from rbnb.model.address import DEFAULT_HTTP_PORT, split_address
from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import UNLIMITED, to_size
from rbnb.model.rights import RIGHTS, Caller, Grant
from rbnb.wire.tls import TLS

LOG_LEVELS = ("info", "warning", "error")
# A smaller number with no unit is refused, since the unit was probably forgotten.
_MIN_SIZE = 100_000
_HASH = re.compile(r"sha256:[0-9a-f]{64}")


def http_address(text: str) -> str:
    """Return the HTTP address with its port filled in, or "off"."""
    return text if text == "off" else "{}:{}".format(*split_address(text, DEFAULT_HTTP_PORT))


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
    if not _HASH.fullmatch(text):  # it may be the token itself, so the error does not quote it
        raise InvalidArgument("it is not a hash as `rbnb token new` prints it")
    return text


def _patterns(value: object) -> list[str]:
    patterns = [value] if isinstance(value, str) else value
    if not isinstance(patterns, list) or not all(isinstance(each, str) for each in patterns):
        raise InvalidArgument('it must be a list of sources or patterns, such as ["buoy-*"]')
    Caller("", {"read": patterns})  # refuses a bad pattern here, where its key can be named
    return patterns


def _listen_address(text: str) -> str:
    return "{}:{}".format(*split_address(text))


_Patterns: TypeAlias = Annotated[Sequence[str], Parsed(Any, _patterns)]


class TokenConfig(TomlTable):
    """A table [tokens.NAME]: the token's hash, and the patterns on which it has each right."""

    name_in_errors = "a token's name"

    hash: Annotated[str, Parsed(str, _hash)]
    read: _Patterns = ()
    write: _Patterns = ()
    admin: _Patterns = ()
    serve: _Patterns = ()
    call: _Patterns = ()
    submit: _Patterns = ()
    agent: _Patterns = ()


def _grants(tokens: Mapping[str, TokenConfig]) -> tuple[Grant, ...]:
    """Turn the tokens' tables into grants. Each token needs a right, and a hash of its own."""
    grants: dict[str, Grant] = {}
    for name, token in tokens.items():
        if token.hash in grants:
            raise BadSetting(f" {grants[token.hash].caller.name} and {name} have one hash")
        rights = {right: getattr(token, right) for right in RIGHTS}
        if not any(rights.values()):
            raise BadSetting(f".{name} has no right: give it one of {', '.join(RIGHTS)}")
        grants[token.hash] = Grant(token.hash, Caller(name, rights))
    return tuple(grants.values())


class TLSConfig(TomlTable):
    """The table [tls]. With `client_ca`, clients need a certificate from that authority."""

    certificate: FilePath
    key: FilePath
    client_ca: FilePath = None

    def files(self) -> TLS:
        return TLS(self.client_ca, self.certificate, self.key)


class StreamLimits(TomlTable):
    """The table [limits]: how many streams may be open in all, and for one client."""

    streams: Annotated[int, Parsed(int, _positive)] = 4_000
    streams_per_client: Annotated[int, Parsed(int, _positive)] = 1_000


class Config(TomlTable):
    """All settings of a server. docs/operations/server.md says what each one means."""

    data: FilePath = None
    listen: Annotated[str | None, Parsed(str, _listen_address)] = None
    http: Annotated[str | None, Parsed(str, http_address)] = None
    http_hosts: Annotated[tuple[str, ...], Parsed(list, _hosts)] = ()
    memory: Annotated[int, Parsed(Any, _size)] = 512 << 20
    max_disk: Annotated[int, Parsed(Any, _size)] = UNLIMITED
    compress: bool = True
    log_level: Annotated[str, Parsed(str, _log_level)] = "warning"
    no_auth: bool = False
    tls: Annotated[TLS | None, Parsed(TLSConfig, TLSConfig.files)] = None
    grants: Annotated[tuple[Grant, ...], Parsed(dict[str, TokenConfig], _grants)] = field(
        default=(), name="tokens"
    )
    limits: StreamLimits = field(default_factory=StreamLimits)
    mirrors: dict[str, MirrorConfig] = field(default_factory=dict)
    routes: dict[str, RouteConfig] = field(default_factory=dict)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    jobs: JobsConfig = field(default_factory=JobsConfig)
    triggers: dict[str, TriggerConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.no_auth and self.grants:
            raise InvalidArgument("no_auth contradicts the tokens: remove one of them")

    def overridden(self, **options: Any) -> "Config":
        """Return a copy with these fields replaced, checked like a new one."""
        return Config(**asdict(self) | options)


ConfigLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Config | None

# The keys of each table, by its heading.
KEYS = {
    "": Config.keys(),
    "tls": TLSConfig.keys(),
    "limits": StreamLimits.keys(),
    "tokens.NAME": TokenConfig.keys(),
    "mirrors.NAME": MirrorConfig.keys(),
    "routes.NAME": RouteConfig.keys(),
    "cluster": ClusterConfig.keys(),
    "jobs": JobsConfig.keys(),
    "triggers.NAME": TriggerConfig.keys(),
}
_hint = misplaced_key_hint({table: KEYS[table] for table in ("", "tls", "limits", "tokens.NAME")})


def read_config(config: ConfigLike) -> Config:
    """Return the settings from a file's path or from a dict. None gives the defaults."""
    if config is None or isinstance(config, Config):
        return config or Config()
    if isinstance(config, Mapping):
        return load(Config, config, Path(), _hint)
    path = Path(config).expanduser()
    return parse_config(read_text(path, "config file"), path)


def parse_config(text: str, path: Path) -> Config:
    """Parse the text of the config file at `path`. Paths in it are relative to that file."""
    with prefix_errors(f"{path}"):
        return load(Config, parse_toml(text), path.parent, _hint)
