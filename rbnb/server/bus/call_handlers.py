"""The calls Call, CallAll and ListServices."""

import asyncio
import math
from contextlib import closing
from time import monotonic

from rbnb.model.errors import Error, InvalidArgument, NoResponse
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND
from rbnb.server.auth.rules import judge_call
from rbnb.server.bus.registry import Board
from rbnb.server.bus.scheduler import Crew, Job, Worker
from rbnb.server.routing import calls
from rbnb.server.routing.router import Router
from rbnb.server.rpc.call import Call
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import MAX_LATER_CALL_BYTES, encode_failure


async def call_each(
    board: Board, router: Router, call: Call, request: pb.CallRequest, target: str
) -> None:
    async def answer(request: pb.CallRequest, target: str) -> pb.CallReply:
        if leg := await router.callee(call, target):
            return await calls.call_one(leg, request, target)
        return await _call_one(board, call, request, target)

    await call.send(await answer(request, target))
    while later := await call.read(lambda later, _: later):
        if call.last_size > MAX_LATER_CALL_BYTES:
            raise InvalidArgument(f"only a first request can pass {MAX_LATER_CALL_BYTES:,} bytes")
        await call.send(await answer(later, judge_call(call.caller, later)))


async def call_all(
    board: Board, router: Router, call: Call, request: pb.CallRequest, context: str
) -> None:
    if legs := await router.callees(call, context):
        return await calls.call_all(call, legs, request, context)
    crew, turn = board.crew(context), asyncio.Lock()

    async def ask(worker: Worker) -> None:
        reply = await _ask(crew, worker, call, request)
        with call.pace.holding(reply.ByteSize()):
            async with turn:
                await call.send(reply)

    if workers := [each for each in crew.workers if each.offer.takes_calls and not each.leaving]:
        await until_all(*map(ask, workers))
    else:
        await call.send(_failed(crew.absence(is_read=False)))


async def services(board: Board, call: Call, request: object, selection: Selection) -> None:
    for context in sorted(filter(selection.reaches, board.crews)):
        if crew := board.crews.get(context):
            await call.send(_describe(crew))


async def _call_one(board: Board, call: Call, request: pb.CallRequest, target: str) -> pb.CallReply:
    if not target.startswith("."):
        return await _ask(board.crew(target), None, call, request)
    if (worker := board.workers.get(target)) and not worker.leaving:
        context = call.caller.require("call", worker.offer.context)
        return await _ask(board.crew(context), worker, call, request)
    hint = "" if target.startswith(f".{board.id}.") else f": this server's bus is {board.id}"
    return _failed(NoResponse(f"no worker has the address {target[:80]!r}{hint}", "no worker"))


async def _ask(
    crew: Crew, worker: Worker | None, call: Call, request: pb.CallRequest
) -> pb.CallReply:
    if request.timeout < 0:
        raise InvalidArgument("a timeout cannot be negative")
    if worker and not worker.offer.takes_calls:
        return _failed(NoResponse(f"{worker} takes no calls", "no worker"))
    deadline = monotonic() + (request.timeout / SECOND or math.inf)
    await call.pace.room()
    with closing(Job(crew, request.payload, call.sender, deadline, worker=worker)) as job:
        try:
            payload = await job.step()
            assert isinstance(payload, pb.Payload)
            reply = pb.CallReply(payload=payload)
        except Error as error:
            reply = _failed(error)
    if job.worker and (job.begun or worker):
        reply.worker = job.worker.address
    return reply


def _failed(error: Error) -> pb.CallReply:
    return pb.CallReply(failure=encode_failure(error))


def _describe(crew: Crew) -> pb.ServiceInfo:
    info = pb.ServiceInfo(offer=crew.workers[-1].offer, waiting=len(crew.waiting))
    info.offer.computes = crew.computes
    info.offer.takes_calls = any(worker.offer.takes_calls for worker in crew.workers)
    for worker in crew.workers:
        info.workers.add(
            address=worker.address,
            peer=worker.peer,
            running=len(worker.running),
            concurrency=worker.offer.concurrency,
            answered=worker.answered,
            leaving=worker.leaving,
        )
    return info
