"""Finished jobs, oldest first, until they are pruned."""

from collections import OrderedDict
from collections.abc import Iterator

from rbnb.jobs.job import Job
from rbnb.server.job_config import JobsConfig

MAX_BYTES = 256 << 20


class Shelf:
    def __init__(self, config: JobsConfig) -> None:
        self._config = config
        self._sizes = OrderedDict[Job, int]()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, job: Job) -> None:
        self._sizes[job] = size = job.order_bytes + sum(job.output_bytes)
        self._bytes += size

    def discard(self, job: Job) -> None:
        self._bytes -= self._sizes.pop(job, 0)

    def expired(self, now: int) -> Iterator[Job]:
        """It discards each as it yields it."""
        while oldest := next(iter(self._sizes), None):
            is_old = now - (oldest.finished or now) > self._config.max_age
            if not (is_old or len(self) > self._config.keep or self._bytes > MAX_BYTES):
                return
            self.discard(oldest)
            yield oldest
