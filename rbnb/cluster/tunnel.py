"""Calls from one server of a cluster to another.

They go through NATS, so the servers need no network path to each other. A call has one request and
any number of replies. The caller asks for each part of each reply, so nothing queues, and a lost
message ends the call.

The calling server states its client's rights, and is believed. Anyone who can send such a call
through NATS can already read and write all of the cluster's data there.
"""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any

import grpc
from google.protobuf.message import Message

from rbnb.cluster.jetstream import Spawn
from rbnb.cluster.members import Members
from rbnb.model.errors import Error, Unavailable, Unreachable
from rbnb.model.rights import Caller
from rbnb.server.bus.scheduler import Requester
from rbnb.server.rpc.call import ServerCall
from rbnb.server.rpc.in_process import Dispatcher, LocalCall, LocalClient
from rbnb.wire.links import Exchange
from rbnb.wire.transport import error_of_status, to_status

_POLL_SECONDS = 1.0  # how long the serving side waits for a reply before it answers `_WAIT`
_ANSWER_SECONDS = 10.0  # how long the caller waits for any answer
_ABANDONED_SECONDS = 30.0  # a call is ended if its caller is silent for this long

# The first byte of each answer: a part of a reply, the last part of a reply, nothing yet, the end
# of the call, or its error.
_MORE, _LAST, _WAIT, _END, _FAILED = b"m", b"l", b"w", b"e", b"x"


class RelayedCall(ServerCall):
    """This server's part of a call that has been split among the cluster. It is not split again."""

    only: Collection[str] | None = None  # the sources that it is limited to
    depth = 0  # how many plugins on other servers wait for it

    @property
    def requester(self) -> Requester:
        requester = super().requester
        return requester if self.work_item else requester._replace(depth=self.depth)


class RelayClient(LocalClient):
    """Makes `RelayedCall`s, and gives each its `only` and its `depth`."""

    call_type = RelayedCall
    only: Collection[str] | None = None
    depth = 0

    def new_call(self, method: str, context: LocalCall, scale: float) -> ServerCall:
        call = super().new_call(method, context, scale)
        assert isinstance(call, RelayedCall)
        call.only, call.depth = self.only, self.depth
        return call


class Tunnel:
    """A `Link` to another server, for one client's call. `only` limits it to these sources."""

    def __init__(
        self,
        tunnels: "TunnelServer",
        member: str,
        call: ServerCall,
        only: Collection[str] | None = None,
    ) -> None:
        self._tunnels = tunnels
        self._member = member
        self._call_fields = {
            "name": call.caller.name,
            "rights": call.caller.rights,
            "peer": call.requester.peer,
            "settles": call.settles,
            "depth": call.requester.depth + bool(call.work_item),
            "only": None if only is None else [*only],
        }

    @asynccontextmanager
    async def call(self, method: str, first: Message) -> AsyncIterator[Exchange]:
        tunnel_call = _TunnelCall(self._tunnels, self._member)
        fields = json.dumps(self._call_fields | {"method": method}).encode()
        keeping_alive = asyncio.create_task(tunnel_call.keep_alive())
        try:
            await tunnel_call.put(fields + b"\n" + first.SerializeToString())
            yield tunnel_call
        finally:
            keeping_alive.cancel()
            if not tunnel_call.ended:
                self._tunnels.spawn(tunnel_call.request("close"))


class _TunnelCall:
    """The caller's side of one call."""

    def __init__(self, tunnels: "TunnelServer", member: str) -> None:
        self.ended = False
        self._tunnels = tunnels
        self._member = member
        self._id = secrets.token_hex(8)

    async def request(self, op: str, body: bytes = b"") -> bytes:
        head = {"op": op, "call": self._id}
        return await self._tunnels.members.request(self._member, head, body, _ANSWER_SECONDS)

    async def put(self, request: bytes) -> None:
        """Send all parts of the request but the last, which goes with the first read."""
        size = self._tunnels.part_bytes
        *pieces, self._rest = (request[at : at + size] for at in range(0, len(request), size))
        for piece in pieces:
            await self.request("put", piece)

    async def keep_alive(self) -> None:
        """Keep the call alive while this server's own client is slow to read."""
        with suppress(Unreachable):
            while True:
                await asyncio.sleep(_ABANDONED_SECONDS / 4)
                await self.request("put")

    def send(self, message: Message | bytes) -> None:
        raise Error("a call to another server of the cluster has only one request")

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        pieces = []
        while not self.ended:
            rest, self._rest = self._rest, b""
            answer = await self.request("start" if rest else "next", rest)
            kind, body = answer[:1], answer[1:]
            self.ended = kind in (_END, _FAILED)
            if kind == _FAILED:
                code, text, trailers = json.loads(body)
                error = error_of_status(grpc.StatusCode[code], text, dict(trailers))
                raise error or Unreachable(text)
            pieces.append(body)
            if kind == _LAST:
                return b"".join(pieces)
        raise StopAsyncIteration


class _ServedCall:
    """The serving side of one call."""

    def __init__(self) -> None:
        self.request = bytearray()
        self.answers = asyncio.Queue[bytes](1)
        self.asked = monotonic()  # when the caller was last heard
        self.task: asyncio.Task[None] | None = None


class TunnelServer:
    """Serves the calls that other servers make to this one."""

    def __init__(
        self, members: Members, part_bytes: int, service: Dispatcher, spawn: Spawn
    ) -> None:
        self.members = members
        self.part_bytes = part_bytes
        self.spawn = spawn
        self.service = service
        self._calls: dict[str, _ServedCall] = {}
        ops = {"put": self._put, "start": self._start, "next": self._next, "close": self._close}
        members.handlers |= ops

    async def run(self) -> None:
        """End the calls whose callers have fallen silent."""
        while True:
            await asyncio.sleep(_ABANDONED_SECONDS / 4)
            for key, served in [*self._calls.items()]:
                if monotonic() > served.asked + _ABANDONED_SECONDS:
                    self._drop(key)

    async def _put(self, head: dict[str, Any], body: bytes) -> bytes:
        if body:  # an empty one only keeps a call alive
            self._calls.setdefault(head["call"], _ServedCall())
        if served := self._calls.get(head["call"]):
            served.request += body
            served.asked = monotonic()
        return _WAIT

    async def _start(self, head: dict[str, Any], body: bytes) -> bytes:
        await self._put(head, body)
        served = self._calls[head["call"]]
        served.task = self.spawn(self._serve(served))
        return await self._next(head, b"")

    async def _next(self, head: dict[str, Any], body: bytes) -> bytes:
        if not (served := self._calls.get(head["call"])):
            return _failure(Unavailable("another server of the cluster has given the call up"))
        served.asked = monotonic()
        try:
            async with asyncio.timeout(_POLL_SECONDS):
                answer = await served.answers.get()
        except TimeoutError:
            return _WAIT
        if answer[:1] in (_END, _FAILED):
            self._drop(head["call"])
        return answer

    async def _close(self, head: dict[str, Any], body: bytes) -> bytes:
        self._drop(head["call"])
        return _END

    def _drop(self, key: str) -> None:
        if (served := self._calls.pop(key, None)) and served.task:
            served.task.cancel()

    async def _serve(self, served: _ServedCall) -> None:
        """Run a call on this server, and queue its replies in parts that fit a NATS message."""
        text, _, request = bytes(served.request).partition(b"\n")
        served.request.clear()
        fields, size = json.loads(text), self.part_bytes
        client = RelayClient(self.service, Caller(fields["name"], fields["rights"]), fields["peer"])
        client.settles, client.depth = fields["settles"], fields["depth"]
        client.only = None if fields["only"] is None else frozenset(fields["only"])
        try:
            async with LocalCall(client, fields["method"], request) as call:
                async for reply in call:
                    for at in range(0, len(reply) or 1, size):
                        kind = _MORE if at + size < len(reply) else _LAST
                        await served.answers.put(kind + reply[at : at + size])
            await served.answers.put(_END)
        except Error as error:
            await served.answers.put(_failure(error))


def _failure(error: Error) -> bytes:
    code, text, trailers = to_status(error)
    return _FAILED + json.dumps([code.name, text, trailers]).encode()
