"""An agent's connection to its server. Its jobs keep running while it is disconnected.

On each connection, the agent first sends an offer: its name, its resources and its tasks. The
server then assigns it jobs, and the agent sends back each attempt's output and outcome.

There is no queue of messages. `Agent._messages` compares the agent's state with what it has sent on
the current connection, and sends the difference. A new connection sends everything again.
"""

import logging
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rbnb.client.connection import reconnect_backoff
from rbnb.client.jobs import connect_to_queue
from rbnb.config.cron import Cron
from rbnb.jobs.agent.attempt import Attempt, AttemptContext, checked_program
from rbnb.jobs.agent.config import AgentConfig, read_agent_config
from rbnb.jobs.agent.guardian import Guardian
from rbnb.model.errors import Closed, Error, InvalidArgument, Unavailable
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import Endpoint

_OUTPUT_SECONDS = 0.1  # how often new output is sent while jobs run
_SCHEDULE_SECONDS = 1.0  # how often an idle agent checks whether it needs to send a new offer
_CLOSE_SECONDS = 5.0  # how long `close` waits for the server to confirm the outcomes

_log = logging.getLogger("rbnb.agent")


class Agent:
    """Connects to a server from a background thread, and runs the jobs that it is assigned.

    `environment` is added to that of every job. `say` is called with a line for the user at each
    notable step.
    """

    def __init__(
        self,
        path: Path,
        server: Endpoint,
        environment: Mapping[str, str],
        say: Callable[[str], object],
    ) -> None:
        self.failure: Error | None = None  # why the server refused its first connection
        self._path = path.absolute()
        self._config = read_agent_config(path)
        self._say = say
        self._id = secrets.token_hex(16)
        self._connection = connect_to_queue(server)
        # The interpreter's folder comes last in PATH, so a job finds this installation's `python`
        # and `rbnb` unless the user has others.
        search = [*os.get_exec_path(), str(Path(sys.executable).parent)]
        guardian = Guardian()
        environment = {
            guardian.mark: "1",
            "PYTHONUNBUFFERED": "1",
            "PATH": os.pathsep.join(search),
            "RBNB_SERVER": server.address,
            **environment,
        }
        self._context = AttemptContext(environment, guardian, self._on_attempt_end)
        self._attempts: dict[str, Attempt] = {}  # by key, until the server has their outcomes
        self._state = threading.Condition()  # guards `_attempts` and `_leaving`
        self._leaving = self._was_welcomed = False
        # The number of the server's last request to reload, and why the last reload failed.
        self._reloaded, self._problem = 0, ""
        self._heartbeat = _SCHEDULE_SECONDS  # in seconds; the server's welcome sets it
        self._wakeup: threading.Event | None = None  # set to wake the current `_messages`
        self._warn_of_tasks()
        self._thread = threading.Thread(target=self._stay_connected, name="rbnb-agent", daemon=True)
        self._thread.start()

    def reload(self) -> None:
        """Reread the file. Running jobs keep their old task, and a bad file changes nothing."""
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
        """Stop the running jobs, and hand them back to the queue."""
        with self._state:
            self._leaving = True
            for attempt in self._attempts.values():
                attempt.stop(f"agent {self._config.name!r} was stopped")
            self._wake()
            self._state.wait_for(lambda: all(each.outcome for each in self._attempts.values()))
            if not self._state.wait_for(lambda: not self._attempts, _CLOSE_SECONDS):
                ids = ", ".join(str(each.assignment.job.id) for each in self._attempts.values())
                _log.warning("the server has not heard how these jobs ended, and reruns: %s", ids)
        self._connection.close()
        self._thread.join()
        self._context.guardian.close()

    def _warn_of_tasks(self) -> None:
        """Warn of each task that cannot run, since its program is missing or it needs too much."""
        config = self._config
        for name, task in config.tasks.items():
            try:
                for argv in filter(None, (task.pretest, task.command)):
                    checked_program(argv, config.folder, self._context.environment)
            except (InvalidArgument, OSError) as error:
                _log.warning("warning: tasks.%s cannot run: %s", name, error)
            if task.resources > config.resources:
                _log.warning("warning: tasks.%s needs more resources than the agent has", name)

    def _stay_connected(self) -> None:
        """Handle the server's replies, and reconnect after failures, until the agent is closed."""
        backoff, last_error = reconnect_backoff(), ""
        while True:
            self._wakeup = wakeup = threading.Event()
            try:
                with self._connection.stream("RunJobs", self._messages(wakeup)) as replies:
                    for reply in replies:
                        if reply.HasField("welcome"):
                            backoff.reset()
                            last_error = ""
                        self._handle_reply(reply)
            except Closed:
                return
            except Error as error:
                if not (self._was_welcomed or isinstance(error, Unavailable)):
                    self.failure = error
                    return
                if last_error != (last_error := type(error).__name__):
                    _log.warning("the agent keeps trying to connect: %s", error)
            except Exception:  # or the agent would live on without ever reconnecting
                _log.exception("the agent's link failed, and starts again")
            finally:  # end this connection's `_messages`
                self._wakeup = None
                wakeup.set()
            time.sleep(backoff.next_delay())

    def _handle_reply(self, reply: pb.AgentReply) -> None:
        match reply.WhichOneof("kind"):
            case "welcome":
                self._was_welcomed, self._heartbeat = True, reply.welcome / SECOND
                name, tasks = self._config.name, ", ".join(self._config.tasks)
                self._say(f"Agent {name!r} offers {tasks} at {self._connection.address}.")
            case "assignment":
                self._start_attempt(reply.assignment)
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

    def _start_attempt(self, assignment: pb.Assignment) -> None:
        config, job = self._config, assignment.job
        task, attempt = config.tasks.get(job.order.task), Attempt(assignment, self._context)
        with self._state:
            self._attempts[assignment.attempt.key] = attempt
            if task is None or self._leaving:
                attempt.refuse(f"agent {config.name!r} no longer offers the task")
                return
            attempt.start(task, config.folder)
            self._say(f"Job {job.id} ({job.order.task}) has started.")

    def _on_attempt_end(self, attempt: Attempt) -> None:
        job, outcome = attempt.assignment.job, attempt.outcome
        assert outcome is not None
        with self._state:
            self._state.notify_all()
        self._wake()
        kind = pb.AttemptOutcome.Kind.Name(outcome.kind).removeprefix("KIND_").lower()
        how = ": ".join(filter(None, [kind.replace("hopeless", "failed"), outcome.reason]))
        self._say(f"Job {job.id} ({job.order.task}) {how}.")

    def _wake(self) -> None:
        if wakeup := self._wakeup:
            wakeup.set()

    def _messages(self, wakeup: threading.Event) -> Iterator[pb.AgentRequest]:
        """Yield one connection's requests: offers, output, outcomes and heartbeats."""
        inputs, first = self._offer_inputs(), self._offer()
        with self._state:
            first.held.extend(each.assignment.attempt for each in self._attempts.values())
        yield pb.AgentRequest(offer=first)
        # By attempt: how many pieces of output are sent, or None once its outcome is sent too.
        sent: dict[str, int | None] = {}
        last_beat = time.monotonic()
        while self._wakeup is wakeup:
            wakeup.clear()
            with self._state:
                attempts = dict(self._attempts)
            # Outcomes are read before the offer, which is sent first. So the server knows that
            # we are leaving before it gets a job back, and does not give it to us again.
            outcomes = {key: attempt.outcome for key, attempt in attempts.items()}
            if inputs != (inputs := self._offer_inputs()):
                yield pb.AgentRequest(offer=self._offer())
            sent = {key: sent.get(key, 0) for key in attempts}
            for key, count in sent.items():
                if count is not None:
                    pieces = attempts[key].transcript.pieces(count)
                    for number, text in enumerate(pieces, count):
                        output = pb.AttemptOutput(key=key, number=number, text=text)
                        yield pb.AgentRequest(output=output)
                    sent[key] = None if outcomes[key] else count + len(pieces)
                    if outcomes[key]:
                        yield pb.AgentRequest(outcome=outcomes[key])
            if time.monotonic() - last_beat >= self._heartbeat / 2:
                last_beat = time.monotonic()
                yield pb.AgentRequest()
            pause = _OUTPUT_SECONDS if attempts else _SCHEDULE_SECONDS
            wakeup.wait(min(pause, self._heartbeat / 2))

    def _offer_inputs(self) -> tuple[AgentConfig, int, bool, int, str]:
        """Return all that the offer depends on. When this changes, a new offer is sent."""
        minute = time.time_ns() // (60 * SECOND)
        return self._config, minute, self._leaving, self._reloaded, self._problem

    def _offer(self) -> pb.AgentOffer:
        """Build the message that tells the server what this agent can run now."""
        reloaded, config, now = self._reloaded, self._config, time.time_ns()

        def schedule_fields(schedule: Cron | None) -> dict[str, Any]:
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
                **schedule_fields(task.schedule),
            )
            for name, task in config.tasks.items()
        ]
        return pb.AgentOffer(
            id=self._id,
            name=config.name,
            resources=config.resources,
            leaving=self._leaving,
            # With `strict`, the server refuses the agent if its token lacks the right on any task.
            # That is wanted only at the start, so that a reload cannot lock the agent out.
            strict=not self._was_welcomed,
            tasks=tasks,
            reloaded=reloaded,
            problem=self._problem.encode(errors="backslashreplace").decode(),
            **schedule_fields(config.schedule),
        )
