"""Matching channel names against wildcard patterns.

`*` and `?` match within one level of a name. A level `**` or `...` matches any number of levels.
A source's name alone stands for all its channels. Only a pattern that starts with `_` matches the
server's own sources.

Patterns come from clients, so matching must never take long. Each is compiled to a regular
expression that can backtrack only in its last wildcard, which bounds a match by the pattern's
length times the name's. `Selection` refuses work whose bound is above `MAX_STEPS`.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from itertools import islice, pairwise

from rbnb.model.errors import InvalidArgument
from rbnb.model.names import pattern_text, with_channels

MAX_PATTERNS = 20_000
MAX_WILDCARD_BYTES = 8 << 10
# The most steps of matching for one call, which take a few seconds at worst. It is enough for `**`
# on a server with as many and as long names as the limits allow.
MAX_STEPS = 500_000_000

_ANY_LEVELS = ("**", "...")
_LEVELS = "(?:[^/]*+/)*"  # matches any number of levels
_NOTHING = "(?!)"  # never matches


class Pattern:
    """One parsed pattern. It is `exact` if it has no wildcard, and so is a channel's full name.

    With `bare_sources`, a pattern of one level matches sources, and stands for all their channels.
    """

    __slots__ = ("_levels", "exact", "source", "text")

    def __init__(self, text: object, *, bare_sources: bool = False) -> None:
        self.text = pattern_text(text)
        expands = bare_sources and self.text not in _ANY_LEVELS
        self._levels = (with_channels(self.text) if expands else self.text).split("/")
        self.exact = not any(map(_is_wild, self._levels))
        # The only source that it can match, or None if its first level has a wildcard.
        self.source = None if _is_wild(self._levels[0]) else self._levels[0]

    @property
    def steps(self) -> int:
        """The worst-case work per character of a name: the pattern's length from its first star."""
        return len(re.sub(r"^.*?(\*|\.\.\.|$)", "*", "/".join(self._levels), count=1))

    def name_expression(self) -> str:
        """Return a regular expression that matches a channel's full name with `/` appended."""
        segments = [""]
        for level in self._levels:
            if level in _ANY_LEVELS:
                segments.append("")
            else:
                segments[-1] += _level_expression(level)
        return self._guard + _join_with_wildcard(segments, _LEVELS) + r"\Z"

    def source_expression(self) -> str:
        """Return a regular expression for the sources in which a channel could match.

        It is matched against the source's name with `/` appended.
        """
        if self._levels[0] in _ANY_LEVELS:
            return self._guard
        return self._guard + _level_expression(self._levels[0]) if self._levels[1:] else _NOTHING

    def within(self, source: str) -> list[str]:
        """Rewrite the pattern so that it names one source, whose channels it must be able to match.

        The patterns returned match the same channels in that source, and none in any other.
        """
        levels = ["**" if level in _ANY_LEVELS else level for level in self._levels]
        levels = [each for each, after in pairwise([*levels, ""]) if not each == after == "**"]
        rests = [levels[1:]]
        if levels[0] == "**":  # it may match no level, and then the next level matches the source
            next_matches = levels[2:] and re.match(_level_expression(levels[1]), f"{source}/")
            rests = [levels, levels[2:]] if next_matches else [levels]
        return ["/".join([source, *rest]) for rest in rests]

    @property
    def _guard(self) -> str:
        """A lookahead that keeps the server's own sources out, unless the pattern asks for them."""
        return "" if self.text.startswith("_") else "(?!_)"


class Selection:
    """The channels that a call asks for: those that match any of its names and patterns.

    `visible` limits it to some sources, such as those that the caller may read. A selection
    *reaches* a source if a channel of that source could match, whether or not one exists.
    `bare_sources` is as for `Pattern`.
    """

    def __init__(
        self,
        patterns: str | Iterable[str],
        visible: Callable[[str], bool] = lambda source: True,
        *,
        bare_sources: bool = True,
    ) -> None:
        several = isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes)
        texts = list(islice(patterns, MAX_PATTERNS + 1)) if several else [patterns]
        if not texts:
            raise InvalidArgument("no channel was named: give at least one name or pattern")
        if len(texts) > MAX_PATTERNS:
            raise InvalidArgument(f"a call takes at most {MAX_PATTERNS:,} names and patterns")
        parsed = (Pattern(text, bare_sources=bare_sources) for text in texts)
        self.patterns = list({each.text: each for each in parsed}.values())
        self.visible = visible
        ranked = list(enumerate(self.patterns))
        wild = [pattern for pattern in self.patterns if not pattern.exact]
        if (size := sum(len(pattern.text.encode()) for pattern in wild)) > MAX_WILDCARD_BYTES:
            raise InvalidArgument(
                f"the patterns with wildcards have {size:,} bytes together;"
                f" the limit for a call is {MAX_WILDCARD_BYTES:,}"
            )
        self.has_wildcards = bool(wild)
        # A pattern's rank is its index in `patterns`.
        self._exact = {pattern.text: rank for rank, pattern in ranked if pattern.exact}
        self._named: dict[str, list[str]] = {}  # the channels that are named exactly, by source
        for source, _, name in (text.partition("/") for text in self._exact if "/" in text):
            self._named.setdefault(source, []).append(name)
        self._steps = Counter[str | None]()  # `Pattern.steps`, summed by `Pattern.source`
        for pattern in wild:
            self._steps[pattern.source] += pattern.steps
        self._wild_ranks = [rank for rank, pattern in ranked if not pattern.exact]
        # Each expression ends in an empty group, so that `lastindex` tells which one matched.
        self._wild_name = _any_of(f"{each.name_expression()}()" for each in wild)
        self._wild_source = _any_of(each.source_expression() for each in wild)

    @property
    def texts(self) -> list[str]:
        return [pattern.text for pattern in self.patterns]

    def missing(self, sources: Container[str], channels: Container[str]) -> str | None:
        """Return the first source or channel that is named with no wildcard, and does not exist."""
        for pattern in self.patterns:
            if pattern.text == pattern.source and pattern.text not in sources:
                return pattern.text
            if pattern.exact and pattern.text not in channels:
                return pattern.text
        return None

    def reaches(self, source: str) -> bool:
        """Whether this source is visible, and some channel of it could match."""
        found = source in self._named or self._wild_source(f"{source}/")
        return bool(found) and self.visible(source)

    def within(self, source: str) -> list[str]:
        """Return patterns that match what the selection does in this source, and nothing else."""
        found = [f"{source}/{name}" for name in self._named.get(source, ())]
        for rank in self._wild_ranks:
            if re.match(self.patterns[rank].source_expression(), f"{source}/"):
                found += self.patterns[rank].within(source)
        return [f"{source}/**"] if f"{source}/**" in found else list(dict.fromkeys(found))

    def narrowed(self, sources: Collection[str]) -> "Selection":
        """Return the same selection, limited to these sources."""
        return Selection(self.texts, lambda source: source in sources and self.visible(source))

    def candidates(self, source: str, names: Collection[str]) -> Collection[str]:
        """Return the channel names of a reached source that need to be tried against patterns."""
        if self._wild_source(f"{source}/"):
            return names
        return [name for name in self._named[source] if name in names]

    def steps(self, source: str, names: Collection[str]) -> int:
        """Return an upper bound on the work of matching the wildcards against these names."""
        each = self._steps[source] + self._steps[None]
        return each and each * (sum(map(len, names)) + len(names) * len(source))

    def check_cost(self, channels: Mapping[str, Collection[str]]) -> None:
        """Raise `InvalidArgument` if matching these channels, by source, could take too long."""
        steps = self._steps[None] * sum(map(len, channels))
        _check_steps(steps)  # even finding the sources that it reaches is too much
        reached = filter(self.reaches, channels)
        _check_steps(steps + sum(self.steps(source, channels[source]) for source in reached))

    def ranks(self, source: str, names: Collection[str]) -> dict[str, int]:
        """Map each matching name of a reached source to the index of its first matching pattern."""
        _check_steps(self.steps(source, names))
        ranked = ((name, self._rank(f"{source}/{name}")) for name in self.candidates(source, names))
        return {name: rank for name, rank in ranked if rank is not None}

    def _rank(self, name: str) -> int | None:
        rank = self._exact.get(name)
        if found := self._wild_name(f"{name}/"):
            wild = self._wild_ranks[(found.lastindex or 1) - 1]
            return wild if rank is None else min(rank, wild)
        return rank


def _check_steps(steps: int) -> None:
    if steps > MAX_STEPS:
        raise InvalidArgument(
            f"matching these patterns against so many names could pass {MAX_STEPS:,} steps:"
            " use fewer or shorter patterns, or spell out their sources"
        )


def _is_wild(level: str) -> bool:
    return "*" in level or "?" in level or level == "..."


def _level_expression(level: str) -> str:
    """Return a regular expression for one level of a pattern, with the `/` that follows it."""
    segments = ["[^/]".join(map(re.escape, each.split("?"))) for each in level.split("*")]
    return f"(?>{_join_with_wildcard(segments, '[^/]*')}/)"


def _join_with_wildcard(segments: list[str], between: str) -> str:
    """Join expressions with the wildcard `between`, so that only the last wildcard backtracks.

    The first segment must match at the start and the last at the end. Each other segment takes its
    earliest match and keeps it, which can never rule out a match of the whole.
    """
    if len(segments) == 1:
        return segments[0]
    middle = "".join(f"(?>{between}?{segment})" for segment in segments[1:-1] if segment)
    return segments[0] + middle + between + segments[-1]


def _any_of(expressions: Iterable[str]) -> Callable[[str], re.Match[str] | None]:
    return re.compile("|".join(f"(?:{each})" for each in expressions) or _NOTHING).match
