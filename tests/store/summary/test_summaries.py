"""Summaries make overviews quick. No answer depends on their being there."""

import math

import lmdb
import numpy as np
import pytest

import rbnb
from rbnb.model.patterns import Selection
from rbnb.model.window import Window
from rbnb.store.archive import time_index
from rbnb.store.checking import check_archive
from rbnb.store.query import bucket_reader
from rbnb.store.query.overview import OverviewQuery
from rbnb.store.query.request import select_channels, spans_of
from rbnb.store.ring import ring
from rbnb.store.summary.tree import SummaryNode
from tests.buckets import check_overview
from tests.processes import RBNB, run
from tests.store.archives import LAB, flip, records
from tools.administration import clear_ring, delete_ring, resize_ring

EACH = 20_000


@pytest.fixture(autouse=True)
def a_block_for_each_frame(monkeypatch):
    monkeypatch.setattr(ring, "SEAL_BYTES", 50_000)


@pytest.fixture
def samples_read(monkeypatch):
    """How many samples each reduction for an overview was given."""
    counts, to_cells = [], bucket_reader.to_cells

    def counted(timing, *rest):
        counts.append(timing.count)
        return to_cells(timing, *rest)

    monkeypatch.setattr(bucket_reader, "to_cells", counted)
    return counts


def write(server, seconds, **limits):
    with rbnb.Source("lab", server, **limits) as source:
        for second in seconds:
            noise = np.random.default_rng(second).random(EACH, np.float32)
            source.flush({"x": noise}, rate=EACH, time=second)
            source.sync()


def summaries(server):
    return {key: value for key, value in records(server).items() if key.startswith(b"S")}


def overview_query(snapshot, window, points):
    return OverviewQuery(spans_of(select_channels(snapshot, Selection("lab/*")), window), points)


def check(sink):
    check_overview(sink, "lab/x", 50, last=math.inf)
    check_overview(sink, "lab/x", 50, last=30.123, offset=3.456)


@pytest.mark.parametrize("limits", [{"archive": 40, "cache": 1}, {"archive": 0, "cache": 40}])
def test_samples_are_read_only_at_the_edges(server, sink, samples_read, limits):
    write(server, range(50), **limits)
    for wish in (limits, {"archive": 0, "cache": 40}, {"archive": 40}):
        resize_ring(server, "lab", **wish)
        samples_read.clear()
        check(sink)
        assert 0 < sum(samples_read) < 2000


@pytest.mark.parametrize("points", [50, 100_000])
def test_the_index_is_not_scanned(server, sink, monkeypatch, points):
    monkeypatch.setattr(bucket_reader, "_BATCH_BYTES", 1)
    write(server, range(64), cache=1)
    visits, entry = [], time_index.TimeIndex._entry
    monkeypatch.setattr(
        time_index.TimeIndex, "_entry", lambda *own: visits.append(1) or entry(*own)
    )
    assert sink.overview("lab/x", last=63.4567, offset=0.3, points=points)["lab/x"].count.any()
    assert len(visits) < (20 if points == 50 else 4 * 64)


def test_one_huge_frame_is_not_read_cell_by_cell(source, sink, monkeypatch):
    source.flush({"x": np.arange(4_000_000.0)}, rate=10**6)
    source.sync()
    cells, add = [], bucket_reader.BucketReader._add
    monkeypatch.setattr(
        bucket_reader.BucketReader,
        "_add",
        lambda reader, part: cells.append(len(part.keys)) or add(reader, part),
    )
    assert sink.overview("lab/x", last=math.inf, points=100)["lab/x"].count.sum() == 4_000_000
    assert sum(cells) <= 4096


def test_they_go_with_their_frames_and_take_little_room(server):
    write(server, range(70), archive=20)
    server.stop()
    nodes = [SummaryNode.of_key(LAB, key) for key in summaries(server)]
    assert min(node.first for node in nodes) == 50
    assert max(node.tier for node in nodes) > 0
    assert sum(map(len, summaries(server).values())) < 20 * EACH * 4 / 10
    for remove in (clear_ring, delete_ring):
        server.start()
        write(server, range(100, 103))
        remove(server, "lab")
        server.stop()
        assert summaries(server) == {}


@pytest.mark.parametrize(("channels", "samples"), [(1, 64), (64, 1)])
def test_those_of_large_samples_stay_small_too(server, sink, channels, samples):
    with rbnb.Source("lab", server) as source:
        for second in range(32):
            values = np.full((samples, 500), second, np.int16)
            frame = {f"c{number}": values for number in range(channels)}
            source.flush(frame | {"x": np.ones(samples)}, rate=samples, time=second)
            source.sync()
    check_overview(sink, ["lab/c0", "lab/x"], 3, last=math.inf)
    server.stop()
    assert sum(map(len, summaries(server).values())) < 32 * 64_000 / 4


def test_frames_with_no_cells_leave_no_holes_in_the_tree(server, source, sink):
    for number in range(16):
        for frame in ({"temp": number}, {"image": np.full((300, 200), number, np.uint8)}):
            source.flush(frame, time=number)
            source.sync()
    check_overview(sink, "lab/*", 4, last=math.inf)
    with server._server._hub.store.snapshot() as snapshot:
        roots = list(snapshot.view("lab").channel("temp").tree.roots())
    assert sum(node.end - node.first for node in roots) == 32 and len(roots) <= 2


def test_channels_that_wait_their_turn_are_not_overrun(server):
    def flush():
        source.flush(np.zeros((20, 10_000)), channels=names, axis=1, rate=10**6)
        source.sync()

    names, store, done = [f"c{number}" for number in range(20)], server._server._hub.store, []
    with rbnb.Source("lab", server, archive=6) as source:
        for _ in range(8):
            flush()
        with store.snapshot() as snapshot:
            query = overview_query(snapshot, Window.parse(last=math.inf), 2000)
        while not query.finished:
            with store.snapshot() as snapshot:
                done += query.next_overviews(snapshot, 1 / 8)
            flush()
    assert len(done) == 20 and done[-1].count.sum() < done[0].count.sum() == 60_000


def test_damaged_ones_cost_only_time_and_can_be_rebuilt(server, sink, samples_read, nowhere):
    write(server, range(39))
    server.stop()
    sound = summaries(server)
    for number, key in enumerate(sound):
        flip(server, key, [0, 9, 30, -1][number % 4])
    problems = check_archive(server.data).problems
    assert len(problems) == len(sound)
    assert "only slows overviews; `rbnb archive rebuild`" in problems[0]
    server.start()
    check(sink)
    assert sum(samples_read) > 39 * EACH
    rebuild = [*RBNB, "archive", "rebuild", "--data", server.data]
    assert "needs the server stopped" in run(rebuild, nowhere).stderr
    server.stop()
    assert run(rebuild, nowhere).stdout.startswith("Rebuilt the summaries of 2 rings")
    assert summaries(server) == sound


def test_the_tree_grows_on_past_damaged_and_missing_ones(server, sink, samples_read):
    write(server, range(7))
    server.stop()
    *_, missing, damaged, _ = summaries(server)
    flip(server, damaged, -1)
    with lmdb.open(str(server.data)) as archive, archive.begin(write=True) as transaction:
        transaction.delete(missing)
    server.start()
    write(server, range(7, 40))
    check(sink)
    assert sum(samples_read) < 5 * EACH


def test_a_ring_that_moves_on_between_steps_is_never_a_silent_hole(server):
    store, window = server._server._hub.store, Window.parse(last=math.inf)

    def step(query=None):
        with store.snapshot() as snapshot:
            query = query or overview_query(snapshot, window, 2000)
            return query, query.next_overviews(snapshot, 1e-6)

    write(server, range(8), archive=8)
    query, done = step()
    assert not done
    write(server, range(8, 12))
    with pytest.raises(rbnb.Overrun, match="'lab/x' before the overview had read them"):
        step(query)

    with store.snapshot() as snapshot:
        query = overview_query(snapshot, Window.parse(start=4, end=99), 2000)
    write(server, range(12, 14))
    while not (done := step(query)[1]):
        pass
    assert (done[0].truncated, done[0].count.sum()) == (True, 6 * EACH)
