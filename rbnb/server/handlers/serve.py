"""The Serve call: one worker's jobs out, and its results in. No result is trusted."""

import asyncio
from time import monotonic
from typing import NamedTuple

from rbnb.model.channel import Channel, check_frame_size
from rbnb.model.errors import Error, InvalidArgument, Unavailable
from rbnb.server.bus.registry import Registry
from rbnb.server.bus.scheduler import Worker, WorkItem
from rbnb.server.rpc.call import MAX_FIRST_BYTES, ServerCall
from rbnb.store.query.span_reader import Piece
from rbnb.system.coroutines import until_either
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.blocks import decode_piece
from rbnb.wire.bus import MAX_CONCURRENCY, MAX_PART_BYTES, decode_options, error_of, malformed
from rbnb.wire.messages import decode_channel
from rbnb.wire.zero_copy import SampleBytes

_MAX_OFFER_BYTES = 16 << 10
# A leaving worker waits this long for a sink to read on. Then the read goes to another.
LINGER_SECONDS = 30.0


class ResultPart(NamedTuple):
    channel: Channel | None
    piece: Piece | None
    truncated: bool
    continues: bool


async def serve(
    registry: Registry, call: ServerCall, request: pb.ServeRequest, context: str
) -> None:
    _check(request.offer, call.last_size)
    request.offer.context = context
    worker = registry.join(request.offer, call.requester)
    call.hub.log.info("%s connected from %s", worker, call)
    link = _ServeCall(registry, call, worker)
    try:
        # Alone, since gRPC loses a status that is sent while a call's first reply is under way.
        await call.send(pb.ServeReply(address=worker.address))
        await until_either(link.listen(), link.speak(), link.watch())
    finally:
        registry.remove(worker, link.ending)
        call.hub.log.info("%s %s", worker, link.ending)


def _check(offer: pb.Offer, size: int) -> None:
    if size > _MAX_OFFER_BYTES:
        raise InvalidArgument(f"a plugin's description and options can have {_MAX_OFFER_BYTES:,} B")
    if not (offer.computes or offer.takes_calls):
        raise InvalidArgument("a worker must compute channels, or take calls")
    if not 1 <= offer.concurrency <= MAX_CONCURRENCY or offer.patience < 0:
        raise InvalidArgument(
            f"a worker needs a concurrency from 1 to {MAX_CONCURRENCY:,}, and no negative patience"
        )
    decode_options(offer)


class _ServeCall:
    def __init__(self, registry: Registry, call: ServerCall, worker: Worker) -> None:
        self.ending = "died or lost its link"
        self._scheduler = registry.scheduler(worker.offer.context)
        self._call = call
        self._worker = worker
        self._heard = monotonic()

    async def listen(self) -> None:
        while digested := await self._call.read(_digest):
            self._heard, (request, part) = monotonic(), digested
            if request.HasField("result"):
                self._take(request.result, part)
            elif request.HasField("leave") and not self._worker.leaving:
                self._scheduler.retire(self._worker)
            del digested, request, part  # or an idle worker's last result would be kept

    async def speak(self) -> None:
        while message := await self._worker.outbox.get():
            await self._call.send(message)
            del message
        self.ending = "left"

    async def watch(self) -> None:
        worker, limit = self._worker, transport.WORKER_SILENCE_SECONDS
        while (now := monotonic()) < self._heard + limit:
            if worker.leaving and not worker.running and now > worker.progressed + LINGER_SECONDS:
                worker.outbox.put_nowait(None)
            await asyncio.sleep(min(limit, LINGER_SECONDS) / 5)
        self.ending = f"was given up after {limit:g} s with no sign of life"
        raise Unavailable(f"{worker} {self.ending}")

    def _take(self, result: pb.Result, part: ResultPart | Error | None) -> None:
        item = self._worker.held.get(result.job)
        if item not in self._worker.running:
            raise InvalidArgument(f"a result for job {result.job} was not asked for")
        assert item is not None
        item.answer(self._outcome(item, result, part), continues=result.part.continues)

    def _outcome(
        self, item: WorkItem, result: pb.Result, part: ResultPart | Error | None
    ) -> object:
        if result.HasField("failure"):
            return error_of(result.failure.kind, result.failure.text, reading=item.is_read)
        if isinstance(part, Error):
            return malformed(self._scheduler.context, part)
        if item.is_read:
            return part or malformed(self._scheduler.context, "a read needs samples")
        if not result.HasField("payload"):
            return malformed(self._scheduler.context, "a call needs a payload")
        if self._call.last_size > MAX_FIRST_BYTES:
            return malformed(self._scheduler.context, f"it has {self._call.last_size:,} bytes")
        return result.payload


def _digest(
    request: pb.ServeRequest, bulk: SampleBytes
) -> tuple[pb.ServeRequest, ResultPart | Error | None]:
    if request.HasField("offer"):
        raise InvalidArgument("a Serve call can have only one `offer`")
    try:
        has_part = request.result.HasField("part")
        return request, _decode_part(request.result.part, bulk) if has_part else None
    except InvalidArgument as fault:
        return request, fault


def _decode_part(part: pb.Part, bulk: SampleBytes) -> ResultPart:
    channel = piece = None
    if part.HasField("channel"):
        channel = Channel().updated(part.channel.name[:600], decode_channel(part.channel))
    if part.HasField("piece"):
        piece = Piece(*decode_piece(part.piece, bulk))
        if len(piece.column.names) > 1 or not piece.timing.count:
            raise InvalidArgument("a piece needs one channel, and at least one sample")
        piece.timing.check(piece.column.names[0][:600])
        check_frame_size(piece.column.nbytes)
        if piece.timing.count > 1 and piece.nbytes > MAX_PART_BYTES:
            raise InvalidArgument(f"a part of several samples can have {MAX_PART_BYTES:,} bytes")
    return ResultPart(channel, piece, part.truncated, part.continues)
