"""Names of sources and channels."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice

from rbnb.model.errors import InvalidArgument, NotFound

MAX_NAME_BYTES = 255
MAX_PATTERN_BYTES = 2 * MAX_NAME_BYTES + 1

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MAX_COMPARED = 500


def _checked(text: object, what: str, max_bytes: int, forbidden: str) -> str:
    if not isinstance(text, str):
        raise InvalidArgument(f"a {what} must be text, not {text!r}")
    if len(text) <= 4 * max_bytes:  # no form of a longer text could be short enough
        text = unicodedata.normalize("NFC", str(text))
    if len(text.encode(errors="replace")) > max_bytes:
        raise InvalidArgument(f"{what} {text[:40]!r}… is longer than {max_bytes} bytes")
    if found := _UNPRINTABLE.search(text):
        raise InvalidArgument(f"{what} {text!r} holds the control character {found[0]!r}")
    for character in forbidden:
        if character in text:
            hint = ", which marks a route" if character == ":" else ""
            raise InvalidArgument(f"{what} {text!r} may not hold {character!r}{hint}")
    if "" in text.split("/"):
        raise InvalidArgument(f"{what} {text!r} " + ("has an empty level" if text else "is empty"))
    if forbidden and "..." in text.split("/"):
        raise InvalidArgument(f"{what} {text!r} may not have the level '...', which is a wildcard")
    return text


def source_name(text: object) -> str:
    """Return the name in NFC, or say why it is illegal."""
    return _checked(text, "source name", MAX_NAME_BYTES, "*?/:")


def source_of(name: str) -> str:
    """The first level of a full name or a pattern. In a computed channel's, that is its plugin."""
    return name.partition("/")[0]


def with_channels(text: str) -> str:
    """Where a source's name, or a pattern of those, stands for all its channels."""
    return text if "/" in text else f"{text}/**"


def is_servers_own(source: str) -> bool:
    return source.startswith("_")


def writable_source_name(text: object) -> str:
    name = source_name(text)
    if is_servers_own(name):
        raise InvalidArgument(f"source name {name!r}: names that start with '_' are the server's")
    return name


def context_name(text: object) -> str:
    """With a `.` first it would be a worker's address, and with a `=` an option."""
    name = _checked(text, "context", MAX_NAME_BYTES, "*?/:=")
    if name[0] in "._":
        raise InvalidArgument(f"context {name!r} may not start with {name[0]!r}")
    return name


def routed_context(text: object) -> str:
    """A context, which may be behind routes, as in "field:rig.valve"."""
    *routes, last = text.split(":") if isinstance(text, str) else [text]
    return ":".join([*map(source_name, routes), context_name(last)])


def call_target(text: object) -> str:
    """As `routed_context`, or a worker's address."""
    is_address = isinstance(text, str) and text.rpartition(":")[2].startswith(".")
    return pattern_text(text) if is_address else routed_context(text)


@lru_cache(maxsize=1 << 14, typed=True)
def channel_name(text: object) -> str:
    """Return a channel's name within its source in NFC, or say why it is illegal."""
    return _checked(text, "channel name", MAX_NAME_BYTES, "*?")


def writable_channel(text: str) -> str:
    """Return a full name, source/name, in NFC, or say why a client cannot write to it."""
    source, slash, name = text.partition("/")
    if not slash:
        raise InvalidArgument(f"{text!r} is no channel, since those are named source/name")
    return f"{writable_source_name(source)}/{channel_name(name)}"


def pattern_text(text: object) -> str:
    return _checked(text, "pattern", MAX_PATTERN_BYTES, "")


def a_few(names: Sequence[str], most: int = 3) -> str:
    """The first ones, quoted, for a message."""
    return ", ".join(map(repr, names[:most])) + " and others" * (len(names) > most)


def not_found(what: str, name: str, known: Iterable[str]) -> NotFound:
    """The error for an exact name that does not exist, with the near names that do."""
    known = list(known)
    folded = name.casefold()
    near = [other for other in known if f"/{other.casefold()}".endswith(f"/{folded}")][:3]
    if any(other.startswith(f"{name}/") for other in known):
        near.insert(0, f"{name}/**")
    if not near:  # comparing is slow, so among many names only those that begin alike are tried
        alike = (each for each in known if len(known) <= _MAX_COMPARED or each[:4] == name[:4])
        near = difflib.get_close_matches(name, list(islice(alike, _MAX_COMPARED)), cutoff=0.75)
    hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
    return NotFound(f"no {what} {name!r}{hint}")
