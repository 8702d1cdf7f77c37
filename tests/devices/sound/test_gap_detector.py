import numpy as np
import pytest

from rbnb.devices.sound.capture import CardBuffer
from rbnb.devices.sound.gap_detector import GapDetector

TAKEN = np.arange(1, 401) * 0.05  # when each block's last sample was


def placed(arrivals):
    continuity, pieces = GapDetector(1000), []
    for number, arrival in enumerate(np.maximum.accumulate(arrivals)):
        pieces += continuity.add(CardBuffer(number, 50, arrival))
    pieces += continuity.finish()
    assert [piece.data for piece in pieces] == [*range(len(arrivals))]
    return pieces


def gaps(pieces):
    return [(piece.data, round(piece.start, 1)) for piece in pieces if piece.cause]


ARRIVALS = {
    "jitter": TAKEN + np.random.default_rng(1).exponential(0.04, len(TAKEN)),
    "bursts": (np.arange(400) // 14 + 1) * 0.7,
    "a backlog": np.where((TAKEN > 3) & (TAKEN < 15), 15, TAKEN),
    "a slow backlog": np.where(TAKEN > 3, np.maximum(TAKEN, 5 + (TAKEN - 3) / 2), TAKEN),
    "a backlog at the end": np.where(TAKEN > 18, 25, TAKEN),
    "a late start": np.maximum(TAKEN, 1.5),
    "a slow card": TAKEN * 1.008,
    "a fast card": TAKEN * 0.992,
}


@pytest.mark.parametrize("arrivals", ARRIVALS.values(), ids=ARRIVALS)
def test_late_blocks_that_catch_up_are_no_gap(arrivals):
    pieces = placed(arrivals)
    assert gaps(pieces) == []
    assert pieces[0].start == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("name", ["jitter", "a backlog"])
@pytest.mark.parametrize("lost", [0.3, 60])
def test_blocks_that_stay_late_come_after_a_gap(name, lost):
    arrivals = ARRIVALS[name] + lost * (np.arange(400) >= 340)
    assert gaps(placed(arrivals)) == [(340, 17 + lost)]


def test_a_gap_is_found_after_a_block_that_was_only_late():
    arrivals = TAKEN + (np.arange(400) >= 100)
    arrivals[98] += 0.15
    assert gaps(placed(arrivals)) == [(100, 6)]


def test_a_gap_is_found_just_before_the_end():
    assert gaps(placed(TAKEN + (np.arange(400) >= 396))) == [(396, 20.8)]
