"""Authorisation: the rights that a token grants, and the checks of a call against them."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias, get_args

from rbnb.model.errors import Denied, InvalidArgument
from rbnb.model.names import is_servers_own, pattern_text, source_of
from rbnb.model.patterns import Selection

Right: TypeAlias = Literal["read", "write", "admin", "serve", "call", "submit", "agent"]
RIGHTS: tuple[Right, ...] = get_args(Right)
# These rights apply to contexts or tasks instead of sources. `admin` does not imply them, because a
# call or a job can act on equipment, as by opening a valve.
NOT_ON_SOURCES: dict[Right, str] = {
    "serve": "context",
    "call": "context",
    "submit": "task",
    "agent": "task",
}
# This source holds the output of all jobs, which can reveal data from any source. So reading it
# also takes the right to read every source.
_JOBS = "_jobs"


class Caller:
    """The holder of a token, and what it may do.

    Each right comes with patterns of the sources, contexts or tasks that it applies to. `admin` on
    a source implies `read` and `write`.
    """

    def __init__(self, name: str, rights: Mapping[Right, Sequence[str]]) -> None:
        self.name = name  # empty on a server with no tokens
        self.rights = rights
        admin = rights.get("admin", ())
        self.oversees_all = not {"*", "**"}.isdisjoint(admin)  # it is admin of every source
        held = {
            right: [*rights.get(right, ()), *(() if right in NOT_ON_SOURCES else admin)]
            for right in RIGHTS
        }
        self._sources = {right: _sources(patterns) for right, patterns in held.items()}
        self._routes = {right: _routes(patterns) for right, patterns in held.items()}
        self._readable = [_as_glob(pattern_text(pattern)) for pattern in held["read"]]
        # Cached, because a listing of jobs asks about the same few sources many times.
        self.may_read_all = lru_cache(maxsize=1 << 14)(self._may_read_all)
        self._is_denied_jobs_source = not self._covers("*")
        # Whether it counts as seeing every task of the job queue.
        self.watches_queue = self.oversees_all or self._covers(_JOBS)

    def may(self, right: Right, source: str) -> bool:
        """Whether it has the right on this source, context or task, which may be behind a route."""
        if source == _JOBS and right == "read" and self._is_denied_jobs_source:
            return False
        name, routed, _ = source.partition(":")
        allowed = (self._routes if routed else self._sources)[right]
        return allowed is not None and allowed.reaches(name)

    def may_read(self, source: str) -> bool:
        return self.may("read", source)

    def sees_task(self, task: str) -> bool:
        """Whether it may see this task's agents, and this task's jobs that have no channels."""
        return self.watches_queue or self.may("submit", task) or self.may("agent", task)

    def require(self, right: Right, source: str) -> str:
        """Return `source` if the caller has the right on it, or else raise `Denied`.

        The message does not reveal whether the source exists.
        """
        if not self.may(right, source):
            what = NOT_ON_SOURCES.get(right, "source")
            refusal = f"token {self.name!r} has no {right} right on {what} {source!r}"
            if (right, source) == ("read", _JOBS):
                refusal += ", which holds the output of all jobs and so takes read on '*' too"
            raise Denied(refusal)
        return source

    def selection(self, patterns: Iterable[str]) -> Selection:
        """Return the selection of these patterns, limited to the sources that it may read.

        A pattern that names a forbidden source raises `Denied`. Wildcards just skip such sources.
        """
        selection = Selection(patterns, self.may_read)
        for source in dict.fromkeys(pattern.source for pattern in selection.patterns):
            if source is not None:
                self.require("read", source)
        return selection

    def _may_read_all(self, sources: str) -> bool:
        """Whether it may read every source that a name or a pattern matches, now or in future."""
        reaches_jobs = is_servers_own(sources) and fnmatchcase(_JOBS, _as_glob(sources))
        if reaches_jobs and self._is_denied_jobs_source:
            return False
        route, routed, _ = sources.partition(":")
        return self._covers(f"{route}:*" if routed else "*" if sources == "..." else sources)

    def _covers(self, sources: str) -> bool:
        """Whether one of its `read` patterns includes this source name or pattern of sources."""
        is_own, is_routed = is_servers_own(sources), ":" in sources
        return any(
            fnmatchcase(sources, glob)
            for glob in self._readable
            if is_servers_own(glob) == is_own
            and (glob in ("*", "**") or (":" in glob) == is_routed)
        )


class Grant(NamedTuple):
    """A configured token: the hash of its secret, and the caller that it identifies."""

    hash: str
    caller: Caller


def _as_glob(pattern: str) -> str:
    """Turn a right's pattern into an `fnmatch` pattern that can be tested against other patterns.

    The result matches a pattern only if the right covers every name that the pattern could match.
    So a `*` in the right matches any text, wildcards included. A `?` matches any one character
    except `*`, which could stand for several.
    """
    return "*" if pattern == "..." else pattern.replace("[", "[[]").replace("?", "[!*]")


def _sources(patterns: Sequence[str]) -> Selection | None:
    """Return the local sources that a right's patterns cover, or None if there are none."""
    for pattern in patterns:
        if "/" in pattern:
            source = source_of(pattern)
            raise InvalidArgument(f"rights are on whole sources: write {source!r}, not {pattern!r}")
    own = [f"{pattern}/**" for pattern in patterns if ":" not in pattern]
    return Selection(own) if own else None


def _routes(patterns: Sequence[str]) -> Selection | None:
    """Return the routes that a right's patterns cover, or None if there are none.

    A right on a route covers all sources behind it. It cannot be narrower, because only the remote
    server knows which sources a computed channel reads.
    """
    names = []
    for pattern in patterns:
        name, routed, rest = pattern.partition(":")
        if routed and (rest != "*" or not name):
            raise InvalidArgument(
                f"rights are on whole routes: write '{name or '*'}:*', not {pattern!r}"
            )
        if routed or pattern in ("*", "**"):
            names.append(f"{name}/**")
    return Selection(names) if names else None
