"""The records in which each child process notes what it did and saw.

A child writes them to stdout, one line of JSON each, so they survive when it is killed.
"""

import json
from typing import NamedTuple, TypeAlias, get_args

from tools.children import write_line


class Opened(NamedTuple):
    """A source has opened its ring, and has flushed nothing yet."""

    incarnation: int
    first: int  # the ring's end, which no earlier writer can move any more


class Started(NamedTuple):
    """A spooled source is about to flush, whether or not it can reach its ring."""

    incarnation: int
    boot: int  # changes with each simulated reboot


class Progress(NamedTuple):
    """A source's counts of frames, written before and after each burst.

    Whenever the source is killed, it has flushed no more frames than its last record says, and has
    had no fewer acknowledged.
    """

    flushed: int
    acknowledged: int
    spooled: int = 0  # a sync has confirmed that this many are acknowledged or in the spool
    due: int = 0  # this many were flushed over a second ago, and so must be in the spool


class Stamped(NamedTuple):
    """A source has flushed a frame without a time, between the true times `before` and `after`."""

    number: int
    before: int
    after: int
    setting: str  # of its mocked wall clock: a key of `clocks.ERRORS`
    settled: bool  # True if the source is known to have reached the server before


class Answered(NamedTuple):
    """A source has heard from the server: its ring was opened, or more frames were acknowledged."""

    time: float  # by the monotonic clock, which all processes share


class Seen(NamedTuple):
    """A sink has received a frame."""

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
    """A monitor has started. It need not report the frames before `ends` as skipped."""

    ends: dict[str, int]


class Listed(NamedTuple):
    """A listing has shown that this ring holds the frames from `first` up to `end`."""

    ring: str
    first: int
    end: int


class Resized(NamedTuple):
    """The server has acknowledged a resize."""

    archive: int


class Resizing(NamedTuple):
    """The server is applying a resize when the ring ends at `end`. It may die before the commit."""

    old: int
    new: int
    end: int


class Stepped(NamedTuple):
    """The corrector's counts of steps, written before and after each burst."""

    begun: int = 0
    acknowledged: int = 0
    doubted: int = 0  # how many hides have got no reply, and were made again


class Compacted(NamedTuple):
    """The server has committed compressed blocks, or else sorted copies."""

    ring: str
    is_compression: bool
    backlog: int  # how many frames of sealed blocks compression has yet to visit


class Reached(NamedTuple):
    """The server has reached an armed crash point, and is about to kill or to pause itself."""

    point: str


class Fenced(NamedTuple):
    """A cluster's server has refused an append in a ring's log, because it is stale."""

    ring: str
    stamp: int  # the same on every server


Record: TypeAlias = (
    (Opened | Started | Progress | Stamped | Answered)
    | (Seen | Lost | Joined | Listed | Resized)
    | (Resizing | Stepped | Compacted | Reached | Fenced)
)

_KINDS = {kind.__name__: kind for kind in get_args(Record)}


def write(record: Record) -> None:
    write_line(json.dumps([type(record).__name__, *record]))


def parse(lines: list[str]) -> list[Record]:
    """Return the records in a child's output, skipping the lines that `rbnb serve` prints."""
    rows = (json.loads(line) for line in lines if line.startswith('["'))
    return [_KINDS[kind](*fields) for kind, *fields in rows]
