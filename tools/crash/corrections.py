"""The steps that the corrector takes: frames in order, late, repeated and replacing, and hides.

They all follow from the seed, so the checks can compute them again. Step `n` writes nothing later
than the tick `n` of time, and touches only recent ticks. So no step concerns a sample that the ring
has dropped, and a mirror's copy that keeps everything must equal a ring that had dropped nothing.
"""

import random
from collections import deque
from collections.abc import Iterator
from enum import StrEnum
from itertools import count
from typing import NamedTuple

CORRECTED = "corrected"  # the ring, and the role of the corrector
FRAMES = 150  # that the ring holds
TICK = 10**9
LEVEL, CODE, NOTE = CHANNELS = "level", "code", "note"  # only `LEVEL` is hidden by hand
RATE = 50  # of a run

_EPOCH = 10**18
_REACH = 50  # how many ticks a step may lie back
_MEMORY = 30  # how many steps back lies one that is repeated or undone


class Action(StrEnum):
    """What a step does. The first two are values of a source's `late`."""

    MERGE = "merge"
    REPLACE = "replace"
    HIDE = "hide"
    UNHIDE = "unhide"


class Step(NamedTuple):
    """One frame, or one correction."""

    number: int
    action: Action
    channels: tuple[str, ...]
    times: list[int]  # of a frame's samples, in any order; or a span's start and end
    origin: int  # the step that first had these samples or this span
    is_run: bool = False
    backfill: bool = False

    def values(self, channel: str) -> list[float] | list[str]:
        """Return a frame's values, which no other frame has unless it repeats this one."""
        numbers = [self.origin * 100.0 + place for place in range(len(self.times))]
        if channel == NOTE:
            return [f"note {number:.0f}" for number in numbers]
        return numbers if channel == LEVEL else [-number for number in numbers]


def tick_time(tick: int) -> int:
    return _EPOCH + tick * TICK


def bursts(seed: object) -> Iterator[list[Step]]:
    """Yield the steps for ever, in bursts. Those of a burst are under way together."""
    rng, numbers = random.Random(f"{seed} {CORRECTED}"), count()
    recent = deque[Step](maxlen=_MEMORY)
    burst = [_new_frame(rng, next(numbers), Action.MERGE, late=False)._replace(channels=CHANNELS)]
    while True:
        yield burst
        recent += burst
        undone = {each.origin for each in recent if each.action is Action.UNHIDE}
        own = [each for each in recent if each.origin == each.number and each.origin not in undone]
        hides = [each for each in own if each.action is Action.HIDE]
        frames = [each for each in own if each.action is not Action.HIDE]
        draw = rng.random()
        if draw < 0.12:
            number = next(numbers)
            start = _late_time(rng, number)
            times = [start, start + rng.randrange(1, 5 * TICK)]
            burst = [Step(number, Action.HIDE, (LEVEL,), times, number)]
        elif draw < 0.2 and hides:
            burst = [rng.choice(hides)._replace(number=next(numbers), action=Action.UNHIDE)]
        elif draw < 0.26 and frames:
            # This may be a repeat, which it is only if it travels alone.
            again = rng.choice(frames)._replace(action=Action.REPLACE, channels=(CODE, NOTE))
            burst = [again._replace(number=next(numbers))]
        else:
            burst = [*_frames(rng, numbers, frames)]


def _frames(rng: random.Random, numbers: Iterator[int], recent: list[Step]) -> Iterator[Step]:
    """Yield a burst of frames from the live writer or from a backfill."""
    backfill = rng.random() < 0.35
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        number, draw = next(numbers), rng.random()
        if draw < 0.15 and recent:
            step = rng.choice(recent)._replace(number=number, action=Action.MERGE)
        elif draw < 0.35:
            step = _new_frame(rng, number, Action.REPLACE, late=True)
        else:
            step = _new_frame(rng, number, Action.MERGE, late=backfill or draw < 0.6)
        yield step._replace(backfill=backfill)


def _new_frame(rng: random.Random, number: int, action: Action, *, late: bool) -> Step:
    channels = CHANNELS if rng.random() < 0.8 else (rng.choice(CHANNELS),)
    start = _late_time(rng, number) if late else tick_time(number)
    ticks = rng.randint(1, 5) if late and action is Action.MERGE else 1
    # All times are on one grid, so that frames often have other values at the same times.
    grid = range(start, min(start + ticks * TICK, tick_time(number + 1)), TICK // RATE)
    size, is_run = rng.choice([1, 20, RATE, RATE]), rng.random() < 0.3
    times = [*grid[:size]] if is_run else rng.sample(grid, size)
    return Step(number, action, channels, times, number, is_run)


def _late_time(rng: random.Random, number: int) -> int:
    return tick_time(max(number - _REACH, 0)) + TICK // 2 * rng.randrange(2 * min(number, _REACH))
