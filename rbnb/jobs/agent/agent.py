"""An agent's link to its server. Its jobs run on without one.

It sends by comparing what it has with what this connection has carried, so it needs no queue, and a
new connection simply carries everything again.
"""

import logging
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rbnb.client.connection import reconnect_backoff
from rbnb.client.jobs import connect_to_queue
from rbnb.config.cron import Cron
from rbnb.jobs.agent.attempt import Attempt, AttemptContext, program_of
from rbnb.jobs.agent.config import AgentConfig, read_agent_config
from rbnb.jobs.agent.guardian import Guardian
from rbnb.model.errors import Closed, Error, InvalidArgument, Unavailable
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import Endpoint

_OUTPUT_SECONDS = 0.1
_SCHEDULE_SECONDS = 1.0
_PARTING_SECONDS = 5.0

_log = logging.getLogger("rbnb.agent")


class Agent:
    """`environment` is added for its jobs, and `say` is told what it does."""

    def __init__(
        self,
        path: Path,
        server: Endpoint,
        environment: Mapping[str, str],
        say: Callable[[str], object],
    ) -> None:
        self.failure: Error | None = None  # why it never got in
        self._path = path.absolute()
        self._config = read_agent_config(path)
        self._say = say
        self._id = secrets.token_hex(16)
        self._connection = connect_to_queue(server)
        # Last, so that `python` and `rbnb` are ours unless the user has others.
        search = [*os.get_exec_path(), str(Path(sys.executable).parent)]
        guardian = Guardian()
        environment = {
            guardian.mark: "1",
            "PYTHONUNBUFFERED": "1",
            "PATH": os.pathsep.join(search),
            "RBNB_SERVER": server.address,
            **environment,
        }
        self._context = AttemptContext(environment, guardian, self._ended)
        self._attempts: dict[str, Attempt] = {}  # by key, until the server has their outcomes
        self._state = threading.Condition()  # guards those, and `_leaving`
        self._leaving = self._has_been_in = False
        self._reloaded, self._problem = 0, ""
        self._heartbeat = _SCHEDULE_SECONDS
        self._link: threading.Event | None = None  # set to wake the current connection's sender
        self._warn_of_tasks()
        self._thread = threading.Thread(target=self._keep_linked, name="rbnb-agent", daemon=True)
        self._thread.start()

    def reload(self) -> None:
        """Jobs that run keep their task as it was. A bad file changes nothing."""
        try:
            self._config, self._problem = read_agent_config(self._path), ""
        except InvalidArgument as error:
            self._problem = f"it keeps its earlier tasks: {error}"
            _log.warning("%s", self._problem)
        else:
            self._say(f"Reread {self._path}: it offers {', '.join(self._config.tasks)}.")
            self._warn_of_tasks()
        self._wake()

    def close(self) -> None:
        """End its jobs, and hand them back to the queue."""
        with self._state:
            self._leaving = True
            for attempt in self._attempts.values():
                attempt.stop(f"agent {self._config.name!r} was stopped")
            self._wake()
            self._state.wait_for(lambda: all(each.outcome for each in self._attempts.values()))
            if not self._state.wait_for(lambda: not self._attempts, _PARTING_SECONDS):
                ids = ", ".join(str(each.assignment.job.id) for each in self._attempts.values())
                _log.warning("the server has not heard how these jobs ended, and reruns: %s", ids)
        self._connection.close()
        self._thread.join()
        self._context.guardian.close()

    def _warn_of_tasks(self) -> None:
        config = self._config
        for name, task in config.tasks.items():
            try:
                for argv in filter(None, (task.pretest, task.command)):
                    program_of(argv, config.folder, self._context.environment)
            except (InvalidArgument, OSError) as error:
                _log.warning("warning: tasks.%s cannot run: %s", name, error)
            if task.resources > config.resources:
                _log.warning("warning: tasks.%s needs more resources than the agent has", name)

    def _keep_linked(self) -> None:
        backoff, told = reconnect_backoff(), ""
        while True:
            try:
                with self._linked() as replies:
                    for reply in replies:
                        if reply.HasField("welcome"):
                            backoff.reset()
                            told = ""
                        self._take(reply)
            except Closed:
                return
            except Error as error:
                if not (self._has_been_in or isinstance(error, Unavailable)):
                    self.failure = error
                    return
                if told != (told := type(error).__name__):
                    _log.warning("the agent keeps trying to connect: %s", error)
            except Exception:  # it would stay alive, and offline
                _log.exception("the agent's link failed, and starts again")
            time.sleep(backoff.next_delay())

    @contextmanager
    def _linked(self) -> Iterator[Iterable[pb.AgentReply]]:
        self._link = link = threading.Event()
        try:
            with self._connection.stream("RunJobs", self._messages(link)) as replies:
                yield replies
        finally:
            self._link = None
            link.set()

    def _take(self, reply: pb.AgentReply) -> None:
        match reply.WhichOneof("kind"):
            case "welcome":
                self._has_been_in, self._heartbeat = True, reply.welcome / SECOND
                name, tasks = self._config.name, ", ".join(self._config.tasks)
                self._say(f"Agent {name!r} offers {tasks} at {self._connection.address}.")
            case "assignment":
                self._begin(reply.assignment)
            case "stop" if attempt := self._attempts.get(reply.stop):
                attempt.stop("it was cancelled, or has gone to another agent")
            case "settled":
                with self._state:
                    self._attempts.pop(reply.settled, None)
                    self._state.notify_all()
            case "reload":
                self.reload()
                self._reloaded = reply.reload
        self._wake()

    def _begin(self, assignment: pb.Assignment) -> None:
        config, job = self._config, assignment.job
        task, attempt = config.tasks.get(job.order.task), Attempt(assignment, self._context)
        with self._state:
            self._attempts[assignment.attempt.key] = attempt
            if task is None or self._leaving:
                attempt.refuse(f"agent {config.name!r} no longer offers the task")
                return
            attempt.start(task, config.folder)
            self._say(f"Job {job.id} ({job.order.task}) has started.")

    def _ended(self, attempt: Attempt) -> None:
        job, outcome = attempt.assignment.job, attempt.outcome
        assert outcome is not None
        with self._state:
            self._state.notify_all()
        self._wake()
        kind = pb.AttemptOutcome.Kind.Name(outcome.kind).removeprefix("KIND_").lower()
        how = ": ".join(filter(None, [kind.replace("hopeless", "failed"), outcome.reason]))
        self._say(f"Job {job.id} ({job.order.task}) {how}.")

    def _wake(self) -> None:
        if link := self._link:
            link.set()

    def _messages(self, link: threading.Event) -> Iterator[pb.AgentRequest]:
        stamp, first = self._stamp(), self._offer()
        with self._state:
            first.held.extend(each.assignment.attempt for each in self._attempts.values())
        yield pb.AgentRequest(offer=first)
        sent: dict[str, int | None] = {}  # the number of pieces, or None after the outcome
        last_beat = time.monotonic()
        while self._link is link:
            link.clear()
            with self._state:
                attempts = dict(self._attempts)
            # Outcomes are read before the offer, which is sent first. So the server knows that
            # we are leaving before it gets a job back, and does not give it to us again.
            outcomes = {key: attempt.outcome for key, attempt in attempts.items()}
            if stamp != (stamp := self._stamp()):
                yield pb.AgentRequest(offer=self._offer())
            sent = {key: sent.get(key, 0) for key in attempts}
            for key, count in sent.items():
                if count is not None:
                    pieces = attempts[key].transcript.pieces(count)
                    for number, text in enumerate(pieces, count):
                        yield pb.AgentRequest(
                            output=pb.AttemptOutput(key=key, number=number, text=text)
                        )
                    sent[key] = None if outcomes[key] else count + len(pieces)
                    if outcomes[key]:
                        yield pb.AgentRequest(outcome=outcomes[key])
            if time.monotonic() - last_beat >= self._heartbeat / 2:
                last_beat = time.monotonic()
                yield pb.AgentRequest()
            link.wait(min(_OUTPUT_SECONDS if attempts else _SCHEDULE_SECONDS, self._heartbeat / 2))

    def _stamp(self) -> tuple[AgentConfig, int, bool, int, str]:
        """All that its offer depends on."""
        minute = time.time_ns() // (60 * SECOND)
        return self._config, minute, self._leaving, self._reloaded, self._problem

    def _offer(self) -> pb.AgentOffer:
        reloaded, config, now = self._reloaded, self._config, time.time_ns()

        def told(schedule: Cron | None) -> dict[str, object]:
            if schedule is None:
                return {}
            return {"schedule": schedule.line, "off_schedule": not schedule.covers(now)}

        tasks = [
            pb.TaskOffer(
                name=name,
                resources=task.resources,
                max_instances=task.max_instances,
                retries=task.retries,
                backoff=task.backoff,
                **told(task.schedule),  # type: ignore[arg-type]
            )
            for name, task in config.tasks.items()
        ]
        return pb.AgentOffer(
            id=self._id,
            name=config.name,
            resources=config.resources,
            leaving=self._leaving,
            strict=not self._has_been_in,  # later, a bad reload must not lock it out
            tasks=tasks,
            reloaded=reloaded,
            problem=self._problem.encode(errors="backslashreplace").decode(),
            **told(config.schedule),  # type: ignore[arg-type]
        )
