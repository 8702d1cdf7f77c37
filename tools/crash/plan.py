"""The plan of a run: which failures are injected, and when. It is all derived from the seed.

`make_plan` is for a single server. The other scenarios make their plans from the same parts.
"""

import math
import random
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

from tools.crash.corrections import CORRECTED
from tools.crash.workload import KEPT, RINGS, WITH_SPOOL

T = TypeVar("T")

RESIZER = "resizer"
WILDCARD, SLOW, RESUMING, MONITOR = SINKS = "wildcard", "slow", "resuming", "monitor"
CLIENTS = (*RINGS, *SINKS, RESIZER, CORRECTED)


class CrashPoint(StrEnum):
    """When the server is killed.

    The supervisor kills it at `RANDOM` and `START`. At the other points the server kills itself,
    from a hook of `injection.crash_points`.
    """

    RANDOM = "random"
    START = "start"
    MERGE = "merge"
    TRIM = "trim"
    RESIZE = "resize"
    AFTER_RESIZE = "after-resize"
    BEFORE_COMMIT = "before-commit"
    IN_COMMIT = "in-commit"
    AFTER_COMMIT = "after-commit"
    # These concern the corrected ring. The last two come between a commit and its acknowledgement.
    COMPRESS = "compress"
    CONSOLIDATE = "consolidate"
    AFTER_REPLACE = "after-replace"
    AFTER_HIDE = "after-hide"


CORRECTING_POINTS = (
    *(CrashPoint.AFTER_REPLACE, CrashPoint.COMPRESS),
    *(CrashPoint.AFTER_HIDE, CrashPoint.CONSOLIDATE),
)
RARE_POINTS = CrashPoint.RESIZE, CrashPoint.AFTER_RESIZE, *CORRECTING_POINTS  # none is skipped


# One more point, in a cluster's server only. There the server pauses itself instead of dying.
BEFORE_LOGGING = "before-logging"


class FailureKind(StrEnum):
    """What can happen to a client or its connection. The values are the report's labels."""

    SOURCE_KILL = "source kills"
    SINK_KILL = "subscriber kills"
    MONITOR_KILL = "monitor kills"
    CUT = "cuts"
    STALL = "stalls"
    LOST_REPLIES = "cuts that lose replies"


# The clients that each kind of failure may hit. The wildcard and slow subscribers are never killed,
# so that they depend on the stream's own reconnecting for the whole run.
_TARGETS: dict[FailureKind, Sequence[str]] = {
    FailureKind.SOURCE_KILL: tuple(RINGS),
    FailureKind.SINK_KILL: (RESUMING,),
    FailureKind.MONITOR_KILL: (MONITOR,),
    FailureKind.CUT: CLIENTS,
    FailureKind.STALL: CLIENTS,
    FailureKind.LOST_REPLIES: CLIENTS,
}
NETWORK_FAILURES = [FailureKind.CUT, FailureKind.STALL, FailureKind.LOST_REPLIES]


class Outage(StrEnum):
    """A round in which the spooled sources are killed twice while they cannot reach the server.

    The first kill comes while their connections are cut, and the second while the server is down.
    One of the two is a simulated reboot. The processes that die in the second have never reached a
    server.
    """

    EARLY_REBOOT = "early reboot"
    LATE_REBOOT = "late reboot"


_OUTAGE_EVERY = 5  # rounds, not counting those that kill the server at its start


class Failure(NamedTuple):
    """One failure to inject into a client or its connection."""

    pause: float  # seconds to wait before it
    kind: FailureKind
    target: str
    seconds: float  # how long a connection stays broken


class Round(NamedTuple):
    """The life of one server process: some failures of its clients, a pause, and its kill."""

    failures: list[Failure]
    pause: float
    point: CrashPoint
    skip: int  # how many times the server passes the crash point before it dies there
    outage: Outage | None = None


def make_plan(seed: int, kills: int, points: Sequence[CrashPoint]) -> list[Round]:
    """Return one round for each kill.

    However few the kills, the plan has every kind of failure. With enough, it has every crash point
    too.
    """
    rng = random.Random(seed)
    kinds = shuffled_cycle(rng, [*FailureKind, FailureKind.SOURCE_KILL, *NETWORK_FAILURES])
    targets = {kind: shuffled_cycle(rng, names) for kind, names in _TARGETS.items()}
    items = [*points, *(point for point in points if point is CrashPoint.RANDOM)]
    chosen = list(islice(shuffled_cycle(rng, items), kills))
    serving = sum(point is not CrashPoint.START for point in chosen)
    # Failures in each round: enough for the plan to go through all of `kinds` at least once.
    each = max(3, math.ceil((len(FailureKind) + 1 + len(NETWORK_FAILURES)) / max(serving, 1)))
    outages = cycle([each for kind in Outage for each in (kind, *[None] * (_OUTAGE_EVERY - 1))])
    plan = []
    for point in chosen:
        if point is CrashPoint.START:
            plan.append(Round([], rng.uniform(0, 0.03), point, 0))
            continue
        failures = [
            Failure(rng.uniform(0, 0.3), kind, next(targets[kind]), rng.uniform(0.05, 1))
            for kind in islice(kinds, each)
        ]
        # In an outage, keep failures away from the spooled sources, since repairing a failure would
        # restore the connection that the outage has cut.
        if outage := next(outages):
            failures = [b._replace(target=KEPT) if b.target in WITH_SPOOL else b for b in failures]
        pause, skip = rng.uniform(0, 0.4), 0 if point in RARE_POINTS else rng.randrange(6)
        plan.append(Round(failures, pause, point, skip, outage))
    return plan


def shuffled_cycle(rng: random.Random, items: Sequence[T]) -> Iterator[T]:
    """Yield the items for ever, in random order, but all of them before any is repeated."""
    while True:
        yield from rng.sample(items, len(items))
