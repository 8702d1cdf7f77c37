"""The part of a call that one server answers."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from google.protobuf.message import Message

from rbnb.model.patterns import Selection
from rbnb.wire.links import Link

M = TypeVar("M", bound=Message)


@dataclass
class Leg:
    link: Link
    prefix: str = ""  # what its names start with here, such as "field:"
    # As that server knows them, each with the place of the call's pattern that it stands for.
    patterns: dict[str, int] = field(default_factory=dict)
    named: bool = True  # and not only reached by a wildcard

    def own(self, request: M) -> M:
        """The same request, for its patterns alone."""
        mine = type(request)()
        mine.CopyFrom(request)
        mine.patterns[:] = self.patterns  # type: ignore[attr-defined]
        return mine

    def rank(self, name: str) -> int:
        """The place of the call's first pattern that matches a channel, as that server names it."""
        (source, _, rest), selection = name.partition("/"), self._selection
        found = selection.ranks(source, [rest]) if selection.reaches(source) else {}
        return self._ranks[found.get(rest, 0)]

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self.patterns)

    @cached_property
    def _ranks(self) -> list[int]:
        return [*self.patterns.values()]
