"""The gRPC service `Jobs`. It also starts and stops the server's queue and triggers."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from rbnb.config.jobs import JobsConfig, TriggerConfig
from rbnb.jobs.agent_session import AgentSession
from rbnb.jobs.queue.agent_registry import AgentRegistry, KnownAgent
from rbnb.jobs.queue.job import Job
from rbnb.jobs.queue.late_frames import LateFrameSearch
from rbnb.jobs.queue.queue import JobQueue
from rbnb.jobs.queue.readiness import WindowWatcher
from rbnb.jobs.queue.repository import JobRepository
from rbnb.jobs.queue.rights import JobRights
from rbnb.jobs.triggers import TriggerContext, make_trigger
from rbnb.model.errors import Denied, InvalidArgument, NotFound, Timeout
from rbnb.model.jobs import FINISHED, check_state, to_metadata
from rbnb.model.names import not_found
from rbnb.model.patterns import Selection
from rbnb.model.rights import Caller
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND
from rbnb.server.rpc.call import ServerCall
from rbnb.server.service import RingsService
from rbnb.server.telemetry.status import Condition
from rbnb.system.coroutines import cancel_and_wait
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.jobs import HEARTBEATS_IN_TIMEOUT

_JOBS_IN_A_REPLY = 100
_RELOAD_SECONDS = 10.0  # how long agents have to answer a request to reload
_RESTART_SECONDS = 5.0  # the pause before a failed background task starts again


class JobsService:
    """Builds the queue and the triggers, and adds the handlers of their RPCs to the server.

    A handler waits until a change is saved before it reports that change.
    """

    def __init__(
        self, service: RingsService, config: JobsConfig, triggers: Iterable[TriggerConfig]
    ) -> None:
        self._hub = hub = service.hub
        self._config = config
        self._heartbeat = config.agent_timeout // HEARTBEATS_IN_TIMEOUT
        self._rights = rights = JobRights(partial(_is_plugin, service))
        self._repository, self._registry = JobRepository(hub, rights), AgentRegistry()
        self._watcher = WindowWatcher(hub, service.interceptor.is_healthy)
        self._queue = JobQueue(
            self._repository, self._registry, self._watcher, rights, config, hub.log
        )
        self._late_frames = LateFrameSearch(hub, self._repository, self._queue.note_late_samples)
        context = TriggerContext(service, self._repository, self._queue)
        self._triggers = [make_trigger(each, context) for each in triggers]
        service.reporter.conditions.append(self._conditions)
        service.reporter.problems.append(self._problems)
        service.handlers.update(
            AddJob=self._add,
            ListJobs=self._list,
            WatchJob=self._watch,
            CancelJob=partial(self._change, self._queue.cancel),
            RetryJob=partial(self._change, self._queue.retry),
            RemoveJob=partial(self._change, lambda job, by: self._queue.remove(job)),
            ListAgents=self._list_agents,
            ReloadAgents=self._reload,
            RunJobs=self._run_agent_session,
        )

    async def start(self) -> None:
        """Load the saved jobs and start the triggers. Call it before the first RPC is served."""
        await self._repository.open()
        self._queue.restore(self._hub.clock.age_of)
        for trigger in self._triggers:
            await trigger.open()
        works = [self._housekeeping, self._watcher.run]
        works += [self._late_frames.run, self._late_frames.refresh_replicas]
        works += [each.run for each in self._triggers]
        self._tasks = [asyncio.create_task(self._restart_on_failure(work)) for work in works]
        await asyncio.sleep(0)  # let the triggers begin
        await self._repository.saved()

    async def halt(self) -> None:
        """Stop the triggers and the background work, before the server closes its connections.

        Otherwise the shutdown would count as sources leaving and agents being lost.
        """
        await cancel_and_wait(*self._tasks)
        for trigger in self._triggers:
            trigger.close()

    async def close(self) -> None:
        """Save what is pending. Call it after the last RPC has ended."""
        self._queue.close()
        self._watcher.close()
        await self._repository.close()

    async def _restart_on_failure(
        self, work: Callable[[], Coroutine[Any, Any, NoReturn]]
    ) -> NoReturn:
        while True:
            try:
                await work()
            except Exception:
                self._hub.log.exception("the work on jobs and triggers failed, and starts again")
                await asyncio.sleep(_RESTART_SECONDS)

    async def _housekeeping(self) -> NoReturn:
        """Regularly time out silent agents, prune finished jobs and look for late samples."""
        await self._watcher.late_samples.restore(self._repository.jobs.values())
        period = min(self._heartbeat / SECOND, 1.0)
        while True:
            await asyncio.sleep(period)
            for agent in list(self._registry):
                agent.silent_seconds += period
                is_late = agent.silent_seconds * SECOND > self._config.agent_timeout
                if is_late and (agent.online or agent.held):
                    agent.online = False
                    agent.changed.set()
                    self._queue.lose_agent(agent)
            self._registry.forget()
            self._queue.prune()
            for job, source in await self._watcher.late_samples.check():
                self._queue.note_late_samples(job, source)

    def _problems(self, caller: Caller) -> list[str]:
        """Return the problems of jobs for `rbnb status`, as far as the caller may see the jobs."""
        may_see = partial(self._rights.may_see, caller)
        return [*self._queue.problems(may_see), *self._watcher.problems(may_see)]

    def _conditions(self) -> Iterator[Condition]:
        """Return the problems of storage and of triggers, for the server's status."""
        problems = [*self._repository.damage]
        if self._repository.refusal:
            problems.append(f"the jobs cannot be saved, and wait: {self._repository.refusal}")
        for trigger in self._triggers:
            problems += [f"{trigger}: {problem}" for problem in trigger.problems()]
        return (Condition(problem, healthy=False) for problem in problems)

    async def _add(self, call: ServerCall, order: pb.JobOrder, task: str) -> None:
        """Check and queue a new job, and reply once it is saved. If saving fails, remove it."""
        job = Job(
            task=task,
            metadata=to_metadata(order.metadata),
            channels=Selection(order.channels).texts if order.channels else [],
            submitter=call.caller.name,
        )
        self._rights.require(call.caller, job)
        if order.HasField("start") or order.HasField("end"):
            both = order.HasField("start") and order.HasField("end")
            if not (both and MIN_TIME < order.start <= order.end <= MAX_TIME):
                raise InvalidArgument("a job's window needs a start, and an end that is no earlier")
            job.start, job.end = order.start, order.end
            job.await_window(order.end, time.time_ns())
        self._queue.check_room()
        self._queue.add(job)
        info, has_to_wait = self._queue.describe(job), job.due is not None
        if refusal := await self._repository.saved():
            # Take the job back. It could not be saved, so no agent has heard of it.
            if job.state not in FINISHED:
                self._queue.cancel(job, "the server")
            if job in self._repository:
                self._queue.remove(job)
            raise refusal.with_traceback(None)
        if has_to_wait:
            await self._watcher.check_now(job)
            info = self._queue.describe(job) if job in self._repository else info
            await self._repository.saved()
        await call.send(info)

    async def _list(self, call: ServerCall, request: pb.ListJobsRequest, _: str) -> None:
        states = set(map(check_state, request.states))

        def is_wanted(job: Job) -> bool:
            matches = (not states or job.state in states) and request.task in ("", job.task)
            return matches and self._rights.may_see(call.caller, job)

        jobs = [*filter(is_wanted, self._repository.jobs.values())][-request.limit :]
        for first in range(0, len(jobs), _JOBS_IN_A_REPLY):
            part = jobs[first : first + _JOBS_IN_A_REPLY]
            kept = (job for job in part if job in self._repository and is_wanted(job))
            reply = pb.ListJobsReply(jobs=[self._queue.describe(job) for job in kept])
            await self._repository.saved()
            await call.send(reply)

    async def _watch(self, call: ServerCall, request: pb.WatchJobRequest, _: str) -> None:
        """Send a job's state and output and, with `follow`, each change until it has finished."""
        job, last = self._find(call, request.id), None
        attempt, number = request.attempt, request.number
        repository = self._repository
        with repository.watching(job) as changed:
            while job.state in FINISHED or job in repository:
                changed.clear()
                info = self._queue.describe(job)
                await (repository.until_saved() if request.follow else repository.saved())
                while request.output and (pieces := await repository.output(job, attempt, number)):
                    # Check again: a plugin that has just connected can change who may see it.
                    self._check_visible(call, job)
                    for piece in pieces:
                        await call.send(pb.WatchJobReply(output=piece))
                    attempt, number = pieces[-1].attempt, pieces[-1].number + 1
                if info != last:
                    self._check_visible(call, job)
                    await call.send(pb.WatchJobReply(job=(last := info)))
                if info.state in FINISHED or not request.follow:
                    return
                await changed.wait()
        raise NotFound(f"job {job.id} was removed")

    async def _change(
        self, change: Callable[[Job, str], None], call: ServerCall, request: pb.JobId, _: str
    ) -> None:
        """Apply a cancel, retry or removal to the requested job, and reply with its new state."""
        job = self._find(call, request.id)
        call.caller.require("submit", job.task)
        change(job, f"token {call.caller.name!r}" if call.caller.name else call.client[0])
        info = self._queue.describe(job) if job in self._repository else job.describe()
        if refusal := await self._repository.saved():
            raise type(refusal)(f"the change is made, but a restart would undo it: {refusal}")
        await call.send(info)

    def _find(self, call: ServerCall, job_id: int) -> Job:
        if (job := self._repository.jobs.get(job_id)) is None:
            raise _no_job(job_id)
        self._check_visible(call, job)
        return job

    def _check_visible(self, call: ServerCall, job: Job) -> None:
        """Raise `NotFound` unless the caller may see the job."""
        if not self._rights.may_see(call.caller, job):
            raise _no_job(job.id)

    async def _list_agents(self, call: ServerCall, request: pb.AgentsRequest, _: str) -> None:
        for agent in self._agents(call.caller, request.name):
            await call.send(self._describe(call.caller, agent))

    async def _reload(self, call: ServerCall, request: pb.AgentsRequest, _: str) -> None:
        """Ask agents to reread their files, and wait for their new offers."""
        known = self._agents(call.caller, request.name)
        if not (online := [agent for agent in known if agent.online]):
            if request.name and not known:
                names = (agent.offer.name for agent in self._agents(call.caller, ""))
                raise not_found("agent", request.name, names)
            raise NotFound(f"{known[0]} is offline" if request.name else "no agent is online")
        may = partial(call.caller.may, "agent")
        if not (agents := [agent for agent in online if any(map(may, agent.tasks))]):
            raise Denied(f"token {call.caller.name!r} has no agent right on these agents' tasks")
        asked = {}
        for agent in agents:
            asked[agent] = agent.reloads = max(agent.reloads, agent.offer.reloaded) + 1
            agent.changed.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELOAD_SECONDS):
                for agent, number in asked.items():
                    while agent.online and agent.offer.reloaded < number:
                        agent.answered.clear()
                        await agent.answered.wait()
        for agent, number in asked.items():
            if agent.offer.reloaded < number:
                raise Timeout(f"{agent} has not answered")
            await call.send(self._describe(call.caller, agent))

    def _agents(self, caller: Caller, name: str) -> list[KnownAgent]:
        """Return the agents that the caller may see, all or only those with this name."""

        def is_visible(agent: KnownAgent) -> bool:
            tasks = [*agent.tasks, *(each.task for each in agent.held.values())]
            by_task = caller.watches_queue or any(map(caller.sees_task, tasks))
            return by_task or bool(self._visible_jobs(caller, agent))

        named = (agent for agent in self._registry if name in ("", agent.offer.name))
        return sorted(filter(is_visible, named), key=lambda agent: agent.offer.name)

    def _describe(self, caller: Caller, agent: KnownAgent) -> pb.AgentInfo:
        jobs = self._visible_jobs(caller, agent)
        tasks = {*filter(caller.sees_task, agent.tasks), *(job.task for job in jobs)}
        return agent.describe(tasks, [job.id for job in jobs])

    def _visible_jobs(self, caller: Caller, agent: KnownAgent) -> list[Job]:
        """Return the jobs on this agent that the caller may see."""
        held = (self._repository.jobs.get(each.job) for each in agent.held.values())
        return [job for job in held if job and self._rights.may_see(caller, job)]

    async def _run_agent_session(self, call: ServerCall, request: pb.AgentRequest, _: str) -> None:
        session = AgentSession(call, request.offer, self._repository, self._queue, self._registry)
        await session.run(self._heartbeat)


def _is_plugin(service: RingsService, name: str) -> bool:
    """Return whether a plugin computes channels under this name, or did and no ring has it now."""
    registry = service.registry
    return registry.computes(name) or (name in registry.former and name not in service.hub.rings)


def _no_job(job_id: int) -> NotFound:
    """Return the error for an unknown job. A hidden job gets the same, so nothing leaks."""
    return NotFound(f"there is no job {job_id}")
