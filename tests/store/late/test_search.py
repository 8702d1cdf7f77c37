"""Looking for what a ring holds takes little reading, in whatever order samples come."""

import lmdb
import numpy as np
import pytest

import rbnb
from rbnb.model.block import Block, Track
from rbnb.model.channel import SampleType
from rbnb.model.column import Numbers
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.times import SECOND
from rbnb.model.timing import Timing
from rbnb.store import Append
from rbnb.store.archive.commit import Commit
from rbnb.store.late import index_cache, repeats, replacement, sample_index
from rbnb.store.late.lookup import fragments_near
from rbnb.store.ring import ring
from tests.processes import until
from tests.store.archives import at, store_of, values

FRAME = 50  # samples, which make one sealed block here
FRAMES = 100
COUNT = FRAME * FRAMES
# Reading all stored fragments for each frame would take 50 reads for each, on average.
FEW_READS = 12 * FRAMES


@pytest.fixture
def reads(monkeypatch, server):
    """Collect the fragments that are read. Nothing is consolidated, so each frame stays one."""
    monkeypatch.setattr(ring, "SEAL_BYTES", 12 * FRAME)
    monkeypatch.setattr(ring, "SEAL_BYTES_PER_CHANNEL", 0)
    monkeypatch.setattr(store_of(server).compactor, "notice", lambda names: None)
    found = []

    def counted(view, lows, highs):
        for fragment, touches in fragments_near(view, lows, highs):
            seen = set()

            def note(call, fragment=fragment, seen=seen):
                def noted(*args):
                    found.extend({fragment} - seen)
                    seen.add(fragment)
                    return call(*args)

                return noted

            calls = {name: note(getattr(fragment, name)) for name in ("read", "read_timing")}
            yield fragment._replace(**calls), touches

    for module in (repeats, replacement, sample_index):
        monkeypatch.setattr(module, "fragments_near", counted)
    return found


def jumbled(seed=1):
    return np.random.default_rng(seed).permutation(COUNT).reshape(-1, FRAME)


def merge(server, frames, names=("x",), times=None, **options):
    with rbnb.Source("lab", server, late="merge", **options) as source:
        for frame in frames:
            stamps = at(frame if times is None else np.full(len(frame), times))
            source.flush(dict.fromkeys(names, frame.astype(float)), times=stamps)
            source.sync()


def repeats_of(sink):
    return sink.sources("lab")[0].repeats


def test_jumbled_samples_are_not_each_compared_with_all(server, sink, reads):
    merge(server, jumbled(), cache=1)
    assert len(reads) < FEW_READS
    assert values(sink) == [*range(COUNT)]


def test_the_channels_of_a_table_share_an_index(server, sink, reads):
    merge(server, jumbled(), "xyz")
    assert len(reads) < 3 * FEW_READS
    assert 7 * COUNT < store_of(server).sample_indexes.nbytes < 9 * COUNT
    assert values(sink, "lab/z") == [*range(COUNT)]


def test_repeats_in_another_jumbled_order_are_found_with_little_reading(server, sink, reads):
    merge(server, jumbled())
    reads.clear()
    merge(server, jumbled(seed=2))
    assert len(reads) < 2 * FEW_READS
    assert (values(sink), repeats_of(sink)) == ([*range(COUNT)], COUNT)


@pytest.mark.parametrize("kind", ["texts", "vectors", "expiring"])
def test_repeats_of_any_kind_are_found_with_little_reading(server, sink, reads, kind):
    forms = {
        "texts": lambda frame: [*map(str, frame)],
        "vectors": lambda frame: np.c_[frame, frame],
    }
    with rbnb.Source("lab", server, late="merge", cache=1, archive=2 * FRAMES) as source:
        for second in range(FRAMES):
            source.flush({"live": 0}, time=second)
        for seed in (1, 2):
            reads.clear()
            for frame in jumbled(seed):
                if kind == "expiring" and seed == 2:  # each of these drops one of the first frames
                    source.flush({"live": 0})
                source.flush({"x": forms.get(kind, np.asarray)(frame)}, times=at(frame))
                source.sync()
    assert len(reads) < 2 * FEW_READS
    assert (len(values(sink)), repeats_of(sink)) == (COUNT, COUNT)


def test_a_stuck_clock_takes_little_reading(server, sink, reads):
    frames = np.arange(COUNT).reshape(-1, FRAME)
    merge(server, [*frames, frames[3]], times=7)
    assert len(reads) < FEW_READS
    assert (values(sink), repeats_of(sink)) == ([*range(COUNT)], FRAME)


def test_jumbled_replacements_take_little_reading(server, sink, reads):
    with rbnb.Source("lab", server, late="replace") as source:
        for numbers in jumbled():
            for number in numbers.tolist():
                source.flush({"x": float(number)}, time=number)
            source.sync()
        source.flush({"x": -1.0}, time=70)
    assert len(reads) < 2 * FEW_READS
    assert values(sink) == [-1 if each == 70 else each for each in range(COUNT)]


def test_a_replace_does_not_read_what_earlier_ones_have_hidden(server, sink, reads):
    with rbnb.Source("lab", server, late="replace") as source:
        for version in range(FRAMES):
            source.flush({"x": np.full(FRAME, float(version))}, times=at(range(FRAME)))
            source.sync()
    assert len(reads) < 3 * FRAMES
    assert values(sink) == [FRAMES - 1] * FRAME


def test_an_indexed_sample_that_has_expired_is_stored_again(server, sink, reads):
    frames = jumbled()
    merge(server, [*frames, *jumbled(seed=2)[:30]], cache=1, archive=FRAMES)
    merge(server, [np.array([COUNT]), frames[0], frames[-1]])
    assert sorted(values(sink)) == sorted([*np.delete(frames, 1, 0).flat, COUNT])


def test_an_index_forgets_the_frames_of_a_commit_that_failed(server, sink, reads, monkeypatch):
    frames, store, finish = jumbled(), store_of(server), Commit.finish
    merge(server, [*frames[:-2], *frames[:20]])
    lab, failures = store.rings["lab"], [lmdb.Error("the disk has failed")] * 2

    def failing(commit):
        if failures and store.rings["lab"].repeats > lab.repeats:
            raise failures.pop()
        finish(commit)

    def append(numbers, expected, writer):
        numbers = np.sort(numbers)
        column = Numbers(("x",), SampleType("float64"), numbers[np.newaxis].astype(float))
        track = Track(FrameLayout.even(1, len(numbers)), Timing([numbers * SECOND]), (column,))
        block = Block(0, 1, [track])
        return store.submit(Append("lab", expected, writer, block=block))

    with store._changing:
        monkeypatch.setattr(Commit, "finish", failing)
        append(frames[0], lab.writer, lab.writer)
        until(store._queue.empty)
        # These share a commit, in which the second indexes the first. That needs no search.
        lost = [append(frames[-2][:1], lab.writer, b"next"), append(frames[-1], b"next", b"next")]
    assert all(each.exception() for each in lost)
    # The first of these takes the number of the frame that was indexed.
    merge(server, [frames[-1][:1], frames[-1], frames[-2]])
    assert values(sink) == [*range(COUNT)]


def test_indexes_stay_within_their_memory(server, sink, reads):
    indexes = store_of(server).sample_indexes
    indexes.max_bytes = 4 * COUNT
    merge(server, [*jumbled(), jumbled()[0]])
    assert indexes.nbytes <= 4 * COUNT
    assert (values(sink), repeats_of(sink)) == ([*range(COUNT)], FRAME)


def test_an_idle_index_is_forgotten(server, monkeypatch):
    monkeypatch.setattr(ring, "SEAL_BYTES", 12 * FRAME)
    monkeypatch.setattr(ring, "SEAL_BYTES_PER_CHANNEL", 0)
    merge(server, jumbled())
    indexes = store_of(server).sample_indexes
    assert indexes.nbytes > COUNT
    monkeypatch.setattr(index_cache, "IDLE_SECONDS", 0)
    until(lambda: indexes.nbytes == 0)
