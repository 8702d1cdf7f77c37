"""`Members`: the cluster's other servers, what they serve, and who writes through them.

They find each other by heartbeats. None of this is stored, and no frame's safety depends on it. A
server that does not answer is left out.
"""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple, NoReturn, TypeAlias

from nats.aio.msg import Msg

from rbnb.cluster.jetstream import JetStream
from rbnb.model.errors import Unreachable

HEARTBEAT_SECONDS = 1.0
_SILENT_SECONDS = 5.0  # a server that sends no heartbeat for this long counts as gone
_POLL_SECONDS = 2.0
_NAMES_AT_ONCE = 300  # so that their answer fits in a message

Handler: TypeAlias = Callable[[dict[str, Any], bytes], Awaitable[bytes]]


class ReplicaStatus(NamedTuple):
    """What one server says of its replica of a ring, and of that ring's clients there."""

    position: int  # in the ring's log
    end: int  # the number of the ring's next frame
    sinks: int
    session: str = ""  # the writer that has a lease on that server
    peer: str = ""  # the writer's address, while it is connected
    silent: float = 0  # seconds since the writer's last message


@dataclass(slots=True)
class MemberInfo:
    """The contexts of another server's plugins, and when it was last heard."""

    computes: Collection[str]
    takes_calls: Collection[str]
    heard: float


class Members:
    """Exchanges heartbeats and requests with the other servers.

    `own` returns this server's contexts that compute channels, and those that take calls.
    """

    def __init__(
        self,
        nats: JetStream,
        own: Callable[[], tuple[list[str], list[str]]],
        replica_status: Callable[[str], ReplicaStatus | None],
    ) -> None:
        self.id = secrets.token_hex(4)  # this server's id, shared with its plugin registry
        self.handlers: dict[str, Handler] = {"roll": self._answer_poll}
        self.changed = asyncio.Event()  # set it to send a heartbeat at once
        self.present = asyncio.Event()  # set once this server has announced itself
        self._nats = nats
        self._own = own
        self.replica_status = replica_status
        self._others: dict[str, MemberInfo] = {}
        self._answering: set[asyncio.Task[None]] = set()

    @property
    def others(self) -> Mapping[str, MemberInfo]:
        """The other servers that have been heard lately, by id."""
        lately = monotonic() - _SILENT_SECONDS
        self._others = {key: each for key, each in self._others.items() if each.heard > lately}
        return self._others

    async def run(self) -> NoReturn:
        """Send heartbeats and answer the other servers' requests, until cancelled."""
        nats, heartbeats = self._nats, f"{self._nats.name}.members"
        async with (
            nats.listening(heartbeats, self._on_heartbeat),
            nats.listening(self._subject(self.id), self._answer),
        ):
            try:
                with suppress(Unreachable):  # the others answer a newcomer with their heartbeats
                    await nats.request(heartbeats, self._heartbeat(), HEARTBEAT_SECONDS)
                self.present.set()
                while True:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.changed.wait(), HEARTBEAT_SECONDS)
                    self.changed.clear()
                    await nats.publish(heartbeats, self._heartbeat())
            finally:
                for task in self._answering:
                    task.cancel()

    async def request(
        self, member: str, head: dict[str, Any], body: bytes, seconds: float
    ) -> bytes:
        """Ask another server, whose handler for `head["op"]` gives the answer."""
        data = b"".join([json.dumps(head).encode(), b"\n", body])
        try:
            return await self._nats.request(self._subject(member), data, seconds)
        except Unreachable:
            self._others.pop(member, None)  # until its next heartbeat
            raise Unreachable("another server of the cluster has stopped answering") from None

    async def poll(self, names: Collection[str] = ()) -> dict[str, dict[str, ReplicaStatus]]:
        """Ask all other servers about their plugins, and about their replicas of these rings.

        The plugins are noted in `others`. The replicas are returned, by ring and then by server.
        """
        replicas: dict[str, dict[str, ReplicaStatus]] = {name: {} for name in names}
        listed = [*names]

        async def request(member: str) -> None:
            with suppress(Unreachable):
                for at in range(0, len(listed) or 1, _NAMES_AT_ONCE):
                    head = {"op": "roll", "names": listed[at : at + _NAMES_AT_ONCE]}
                    answer = json.loads(await self.request(member, head, b"", _POLL_SECONDS))
                    self._note(answer)
                    for name, replica in answer["copies"].items():
                        replicas[name][member] = ReplicaStatus(*replica)

        await asyncio.gather(*map(request, self.others))
        return replicas

    def _subject(self, member: str) -> str:
        return f"{self._nats.name}.member.{member}"

    def _heartbeat(self, **more: object) -> bytes:
        computes, takes_calls = self._own()
        heartbeat = {"id": self.id, "computes": computes, "takes_calls": takes_calls}
        return json.dumps(heartbeat | more).encode()

    def _note(self, heartbeat: dict[str, Any]) -> None:
        contexts = frozenset(heartbeat["computes"]), frozenset(heartbeat["takes_calls"])
        self._others[heartbeat["id"]] = MemberInfo(*contexts, monotonic())

    async def _on_heartbeat(self, message: Msg) -> None:
        self._note(json.loads(message.data))
        if message.reply:
            await self._nats.publish(message.subject, self._heartbeat())
            await self._nats.publish(message.reply, b"here")

    async def _answer(self, message: Msg) -> None:
        async def answer() -> None:
            text, _, body = message.data.partition(b"\n")
            head = json.loads(text)
            data = await self.handlers[head["op"]](head, body)
            await self._nats.publish(message.reply, data)

        # The set stays small, since each call of another server asks one thing at a time.
        self._answering.add(task := asyncio.create_task(answer()))
        task.add_done_callback(self._answering.discard)

    async def _answer_poll(self, head: dict[str, Any], body: bytes) -> bytes:
        return self._heartbeat(
            copies={name: each for name in head["names"] if (each := self.replica_status(name))}
        )
