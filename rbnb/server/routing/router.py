"""Which servers a call concerns. Only a name with a `:` in its first level leaves this one."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from rbnb.model.names import source_of
from rbnb.model.patterns import Pattern, Selection
from rbnb.server.routing.peer import Peer
from rbnb.server.routing.subcalls import Leg
from rbnb.server.rpc.call import Call
from rbnb.wire.links import Link


class Router:
    """`here` gives a link to this server, with a call's own rights."""

    def __init__(self, peers: list[Peer], here: Callable[[Call], Link]) -> None:
        self.peers = {peer.name: peer for peer in peers}
        self._here = here

    async def split(self, method: str, call: Call, selection: Selection) -> list[Leg]:
        """For a read or a listing. None, if it is all this server's own."""
        if not self.peers:
            return []
        legs: dict[str, Leg] = {}
        for rank, pattern in enumerate(selection.patterns):
            name, _, rest = pattern.text.partition(":")
            if not (peers := self._peers_of(pattern, selection)):
                legs.setdefault("", Leg(self._here(call))).patterns[pattern.text] = rank
            for peer in peers:
                leg = legs.setdefault(peer.name, Leg(peer, f"{peer.name}:", named=False))
                leg.patterns.setdefault(rest, rank)
                leg.named |= name == peer.name
        return [*legs.values()] if legs.keys() - {""} else []

    async def callee(self, call: Call, target: str) -> Leg | None:
        """Where a context or a worker is, if not here."""
        name, colon, _ = target.partition(":")
        return Leg(self.peers[name], f"{name}:") if colon and name in self.peers else None

    async def callees(self, call: Call, context: str) -> list[Leg]:
        """Where all the workers of a context are. None, if only here."""
        return [leg] if (leg := await Router.callee(self, call, context)) else []

    async def sinks_elsewhere(self, sources: list[str]) -> dict[str, int]:
        """How many streams follow these rings of this server through others."""
        return {}

    async def refresh(self, source: str) -> None:
        """After this, the store has the present state of the ring."""

    def attending(
        self, method: str, call: Call, first: Any, subject: str | Selection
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
