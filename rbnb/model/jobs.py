"""The states and limits of the job queue, checks of a new job, and the records of listings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rbnb.model.errors import InvalidArgument
from rbnb.model.times import format_time

PENDING = ("waiting", "returned")
FINISHED = ("skipped", "completed", "failed", "cancelled")
STATES = ("waiting", "running", "returned", *FINISHED)

MAX_ORDER_BYTES = 16 << 10
MAX_OUTPUT_BYTES = 1 << 20  # for one attempt
MAX_RETRIES = 100
PERMANENT_FAILURE_STATUS = 3  # the built-in export's exit status when a retry would fail too
# These limits apply to each agent.
MAX_LABEL_BYTES = 64
MAX_TASKS = 200
MAX_ATTEMPTS_HELD = 1_000

_TASK = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_KEY = re.compile(r"[A-Za-z0-9_]{1,64}")
_NOT_IN_A_VARIABLE = re.compile("[\0\ud800-\udfff]")


def task_name(name: object) -> str:
    """Return `name` if it is a valid name for a task, or raise `InvalidArgument`."""
    if not isinstance(name, str) or not _TASK.fullmatch(name):
        raise InvalidArgument(
            "a task's name has up to 64 letters, digits, - and _, and starts with a letter or a"
            f" digit, unlike {repr(name)[:80]}. Its command belongs in an agent's file"
        )
    return name


def is_label(text: str) -> bool:
    """Whether the text is valid as an agent's name or id, or as the key of an attempt."""
    return 0 < len(text.encode()) <= MAX_LABEL_BYTES and text.isprintable()


def to_metadata(given: Mapping[str, Any]) -> dict[str, str]:
    """Check a job's metadata, and convert its values to text.

    Each item becomes an environment variable of the job's program. So keys must be valid in a
    variable's name and distinct in upper case, and values may hold no NUL or surrogate.
    """
    metadata: dict[str, str] = {}
    seen: dict[str, str] = {}
    for key, value in given.items():
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            raise InvalidArgument(
                f"a metadata key has up to 64 of A to Z, a to z, digits and _, not {repr(key)[:80]}"
            )
        if (other := seen.setdefault(key.upper(), key)) != key:
            raise InvalidArgument(f"metadata keys {other!r} and {key!r} differ only in case")
        if not isinstance(value, str | int | float | np.number):
            raise InvalidArgument(f"metadata {key!r} must be text, not {type(value).__name__}")
        metadata[key] = str(value)
        if found := _NOT_IN_A_VARIABLE.search(metadata[key]):
            raise InvalidArgument(f"metadata {key!r} is not text: it holds {found[0]!r}")
    return metadata


def check_order_size(nbytes: int) -> None:
    """Refuse a new job whose order, mainly its metadata and channels, has too many bytes."""
    if nbytes > MAX_ORDER_BYTES:
        raise InvalidArgument(
            f"a job's metadata and channels can have {MAX_ORDER_BYTES:,} bytes, not {nbytes:,}"
        )


def check_state(state: str) -> str:
    if state not in STATES:
        raise InvalidArgument(f"state {repr(state)[:80]} is not one of {', '.join(STATES)}")
    return state


def output_cost(text: str) -> int:
    """Return how much a chunk of output counts against `MAX_OUTPUT_BYTES`.

    Each counts as at least 64 bytes, which also limits the number of chunks.
    """
    return max(len(text.encode()), 64)


@dataclass(frozen=True, slots=True, kw_only=True)
class JobInfo:
    """A description of a job of the queue, as it was when the server was asked.

    Attributes
    ----------
    state : str
        "waiting", "running" or "returned"; or, once it has finished, "skipped", "completed",
        "failed" or "cancelled".
    reason : str
        Why it has that state, and what holds it up.
    channels : tuple of str
        Names or patterns.
    start, end : numpy.datetime64 or None
        Its window, `[start, end)`.
    incomplete : tuple of str
        The sources that had not reached the window's end when the job went ahead.
    submitter, trigger : str or None
        The name of the token, or of the trigger, that added it.
    created, started, finished : numpy.datetime64 or None
        `started`, `agent` and `exit_status` describe the last attempt.
    history : tuple of mapping
        Its last ten changes, each with its "time", "state" and "reason".
    """

    id: int
    task: str
    state: str
    reason: str
    metadata: Mapping[str, str]
    channels: tuple[str, ...]
    start: np.datetime64 | None
    end: np.datetime64 | None
    incomplete: tuple[str, ...]
    submitter: str | None
    trigger: str | None
    created: np.datetime64
    started: np.datetime64 | None
    finished: np.datetime64 | None
    attempts: int
    agent: str | None
    exit_status: int | None
    history: tuple[Mapping[str, Any], ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentInfo:
    """A description of an agent that is online, or was recently.

    Attributes
    ----------
    heard : numpy.datetime64
        When it last sent anything.
    schedule : str or None
        When it takes jobs. `within_schedule` says whether that is now.
    tasks : mapping
        For each task, its "resources", "max_instances", "schedule" and "within_schedule".
    jobs : tuple of int
        The ids of the jobs that it is running.
    problem : str or None
        Why some or all of its configuration file could not be applied.
    """

    name: str
    peer: str
    online: bool
    heard: np.datetime64
    resources: int
    free_resources: int
    schedule: str | None
    within_schedule: bool
    tasks: Mapping[str, Mapping[str, Any]]
    jobs: tuple[int, ...]
    problem: str | None


def as_json(info: JobInfo | AgentInfo) -> dict[str, Any]:
    """Return a record's fields as JSON values."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, tuple):
            return [*map(plain, value)]
        return format_time(value) if isinstance(value, np.datetime64) else value

    return {name: plain(getattr(info, name)) for name in info.__slots__}
