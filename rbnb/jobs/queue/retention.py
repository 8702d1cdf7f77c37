"""Finished jobs, oldest first, until they are pruned."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from rbnb.config.jobs import JobsConfig
from rbnb.jobs.queue.job import Job
from rbnb.system.clocks import read_clocks

MAX_BYTES = 256 << 20


class _Kept(NamedTuple):
    nbytes: int
    finished: int  # by the steady clock, so that no job ages when the wall clock is set


class Shelf:
    def __init__(self, config: JobsConfig) -> None:
        self._config = config
        self._jobs = OrderedDict[Job, _Kept]()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs)

    def add(self, job: Job, age: int = 0) -> None:
        """`age` is how long ago it finished."""
        size = job.order_bytes + sum(job.output_bytes)
        self._jobs[job] = _Kept(size, read_clocks().steady - age)
        self._bytes += size

    def discard(self, job: Job) -> None:
        if kept := self._jobs.pop(job, None):
            self._bytes -= kept.nbytes

    def expired(self) -> Iterator[Job]:
        """It discards each as it yields it."""
        while oldest := next(iter(self._jobs), None):
            is_old = read_clocks().steady - self._jobs[oldest].finished > self._config.max_age
            if not (is_old or len(self) > self._config.keep or self._bytes > MAX_BYTES):
                return
            self.discard(oldest)
            yield oldest
