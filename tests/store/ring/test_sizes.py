"""What a ring with no size gets, and what counts against `max_bytes`."""

import gc
import math
import tracemalloc

import numpy as np
import pytest

import rbnb
from rbnb.model import limits
from rbnb.model.limits import default_max_bytes
from rbnb.store.archive import keys
from rbnb.store.encoding import doubled
from tests.store.archives import LAB, overwrite, records, values, write
from tools.administration import get_status, resize_ring


@pytest.fixture
def small_default(monkeypatch, small_blocks):
    monkeypatch.setattr(limits, "DEFAULT_MAX_BYTES", 4000)


def size(server):
    (ring,) = [each for each in get_status(server).rings if each.name == "lab"]
    return ring.sample_bytes + ring.time_bytes


@pytest.mark.parametrize(
    ("free", "expected"), [(1 << 40, 4 << 30), (8 * 10**9, 10**9), (5000, 1 << 20)]
)
def test_the_default_is_an_eighth_of_the_free_disk_within_bounds(free, expected):
    assert default_max_bytes(free) == expected


def test_a_new_ring_is_bounded_by_bytes_alone():
    with rbnb.Server(max_disk="80MB") as server, rbnb.Sink(server) as sink:
        write(server, [0])
        (info,) = sink.sources()
    assert (info.archive, info.max_bytes, info.max_age) == ("all", 10**7, None)
    assert info.counts_times


@pytest.mark.parametrize("server", ["alone", "cluster"], indirect=True)
@pytest.mark.parametrize(("value", "each"), [(1.0, 16), (True, 9), ("", 17)])
def test_the_default_counts_times_too(server, sink, small_default, value, each):
    for first in (0, 600):
        with rbnb.Source("lab", server) as source:
            for number in range(first, first + 600):
                source.flush({"x": value}, time=number)
                if number % 10 == 0:
                    source.sync()
        held = len(values(sink))
        assert 3000 < held * each <= size(server) <= 4000
        server.restart()
        assert len(values(sink)) == held


def test_a_size_that_is_given_counts_samples_alone(server, sink, small_default):
    write(server, range(100))
    resize_ring(server, "lab", max_bytes=80)
    assert values(sink) == [*range(90, 100)]
    assert not sink.sources()[0].counts_times


@pytest.mark.parametrize("archive", [0, "all"])
@pytest.mark.parametrize("empty", ["", b""])
def test_an_empty_sample_counts_as_a_byte(server, sink, small_blocks, archive, empty):
    with rbnb.Source("lab", server, archive=archive, max_bytes=30) as source:
        for number in range(100):
            source.flush({"x": empty, "y": 0.0} if number == 95 else {"x": empty}, time=number)
            if number % 7 == 0:
                source.sync()
    (info,) = sink.sources()
    assert (info.frames, info.bytes) == (range(78, 100), 30)


def test_a_later_releases_field_is_dropped_from_a_head_and_not_left_stale(server):
    write(server, range(2))
    server.stop()
    head = doubled.json_of(key := keys.head(LAB), records(server)[key])
    overwrite(server, key, doubled.doubled_json(key, head | {"later_total": 2}))
    server.start()
    write(server, [2])
    server.stop()
    assert doubled.json_of(key, records(server)[key]).keys() == head.keys()


def test_a_ring_of_the_first_release_keeps_its_limits(server, sink):
    with rbnb.Source("lab", server, archive="all") as source:
        for number in range(20):
            source.flush({"x": ""}, time=number)
    server.stop()
    head = doubled.json_of(key := keys.head(LAB), records(server)[key])
    del head["time_bytes"], head["clock"]
    head["limits"] |= {"archive": 10**6, "max_bytes": 25, "defaults": ["archive", "max_bytes"]}
    overwrite(server, key, doubled.doubled_json(key, head | {"sample_bytes": 0}))
    for _ in range(2):
        server.restart()
        write(server, [])
    with rbnb.Source("lab", server) as source:
        for number in range(20, 30):
            source.flush({"x": ""}, time=number)
    (info,) = sink.sources()
    assert (info.archive, info.max_bytes, info.counts_times) == (10**6, 25, False)
    assert info.frames == range(5, 30)


def test_an_import_that_the_default_would_cut_is_refused(cli, server, tmp_path, small_default):
    for name, numbers in {"a.csv": range(150), "b.csv": range(150, 300)}.items():
        rows = "".join(f"{1_700_000_000 + number * number},1.5\n" for number in numbers)
        (tmp_path / name).write_text(f"time,x\n{rows}")
    assert "keep only 3.9 KiB of 4.7 KiB" in cli("import", "a.csv", "b.csv", "--source=a").error


@pytest.mark.parametrize("form", ["same", "changing", "texts"])
def test_the_budget_counts_what_wide_frames_take(server, form):
    def held():
        gc.collect()
        servers = [
            tracemalloc.Filter(True, f"*/rbnb/{part}/*") for part in ("model", "store", "wire")
        ]
        traces = tracemalloc.take_snapshot().filter_traces(servers).traces
        return sum(each.size for each in traces), server._server._hub.rings.cached_bytes

    def flush(numbers):
        with rbnb.Source("lab", server) as source, rbnb.Sink(server) as sink:
            for number in numbers:
                names = (f"channel {each}" for each in range(number * (form == "changing"), 500))
                source.flush(dict.fromkeys(names, "on" if form == "texts" else 1.0))
                source.sync()
            assert len(sink.request("lab/channel 499", last=math.inf)["lab/channel 499"]) > 1

    flush(range(2))
    tracemalloc.start()
    try:
        before = held()
        flush(range(2, 30))
        taken, counted = np.subtract(held(), before)
    finally:
        tracemalloc.stop()
    assert taken < counted + 300_000
    assert form != "same" or counted < 200_000
