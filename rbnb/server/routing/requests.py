"""Answers a Request or an Overview from several servers.

Each server applies the window to its own channels.
"""

import asyncio
from contextlib import AsyncExitStack
from operator import itemgetter

from rbnb.server.routing.router import Subcall
from rbnb.server.rpc.call import ServerCall
from rbnb.server.rpc.window_replies import MergeInput, Merger, send_merged
from rbnb.store import Piece
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_piece
from rbnb.wire.links import Exchange
from rbnb.wire.messages import decode_window, encode_window
from rbnb.wire.zero_copy import parse


async def request(call: ServerCall, message: pb.WindowRequest, subcalls: list[Subcall]) -> None:
    """Make a Request at each server, and merge their chunks by time."""
    message = await _resolve_aligned(message, subcalls)
    async with AsyncExitStack() as calls:
        answers = []
        for subcall in subcalls:
            opening = subcall.link.call("Request", subcall.narrowed(message))
            answers.append(_SubcallAnswer(subcall, await calls.enter_async_context(opening)))
        await until_all(*(answer.begin() for answer in answers))
        ranked = sorted((each for answer in answers for each in answer.channels), key=itemgetter(0))
        merger = Merger([MergeInput(answer.read) for answer in answers])
        await send_merged(call, [channel for _, channel in ranked], merger)


async def overview(call: ServerCall, message: pb.OverviewRequest, subcalls: list[Subcall]) -> None:
    """Make an Overview call at each server, and relay one server's replies after another's."""
    window, turn = await _resolve_aligned(message.window, subcalls), asyncio.Lock()

    async def relay(subcall: Subcall) -> None:
        own = pb.OverviewRequest(window=subcall.narrowed(window), points=message.points)
        async with subcall.link.call("Overview", own) as exchange:
            data = await anext(exchange, None)
            async with turn:  # a channel's buckets must follow each other
                while data is not None:
                    reply = pb.OverviewReply.FromString(data)
                    for buckets in reply.buckets:
                        buckets.channel.channel.name = subcall.prefix + buckets.channel.channel.name
                    await call.quota.room()
                    await call.send(reply)
                    data = await anext(exchange, None)

    await until_all(*map(relay, subcalls))


class _SubcallAnswer:
    """Reads one server's answer to a Request, and adds its prefix to the channels' names."""

    def __init__(self, subcall: Subcall, exchange: Exchange) -> None:
        self.channels: list[tuple[int, pb.WindowChannel]] = []  # each with its rank
        self._subcall = subcall
        self._exchange = exchange
        self._ahead: list[tuple[list[Piece], bool]] = []

    async def begin(self) -> None:
        """Read the first chunk ahead, after which `channels` is complete."""
        self._ahead = [await self.read()]

    async def read(self) -> tuple[list[Piece], bool]:
        """Return the next chunk, and whether the answer has ended."""
        if self._ahead:
            return self._ahead.pop()
        pieces, prefix = [], self._subcall.prefix
        async for data in self._exchange:
            reply, bulk = parse(pb.WindowReply, data)
            for each in reply.channels:
                self.channels.append((self._subcall.rank(each.channel.name), each))
                each.channel.name = prefix + each.channel.name
            for timing, column in (decode_piece(piece, bulk) for piece in reply.pieces):
                pieces.append(Piece(timing, column.pick(0, prefix + column.names[0])))
            if not reply.continues:
                return pieces, False
        return pieces, True


async def _resolve_aligned(message: pb.WindowRequest, subcalls: list[Subcall]) -> pb.WindowRequest:
    """Turn an aligned window into an absolute one, by asking each server for its newest times.

    An aligned window is measured from the newest sample of all its channels, which no single server
    knows.
    """
    window = decode_window(message)
    if window.reference != "aligned" or len(subcalls) == 1:
        return message
    times: list[int] = []

    async def ask(subcall: Subcall) -> None:
        newest = pb.WindowRequest(
            patterns=subcall.patterns, wait=message.wait, hidden=message.hidden
        )
        async with subcall.link.call("Request", newest) as exchange:
            answer, ended = _SubcallAnswer(subcall, exchange), False
            while not ended:
                pieces, ended = await answer.read()
                times.extend(piece.timing.last for piece in pieces)

    await until_all(*map(ask, subcalls))
    return encode_window(window.aligned_at(max(times, default=None)), [], 0)
