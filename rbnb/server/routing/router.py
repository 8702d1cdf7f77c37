"""Decides which servers a call concerns, and splits it into a subcall for each.

Only a name with a `:` in its first level leads to another server.
"""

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
    """The part of a call that one server answers."""

    link: Link
    prefix: str = ""  # what that server's names start with here, such as "field:"
    # The patterns in that server's names, each with its index among the whole call's patterns.
    patterns: dict[str, int] = field(default_factory=dict)
    named: bool = True  # false if only a wildcard has reached that server

    def narrowed(self, request: M) -> M:
        """Return a copy of the request that has only this subcall's patterns."""
        copy = type(request)()
        copy.CopyFrom(request)
        copy.patterns[:] = self.patterns  # type: ignore[attr-defined]
        return copy

    def rank(self, name: str) -> int:
        """Return the index of the call's first pattern that matches a channel of that server."""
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
    """Finds the servers that a call needs, among this server's routes. A cluster extends it.

    `here` returns a link to this server itself, with a given call's rights.
    """

    def __init__(self, peers: list[Peer], here: Callable[[ServerCall], Link]) -> None:
        self.peers = {peer.name: peer for peer in peers}
        self._here = here

    async def split(self, method: str, call: ServerCall, selection: Selection) -> list[Subcall]:
        """Return the subcalls of a read or a listing, or none if this server answers it alone."""
        if not self.peers:
            return []
        subcalls: dict[str, Subcall] = {}
        for rank, pattern in enumerate(selection.patterns):
            name, _, rest = pattern.text.partition(":")
            if not (peers := self._peers_of(pattern, selection)):
                subcalls.setdefault("", Subcall(self._here(call))).patterns[pattern.text] = rank
            for peer in peers:
                prefix = f"{peer.name}:"
                subcall = subcalls.setdefault(prefix, Subcall(peer, prefix, named=False))
                subcall.patterns.setdefault(rest, rank)
                subcall.named |= name == peer.name
        return [*subcalls.values()] if subcalls.keys() - {""} else []

    async def callee(self, call: ServerCall, target: str) -> Subcall | None:
        """Return the subcall that reaches a context or a worker, or None if it is local."""
        name, colon, _ = target.partition(":")
        return Subcall(self.peers[name], f"{name}:") if colon and name in self.peers else None

    async def callees(self, call: ServerCall, context: str) -> list[Subcall]:
        """Return the subcalls that reach all workers of a context, or none if all are local."""
        return [subcall] if (subcall := await Router.callee(self, call, context)) else []

    async def sinks_elsewhere(self, sources: list[str]) -> dict[str, int]:
        """Count, for each of these rings, its streams on the other servers of a cluster."""
        return {}

    async def refresh(self, source: str) -> None:
        """Bring the store's state of a ring up to date. On a single server it always is."""

    def keeping_current(
        self, method: str, call: ServerCall, first: Any, subject: str | Selection
    ) -> AbstractAsyncContextManager[object]:
        """Return a context that keeps a call's rings up to date. Only a cluster needs one."""
        return nullcontext()

    def _peers_of(self, pattern: Pattern, selection: Selection) -> list[Peer]:
        """Return the peers that the `ROUTE:` part of a pattern matches and the caller may see."""
        name, colon, source = source_of(pattern.text).partition(":")
        if not (name and colon and source):
            return []
        matches = Selection(f"{name}/*").reaches
        return [
            peer
            for peer in self.peers.values()
            if matches(peer.name) and selection.visible(f"{peer.name}:{source}")
        ]
