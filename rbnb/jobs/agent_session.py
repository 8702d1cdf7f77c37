"""The RunJobs call: the server's side of one connection of an agent."""

import asyncio
import time
from typing import NoReturn

from rbnb.jobs.queue.agent_registry import AgentRegistry
from rbnb.jobs.queue.queue import JobQueue
from rbnb.jobs.queue.repository import JobRepository
from rbnb.model.errors import InvalidArgument, Unreachable
from rbnb.model.jobs import (
    MAX_ATTEMPTS_HELD,
    MAX_LABEL_BYTES,
    MAX_RETRIES,
    MAX_TASKS,
    is_label,
    task_name,
)
from rbnb.model.times import DAY
from rbnb.server.rpc.call import ServerCall
from rbnb.system.coroutines import until_either
from rbnb.wire import rbnb_pb2 as pb

_MAX_OFFER_BYTES = 512 << 10
_MAX_REASON = 500  # characters


class AgentSession:
    """Receives one agent's offers, output and outcomes, and sends it its queued replies.

    An offer lists the agent's resources and tasks. A newer connection of the same agent ends this
    session.
    """

    def __init__(
        self,
        call: ServerCall,
        offer: pb.AgentOffer,
        repository: JobRepository,
        queue: JobQueue,
        registry: AgentRegistry,
    ) -> None:
        _check_offer(offer)
        for attempt in offer.held:
            call.caller.require("agent", attempt.task)
        for task in offer.tasks if offer.strict else ():
            call.caller.require("agent", task.name)
        self._call = call
        self._repository = repository
        self._queue = queue
        self._agent = agent = registry.get_or_add(offer.id, offer.name)
        agent.changed.set()  # this wakes an earlier connection, which then ends
        agent.changed = self._changed = asyncio.Event()
        agent.online, agent.peer, agent.reply_queue = True, call.peer, []
        agent.caller = call.caller
        self._note_heard()
        self._take_offer(offer)
        queue.rejoin(agent, offer.held)

    async def run(self, heartbeat: int) -> None:
        """Welcome the agent, and exchange messages until the connection ends or is replaced."""
        agent, log = self._agent, self._call.hub.log
        log.info("%s connected from %s", agent, self._call)
        try:
            await self._call.send(pb.AgentReply(welcome=heartbeat))
            self._queue.dispatch()
            await until_either(self._receive(), self._send())
        finally:
            if agent.changed is self._changed:
                agent.online, agent.reply_queue = False, []
                agent.answered.set()
                log.info("%s at %s is offline", agent, agent.peer)

    @property
    def _is_current(self) -> bool:
        return self._agent.changed is self._changed and self._agent.online

    async def _receive(self) -> None:
        agent = self._agent
        while (request := await self._call.read(lambda each, _: each)) and self._is_current:
            self._note_heard()
            match request.WhichOneof("kind"):
                case "offer":
                    _check_offer(request.offer)
                    self._take_offer(request.offer)
                    self._queue.dispatch()
                case "output" if request.output.key in agent.held:
                    self._queue.take_output(agent.held[request.output.key], request.output)
                case "outcome" if request.outcome.key in agent.held:
                    request.outcome.reason = request.outcome.reason[:_MAX_REASON]
                    self._queue.take_outcome(agent, request.outcome)

    async def _send(self) -> NoReturn:
        agent, reloads = self._agent, self._agent.reloads
        while self._is_current:
            self._changed.clear()
            replies, agent.reply_queue = agent.reply_queue, []
            if reloads != agent.reloads:
                replies.append(pb.AgentReply(reload=(reloads := agent.reloads)))
            # Save first, so that no crash can make the server forget what it has told an agent.
            if replies:
                await self._repository.until_saved()
            for reply in replies:
                if self._is_current and not self._is_withdrawn(reply):
                    await self._call.send(reply)
            await self._changed.wait()
        raise Unreachable(f"{agent} was silent for too long, or has a newer connection")

    def _is_withdrawn(self, reply: pb.AgentReply) -> bool:
        """Return whether a queued reply is out of date, and so must not be sent.

        An outdated assignment is also taken off the agent's attempts. So a job never starts if it
        is cancelled before its agent has heard of it.
        """
        if reply.HasField("stop"):
            return reply.stop not in self._agent.held
        if not reply.HasField("assignment") or self._queue.current_job(reply.assignment.attempt):
            return False
        self._agent.held.pop(reply.assignment.attempt.key, None)
        self._queue.dispatch()
        return True

    def _note_heard(self) -> None:
        self._agent.heard, self._agent.silent_seconds = time.time_ns(), 0

    def _take_offer(self, offer: pb.AgentOffer) -> None:
        """Record the agent's offer, without the tasks on which its token has no right."""
        agent, caller = self._agent, self._call.caller
        agent.tasks = {each.name: each for each in offer.tasks if caller.may("agent", each.name)}
        problem = offer.problem[:_MAX_REASON]
        if refused := [each.name for each in offer.tasks if each.name not in agent.tasks]:
            problem = problem or f"token {caller.name!r} has no agent right on task {refused[0]!r}"
        if problem and problem != agent.offer.problem:
            self._call.hub.log.warning("%s: %s", agent, problem)
        agent.offer = pb.AgentOffer(
            name=offer.name,
            resources=offer.resources,
            schedule=offer.schedule,
            off_schedule=offer.off_schedule,
            leaving=offer.leaving,
            reloaded=offer.reloaded,
            problem=problem,
        )
        agent.answered.set()


def _check_offer(offer: pb.AgentOffer) -> None:
    names = (offer.id, offer.name, *(each.key for each in offer.held))
    if not all(map(is_label, names)):
        raise InvalidArgument(
            f"an agent's id, name and keys are printable text of 1 to {MAX_LABEL_BYTES} bytes"
        )
    too_many = len(offer.tasks) > MAX_TASKS or len(offer.held) > MAX_ATTEMPTS_HELD
    if too_many or offer.ByteSize() > _MAX_OFFER_BYTES:
        raise InvalidArgument(
            f"an offer can have {MAX_TASKS} tasks, {MAX_ATTEMPTS_HELD:,} attempts"
            f" and {_MAX_OFFER_BYTES >> 10} KiB"
        )
    for task in offer.tasks:
        task_name(task.name)
        if task.retries > MAX_RETRIES or not 0 <= task.backoff <= DAY:
            raise InvalidArgument(
                f"task {task.name!r} can have {MAX_RETRIES} retries, and a backoff of up to a day"
            )
