"""The clocks of a source, mocked in its own process. Those of the machine are never touched."""

import random
import sys
import time

from rbnb.model.times import DAY, SECOND
from rbnb.system.clocks import steady_ns

true_time = time.time_ns  # taken before it is mocked

BEHIND = "seconds behind"
# For each setting of the wall clock, what it shows less the true time.
ERRORS = {
    "right": 0,
    BEHIND: -5 * SECOND,
    "minutes behind": -420 * SECOND,
    "minutes ahead": 180 * SECOND,
    "a year ahead": 365 * DAY,
    "at 1970": DAY - true_time(),
}
_DWELL = SECOND * 2 // 5


class WallClock:
    """It goes through all the settings again and again, each time in another order."""

    def __init__(self, seed: str) -> None:
        self._seed = seed
        self.step()
        _replace("time_ns", lambda: true_time() + ERRORS[self.setting])
        # A clock that claimed to be synchronised would rightly outrank a server's that does not.
        _replace("is_synchronised", lambda: False)

    def step(self) -> None:
        """The setting follows from the time, so that the next incarnation finds it as it was."""
        cycle, place = divmod(true_time() // _DWELL, len(ERRORS))
        order = random.Random(f"{self._seed} {cycle}").sample([*ERRORS], len(ERRORS))
        self.setting = order[place]


def boot_at(moment: int) -> None:
    """As if the machine had started at this moment of its real steady clock."""
    _replace("steady_ns", lambda: steady_ns() - moment)
    _replace("boot_id", lambda: str(moment))


def _replace(name: str, mock: object) -> None:
    """In every module that has imported the function by its name, and where it comes from."""
    ours = [module for key, module in [*sys.modules.items()] if key.startswith("rbnb.")]
    for module in (time, *ours):
        if name in vars(module):
            setattr(module, name, mock)
