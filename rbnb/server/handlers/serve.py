"""The Serve call, by which a plugin's worker joins the bus: work items go out, results come in.

No result is trusted. A malformed one fails its own work item, and the worker stays connected.
"""

import asyncio
from time import monotonic

from rbnb.model.channel import Channel, check_frame_size
from rbnb.model.errors import Error, InvalidArgument, Unavailable
from rbnb.server.bus.registry import Registry
from rbnb.server.bus.scheduler import Worker, WorkItem
from rbnb.server.computed.reader import ResultPart
from rbnb.server.rpc.call import MAX_FIRST_BYTES, ServerCall
from rbnb.store import Piece
from rbnb.system.coroutines import until_either
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.blocks import decode_piece
from rbnb.wire.bus import MAX_CONCURRENCY, MAX_PART_BYTES, decode_options, error_of, malformed
from rbnb.wire.messages import decode_channel
from rbnb.wire.zero_copy import SampleBytes

_MAX_OFFER_BYTES = 16 << 10
# A leaving worker waits this long for a slow sink. After that, its reads go to another worker.
LINGER_SECONDS = 30.0


async def serve(
    registry: Registry, call: ServerCall, request: pb.ServeRequest, context: str
) -> None:
    """Register the worker, serve it until it leaves or fails, and then remove it."""
    _check(request.offer, call.last_size)
    request.offer.context = context
    worker = registry.join(request.offer, call.requester)
    call.hub.log.info("%s connected from %s", worker, call)
    session = _ServeCall(registry, call, worker)
    try:
        # This is sent before the tasks start, since gRPC loses a status that is sent while a call's
        # first reply is under way.
        await call.send(pb.ServeReply(address=worker.address))
        await until_either(session.read_results(), session.send_items(), session.watch_silence())
    finally:
        registry.remove(worker, session.ending)
        call.hub.log.info("%s %s", worker, session.ending)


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
    """The three tasks of one Serve call. `ending` says how the worker left, for logs and errors."""

    def __init__(self, registry: Registry, call: ServerCall, worker: Worker) -> None:
        self.ending = "died or lost its link"
        self._scheduler = registry.scheduler(worker.offer.context)
        self._call = call
        self._worker = worker
        self._heard = monotonic()  # when the worker last sent anything

    async def read_results(self) -> None:
        while decoded := await self._call.read(_decode):
            self._heard, (request, part) = monotonic(), decoded
            if request.HasField("result"):
                self._take(request.result, part)
            elif request.HasField("leave") and not self._worker.leaving:
                self._scheduler.retire(self._worker)
            del decoded, request, part  # free the result while the worker is idle

    async def send_items(self) -> None:
        while message := await self._worker.send_queue.get():
            await self._call.send(message)
            del message
        self.ending = "left"

    async def watch_silence(self) -> None:
        """Raise if the worker goes silent. Also end a leaving worker's call if it is long idle."""
        worker, limit = self._worker, transport.WORKER_SILENCE_SECONDS
        while (now := monotonic()) < self._heard + limit:
            if worker.leaving and not worker.running and now > worker.progressed + LINGER_SECONDS:
                worker.send_queue.put_nowait(None)
            await asyncio.sleep(min(limit, LINGER_SECONDS) / 5)
        self.ending = f"was given up after {limit:g} s with no sign of life"
        raise Unavailable(f"{worker} {self.ending}")

    def _take(self, result: pb.Result, part: ResultPart | Error | None) -> None:
        item = self._worker.held.get(result.job)
        if item is None or item not in self._worker.running:
            raise InvalidArgument(f"a result for job {result.job} was not asked for")
        item.answer(self._outcome(item, result, part), continues=result.part.continues)

    def _outcome(
        self, item: WorkItem, result: pb.Result, part: ResultPart | Error | None
    ) -> object:
        """Return a result's part or payload, or the error that its work item is to raise."""
        if result.HasField("failure"):
            return error_of(result.failure.kind, result.failure.text, is_read=item.is_read)
        if isinstance(part, Error):
            return malformed(self._scheduler.context, part)
        if item.is_read:
            return part or malformed(self._scheduler.context, "a read needs samples")
        if not result.HasField("payload"):
            return malformed(self._scheduler.context, "a call needs a payload")
        if self._call.last_size > MAX_FIRST_BYTES:
            return malformed(self._scheduler.context, f"it has {self._call.last_size:,} bytes")
        return result.payload


def _decode(
    request: pb.ServeRequest, bulk: SampleBytes
) -> tuple[pb.ServeRequest, ResultPart | Error | None]:
    """Decode a request's part, if it has one. A malformed part is returned as its error."""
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
        channel = decode_channel(part.channel)
        for version in (channel, *(each for _, each in channel.history)):
            Channel().updated(part.channel.name[:600], version)  # raises if it is not valid
    if part.HasField("piece"):
        piece = Piece(*decode_piece(part.piece, bulk))
        if len(piece.column.names) > 1 or not piece.timing.count:
            raise InvalidArgument("a piece needs one channel, and at least one sample")
        piece.timing.check(piece.column.names[0][:600])
        check_frame_size(piece.column.nbytes)
        if piece.timing.count > 1 and piece.nbytes > MAX_PART_BYTES:
            raise InvalidArgument(f"a part of several samples can have {MAX_PART_BYTES:,} bytes")
    return ResultPart(channel, piece, part.truncated, part.continues)
