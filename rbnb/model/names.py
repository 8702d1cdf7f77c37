"""Names of sources and channels, and the patterns that match them."""

import difflib
import fnmatch
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

from rbnb.model.errors import InvalidArgument, NotFound

MAX_NAME_BYTES = 255
MAX_PATTERN_BYTES = 2 * MAX_NAME_BYTES + 1

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ANY_LEVELS = ("**", "...")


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
            raise InvalidArgument(f"{what} {text!r} may not hold {character!r}")
    if "" in text.split("/"):
        raise InvalidArgument(f"{what} {text!r} " + ("has an empty level" if text else "is empty"))
    if forbidden and "..." in text.split("/"):
        raise InvalidArgument(f"{what} {text!r} may not have the level '...', which is a wildcard")
    return text


def source_name(text: object) -> str:
    """Return the name in NFC, or say why it is illegal."""
    return _checked(text, "source name", MAX_NAME_BYTES, "*?/:")


def writable_source_name(text: object) -> str:
    name = source_name(text)
    if name.startswith("_"):
        raise InvalidArgument(f"source name {name!r}: names that start with '_' are the server's")
    return name


@lru_cache(maxsize=1 << 14, typed=True)
def channel_name(text: object) -> str:
    """Return a channel's name within its source in NFC, or say why it is illegal."""
    return _checked(text, "channel name", MAX_NAME_BYTES, "*?")


class Pattern:
    """Matches full channel names, level by level, in time bounded by the two lengths."""

    def __init__(self, text: object) -> None:
        self.text = _checked(text, "pattern", MAX_PATTERN_BYTES, "")
        levels = self.text.split("/")
        self.exact = not ("*" in self.text or "?" in self.text or "..." in levels)
        self._levels = [None if level in _ANY_LEVELS else _level_test(level) for level in levels]

    def matches(self, name: str) -> bool:
        if self.exact:
            return name == self.text
        return len(self._levels) in self._places_after(name.split("/"))

    def reaches(self, source: str) -> bool:
        """Whether some channel of this source could match."""
        return any(place < len(self._levels) for place in self._places_after([source]))

    def _places_after(self, levels: list[str]) -> set[int]:
        """Every place in the pattern that can be reached by matching these levels."""
        if levels[0].startswith("_") and not self.text.startswith("_"):
            return set()
        places = self._past_wildcards({0})
        for level in levels:
            reached = set()
            for place in places - {len(self._levels)}:
                test = self._levels[place]
                if test is None:
                    reached.add(place)
                elif test(level):
                    reached.add(place + 1)
            places = self._past_wildcards(reached)
        return places

    def _past_wildcards(self, places: set[int]) -> set[int]:
        for place, test in enumerate(self._levels):
            if test is None and place in places:
                places.add(place + 1)
        return places


def _level_test(level: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(level.replace("[", "[[]"))).match


class Selection:
    """The channels that any of several patterns matches."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        several = isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes)
        self.patterns = [Pattern(text) for text in (patterns if several else [patterns])]
        if not self.patterns:
            raise InvalidArgument("no channel was named: give at least one name or pattern")
        self._names = {pattern.text for pattern in self.patterns if pattern.exact}
        self._wild = [pattern for pattern in self.patterns if not pattern.exact]

    @property
    def texts(self) -> list[str]:
        return [pattern.text for pattern in self.patterns]

    def matches(self, name: str) -> bool:
        return name in self._names or any(pattern.matches(name) for pattern in self._wild)

    def reaches(self, source: str) -> bool:
        return any(pattern.reaches(source) for pattern in self.patterns)


def not_found(what: str, name: str, known: Iterable[str]) -> NotFound:
    """The error for an exact name that does not exist, with the near names that do."""
    known = list(known)
    folded = name.casefold()
    near = [other for other in known if f"/{other.casefold()}".endswith(f"/{folded}")][:3]
    if any(other.startswith(f"{name}/") for other in known):
        near.insert(0, f"{name}/**")
    near = near or difflib.get_close_matches(name, known, cutoff=0.75)
    hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
    return NotFound(f"no {what} {name!r}{hint}")
