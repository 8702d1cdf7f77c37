"""Decides who may see a job, and who may run it.

A job's metadata, reasons and output can reveal the data that it works on, so seeing them takes the
right to read that data. All code that shows a job to a client, or gives it to an agent, checks
here.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import dropwhile

from rbnb.jobs.queue.job import Job
from rbnb.model.errors import Denied
from rbnb.model.names import is_servers_own
from rbnb.model.patterns import Pattern
from rbnb.model.rights import Caller

_OPTION = re.compile(r"\w+=")  # a plugin's option in a channel's name, as in `rate=8000`


class JobRights:
    """Checks a token's read rights against the sources of a job."""

    def __init__(self, is_plugin: Callable[[str], bool]) -> None:
        self._is_plugin = is_plugin

    def sources(self, job: Job) -> list[str]:
        """Return the names or patterns of the sources and plugins whose data a job may reveal.

        The channel `resample/rate=8000/lab/mic` gives `resample` and `lab`. While a plugin is not
        connected, its computed channels look like stored ones. So each plugin that is found is
        remembered in `job.plugins`.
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
        """Raise `Denied` unless the caller may read all the job's sources."""
        for sources in self.sources(job):
            if not _is_pattern(sources):
                caller.require("read", sources)
            elif not caller.may_read_all(sources):
                raise Denied(f"token {caller.name!r} has no read right on all of {sources!r}")

    def may_see(self, caller: Caller, job: Job) -> bool:
        """Return whether the caller may read all the job's sources or, with none, see its task."""
        if sources := self.sources(job):
            return all(map(caller.may_read_all, sources))
        return caller.sees_task(job.task)

    def may_run(self, caller: Caller, job: Job) -> bool:
        """Return whether an agent with this token may run the job.

        Patterns need no check. The job reads with the agent's token, so a pattern matches only the
        sources that this token may read.
        """
        return all(_is_pattern(each) or caller.may_read_all(each) for each in self.sources(job))

    def is_public(self, job: Job) -> bool:
        """Return whether the job's reasons and output may be shown to all who read `_jobs`."""
        return not any(map(is_servers_own, self.sources(job)))


def stored_inputs(job: Job) -> tuple[str, ...]:
    """Return a job's names and patterns, with each computed one replaced by its input."""

    def input_of(channel: str) -> str:
        levels = channel.split("/")
        while levels[0] in job.plugins and levels[1:]:
            levels = [*dropwhile(_OPTION.match, levels[1:-1]), levels[-1]]
        return "/".join(levels)

    return tuple(map(input_of, job.channels) if job.plugins else job.channels)


@lru_cache(maxsize=1 << 14)
def _is_pattern(sources: str) -> bool:
    return not Pattern(sources).exact
