"""The jobs of one task that wait only for an agent, oldest first."""

from bisect import bisect_left, insort
from collections.abc import Callable
from operator import attrgetter

from rbnb.jobs.queue.job import Job
from rbnb.model.rights import Caller

_id_of = attrgetter("id")


class Line:
    def __init__(self, may_run: Callable[[Caller, Job], bool]) -> None:
        self.jobs: list[Job] = []
        self._may_run = may_run
        # For each agent's token, an id below which it may run none, so that no search is repeated.
        self._starts: dict[Caller, int] = {}

    def add(self, job: Job) -> None:
        insort(self.jobs, job, key=_id_of)
        for caller, start in self._starts.items():
            if job.id < start and self._may_run(caller, job):
                self._starts[caller] = job.id

    def remove(self, job: Job) -> None:
        del self.jobs[bisect_left(self.jobs, job.id, key=_id_of)]

    def first_for(self, caller: Caller) -> Job | None:
        """The oldest job that an agent with this token may run."""
        jobs = self.jobs
        for index in range(bisect_left(jobs, self._starts.get(caller, 0), key=_id_of), len(jobs)):
            if self._may_run(caller, jobs[index]):
                return jobs[index]
            self._starts[caller] = jobs[index].id + 1
        return None
