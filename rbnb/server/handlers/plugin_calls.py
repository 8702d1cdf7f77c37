"""The Call, CallAll and ListServices calls, with which clients send messages to plugins.

A message for a worker on another server is forwarded there. No message is ever sent twice.
"""

import asyncio
import math
from contextlib import closing
from time import monotonic

from rbnb.model.errors import Error, InvalidArgument, NoResponse
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND
from rbnb.server.auth.authorization import authorize_call
from rbnb.server.bus.registry import Registry
from rbnb.server.bus.scheduler import Scheduler, Worker, WorkItem
from rbnb.server.routing.router import Router, Subcall
from rbnb.server.rpc.call import ServerCall
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import MAX_LATER_CALL_BYTES, encode_failure
from rbnb.wire.links import next_reply


async def call_each(
    registry: Registry, router: Router, call: ServerCall, request: pb.CallRequest, target: str
) -> None:
    """Handle Call: pass each request to one worker, here or on a peer, and send its reply.

    A client can make many requests in one call, and each is authorised by itself.
    """

    async def answer(request: pb.CallRequest, target: str) -> pb.CallReply:
        if not (subcall := await router.callee(call, target)):
            return await _call_one(registry, call, request, target)
        async with subcall.link.call("Call", _for_peer(subcall, request, target)) as exchange:
            return _renamed(subcall, await next_reply(exchange))

    await call.send(await answer(request, target))
    while later := await call.read(lambda later, _: later):
        if call.last_size > MAX_LATER_CALL_BYTES:
            raise InvalidArgument(f"only a first request can pass {MAX_LATER_CALL_BYTES:,} bytes")
        await call.send(await answer(later, authorize_call(call.caller, later)))


async def call_all(
    registry: Registry, router: Router, call: ServerCall, request: pb.CallRequest, context: str
) -> None:
    """Handle CallAll: pass the request to every worker of the context, and send each reply."""
    if subcalls := await router.callees(call, context):
        return await _forward_call_all(call, subcalls, request, context)
    scheduler, turn = registry.scheduler(context), asyncio.Lock()

    async def ask(worker: Worker) -> None:
        reply = await _ask(scheduler, worker, call, request)
        with call.quota.holding(reply.ByteSize()):
            async with turn:
                await call.send(reply)

    workers = [each for each in scheduler.workers if each.offer.takes_calls and not each.leaving]
    if workers:
        await until_all(*map(ask, workers))
    else:
        await call.send(_failed(scheduler.no_worker_error(is_read=False)))


async def services(
    registry: Registry, call: ServerCall, request: object, selection: Selection
) -> None:
    """Handle ListServices: describe each selected context with its workers."""
    for context in sorted(filter(selection.reaches, registry.schedulers)):
        if scheduler := registry.schedulers.get(context):
            await call.send(_describe(scheduler))


async def _call_one(
    registry: Registry, call: ServerCall, request: pb.CallRequest, target: str
) -> pb.CallReply:
    """Ask a worker of this server. `target` is a context, or an address that starts with a dot."""
    if not target.startswith("."):
        return await _ask(registry.scheduler(target), None, call, request)
    if (worker := registry.workers.get(target)) and not worker.leaving:
        context = call.caller.require("call", worker.offer.context)
        return await _ask(registry.scheduler(context), worker, call, request)
    hint = "" if target.startswith(f".{registry.id}.") else f": this server's bus is {registry.id}"
    return _failed(NoResponse(f"no worker has the address {target[:80]!r}{hint}", "no worker"))


async def _ask(
    scheduler: Scheduler, worker: Worker | None, call: ServerCall, request: pb.CallRequest
) -> pb.CallReply:
    """Run a request as a work item, on `worker` or on any. A failure becomes part of the reply."""
    if request.timeout < 0:
        raise InvalidArgument("a timeout cannot be negative")
    if worker and not worker.offer.takes_calls:
        return _failed(NoResponse(f"{worker} takes no calls", "no worker"))
    deadline = monotonic() + (request.timeout / SECOND or math.inf)
    await call.quota.room()
    item = WorkItem(scheduler, request.payload, call.requester, deadline, worker=worker)
    with closing(item):
        try:
            payload = await item.step()
            assert isinstance(payload, pb.Payload)
            reply = pb.CallReply(payload=payload)
        except Error as error:
            reply = _failed(error)
    if item.worker and (item.begun or worker):
        reply.worker = item.worker.address
    return reply


def _failed(error: Error) -> pb.CallReply:
    return pb.CallReply(failure=encode_failure(error))


def _describe(scheduler: Scheduler) -> pb.ServiceInfo:
    info = pb.ServiceInfo(offer=scheduler.workers[-1].offer, waiting=len(scheduler.waiting))
    info.offer.computes = scheduler.computes
    info.offer.takes_calls = any(worker.offer.takes_calls for worker in scheduler.workers)
    for worker in scheduler.workers:
        info.workers.add(
            address=worker.address,
            peer=worker.peer,
            running=len(worker.running),
            concurrency=worker.offer.concurrency,
            answered=worker.answered,
            leaving=worker.leaving,
        )
    return info


async def _forward_call_all(
    call: ServerCall, subcalls: list[Subcall], request: pb.CallRequest, context: str
) -> None:
    """Relay every worker's reply. Report that there is no worker only if no server has one."""
    turn, no_workers = asyncio.Lock(), list[pb.CallReply]()

    async def relay(subcall: Subcall) -> None:
        async with subcall.link.call("CallAll", _for_peer(subcall, request, context)) as exchange:
            async for data in exchange:
                if (reply := _renamed(subcall, data)).worker:
                    async with turn:
                        await call.send(reply)
                else:
                    no_workers.append(reply)

    await until_all(*map(relay, subcalls))
    if len(no_workers) == len(subcalls):
        await call.send(no_workers[0])


def _for_peer(subcall: Subcall, request: pb.CallRequest, target: str) -> pb.CallRequest:
    """Change the request's target to the name that it has on the subcall's server."""
    request.context = target.removeprefix(subcall.prefix)
    return request


def _renamed(subcall: Subcall, data: bytes) -> pb.CallReply:
    """Parse another server's reply, and add that server's prefix to the worker's address."""
    reply = pb.CallReply.FromString(data)
    reply.worker = reply.worker and subcall.prefix + reply.worker
    return reply
