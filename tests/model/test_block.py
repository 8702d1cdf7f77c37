"""Each operation on a block gives what the same operation gives on a plain list of frames."""

import random
from fractions import Fraction

import numpy as np
import pytest

from rbnb.model.block import Block, Track, merge
from rbnb.model.channel import SampleType
from rbnb.model.column import Numbers, Strings
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.timing import Run, Timing
from tests.model.random_blocks import TYPES, plain, random_block, size_of


@pytest.fixture(scope="module")
def cases():
    """Blocks that start at frame 10, with their plain frames."""
    return [random_block(seed, first=10) for seed in range(100)]


def steady_block(first, count, names=("a", "b")):
    """Two samples in each frame, of one run that began with frame 0."""
    column = Numbers(names, SampleType("float64"), np.zeros((len(names), 2 * count)))
    timing = Timing([Run(0, Fraction(100), 2 * first, 2 * count)])
    return Block(first, count, [Track(FrameLayout.even(count, 2), timing, (column,))])


def test_a_block_holds_its_frames(cases):
    for block, frames in cases:
        assert plain(block) == frames
        assert (block.first, block.count, block.end) == (10, len(frames), 10 + len(frames))


def test_a_slice_has_the_frames_that_lie_in_its_range(cases):
    for block, frames in cases[:30]:
        for first in range(9, block.end + 2):
            for end in (None, *range(first - 1, block.end + 2)):
                part = block.slice(first, end)
                numbers = [n for n in range(10, block.end) if first <= n < (end or 99)]
                assert plain(part) == [frames[n - 10] for n in numbers]
                assert list(range(part.first, part.end)) == numbers


def test_a_slice_shares_the_samples_of_its_block():
    block = steady_block(0, 4)
    assert block.slice(0, 4) is block
    arrays = [each.tracks[0].columns[0].array for each in (block, block.slice(1, 3))]
    assert np.shares_memory(*arrays)


def test_selecting_keeps_all_frames_and_only_the_named_channels(cases):
    dice = random.Random(0)
    for block, frames in cases:
        names = dice.sample(sorted(TYPES), dice.randint(0, 6))
        selected = block.select(names)
        assert plain(selected) == [{n: f[n] for n in f if n in names} for f in frames]
        assert selected.first == 10
        assert all(track.columns for track in selected.tracks)


def test_sizes_count_the_bytes_of_samples(cases):
    for block, frames in cases:
        assert block.frame_sizes().tolist() == [size_of(frame) for frame in frames]
        assert block.sample_bytes == sum(map(size_of, frames))


def test_the_whole_size_counts_times_and_layouts_too():
    assert steady_block(0, 5).nbytes == 2 * 10 * 8 + 40  # a run takes 40 bytes
    layout = FrameLayout(np.array([1]), np.array([0, 2]))
    column = Strings.of("note", SampleType("text"), [b"ab", b"c"])
    block = Block(0, 3, [Track(layout, Timing([np.array([1, 2])]), (column,))])
    assert (block.sample_bytes, block.nbytes) == (3, 3 + 8 * (1 + 2 + 2 + 3))


def test_compacting_leaves_out_the_empty_frames(cases):
    for block, frames in cases:
        assert list(block.filled_frames()) == [n for n, frame in enumerate(frames) if frame]
        assert plain(block.compacted()) == [frame for frame in frames if frame]
        assert block.compacted().first == 10
    assert any({} in frames for _, frames in cases)
    assert Block(3, 2, []).compacted().count == 0


def test_renumbering_changes_only_the_numbers(cases):
    for block, frames in cases:
        moved = block.renumbered(500)
        assert (moved.first, moved.end, plain(moved)) == (500, 500 + len(frames), frames)


def test_the_first_frame_with_a_sample_at_or_after_a_time(cases):
    for block, frames in cases[:30]:
        latest = [max((s[-1][0] for s in frame.values()), default=-1) for frame in frames]
        for time in range(9_999, max(latest) + 2):
            expected = next((10 + n for n, last in enumerate(latest) if last >= time), block.end)
            assert block.first_frame_from(time) == expected


def test_each_channel_is_found_in_its_column(cases):
    for block, frames in cases:
        assert set(block.places) == {name for frame in frames for name in frame}
        for name, (track, column, row) in block.places.items():
            expected = [value for frame in frames for _, value in frame.get(name, [])]
            assert column.values(row, 0, track.timing.count).tolist() == expected


def test_merging_chains_frames_whatever_tracks_their_channels_were_in():
    dice = random.Random(0)
    for _ in range(100):
        blocks, expected = [], []
        for _ in range(dice.randint(1, 4)):
            expected += [{}] * dice.choice([0, 0, 2]) if blocks else []
            block, frames = random_block(dice.randrange(20), first=7 + len(expected))
            blocks.append(block)
            expected += frames
        merged = merge(blocks)
        assert (merged.first, plain(merged)) == (7, expected)
        assert sorted(name for track in merged.tracks for name in track.names) == sorted(
            {name for frame in expected for name in frame}
        )


def test_merging_undoes_slicing(cases):
    for block, frames in cases:
        assert plain(merge([block.slice(n, n + 1) for n in range(10, block.end)])) == frames


def test_a_steady_source_merges_into_one_run_with_no_cost_for_each_frame():
    (track,) = merge([steady_block(first, 2) for first in (0, 2, 4)]).tracks
    assert track.layout == (range(6), range(0, 13, 2))
    assert track.timing.segments == (Run(0, Fraction(100), 0, 12),)


def test_channels_share_a_track_only_if_they_did_in_every_block():
    merged = merge([steady_block(0, 1, ("a", "b", "c")), steady_block(1, 1, ("b", "a"))])
    assert [track.names for track in merged.tracks] == [("a", "b"), ("c",)]


def test_a_channel_that_returns_to_an_earlier_track_keeps_its_samples_in_order():
    blocks = [steady_block(n, 1, names) for n, names in enumerate([("a", "b"), ("a",)] * 2)]
    assert plain(merge(blocks)) == [frame for block in blocks for frame in plain(block)]
    assert list(merge(blocks).places["a"][0].layout.frames) == [0, 1, 2, 3]
