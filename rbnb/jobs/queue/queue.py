"""The job queue's state machine: every change of a job's state is made here.

- A job that is `waiting` or `returned` is in exactly one place: with the `WindowWatcher` until its
  data has arrived, on a timer until its next attempt, or in its task's `ReadyJobs`. An agent takes
  the first ready job that its token may read, so a long list does not slow dispatching.
- An attempt is current while its job is `running` and has the attempt's key. The outcome of any
  other attempt is ignored.
"""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import filterfalse

from rbnb.config.jobs import JobsConfig
from rbnb.jobs.queue.agent_registry import AgentRegistry, KnownAgent
from rbnb.jobs.queue.job import Job
from rbnb.jobs.queue.job_lists import FinishedJobs, ReadyJobs
from rbnb.jobs.queue.readiness import WindowWatcher
from rbnb.jobs.queue.repository import JobRepository
from rbnb.jobs.queue.rights import JobRights
from rbnb.model.errors import InvalidArgument, StorageFull
from rbnb.model.jobs import FINISHED, MAX_OUTPUT_BYTES, PENDING, output_cost
from rbnb.model.names import a_few
from rbnb.model.times import HOUR, SECOND, format_time
from rbnb.wire import rbnb_pb2 as pb

MAX_UNFINISHED = 100_000
MAX_UNFINISHED_BYTES = 128 << 20
MAX_OF_A_TRIGGER = 10_000  # unfinished jobs
# A job that kills its agent, for example by using up its memory, must not be retried for ever.
MAX_LOSSES = 5
# A job is returned when its pretest exits with 1, for "not yet". After this many returns, which
# take about an hour, `rbnb status` reports the job. The pretest may in fact be crashing, which also
# gives 1, and the ring may meanwhile drop the job's window.
MANY_RETURNS = 20
_LONGEST_BACKOFF = HOUR
_SHORTEST_RETURN, _LONGEST_RETURN = SECOND // 10, 300 * SECOND  # the pause after a return

_Kind = pb.AttemptOutcome


class JobQueue:
    """Moves jobs between states, and assigns ready jobs to agents.

    No method awaits, so each change is complete before another can begin.
    """

    def __init__(
        self,
        repository: JobRepository,
        registry: AgentRegistry,
        watcher: WindowWatcher,
        rights: JobRights,
        config: JobsConfig,
        log: logging.Logger,
    ) -> None:
        self._repository = repository
        self._registry = registry
        self._watcher = watcher
        self._rights = rights
        self._log = log
        self._ready: dict[str, ReadyJobs] = {}  # by task; none is empty
        self._timers: dict[Job, asyncio.TimerHandle] = {}
        # Failed jobs are kept apart, so that many successes cannot push out an unseen failure.
        self._failed, self._others = FinishedJobs(config), FinishedJobs(config)
        self._unfinished = Counter[str]()  # by trigger
        self._unfinished_bytes = 0
        self._sizes: dict[Job, int] = {}  # each job's share of `_unfinished_bytes`
        self._with_late_samples: set[Job] = set()  # jobs that missed samples
        self._often_returned: set[Job] = set()  # unfinished, with many returns
        watcher.on_complete, watcher.on_change = self._release, self._note_growth
        watcher.has_room = lambda: self._unfinished_bytes < MAX_UNFINISHED_BYTES

    def restore(self, age_of: Callable[[int], int]) -> None:
        """Take up the repository's jobs after a start. A running job waits for its agent to return.

        `age_of` says how long ago the server's clock showed a given time.
        """
        for job in sorted(self._repository.jobs.values(), key=lambda job: job.finished or 0):
            self._track(job, age_of(job.finished) if job.finished else 0)
            if job.state == "running":
                held = self._registry.get_or_add(job.agent_id, job.agent).held
                held[job.key] = pb.Attempt(key=job.key, job=job.id, task=job.task)

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    # For submitters and triggers.

    def why_full(self, trigger: str = "") -> str:
        """Return why no job can be added, by this trigger if one is named, or "" if one can."""
        if self._unfinished.total() >= MAX_UNFINISHED:
            return f"the queue has {MAX_UNFINISHED:,} unfinished jobs, which is its limit"
        if self._unfinished_bytes >= MAX_UNFINISHED_BYTES:
            return f"the queue's unfinished jobs fill its {MAX_UNFINISHED_BYTES >> 20} MiB"
        if trigger and self._unfinished[trigger] >= MAX_OF_A_TRIGGER:
            return f"it has {MAX_OF_A_TRIGGER:,} unfinished jobs, which is the limit"
        return ""

    def check_room(self) -> None:
        if reason := self.why_full():
            raise StorageFull(f"{reason}: cancel some, or start an agent")

    def add(self, job: Job) -> None:
        job.created = now = time.time_ns()
        job.set_state("waiting", "", now)
        self._repository.add(job)
        self._track(job)
        self.dispatch()

    def cancel(self, job: Job, by: str) -> None:
        if job.state in FINISHED:
            raise InvalidArgument(f"job {job.id} has finished already: it is {job.state}")
        if job.state == "running" and (agent := self._registry.agents.get(job.agent_id)):
            agent.send(pb.AgentReply(stop=job.key))
        self._move(job, "cancelled", f"it was cancelled by {by}")

    def retry(self, job: Job, by: str) -> None:
        """Queue a job again with no pause, and reset its counts of failures, returns and losses."""
        self._refuse_if_running(job)
        if job.state in FINISHED:
            self.check_room()
            job.key = ""
            if job.due is None and job.end is not None:
                job.await_window(min(job.end, now := time.time_ns()), now)
        job.failures = job.returns = job.losses = job.not_before = 0
        self._move(job, "waiting", f"it was retried by {by}")
        self.dispatch()

    def remove(self, job: Job) -> None:
        self._refuse_if_running(job)
        self._untrack(job)
        self._drop(job)

    def prune(self) -> None:
        """Delete the finished jobs that exceed the limits of age, number or size."""
        for finished in (self._failed, self._others):
            for job in finished.expired():
                self._drop(job)

    def note_late_samples(self, job: Job, source: str) -> None:
        if job.has_read and not job.late and job in self._repository:
            job.late = source
            self._with_late_samples.add(job)
            self._repository.put(job)
            self._log.warning("samples of %r have come too late for job %d", source, job.id)

    def describe(self, job: Job) -> pb.JobInfo:
        """Return the job's state for a client, with the reason why it waits, if it does."""
        if job.state == "running":
            agent = self._registry.agents.get(job.agent_id)
            return job.describe("" if agent and agent.online else "its agent is out of touch")
        if job.state in FINISHED:
            return job.describe()
        if job.due is not None:
            return job.describe(self._watcher.wait_reason(job))
        if job in self._timers:
            when = format_time(job.not_before - job.not_before % SECOND)
            return job.describe(f"its next attempt is at {when}")
        may_run = partial(self._rights.may_run, job=job)
        return job.describe(self._registry.wait_reason(job.task, may_run))

    def problems(self, may_see: Callable[[Job], bool]) -> Iterator[str]:
        """Yield the problems for `rbnb status`, counting only the jobs that the caller may see."""
        if count := sum(map(may_see, self._failed)):
            yield f"{_jobs_have(count)} failed: see `rbnb jobs ls --state failed`"
        if count := sum(map(may_see, self._often_returned)):
            yield (
                f"{_jobs_have(count)} been returned {MANY_RETURNS} times or more:"
                " see `rbnb jobs ls --state returned`"
            )
        if ids := sorted(job.id for job in self._with_late_samples if may_see(job)):
            some = " ".join(map(str, ids[:20])) + " …" * (len(ids) > 20)
            yield f"samples have come too late for some jobs: `rbnb jobs retry {some}`"
        offered = {task for agent in self._registry if agent.online for task in agent.tasks}
        seen = (next(filter(may_see, ready.jobs), None) for ready in self._ready.values())
        firsts = {job.task: job for job in seen if job}
        if orphans := sorted(firsts.keys() - offered):
            yield f"jobs wait, and no agent that is online offers their task: {a_few(orphans, 5)}"
        for task in sorted(firsts.keys() & offered):
            job = firsts[task]
            callers = {each.caller for each in self._registry if each.online and task in each.tasks}
            if not any(self._rights.may_run(caller, job) for caller in callers):
                yield (
                    f"jobs of task {task!r} wait, since no agent that is online has a token that"
                    f" may read their channels: see `rbnb jobs show {job.id}`"
                )

    # For agents.

    def dispatch(self) -> None:
        """Assign ready jobs, oldest first, until no agent can take another.

        A job prefers an agent other than its last one, and then the one with most free resources.
        """

        def rank(choice: tuple[Job, KnownAgent]) -> tuple[int, ...]:
            job, agent = choice
            return job.id, job.agent_id == agent.id, -agent.free, len(agent.held)

        while self._ready and (choice := min(self._choices(), key=rank, default=None)):
            self._assign(*choice)

    def rejoin(self, agent: KnownAgent, held: Sequence[pb.Attempt]) -> None:
        """Reconcile the attempts that a connecting agent holds with those expected of it."""
        expected, agent.held = agent.held, {each.key: each for each in held}
        for key, attempt in expected.items():
            if key not in agent.held and (job := self.current_job(attempt)):
                job.key = ""
                self._move(job, "waiting", f"it never reached {agent}")
        for attempt in held:
            job = self._job_of(attempt)
            if job and job.state in PENDING:  # it was requeued, and no other agent has taken it
                job.losses = max(job.losses - 1, 0)
                self._move(job, "running", f"{agent} is back, and still has it")
            if not self.current_job(attempt):
                agent.send(pb.AgentReply(stop=attempt.key))

    def lose_agent(self, agent: KnownAgent) -> None:
        """Requeue the jobs of an agent that has timed out. A job that is lost too often fails."""
        held, agent.held = agent.held, {}
        for job in filter(None, map(self.current_job, held.values())):
            job.losses += 1
            if job.losses < MAX_LOSSES:
                self._move(job, "waiting", f"{agent} was lost during attempt {job.attempts}")
            else:
                self._move(job, "failed", f"its agent was lost {MAX_LOSSES} times, lastly {agent}")
        self.dispatch()

    def current_job(self, attempt: pb.Attempt) -> Job | None:
        """Return the attempt's job, if the job is still running this very attempt."""
        job = self._job_of(attempt)
        return job if job and job.state == "running" else None

    def take_output(self, attempt: pb.Attempt, output: pb.AttemptOutput) -> None:
        """Store an attempt's next piece of output, even if its job has been cancelled."""
        job, cost = self._job_of(attempt), output_cost(output.text)
        is_next = job is not None and output.number == job.pieces
        if job and is_next and output.text and job.output_bytes[-1] + cost <= MAX_OUTPUT_BYTES:
            self._repository.add_output(job, output.text, cost)

    def take_outcome(self, agent: KnownAgent, outcome: pb.AttemptOutcome) -> None:
        """Apply an attempt's outcome if it is current, and confirm its receipt to the agent."""
        attempt = agent.held.pop(outcome.key)
        if job := self.current_job(attempt):
            job.key = ""
            job.exit_status = outcome.exit_status if outcome.HasField("exit_status") else None
            reason = outcome.reason
            # Only the server can add this remark, since the agent does not know those sources.
            if hidden := sorted(filterfalse(agent.caller.may_read, job.ring_ids)):
                remark = f"the agent's token may not read {a_few(hidden)}"
                reason = "; ".join(filter(None, [reason, remark]))
            self._apply_outcome(job, outcome.kind, reason)
        elif outcome.kind != _Kind.KIND_INTERRUPTED:
            self._log.info("a late result of job %d from %s is ignored", attempt.job, agent)
        agent.send(pb.AgentReply(settled=outcome.key))
        self.dispatch()

    def _job_of(self, attempt: pb.Attempt) -> Job | None:
        """Return the attempt's job, in any state, if the job still has this attempt's key."""
        job = self._repository.jobs.get(attempt.job)
        return job if job and (job.key, job.task) == (attempt.key, attempt.task) else None

    def _choices(self) -> Iterator[tuple[Job, KnownAgent]]:
        """Yield each pair of a job and an agent that could be assigned now."""
        for agent in self._registry:
            for task in agent.tasks if agent.online else ():
                ready = self._ready.get(task)
                if ready and not agent.wait_reason(task) and (job := ready.first_for(agent.caller)):
                    yield job, agent

    def _assign(self, job: Job, agent: KnownAgent) -> None:
        """Begin a new attempt at the job, and send it to the agent."""
        task = agent.tasks[job.task]
        job.attempts += 1
        job.key, job.agent, job.agent_id = secrets.token_hex(16), agent.offer.name, agent.id
        job.started, job.exit_status = time.time_ns(), None
        job.retries, job.backoff = task.retries, task.backoff
        job.late = ""
        self._watcher.late_samples.begin_attempt(job)
        self._repository.begin_output(job)
        self._move(job, "running", f"attempt {job.attempts} is on {agent}")
        attempt = pb.Attempt(key=job.key, job=job.id, task=job.task, resources=task.resources)
        agent.held[job.key] = attempt
        info, may_read = job.describe(), agent.caller.may_read
        # The job's wildcards may reach beyond the agent's right.
        if not self._rights.may_see(agent.caller, job):
            info.incomplete[:] = filter(may_read, job.incomplete)
            del info.history[:-1]  # earlier attempts may have read more
        ring_ids = {name: ring_id for name, ring_id in job.ring_ids.items() if may_read(name)}
        assignment = pb.Assignment(attempt=attempt, job=info, ring_ids=ring_ids)
        agent.send(pb.AgentReply(assignment=assignment))

    def _apply_outcome(self, job: Job, kind: int, reason: str) -> None:
        """Move a job to the state that follows from an outcome. Pauses double with each repeat."""
        now = time.time_ns()
        match kind:
            case _Kind.KIND_COMPLETED:
                self._move(job, "completed", reason)
            case _Kind.KIND_SKIPPED:
                self._move(job, "skipped", reason)
            case _Kind.KIND_INTERRUPTED:
                self._move(job, "waiting", reason)
            case _Kind.KIND_RETURNED:
                pause = max(job.backoff, _SHORTEST_RETURN) << min(job.returns, 16)
                job.returns, job.not_before = job.returns + 1, now + min(pause, _LONGEST_RETURN)
                self._move(job, "returned", reason)
            case _Kind.KIND_FAILED if job.failures < job.retries:
                pause = min(job.backoff << job.failures, max(job.backoff, _LONGEST_BACKOFF))
                job.failures, job.not_before = job.failures + 1, now + pause
                self._move(job, "waiting", f"attempt {job.attempts} failed: {reason}")
            case _:
                self._move(job, "failed", reason)

    def _release(self, job: Job) -> None:
        """Make a job ready, now that its window is complete."""
        self._repository.put(job)
        self._make_ready(job)
        self.dispatch()

    def _note_growth(self, job: Job) -> None:
        self._count_bytes(job)
        self._repository.put(job)

    def _count_bytes(self, job: Job) -> None:
        size = job.order_bytes
        self._unfinished_bytes += size - self._sizes.get(job, 0)
        self._sizes[job] = size

    def _drop(self, job: Job) -> None:
        self._with_late_samples.discard(job)
        self._watcher.late_samples.forget(job)
        self._repository.drop(job)

    def _refuse_if_running(self, job: Job) -> None:
        if job.state == "running":
            raise InvalidArgument(f"job {job.id} is running: cancel it first")

    def _move(self, job: Job, state: str, reason: str) -> None:
        """Change a job's state, save the job, and put it where the new state belongs."""
        now = time.time_ns()
        self._untrack(job)
        job.set_state(state, reason, now)
        job.finished = now if state in FINISHED else None
        self._repository.put_state(job)
        self._track(job)
        if state == "failed":
            # The reason quotes its output, which is not for every reader of the log.
            self._log.warning(
                "job %d (%s) has failed: see `rbnb jobs show %d`", job.id, job.task, job.id
            )

    def _track(self, job: Job, age: int = 0) -> None:
        """Count a job, and put it where its state belongs. `age` is how long ago it finished."""
        (self._with_late_samples.add if job.lacks_samples else self._with_late_samples.discard)(job)
        if job.state in FINISHED:
            (self._failed if job.state == "failed" else self._others).add(job, age)
            return
        self._unfinished[job.trigger] += 1
        self._count_bytes(job)
        if job.returns >= MANY_RETURNS:
            self._often_returned.add(job)
        if job.state == "running":
            return
        if job.due is not None:
            self._watcher.add(job)
        elif (pause := job.not_before - time.time_ns()) > 0:
            loop = asyncio.get_running_loop()
            self._timers[job] = loop.call_later(pause / SECOND, self._end_pause, job)
        else:
            self._make_ready(job)

    def _untrack(self, job: Job) -> None:
        """Undo `_track`, before the job changes state or is removed."""
        if job.state in FINISHED:
            self._failed.discard(job)
            self._others.discard(job)
            return
        self._unfinished[job.trigger] -= 1
        self._unfinished_bytes -= self._sizes.pop(job)
        self._often_returned.discard(job)
        if job.due is not None:
            self._watcher.discard(job)
        elif timer := self._timers.pop(job, None):
            timer.cancel()
        elif job.state != "running":
            ready = self._ready[job.task]
            ready.remove(job)
            if not ready.jobs:
                del self._ready[job.task]

    def _end_pause(self, job: Job) -> None:
        del self._timers[job]
        self._make_ready(job)
        self.dispatch()

    def _make_ready(self, job: Job) -> None:
        self._ready.setdefault(job.task, ReadyJobs(self._rights.may_run)).add(job)


def _jobs_have(count: int) -> str:
    return "1 job has" if count == 1 else f"{count:,} jobs have"
