"""Which servers a call concerns. Only a name with a `:` in its first level leaves this one."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from google.protobuf.message import Message

from rbnb.model.names import source_of
from rbnb.model.patterns import Pattern, Selection
from rbnb.server.routing.peer import Peer
from rbnb.server.rpc.call import ServerCall
from rbnb.wire.links import Link

M = TypeVar("M", bound=Message)


@dataclass
class Subcall:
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


class Router:
    """`here` gives a link to this server, with a call's own rights."""

    def __init__(self, peers: list[Peer], here: Callable[[ServerCall], Link]) -> None:
        self.peers = {peer.name: peer for peer in peers}
        self._here = here

    async def split(self, method: str, call: ServerCall, selection: Selection) -> list[Subcall]:
        """For a read or a listing. None, if it is all this server's own."""
        if not self.peers:
            return []
        subcalls: dict[str, Subcall] = {}
        for rank, pattern in enumerate(selection.patterns):
            name, _, rest = pattern.text.partition(":")
            if not (peers := self._peers_of(pattern, selection)):
                subcalls.setdefault("", Subcall(self._here(call))).patterns[pattern.text] = rank
            for peer in peers:
                subcall = subcalls.setdefault(
                    peer.name, Subcall(peer, f"{peer.name}:", named=False)
                )
                subcall.patterns.setdefault(rest, rank)
                subcall.named |= name == peer.name
        return [*subcalls.values()] if subcalls.keys() - {""} else []

    async def callee(self, call: ServerCall, target: str) -> Subcall | None:
        """Where a context or a worker is, if not here."""
        name, colon, _ = target.partition(":")
        return Subcall(self.peers[name], f"{name}:") if colon and name in self.peers else None

    async def callees(self, call: ServerCall, context: str) -> list[Subcall]:
        """Where all the workers of a context are. None, if only here."""
        return [subcall] if (subcall := await Router.callee(self, call, context)) else []

    async def sinks_elsewhere(self, sources: list[str]) -> dict[str, int]:
        """How many streams follow these rings of this server through others."""
        return {}

    async def refresh(self, source: str) -> None:
        """After this, the store has the present state of the ring."""

    def attending(
        self, method: str, call: ServerCall, first: Any, subject: str | Selection
    ) -> AbstractAsyncContextManager[object]:
        """Within this, the store has the present state of all rings that the call concerns."""
        return nullcontext()

    def _peers_of(self, pattern: Pattern, selection: Selection) -> list[Peer]:
        name, colon, source = source_of(pattern.text).partition(":")
        if not (name and colon and source):
            return []
        matches = Selection(f"{name}/*").reaches
        return [
            peer
            for peer in self.peers.values()
            if matches(peer.name) and selection.visible(f"{peer.name}:{source}")
        ]
