"""Merges the listings of several servers into one, sorted by name."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from google.protobuf.message import Message

from rbnb.model.errors import Error
from rbnb.server.routing.peer import PROBE_TIMEOUT_SECONDS, Peer
from rbnb.server.routing.router import Subcall
from rbnb.server.rpc.call import ServerCall
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import replies_of


async def sources(call: ServerCall, request: Message, subcalls: list[Subcall]) -> None:
    found = await _gathered("ListSources", subcalls, lambda subcall: subcall.narrowed(request))
    for prefix, info in found:
        info.name = prefix + info.name
    for _, info in sorted(found, key=lambda each: each[1].name):
        await call.send(info)


async def channels(call: ServerCall, request: Message, subcalls: list[Subcall]) -> None:
    found = await _gathered("ListChannels", subcalls, lambda subcall: subcall.narrowed(request))
    for prefix, info in found:
        info.channel.name = prefix + info.channel.name
    for _, info in sorted(found, key=lambda each: each[1].channel.name):
        await call.send(info)


async def hidden(call: ServerCall, request: Message, subcalls: list[Subcall]) -> None:
    found = await _gathered("ListHidden", subcalls, lambda subcall: subcall.narrowed(request))
    for prefix, span in found:
        span.source = prefix + span.source
    for _, span in sorted(found, key=lambda each: (each[1].source, each[1].number)):
        await call.send(span)


async def services(call: ServerCall, request: Message, subcalls: list[Subcall]) -> None:
    """Merge the servers' plugins. A context that several serve gets one entry with all workers."""

    def request_for(subcall: Subcall) -> Message:
        contexts = [each.removesuffix("/*") for each in subcall.patterns]
        return pb.ListServicesRequest(patterns=contexts)

    merged: dict[str, pb.ServiceInfo] = {}
    for prefix, info in await _gathered("ListServices", subcalls, request_for):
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
    method: str, subcalls: list[Subcall], request_for: Callable[[Subcall], Message]
) -> list[tuple[str, Any]]:
    """Ask every server, and return each reply with its server's prefix.

    A peer that only a wildcard reaches is skipped if it is down or slow. The status reports those
    that are down.
    """
    found: list[tuple[str, Any]] = []

    async def ask(subcall: Subcall) -> None:
        replies = await replies_of(subcall.link, method, request_for(subcall))
        found.extend((subcall.prefix, reply) for reply in replies)

    async def try_asking(subcall: Subcall) -> None:
        if not (isinstance(subcall.link, Peer) and subcall.link.outage):
            with suppress(Error, TimeoutError):
                await asyncio.wait_for(ask(subcall), 2 * PROBE_TIMEOUT_SECONDS)

    await until_all(*(ask(each) if each.named else try_asking(each) for each in subcalls))
    return found
