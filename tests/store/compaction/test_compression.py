"""Blocks are compressed in the background, and read back as they were written."""

import gzip
import math
import threading
from pathlib import Path

import numpy as np
import pytest

import rbnb
from rbnb.store import check_archive, compact_archive
from rbnb.store.archive import keys
from rbnb.store.compaction import compactor, compression
from rbnb.store.encoding import codecs
from tests.buckets import check_overview
from tests.conftest import Restartable
from tests.processes import until
from tests.store.archives import LAB, at, compact, flip, records, store_of, values

ROWS = 40_000
SLOW = np.round(20 + 5 * np.sin(np.arange(ROWS) / 500), 2)
NOISE = np.random.default_rng(1).integers(0, 2**63, ROWS)


def fill(server, columns, step=10_000, **sizes):
    with rbnb.Source("lab", server, cache=1, **sizes) as source:
        for start in range(0, ROWS, step):
            rows = slice(start, start + step)
            source.flush(
                {n: each[rows] for n, each in columns.items()}, times=at(range(ROWS))[rows]
            )
            source.sync()


def block_bytes(server):
    server.stop()
    size = sum(len(v) for key, v in records(server).items() if key.startswith(keys.blocks(LAB)))
    server.start()
    return size


def disk_bytes(sink):
    return sink.sources("lab")[0].disk_bytes


def test_the_server_compresses_by_itself_and_lists_the_size(server, sink, monkeypatch):
    monkeypatch.setattr(compactor, "FRESH_SECONDS", 0)
    fill(server, {"x": SLOW, "y": -SLOW, "z": 2 * SLOW})
    until(lambda: disk_bytes(sink) < 3 * SLOW.nbytes / 4)
    assert sink.sources("lab")[0].bytes == 3 * SLOW.nbytes
    assert values(sink) == SLOW.tolist()
    check_overview(sink, "lab/*", 300, last=math.inf)


def test_a_backlog_is_caught_up_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(compactor, "FRESH_SECONDS", 0)
    raw = Restartable(tmp_path, compress=False)
    fill(raw, {"x": SLOW}, step=ROWS)
    compact(raw)
    assert block_bytes(raw) > 2 * SLOW.nbytes
    raw.stop()
    with rbnb.Server(tmp_path) as server, rbnb.Sink(server) as sink:
        until(lambda: disk_bytes(sink) < SLOW.nbytes / 4)
        assert values(sink) == SLOW.tolist()


def test_an_acknowledgement_does_not_wait_for_compression(server, sink, monkeypatch):
    began, release, compress = threading.Event(), threading.Event(), compactor.compressed
    monkeypatch.setattr(compactor, "FRESH_SECONDS", 0)
    monkeypatch.setattr(
        compactor, "compressed", lambda b: began.set() or (release.wait(60) and compress(b))
    )
    fill(server, {"x": SLOW}, step=ROWS, archive=1)
    assert began.wait(30)
    with rbnb.Source("lab", server) as source:  # this drops the block that is being compressed
        source.flush({"x": SLOW}, times=at(range(ROWS, 2 * ROWS)))
        source.sync(timeout=30)
    release.set()
    until(lambda: disk_bytes(sink) < SLOW.nbytes / 4)
    assert values(sink) == SLOW.tolist()
    assert block_bytes(server) < SLOW.nbytes / 4


def test_each_channel_is_compressed_by_itself_and_noise_stays_raw(server, sink):
    texts = [f"state {number // 100}" for number in range(ROWS)]
    fill(server, {"x": SLOW, "noise": NOISE, "text": texts})
    compact(server)
    assert NOISE.nbytes < block_bytes(server) < NOISE.nbytes + SLOW.nbytes / 4
    found = sink.request("lab/*", last=math.inf)
    assert [each.values.tolist() for each in found.values()] == [
        SLOW.tolist(),
        NOISE.tolist(),
        texts,
    ]
    with sink.subscribe("lab/text", start="oldest") as stream:
        assert stream.get(30)["lab/text"].values.tolist() == texts[:10_000]


def test_a_block_that_would_not_shrink_is_left_as_it_is(server):
    with rbnb.Source("lab", server) as source:
        source.flush({"x": NOISE}, rate=1, time=0)
    before = block_bytes(server)
    compact(server)
    assert block_bytes(server) == before
    assert store_of(server).rings["lab"].compressed_end == 1


def test_nothing_is_decoded_before_its_checksum_has_passed(server, sink, monkeypatch):
    fill(server, {"x": SLOW}, step=ROWS)
    compact(server)
    server.stop()
    flip(server, keys.block(LAB, 0), -20)
    (problem,) = check_archive(server.data).problems
    assert "frame 0 is damaged" in problem
    sizes, decompress = [], codecs.standalone.simple_decompress_into
    monkeypatch.setattr(
        codecs.standalone,
        "simple_decompress_into",
        lambda data, out: sizes.append(out.dtype) or decompress(data, out),
    )
    server.start()
    with pytest.raises(rbnb.Damaged, match="frame 0 is damaged"):
        values(sink)
    assert sizes and np.dtype("float64") not in sizes  # only the intact times


def test_a_damaged_block_is_passed_over_and_kept(server, sink):
    fill(server, {"x": SLOW}, step=20_000)
    server.stop()
    flip(server, keys.block(LAB, 0), -20)
    damaged = records(server)[keys.block(LAB, 0)]
    server.start()
    compact(server)
    assert (
        sink.request("lab/x", start=20_000, end=ROWS)["lab/x"].values.tolist()
        == SLOW[20_000:].tolist()
    )
    assert block_bytes(server) < 1.2 * SLOW.nbytes
    server.stop()
    assert records(server)[keys.block(LAB, 0)] == damaged


def test_the_size_on_disk_follows_a_ring_that_wraps(server, sink):
    with rbnb.Source("lab", server, archive=4, cache=2) as source:
        sizes = []
        for number in range(12):
            source.flush({"x": SLOW}, rate=1, time=number * ROWS)
            source.sync()
            compact(server)
            sizes.append(disk_bytes(sink))
    assert max(sizes[4:]) < 1.02 * min(sizes[4:])
    server.stop()
    stored = sum(len(v) for key, v in records(server).items() if key[1:5] == LAB.to_bytes(4, "big"))
    assert 0.7 < sizes[-1] / stored < 1.5


def test_a_dropped_channel_gives_its_room_back(server, sink):
    fill(server, {"x": SLOW, "noise": NOISE})
    with rbnb.Source("lab", server) as source:  # a block that has nothing else
        source.flush({"noise": NOISE}, rate=1, time=ROWS)
    compact(server)
    with rbnb.Admin(server) as admin:
        admin.drop("lab/noise")
        compact(server)
        assert max(disk_bytes(sink), block_bytes(server)) < SLOW.nbytes / 3
        assert values(sink) == SLOW.tolist()
        assert admin.resize("lab", archive=0, cache=100).bytes == SLOW.nbytes
    assert values(sink) == SLOW.tolist()


def test_compacting_compresses_all_and_meets_the_size_for_seismic_samples(tmp_path):
    walk = np.random.default_rng(1).normal(0, 57, 2_000_000).cumsum()
    samples = (walk - np.convolve(walk, np.ones(200) / 200, "same")).astype("int32")
    with rbnb.Server(tmp_path) as server, rbnb.Source("lab", server) as source:
        for start in range(0, len(samples), 4000):
            source.flush({"x": samples[start : start + 4000]}, rate=100, time=None if start else 0)
    assert compact_archive(tmp_path, lambda nbytes: None)[1] <= 1.3 * len(samples)
    with rbnb.Server(tmp_path) as server, rbnb.Sink(server) as sink:
        assert values(sink) == samples.tolist()
        check_overview(sink, "lab/x", 1000, last=math.inf)


def test_an_archive_of_version_1_is_upgraded_and_compressed_in_place(tmp_path, monkeypatch):
    specimen = Path(__file__).parents[2] / "promises/archives/v1/data.mdb.gz"
    (tmp_path / "data.mdb").write_bytes(gzip.decompress(specimen.read_bytes()))
    assert not check_archive(tmp_path).problems
    monkeypatch.setattr(compression, "_WORTHWHILE", math.inf)  # the specimen's blocks are tiny

    def everything():
        with rbnb.Sink(server) as sink:
            found = sink.request("**", last=math.inf)
            return {
                name: (repr(each.values), each.times.tolist(), each.runs)
                for name, each in found.items()
            }

    server = Restartable(tmp_path)
    before = everything()
    compact(server)
    server.restart()
    assert everything() == before
    assert store_of(server).rings["types"].saved_bytes
    server.stop()
    assert records(server)[keys.VERSION] == b"2"
    assert not check_archive(tmp_path).problems
