"""What the children write down, one record a line."""

import json
from typing import NamedTuple, TypeAlias, get_args

from tools.children import tell


class Opened(NamedTuple):
    """A source has its ring, and has flushed nothing yet."""

    incarnation: int
    first: int  # the ring's end, which no earlier writer can move any more


class Started(NamedTuple):
    """A spooled source is about to flush, whether or not it can reach its ring."""

    incarnation: int
    boot: int  # the same for as long as its machine is not started again


class Progress(NamedTuple):
    """Whenever the source is killed, it has flushed no more and had no fewer acknowledged."""

    flushed: int
    acknowledged: int
    spooled: int = 0  # a sync has said that so many are acknowledged or in the spool
    due: int = 0  # and so many have had their second to get there


class Stamped(NamedTuple):
    """A source has flushed a frame with no time, between these two true times."""

    number: int
    before: int
    after: int
    setting: str  # of its wall clock
    settled: bool  # it is known to have reached the server before


class Answered(NamedTuple):
    """A source has found its ring opened, or more of its frames acknowledged."""

    time: float  # by the monotonic clock, which all processes share


class Seen(NamedTuple):
    ring: str
    frame: int
    skipped: int | None
    # None where a monitor got only some of a frame's channels.
    incarnation: int | None
    number: int | None
    channels: str
    digest: int
    position: str = ""
    stamps: dict[str, int] | None = None  # for each channel, if the source gave no times


class Lost(NamedTuple):
    """A subscriber got `Overrun`."""

    ring: str
    frames: int | None
    first: int  # the ring's oldest frame just afterwards
    position: str = ""


class Joined(NamedTuple):
    """A monitor has started. It owes no count for the frames before these."""

    ends: dict[str, int]


class Listed(NamedTuple):
    ring: str
    first: int
    end: int


class Resized(NamedTuple):
    """The server has acknowledged a resize."""

    archive: int


class Resizing(NamedTuple):
    """The server is applying a resize at this end of the ring, and may not live to commit it."""

    old: int
    new: int
    end: int


class Trapped(NamedTuple):
    """The server is about to kill or to pause itself."""

    moment: str


class Fenced(NamedTuple):
    """A cluster's server has found an append in a log to be stale."""

    ring: str
    stamp: int  # the same on every server


Record: TypeAlias = (
    (Opened | Started | Progress | Stamped | Answered)
    | (Seen | Lost | Joined | Listed | Resized)
    | (Resizing | Trapped | Fenced)
)

_KINDS = {kind.__name__: kind for kind in get_args(Record)}


def write(record: Record) -> None:
    tell(json.dumps([type(record).__name__, *record]))


def parse(lines: list[str]) -> list[Record]:
    """The server's own lines are among its records, and are left out."""
    rows = (json.loads(line) for line in lines if line.startswith('["'))
    return [_KINDS[kind](*fields) for kind, *fields in rows]
