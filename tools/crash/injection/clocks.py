"""Mocks the clocks in a source's process. The machine's own clocks are never touched."""

import random
import sys
import time

from rbnb.model.times import DAY, SECOND
from rbnb.system.clocks import steady_ns

true_time = time.time_ns  # taken before it is mocked

BEHIND = "seconds behind"
# For each setting of the wall clock, the time that it shows minus the true time.
ERRORS = {
    "right": 0,
    BEHIND: -5 * SECOND,
    "minutes behind": -420 * SECOND,
    "minutes ahead": 180 * SECOND,
    "a year ahead": 365 * DAY,
    "at 1970": DAY - true_time(),
}
_STEP_INTERVAL = SECOND * 2 // 5


class WallClock:
    """Replaces the process's wall clock by one that steps through the settings in `ERRORS`.

    It goes through all of them again and again, each time in another order.
    """

    def __init__(self, seed: str) -> None:
        self._seed = seed
        self.step()
        _replace("time_ns", lambda: true_time() + ERRORS[self.setting])
        # A clock that claimed to be synchronised would rightly outrank a server's that does not.
        _replace("is_synchronised", lambda: False)

    def step(self) -> None:
        """Update the setting. It follows from the true time, so a restart does not change it."""
        cycle, place = divmod(true_time() // _STEP_INTERVAL, len(ERRORS))
        order = random.Random(f"{self._seed} {cycle}").sample([*ERRORS], len(ERRORS))
        self.setting = order[place]


def boot_at(boot_time: int) -> None:
    """Simulate a reboot at `boot_time` of the real steady clock."""
    _replace("steady_ns", lambda: steady_ns() - boot_time)
    _replace("boot_id", lambda: str(boot_time))


def _replace(name: str, mock: object) -> None:
    """Replace a function in `time`, and in every module of rbnb that defines or imports it."""
    ours = [module for key, module in [*sys.modules.items()] if key.startswith("rbnb.")]
    for module in (time, *ours):
        if name in vars(module):
            setattr(module, name, mock)
