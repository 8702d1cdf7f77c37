"""Messages to workers on other servers. As here, none is ever sent twice."""

import asyncio

from rbnb.server.routing.subcalls import Leg
from rbnb.server.rpc.call import Call
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import next_reply


async def call_one(leg: Leg, request: pb.CallRequest, target: str) -> pb.CallReply:
    async with leg.link.call("Call", _own(leg, request, target)) as exchange:
        return _renamed(leg, await next_reply(exchange))


async def call_all(call: Call, legs: list[Leg], request: pb.CallRequest, context: str) -> None:
    turn, absences = asyncio.Lock(), list[pb.CallReply]()

    async def relay(leg: Leg) -> None:
        async with leg.link.call("CallAll", _own(leg, request, context)) as exchange:
            async for data in exchange:
                if (reply := _renamed(leg, data)).worker:
                    async with turn:
                        await call.send(reply)
                else:
                    absences.append(reply)

    await until_all(*map(relay, legs))
    if len(absences) == len(legs):
        await call.send(absences[0])


def _own(leg: Leg, request: pb.CallRequest, target: str) -> pb.CallRequest:
    request.context = target.removeprefix(leg.prefix)
    return request


def _renamed(leg: Leg, data: bytes) -> pb.CallReply:
    reply = pb.CallReply.FromString(data)
    reply.worker = reply.worker and leg.prefix + reply.worker
    return reply
