"""What goes wrong in a cluster's run, and when. It all follows from the seed."""

import random
from collections.abc import Sequence
from enum import StrEnum
from itertools import cycle, islice
from typing import NamedTuple

from tools.crash.plan import RESUMING, WILDCARD, Moment, dealt
from tools.crash.rings import KEPT, LUMPY, TIMELESS

RINGS = TIMELESS, LUMPY, KEPT
SINKS = WILDCARD, RESUMING
SERVERS = "first", "second", "third"
NEWCOMER = "newcomer"
BEFORE_LOGGING = "before-logging"  # the moment at which a server pauses itself

# The traps that kill know nothing of the lumpy ring, and the one after a commit only the timeless.
_AIMS = (
    (TIMELESS, Moment.BEFORE_COMMIT),
    (LUMPY, Moment.RANDOM),
    (KEPT, Moment.BEFORE_COMMIT),
    (TIMELESS, Moment.RANDOM),
    (LUMPY, Moment.RANDOM),
    (TIMELESS, Moment.AFTER_COMMIT),
    (KEPT, Moment.RANDOM),
)


class Kind(StrEnum):
    SERVER = "server"  # is killed
    WIPE = "wipe"  # and comes back with an empty folder
    LEADER = "leader"  # in NATS, is killed
    PAUSE = "pause"  # of the server, until the source's session goes on through another
    TAKEOVER = "takeover"  # the same, but the source is killed, and a new session goes on


class Round(NamedTuple):
    pause: float  # before the blow
    kind: Kind
    ring: str  # whose server or leader is hit
    moment: Moment  # of a kill; a pause comes from a trap unless this is `RANDOM`


class Span(NamedTuple):
    """From a blow until all was whole again, by the monotonic clock."""

    round: Round
    began: float
    ended: float


def make_plan(seed: int, kills: int, kinds: Sequence[str]) -> list[Round]:
    """The first blow of each kind is the worst: from a trap, where only the fence can help."""
    dice = random.Random(seed)
    aims = {kind: cycle(_AIMS) for kind in kinds}
    return [
        Round(dice.uniform(0.1, 1), Kind(kind), *next(aims[kind]))
        for kind in islice(dealt(dice, kinds), kills)
    ]


def audit_of(server: str) -> str:
    return f"audit of {server}"
