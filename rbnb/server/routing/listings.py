"""Listings from several servers as one, in the order of their names."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from google.protobuf.message import Message

from rbnb.model.errors import Error
from rbnb.server.routing.peer import PATIENCE_SECONDS, Peer
from rbnb.server.routing.subcalls import Leg
from rbnb.server.rpc.call import Call
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import replies_of


async def sources(call: Call, request: Message, legs: list[Leg]) -> None:
    found = await _gathered("ListSources", legs, lambda leg: leg.own(request))
    for prefix, info in found:
        info.name = prefix + info.name
    for _, info in sorted(found, key=lambda each: each[1].name):
        await call.send(info)


async def channels(call: Call, request: Message, legs: list[Leg]) -> None:
    found = await _gathered("ListChannels", legs, lambda leg: leg.own(request))
    for prefix, info in found:
        info.channel.name = prefix + info.channel.name
    for _, info in sorted(found, key=lambda each: each[1].channel.name):
        await call.send(info)


async def services(call: Call, request: Message, legs: list[Leg]) -> None:
    def own(leg: Leg) -> Message:
        return pb.ListServicesRequest(patterns=[each.removesuffix("/*") for each in leg.patterns])

    merged: dict[str, pb.ServiceInfo] = {}
    for prefix, info in await _gathered("ListServices", legs, own):
        info.offer.context = context = prefix + info.offer.context
        for worker in info.workers:
            worker.address = prefix + worker.address
        if (known := merged.setdefault(context, info)) is not info:  # on two servers of a cluster
            known.workers.extend(info.workers)
            known.waiting += info.waiting
            known.offer.computes |= info.offer.computes
            known.offer.takes_calls |= info.offer.takes_calls
    for context in sorted(merged):
        await call.send(merged[context])


async def _gathered(
    method: str, legs: list[Leg], own: Callable[[Leg], Message]
) -> list[tuple[str, Any]]:
    """A wildcard passes over a peer that is down. The status tells of those."""
    found: list[tuple[str, Any]] = []

    async def ask(leg: Leg) -> None:
        found.extend([(leg.prefix, each) for each in await replies_of(leg.link, method, own(leg))])

    async def try_asking(leg: Leg) -> None:
        if not (isinstance(leg.link, Peer) and leg.link.outage):
            with suppress(Error, TimeoutError):
                await asyncio.wait_for(ask(leg), 2 * PATIENCE_SECONDS)

    await until_all(*(ask(leg) if leg.named else try_asking(leg) for leg in legs))
    return found
