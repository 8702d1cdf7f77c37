"""A layout is equal to a plain list that gives the frame of each sample."""

import random
import struct
from itertools import accumulate

import numpy as np
import pytest

from rbnb import InvalidFrame
from rbnb.model.frame_layout import FrameLayout

FRAMES = 12


def uint32(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def random_layout(dice):
    """Its frames and its bounds are each a range or an array."""
    frames = dice.choice(
        [
            range(FRAMES),
            range(dice.randint(0, 3), dice.randint(4, FRAMES), dice.randint(1, 3)),
            np.array(sorted(dice.sample(range(FRAMES), dice.randint(1, FRAMES)))),
        ]
    )
    if each := dice.randint(0, 2):
        return FrameLayout(frames, range(0, len(frames) * each + 1, each))
    return FrameLayout(frames, np.array([0, *accumulate(dice.randint(1, 3) for _ in frames)]))


def plain(layout):
    frames, bounds = layout
    assert bounds[0] == 0 and len(bounds) == len(frames) + 1
    return [frame for i, frame in enumerate(frames) for _ in range(bounds[i], bounds[i + 1])]


@pytest.fixture(scope="module")
def layouts():
    dice = random.Random(0)
    return [random_layout(dice) for _ in range(100)]


def test_an_even_layout_takes_no_memory():
    layout = FrameLayout.even(3, 2)
    assert (plain(layout), layout.samples, layout.nbytes) == ([0, 0, 1, 1, 2, 2], 6, 0)


def test_samples_and_frames_find_each_other(layouts):
    for layout in layouts:
        expected = plain(layout)
        assert [layout.frame_of(sample) for sample in range(layout.samples)] == expected
        for frame in range(FRAMES + 1):
            assert layout.place_of(frame) == len({each for each in expected if each < frame})


def test_a_slice_counts_frames_and_samples_from_its_own_start(layouts):
    for layout in layouts[:40]:
        whole = plain(layout)
        for start in range(FRAMES):
            for stop in range(start, FRAMES + 1):
                part, first, last = layout.slice(start, stop)
                assert plain(part) == [frame - start for frame in whole if start <= frame < stop]
                assert (first, last) == tuple(sum(f < at for f in whole) for at in (start, stop))


def test_joining_chains_layouts(layouts):
    dice = random.Random(0)
    for _ in range(500):
        steps = [FRAMES + dice.choice([0, 0, 1]) for _ in range(dice.randint(0, 2))]
        parts = [(offset, dice.choice(layouts)) for offset in accumulate([0, *steps])]
        expected = [offset + frame for offset, layout in parts for frame in plain(layout)]
        assert plain(FrameLayout.join(parts)) == expected


@pytest.mark.parametrize(
    ("offsets", "frames"), [((0, 1, 2), range(3)), ((2, 5, 8), range(2, 9, 3))]
)
def test_frames_at_even_steps_join_into_a_range(offsets, frames):
    joined = FrameLayout.join([(offset, FrameLayout.even(1, 4)) for offset in offsets])
    assert joined == (frames, range(0, 13, 4))


def test_the_bytes_of_a_layout():
    assert FrameLayout.even(3, 2).to_bytes(3) == (b"", 2, b"")
    uneven = FrameLayout(np.array([0, 2]), np.array([0, 1, 4]))
    assert uneven.to_bytes(3) == (uint32(0, 2), 0, uint32(1, 3))


def test_a_layout_comes_back_from_its_bytes(layouts):
    for layout in layouts:
        assert plain(FrameLayout.from_bytes(FRAMES, *layout.to_bytes(FRAMES))) == plain(layout)


@pytest.mark.parametrize(
    ("frames", "each", "counts", "cause"),
    [
        (b"\0\0\0", 1, b"", "whole uint32"),
        (uint32(0, 3), 1, b"", "stay below 3"),
        (uint32(1, 1), 1, b"", "must rise"),
        (uint32(2, 1), 1, b"", "must rise"),
        (b"", 0, b"", "each of 3 frames"),
        (b"", 0, uint32(1, 1, 1, 1), "each of 3 frames"),
        (uint32(0, 2), 0, uint32(1, 0), "above 0 for each of 2 frames"),
    ],
)
def test_bytes_that_do_not_fit_the_block_are_refused(frames, each, counts, cause):
    with pytest.raises(InvalidFrame, match=cause):
        FrameLayout.from_bytes(3, frames, each, counts)
