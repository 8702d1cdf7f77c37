"""Validation of the names of sources, channels and plugin contexts, and near-miss suggestions.

A name is made of levels, separated by `/`. A channel's full name is "source/name". Each check
returns the name in Unicode's normal form NFC, or raises `InvalidArgument` with the cause.
"""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice

from rbnb.model.errors import InvalidArgument, NotFound, with_hint

MAX_NAME_BYTES = 255
MAX_PATTERN_BYTES = 2 * MAX_NAME_BYTES + 1

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MAX_COMPARED = 500  # the most names that `not_found` compares for similarity


def _checked(text: object, what: str, max_bytes: int, forbidden: str) -> str:
    """Check a name or a pattern, and return it in NFC.

    `what` names its kind in errors. `forbidden` lists the characters that it may not hold, and is
    empty for a pattern.
    """
    if not isinstance(text, str):
        raise InvalidArgument(f"a {what} must be text, not {text!r}")
    if len(text) <= 4 * max_bytes:  # a longer text would be too long even after normalizing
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
    """Check a source's name, which has a single level."""
    return _checked(text, "source name", MAX_NAME_BYTES, "*?/:")


def source_of(name: str) -> str:
    """Return the first level of a full name or pattern: the source, or the computing plugin."""
    return name.partition("/")[0]


def with_channels(text: str) -> str:
    """Expand a bare source name or pattern, such as "lab", to all its channels: "lab/**"."""
    return text if "/" in text else f"{text}/**"


def is_servers_own(source: str) -> bool:
    """Whether the server itself writes this source, as it does `_log` and `_jobs`."""
    return source.startswith("_")


def writable_source_name(text: object) -> str:
    """Check the name of a source that a client wants to write."""
    name = source_name(text)
    if is_servers_own(name):
        raise InvalidArgument(f"source name {name!r}: names that start with '_' are the server's")
    return name


def context_name(text: object) -> str:
    """Check the name under which a plugin serves.

    It may not start with `.`, which marks a worker's address, nor hold `=`, which marks an option.
    """
    name = _checked(text, "context", MAX_NAME_BYTES, "*?/:=")
    if name[0] in "._":
        raise InvalidArgument(f"context {name!r} may not start with {name[0]!r}")
    return name


def routed_context(text: object) -> str:
    """Check a context that may have routes before it, as in "field:rig.valve"."""
    *routes, last = text.split(":") if isinstance(text, str) else [text]
    return ":".join([*map(source_name, routes), context_name(last)])


def call_target(text: object) -> str:
    """Check the target of a call: a context or a worker's address, with or without routes."""
    is_address = isinstance(text, str) and text.rpartition(":")[2].startswith(".")
    return pattern_text(text) if is_address else routed_context(text)


@lru_cache(maxsize=1 << 14, typed=True)
def channel_name(text: object) -> str:
    """Check a channel's name within its source."""
    return _checked(text, "channel name", MAX_NAME_BYTES, "*?")


def writable_channel(text: str) -> str:
    """Check the full name, source/name, of a channel that a client wants to write."""
    source, slash, name = text.partition("/")
    if not slash:
        raise InvalidArgument(f"{text!r} is no channel, since those are named source/name")
    return f"{writable_source_name(source)}/{channel_name(name)}"


def pattern_text(text: object) -> str:
    """Check a pattern, which unlike a name may hold wildcards."""
    return _checked(text, "pattern", MAX_PATTERN_BYTES, "")


def a_few(names: Sequence[str], most: int = 3) -> str:
    """Quote the first few names for a message, and add "and others" if there are more."""
    return ", ".join(map(repr, names[:most])) + " and others" * (len(names) > most)


def not_found(what: str, name: str, known: Iterable[str]) -> NotFound:
    """Return the error for a name that does not exist, suggesting similar names that do."""
    known = list(known)
    folded = name.casefold()
    near = [other for other in known if f"/{other.casefold()}".endswith(f"/{folded}")][:3]
    if any(other.startswith(f"{name}/") for other in known):
        near.insert(0, f"{name}/**")
    if not near:  # comparing is slow, so among many names only those that begin alike are tried
        alike = (each for each in known if len(known) <= _MAX_COMPARED or each[:4] == name[:4])
        near = difflib.get_close_matches(name, list(islice(alike, _MAX_COMPARED)), cutoff=0.75)
    hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
    return with_hint(NotFound(f"no {what} {name!r}"), hint)


def not_held(name: str, sources: Iterable[str], channels: Iterable[str]) -> NotFound:
    """Return the error for a channel, or a source's name alone, that is not among these."""
    if "/" in name:
        return not_found("channel", name, channels)
    return not_found("source", name, [*sources, *channels])
