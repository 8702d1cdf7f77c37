"""Forwards Call and CallAll to workers on other servers. No message is ever sent twice."""

import asyncio

from rbnb.server.routing.router import Subcall
from rbnb.server.rpc.call import ServerCall
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import next_reply


async def call_one(subcall: Subcall, request: pb.CallRequest, target: str) -> pb.CallReply:
    async with subcall.link.call("Call", _own(subcall, request, target)) as exchange:
        return _renamed(subcall, await next_reply(exchange))


async def call_all(
    call: ServerCall, subcalls: list[Subcall], request: pb.CallRequest, context: str
) -> None:
    """Relay every worker's reply. Report that there is no worker only if no server has one."""
    turn, absences = asyncio.Lock(), list[pb.CallReply]()

    async def relay(subcall: Subcall) -> None:
        async with subcall.link.call("CallAll", _own(subcall, request, context)) as exchange:
            async for data in exchange:
                if (reply := _renamed(subcall, data)).worker:
                    async with turn:
                        await call.send(reply)
                else:
                    absences.append(reply)

    await until_all(*map(relay, subcalls))
    if len(absences) == len(subcalls):
        await call.send(absences[0])


def _own(subcall: Subcall, request: pb.CallRequest, target: str) -> pb.CallRequest:
    """Change the request's target to the name that it has on the subcall's server."""
    request.context = target.removeprefix(subcall.prefix)
    return request


def _renamed(subcall: Subcall, data: bytes) -> pb.CallReply:
    reply = pb.CallReply.FromString(data)
    reply.worker = reply.worker and subcall.prefix + reply.worker
    return reply
