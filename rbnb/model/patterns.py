"""Patterns, and the channels that several of them select.

A pattern becomes a regular expression in which every choice but the last is final, so a match
takes time bounded by the product of the two lengths.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice, pairwise

from rbnb.model.errors import InvalidArgument
from rbnb.model.names import pattern_text

MAX_PATTERNS = 20_000
MAX_WILDCARD_BYTES = 8 << 10
# At worst a few seconds. It allows `**` on the most and the longest names that a server can have.
MAX_STEPS = 500_000_000

_ANY_LEVELS = ("**", "...")
_LEVELS = "(?:[^/]*+/)*"
_NOTHING = "(?!)"


class Pattern:
    __slots__ = ("_levels", "exact", "source", "text")

    def __init__(self, text: object) -> None:
        self.text = pattern_text(text)
        self._levels = self.text.split("/")
        self.exact = not any(map(_is_wild, self._levels))
        # The one source that it can reach, if it spells that out.
        self.source = None if _is_wild(self._levels[0]) else self._levels[0]

    @property
    def steps(self) -> int:
        """For each character of a name, at worst. All that follows a star is tried at each."""
        return len(re.sub(r"^.*?(\*|\.\.\.|$)", "*", self.text, count=1))

    def name_expression(self) -> str:
        """Matches a full channel name with a `/` added."""
        stretches = [""]
        for level in self._levels:
            if level in _ANY_LEVELS:
                stretches.append("")
            else:
                stretches[-1] += _level_expression(level)
        return self._guard + _in_turn(stretches, _LEVELS) + r"\Z"

    def source_expression(self) -> str:
        """Matches a source's name with a `/` added, if some channel of that source could match."""
        if self._levels[0] in _ANY_LEVELS:
            return self._guard
        return self._guard + _level_expression(self._levels[0]) if self._levels[1:] else _NOTHING

    def within(self, source: str) -> list[str]:
        """Patterns that match what this one does in a source that it reaches, and nothing else."""
        levels = ["**" if level in _ANY_LEVELS else level for level in self._levels]
        levels = [each for each, after in pairwise([*levels, ""]) if not each == after == "**"]
        rests = [levels[1:]]
        if levels[0] == "**":  # it may stand for no level, so that the next is the source's
            next_matches = levels[2:] and re.match(_level_expression(levels[1]), f"{source}/")
            rests = [levels, levels[2:]] if next_matches else [levels]
        return ["/".join([source, *rest]) for rest in rests]

    @property
    def _guard(self) -> str:
        return "" if self.text.startswith("_") else "(?!_)"


class Selection:
    """The channels that any of several patterns matches, in the sources that are `visible`."""

    def __init__(
        self, patterns: str | Iterable[str], visible: Callable[[str], bool] = lambda source: True
    ) -> None:
        several = isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes)
        texts = list(islice(patterns, MAX_PATTERNS + 1)) if several else [patterns]
        if not texts:
            raise InvalidArgument("no channel was named: give at least one name or pattern")
        if len(texts) > MAX_PATTERNS:
            raise InvalidArgument(f"a call takes at most {MAX_PATTERNS:,} names and patterns")
        self.patterns = list({each.text: each for each in map(Pattern, texts)}.values())
        self.visible = visible
        ranked = list(enumerate(self.patterns))
        wild = [pattern for pattern in self.patterns if not pattern.exact]
        if (size := sum(len(pattern.text.encode()) for pattern in wild)) > MAX_WILDCARD_BYTES:
            raise InvalidArgument(
                f"the patterns with wildcards have {size:,} bytes together;"
                f" the limit for a call is {MAX_WILDCARD_BYTES:,}"
            )
        self.has_wildcards = bool(wild)
        self._exact = {pattern.text: rank for rank, pattern in ranked if pattern.exact}
        self._named: dict[str, list[str]] = {}
        for source, _, name in (text.partition("/") for text in self._exact if "/" in text):
            self._named.setdefault(source, []).append(name)
        self._steps = Counter[str | None]()
        for pattern in wild:
            self._steps[pattern.source] += pattern.steps
        self._wild_ranks = [rank for rank, pattern in ranked if not pattern.exact]
        self._wild_name = _any_of(f"{each.name_expression()}()" for each in wild)
        self._wild_source = _any_of(each.source_expression() for each in wild)

    @property
    def texts(self) -> list[str]:
        return [pattern.text for pattern in self.patterns]

    def reaches(self, source: str) -> bool:
        """Whether some channel of this source could match."""
        found = source in self._named or self._wild_source(f"{source}/")
        return bool(found) and self.visible(source)

    def within(self, source: str) -> list[str]:
        """Patterns for just what it matches in this source."""
        found = [f"{source}/{name}" for name in self._named.get(source, ())]
        for rank in self._wild_ranks:
            if re.match(self.patterns[rank].source_expression(), f"{source}/"):
                found += self.patterns[rank].within(source)
        return [f"{source}/**"] if f"{source}/**" in found else list(dict.fromkeys(found))

    def narrowed(self, sources: Collection[str]) -> "Selection":
        return Selection(self.texts, lambda source: source in sources and self.visible(source))

    def candidates(self, source: str, names: Collection[str]) -> Collection[str]:
        """Of the names in a source that it reaches, those that are worth trying."""
        if self._wild_source(f"{source}/"):
            return names
        return [name for name in self._named[source] if name in names]

    def steps(self, source: str, names: Collection[str]) -> int:
        """At most how much work its wildcards are on these names of a source."""
        each = self._steps[source] + self._steps[None]
        return each and each * (sum(map(len, names)) + len(names) * len(source))

    def check_cost(self, channels: Mapping[str, Collection[str]]) -> None:
        """Refuse to be matched against these sources' channels, if that could take long."""
        steps = self._steps[None] * sum(map(len, channels))
        _check_steps(steps)  # even finding the sources that it reaches is too much
        reached = filter(self.reaches, channels)
        _check_steps(steps + sum(self.steps(source, channels[source]) for source in reached))

    def ranks(self, source: str, names: Collection[str]) -> dict[str, int]:
        """Those of a reached source's names that match, each with its first pattern's place."""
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
    stretches = ["[^/]".join(map(re.escape, each.split("?"))) for each in level.split("*")]
    return f"(?>{_in_turn(stretches, '[^/]*')}/)"


def _in_turn(stretches: list[str], between: str) -> str:
    """The first stretch at the start, the last at the end, and each other as early as it can be."""
    if len(stretches) == 1:
        return stretches[0]
    middle = "".join(f"(?>{between}?{stretch})" for stretch in stretches[1:-1] if stretch)
    return stretches[0] + middle + between + stretches[-1]


def _any_of(expressions: Iterable[str]) -> Callable[[str], re.Match[str] | None]:
    return re.compile("|".join(f"(?:{each})" for each in expressions) or _NOTHING).match
