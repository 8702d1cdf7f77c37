"""Renames copies after their origin's rings, before a round opens any of them.

That must come first, since a new ring may have taken a renamed one's name. Its copy would otherwise
go on in the renamed ring's.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rbnb.config.mirror_spec import MirrorSpec
from rbnb.mirror.copy import mark_for
from rbnb.model.errors import Denied, InvalidArgument
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import Link, replies_of

_CALLS_AT_ONCE = 8


class _Stuck(NamedTuple):
    """A copy that could not be given its ring's name."""

    info: pb.SourceInfo
    found: str  # the name that it has
    refusal: str


class CopyMover:
    """Finds the copies of some rings at the destination, and gives each its ring's present name."""

    def __init__(self, spec: MirrorSpec, destination: Link) -> None:
        self.copied: set[str] = set()  # the origin's sources that have a copy of their name
        self._spec = spec
        self._destination = destination
        self._stuck: dict[str, _Stuck] = {}  # by the name that each is to get

    @property
    def warnings(self) -> set[str]:
        return {
            f"ring {info.name!r} was renamed at the origin, but its copy {found!r} stays as it is,"
            f" and the ring is copied anew: {refusal}"
            for info, found, refusal in self._stuck.values()
        }

    async def run(self, rings: Iterable[pb.SourceInfo]) -> None:
        async def work() -> None:
            for info in waiting:
                await self._move_home(info)

        waiting = iter(rings)
        await until_all(*(work() for _ in range(_CALLS_AT_ONCE)))
        for name in [*self._stuck]:  # one copy may have had to wait for another to leave its name
            await self._fill(name)
        for name in [*self._stuck]:
            if name in self._stuck and self._stuck[name].found in self._stuck:
                await self._step_aside(self._stuck[name])

    async def _move_home(self, info: pb.SourceInfo) -> str:
        """Try to give a copy its ring's name. Return the name that this has freed, if any."""
        name = self._spec.prefix + info.name
        reply = await self._move(
            info, name, [self._spec.prefix + each for each in info.former_names]
        )
        self._stuck.pop(name, None)
        if reply.refusal:
            self._stuck[name] = _Stuck(info, reply.found, reply.refusal)
            return ""
        if reply.found:
            self.copied.add(info.name)
        return reply.found

    async def _fill(self, name: str) -> None:
        """Move the copy that waits for this name, then the one that waits for its, and so on."""
        while name in self._stuck:
            name = await self._move_home(self._stuck[name].info)

    async def _step_aside(self, stuck: _Stuck) -> None:
        """Free a copy's name for another, as is needed when two rings have swapped theirs.

        It goes to another of its ring's former names, where it is found again after a crash.
        """
        info, found, refusal = stuck
        for name in {self._spec.prefix + each for each in info.former_names} - {found}:
            reply = await self._move(info, name, [found])
            if reply.found == found and not reply.refusal:
                self._stuck[self._spec.prefix + info.name] = _Stuck(info, name, refusal)
                return await self._fill(found)

    async def _move(
        self, info: pb.SourceInfo, name: str, former_names: Sequence[str]
    ) -> pb.MoveCopyReply:
        request = pb.MoveCopyRequest(
            source=name,
            former_names=former_names,
            mirror=mark_for(info, self._spec),
            append=self._spec.append,
        )
        try:
            reply: pb.MoveCopyReply = (await replies_of(self._destination, "MoveCopy", request))[0]
        except (Denied, InvalidArgument):  # opening the copy will report this
            return pb.MoveCopyReply()
        return reply
