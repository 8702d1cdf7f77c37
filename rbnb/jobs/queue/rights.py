"""Who may see a job, and who may run it.

A job's metadata, reasons and output tell of the data that it is about, so they take the same right
as that data. Whatever shows a job to a client or gives it to an agent asks here.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from rbnb.jobs.queue.job import Job
from rbnb.model.errors import Denied
from rbnb.model.names import is_servers_own
from rbnb.model.patterns import Pattern
from rbnb.model.rights import Caller

_OPTION = re.compile(r"\w+=")


class JobRights:
    def __init__(self, is_plugin: Callable[[str], bool]) -> None:
        self._is_plugin = is_plugin

    def sources(self, job: Job) -> list[str]:
        """The names or patterns of the sources and plugins that it tells of.

        A computed channel's name cannot be told from a stored one's while its plugin is away, so
        this notes in the job each plugin that it finds.
        """
        found = [job.metadata["source"]] if job.trigger and "source" in job.metadata else []
        for channel in job.channels:
            first, *rest = channel.split("/")
            found.append(first)
            for level in rest:
                if found[-1] not in job.plugins:
                    if not self._is_plugin(found[-1]):
                        break
                    job.plugins.append(found[-1])
                if not _OPTION.match(level):
                    found.append(level)
        return list(dict.fromkeys(found))

    def require(self, caller: Caller, job: Job) -> None:
        for sources in self.sources(job):
            if not _is_pattern(sources):
                caller.require("read", sources)
            elif not caller.may_read_all(sources):
                raise Denied(f"token {caller.name!r} has no read right on all of {sources!r}")

    def sees(self, caller: Caller, job: Job) -> bool:
        if sources := self.sources(job):
            return all(map(caller.may_read_all, sources))
        return caller.sees_task(job.task)

    def may_run(self, caller: Caller, job: Job) -> bool:
        """A job reads with its agent's token, so its wildcards pass over what that may not read."""
        return all(_is_pattern(each) or caller.may_read_all(each) for each in self.sources(job))

    def is_public(self, job: Job) -> bool:
        """Whether every reader of `_jobs`, who may read `*`, may also know what this job says."""
        return not any(map(is_servers_own, self.sources(job)))


@lru_cache(maxsize=1 << 14)
def _is_pattern(sources: str) -> bool:
    return not Pattern(sources).exact
