"""What goes wrong in a run, and when. It all follows from the seed."""

import math
import random
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

from tools.crash.rings import KEPT, RINGS, WITH_SPOOL

T = TypeVar("T")

RESIZER = "resizer"
WILDCARD, SLOW, RESUMING, MONITOR = SINKS = "wildcard", "slow", "resuming", "monitor"
CLIENTS = (*RINGS, *SINKS, RESIZER)


class Moment(StrEnum):
    """When the server is killed. The first two come from outside, and the rest from a trap."""

    RANDOM = "random"
    START = "start"
    MERGE = "merge"
    TRIM = "trim"
    RESIZE = "resize"
    AFTER_RESIZE = "after-resize"
    BEFORE_COMMIT = "before-commit"
    IN_COMMIT = "in-commit"
    AFTER_COMMIT = "after-commit"


class Trouble(StrEnum):
    SOURCE_KILL = "source kills"
    SINK_KILL = "subscriber kills"
    MONITOR_KILL = "monitor kills"
    CUT = "cuts"
    STALL = "stalls"
    LOST_REPLIES = "cuts that lose replies"


# Two subscribers are never killed, so that a stream's own reconnecting carries them all the way.
_VICTIMS: dict[Trouble, Sequence[str]] = {
    Trouble.SOURCE_KILL: tuple(RINGS),
    Trouble.SINK_KILL: (RESUMING,),
    Trouble.MONITOR_KILL: (MONITOR,),
    Trouble.CUT: CLIENTS,
    Trouble.STALL: CLIENTS,
    Trouble.LOST_REPLIES: CLIENTS,
}
LINK_TROUBLES = [Trouble.CUT, Trouble.STALL, Trouble.LOST_REPLIES]


class Outage(StrEnum):
    """The spooled sources are killed while cut off, and again while the server is down.

    One of the two kills is a reboot. At the second, they have never reached a server.
    """

    EARLY_REBOOT = "early reboot"
    LATE_REBOOT = "late reboot"


_OUTAGE_EVERY = 5  # rounds in which the server serves


class Blow(NamedTuple):
    pause: float  # before it
    trouble: Trouble
    victim: str
    seconds: float  # for which a link stays in trouble


class Round(NamedTuple):
    """The life of one server: some blows to its clients, a pause, and its death."""

    blows: list[Blow]
    pause: float
    moment: Moment
    spared: int  # how often a trap lets its moment pass
    outage: Outage | None = None


def make_plan(seed: int, kills: int, moments: Sequence[Moment]) -> list[Round]:
    """However few the kills, a plan has every trouble. With enough, it has every moment too."""
    dice = random.Random(seed)
    troubles = dealt(dice, [*Trouble, Trouble.SOURCE_KILL, *LINK_TROUBLES])
    victims = {trouble: dealt(dice, names) for trouble, names in _VICTIMS.items()}
    deck = [*moments, *(moment for moment in moments if moment is Moment.RANDOM)]
    chosen = list(islice(dealt(dice, deck), kills))
    serving = sum(moment is not Moment.START for moment in chosen)
    each = max(3, math.ceil((len(Trouble) + 1 + len(LINK_TROUBLES)) / max(serving, 1)))
    outages = cycle([each for kind in Outage for each in (kind, *[None] * (_OUTAGE_EVERY - 1))])
    plan = []
    for moment in chosen:
        if moment is Moment.START:
            plan.append(Round([], dice.uniform(0, 0.03), moment, 0))
            continue
        blows = [
            Blow(dice.uniform(0, 0.3), trouble, next(victims[trouble]), dice.uniform(0.05, 1))
            for trouble in islice(troubles, each)
        ]
        if outage := next(outages):  # a blow to a link that is cut off would mend it
            blows = [b._replace(victim=KEPT) if b.victim in WITH_SPOOL else b for b in blows]
        rare = moment in (Moment.RESIZE, Moment.AFTER_RESIZE)
        pause, spared = dice.uniform(0, 0.4), 0 if rare else dice.randrange(6)
        plan.append(Round(blows, pause, moment, spared, outage))
    return plan


def dealt(dice: random.Random, deck: Sequence[T]) -> Iterator[T]:
    """In random order, but all of them before any comes again."""
    while True:
        yield from dice.sample(deck, len(deck))
