"""`Jobs`, the public client of a server's job queue."""

import math
import numbers
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from rbnb.client.connection import Connection, reconnect_backoff
from rbnb.client.opening_messages import Patterns
from rbnb.model.errors import InvalidArgument, Timeout, Unavailable
from rbnb.model.jobs import (
    AgentInfo,
    JobInfo,
    check_order_size,
    check_state,
    task_name,
    to_metadata,
)
from rbnb.model.names import with_channels
from rbnb.model.patterns import Selection
from rbnb.model.times import MAX_TIME, MIN_TIME, DurationLike, TimeLike, as_datetime64, to_timeout
from rbnb.model.window import Window
from rbnb.system.context_manager import ClosedOnExit
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import Endpoint, HasAddress, TLSLike, resolve
from rbnb.wire.jobs import decode_agent, decode_job, log_of

_JobInfos: TypeAlias = list[JobInfo]  # within the class, `list` is a method
_AgentInfos: TypeAlias = list[AgentInfo]


def connect_to_queue(endpoint: Endpoint) -> Connection:
    """Return a connection to the first of the endpoint's servers, with no failover.

    Each server of a cluster has its own queue, so a list of servers must always mean the same one.
    """
    return Connection(replace(endpoint, addresses=endpoint.addresses[:1]))


class Jobs(ClosedOnExit):
    """Adds jobs to a server's queue, and looks after them.

    It connects on first use, and is thread-safe. A job is named by its id or by its `JobInfo`.

    Parameters
    ----------
    server, token, tls
        As for a `Sink`. If several servers are given, the first one's queue is used.
    """

    def __init__(
        self,
        server: str | HasAddress | None = None,
        *,
        token: str | None = None,
        tls: TLSLike = None,
    ) -> None:
        self._connection = connect_to_queue(resolve(server, token, tls))

    def add(
        self,
        task: str,
        metadata: Mapping[str, Any] | None = None,
        *,
        channels: Patterns | None = None,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        duration: DurationLike | None = None,
        last: DurationLike | None = None,
    ) -> JobInfo:
        """Add a job. It is on the server's disk when this returns.

        Parameters
        ----------
        task : str
            The name of the task to run, as in an agent's file of tasks.
        metadata : mapping, optional
            Text or numbers. The command gets each as `RBNB_JOB_META_<KEY>`.
        channels : str or iterable of str, optional
            Names or patterns. A source's name stands for all its channels.
        start, end, duration : optional
            Any two give the job's window. The job waits until its channels have data up to the
            window's end.
        last : duration, optional
            Instead, the window of this length that ends now.
        """
        if not isinstance(metadata, Mapping | None):
            raise InvalidArgument("metadata must be a mapping, such as {'run': '7'}")
        if last is not None:
            if any(each is not None for each in (start, end, duration)):
                raise InvalidArgument("last cannot be combined with start, end or duration")
            end, duration = as_datetime64(time.time_ns()), last
        texts = Selection(channels).texts if channels else []
        order = pb.JobOrder(
            task=task_name(task),
            metadata=to_metadata(metadata or {}),
            channels=[each if each == "**" else with_channels(each) for each in texts],
        )
        if any(each is not None for each in (start, end, duration)):
            order.start, order.end = _window(start, end, duration)
        check_order_size(order.ByteSize())
        return decode_job(self._connection.unary("AddJob", order))

    def list(
        self,
        *,
        state: str | Iterable[str] | None = None,
        task: str | None = None,
        limit: int | None = None,
    ) -> _JobInfos:
        """Return the jobs, oldest first. With a `limit`, return only that many of the newest."""
        request = pb.ListJobsRequest(
            states=map(check_state, [state] if isinstance(state, str) else state or ()),
            task=None if task is None else task_name(task),
            limit=None if limit is None else _number(limit, "limit", 2**32),
        )
        replies = self._connection.read_all("ListJobs", request)
        return [decode_job(job) for reply in replies for job in reply.jobs]

    def get(self, job: int | JobInfo) -> JobInfo:
        """Return the job's current state."""
        *_, last = self._watch(pb.WatchJobRequest(id=_id(job)))
        return decode_job(last.job)

    def wait(self, job: int | JobInfo, timeout: DurationLike | None = None) -> JobInfo:
        """Wait until the job has finished, in whichever state, and return it.

        The wait goes on across a restart of the server.
        """
        try:
            request = pb.WatchJobRequest(id=_id(job), follow=True)
            *_, last = self._watch(request, seconds := to_timeout(timeout))
        except Timeout:
            raise Timeout(f"job {_id(job)} has not finished within {seconds:g} s") from None
        return decode_job(last.job)

    def log(self, job: int | JobInfo) -> str:
        """Return what the job's last three attempts have written so far, to stdout and stderr."""
        return "".join(self._log(job, follow=False))

    def follow(self, job: int | JobInfo) -> Iterator[str]:
        """Yield the text of `log` in parts, as it is written, until the job has finished."""
        return self._log(job, follow=True)

    def cancel(self, job: int | JobInfo) -> JobInfo:
        """Cancel a job. If it is running, its agent ends all its processes."""
        return self._change("CancelJob", job)

    def retry(self, job: int | JobInfo) -> JobInfo:
        """Run a finished job again, or end the pause before a job's next attempt."""
        return self._change("RetryJob", job)

    def remove(self, job: int | JobInfo) -> None:
        """Remove a job and its output. A job that is running must be cancelled first."""
        self._change("RemoveJob", job)

    def agents(self) -> _AgentInfos:
        """Return the agents that are online, or have been within the last day."""
        return [*map(decode_agent, self._connection.read_all("ListAgents", pb.AgentsRequest()))]

    def reload(self, agent: str | None = None) -> _AgentInfos:
        """Make one agent, or by default all, reread their files of tasks, and return the agents.

        If an agent cannot load its file, its `problem` says why.
        """
        replies = self._connection.read_all("ReloadAgents", pb.AgentsRequest(name=agent))
        return [*map(decode_agent, replies)]

    def close(self) -> None:
        """End any call that is under way. The jobs go on."""
        self._connection.close()

    def __repr__(self) -> str:
        return f"<Jobs at {self._connection.address}>"

    def _change(self, method: str, job: int | JobInfo) -> JobInfo:
        return decode_job(self._connection.unary(method, pb.JobId(id=_id(job))))

    def _log(self, job: int | JobInfo, *, follow: bool) -> Iterator[str]:
        replies = self._watch(pb.WatchJobRequest(id=_id(job), follow=follow, output=True))
        return log_of(reply.output for reply in replies if reply.HasField("output"))

    def _watch(
        self, request: pb.WatchJobRequest, seconds: float = math.inf
    ) -> Iterator[pb.WatchJobReply]:
        """Yield the replies of WatchJob. With `follow`, resume after a lost connection."""
        deadline, backoff, has_answered = time.monotonic() + seconds, reconnect_backoff(), False
        while True:
            try:
                left = max(deadline - time.monotonic(), 0)
                with self._connection.read("WatchJob", request, left) as replies:
                    for reply in replies:
                        if reply.HasField("output"):
                            request.attempt = reply.output.attempt
                            request.number = reply.output.number + 1
                        has_answered = True
                        backoff.reset()
                        yield reply
                return
            except Unavailable as error:
                if isinstance(error, Timeout) or not (has_answered and request.follow):
                    raise
            time.sleep(backoff.next_delay())


def _id(job: int | JobInfo) -> int:
    return job.id if isinstance(job, JobInfo) else _number(job, "a job's id", 2**63)


def _number(value: object, what: str, bound: int) -> int:
    """Check that `value` is a whole number from 1 to below `bound`. `what` names it in errors."""
    if not isinstance(value, numbers.Integral) or not 0 < int(value) < bound:
        raise InvalidArgument(f"{what} is a whole number from 1 on, not {value!r}")
    return int(value)


def _window(start: object, end: object, duration: object) -> tuple[int, int]:
    """Return the start and the end of a job's window, in nanoseconds."""
    if [start is None, end is None, duration is None].count(True) > 1:
        raise InvalidArgument("a job's window needs two of start, end and duration")
    window = Window.parse(start=start, end=end, duration=duration)
    assert window.start is not None
    stop = window.start + window.duration if window.end is None else window.end
    if window.start == MIN_TIME or stop > MAX_TIME:
        raise InvalidArgument("a job's window cannot be endless")
    return window.start, stop
