"""The queue's two lists: jobs that wait only for an agent, and finished jobs that are kept."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NamedTuple

from rbnb.config.jobs import JobsConfig
from rbnb.jobs.queue.job import Job
from rbnb.model.rights import Caller
from rbnb.system.clocks import read_clocks

MAX_BYTES = 256 << 20  # of the finished jobs in one list

_id_of = attrgetter("id")


class ReadyJobs:
    """The jobs of one task that wait only for an agent, oldest first."""

    def __init__(self, may_run: Callable[[Caller, Job], bool]) -> None:
        self.jobs: list[Job] = []
        self._may_run = may_run
        # By agent's token: the job id at which to start searching. The token may run no earlier
        # job.
        self._starts: dict[Caller, int] = {}

    def add(self, job: Job) -> None:
        insort(self.jobs, job, key=_id_of)
        for caller, start in self._starts.items():
            if job.id < start and self._may_run(caller, job):
                self._starts[caller] = job.id

    def remove(self, job: Job) -> None:
        del self.jobs[bisect_left(self.jobs, job.id, key=_id_of)]

    def first_for(self, caller: Caller) -> Job | None:
        """Return the oldest job that an agent with this token may run."""
        jobs = self.jobs
        for index in range(bisect_left(jobs, self._starts.get(caller, 0), key=_id_of), len(jobs)):
            if self._may_run(caller, jobs[index]):
                return jobs[index]
            self._starts[caller] = jobs[index].id + 1
        return None


class _Kept(NamedTuple):
    nbytes: int
    finished: int  # by the steady clock, so that no job ages when the wall clock is set


class FinishedJobs:
    """Finished jobs, oldest first, which are kept within limits of age, number and size."""

    def __init__(self, config: JobsConfig) -> None:
        self._config = config
        self._jobs = OrderedDict[Job, _Kept]()
        self._bytes = 0

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs)

    def add(self, job: Job, age: int = 0) -> None:
        """Keep a job that finished `age` nanoseconds ago."""
        size = job.order_bytes + sum(job.output_bytes)
        self._jobs[job] = _Kept(size, read_clocks().steady - age)
        self._bytes += size

    def discard(self, job: Job) -> None:
        if kept := self._jobs.pop(job, None):
            self._bytes -= kept.nbytes

    def expired(self) -> Iterator[Job]:
        """Remove and yield the oldest jobs, until the rest are within the limits."""
        while oldest := next(iter(self._jobs), None):
            is_old = read_clocks().steady - self._jobs[oldest].finished > self._config.max_age
            if not (is_old or len(self._jobs) > self._config.keep or self._bytes > MAX_BYTES):
                return
            self.discard(oldest)
            yield oldest
