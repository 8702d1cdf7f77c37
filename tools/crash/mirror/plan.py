"""What goes wrong in a mirror's run, and when. It all follows from the seed."""

import random
from collections.abc import Sequence
from enum import StrEnum
from itertools import cycle, islice
from typing import NamedTuple

from tools.crash.plan import LINK_TROUBLES, Blow, Moment, dealt
from tools.crash.rings import KEPT, TIMELESS, WRAPPING

RINGS = KEPT, WRAPPING, TIMELESS
MIRROR, ORIGIN, DESTINATION = "mirror", "origin", "destination"
COPY = "copy"  # the audit of the destination

_MOMENTS = Moment.AFTER_COMMIT, Moment.RANDOM, Moment.BEFORE_COMMIT


class Kind(StrEnum):
    MIRROR = "mirror"
    ORIGIN = "origin"
    DESTINATION = "destination"
    # These stay dead until the origin has dropped frames that were not copied.
    MIRROR_FOR_LONG = "mirror-for-long"
    DESTINATION_FOR_LONG = "destination-for-long"

    @property
    def victim(self) -> str:
        return self.partition("-")[0]

    @property
    def is_long(self) -> bool:
        return self != self.victim


class Round(NamedTuple):
    """Some blows to the mirror's links, a pause, and a kill."""

    blows: list[Blow]
    pause: float
    kind: Kind
    moment: Moment  # for a server
    spared: int


def make_plan(seed: int, kills: int, kinds: Sequence[str]) -> list[Round]:
    """A server's first kill is just after a commit, when it has told nobody of that."""
    dice = random.Random(seed)
    links = dealt(dice, [(each, side) for each in LINK_TROUBLES for side in (ORIGIN, DESTINATION)])
    moments = {kind: cycle(_MOMENTS) for kind in kinds}
    return [
        Round(
            [Blow(dice.uniform(0, 0.3), *each, dice.uniform(0.05, 1)) for each in islice(links, 2)],
            dice.uniform(0, 0.4),
            Kind(kind),
            next(moments[kind]),
            dice.randrange(4),
        )
        for kind in list(islice(dealt(dice, kinds), kills))
    ]
