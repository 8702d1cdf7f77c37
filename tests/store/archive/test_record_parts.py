"""Blocks that are stored in several parts."""

import math

import lmdb
import numpy as np
import pytest

import rbnb
from rbnb.store.archive import block_reader, keys, record_parts
from rbnb.store.checking import check_archive
from tests.store.archives import LAB, flip, records

NAMES = [f"c{number}" for number in range(8)]
BLOCK = np.arange(8 * 20_000.0).reshape(8, -1)


def write(server, frames, **limits):
    with rbnb.Source("lab", server, cache=1, **limits) as source:
        for _ in range(frames):
            source.flush(BLOCK, channels=NAMES, axis=1, rate=10**9)
            source.sync()
    server.stop()


def readable(sink, name):
    try:
        return sink.request(name, last=math.inf)[name].values
    except rbnb.Damaged:
        return None


@pytest.mark.parametrize("harm", ["flipped", "missing"])
def test_a_channel_needs_only_its_own_parts(server, sink, harm):
    write(server, 1)
    if harm == "flipped":
        flip(server, keys.part(LAB, 0, 3), 0)
    else:
        with lmdb.open(str(server.data)) as archive, archive.begin(write=True) as transaction:
            assert transaction.delete(keys.part(LAB, 0, 3))
    assert "frame 0 is damaged" in check_archive(server.data).problems[0]
    server.start()
    found = [readable(sink, f"lab/{name}") for name in NAMES]
    lost = [row for row, values in enumerate(found) if values is None]
    assert lost == ([2] if harm == "flipped" else [2, 3])
    assert all(row in lost or np.array_equal(found[row], BLOCK[row]) for row in range(8))


@pytest.mark.parametrize("harm", ["another channel", "its index"])
def test_a_subscriber_of_few_channels_reads_only_those(server, sink, monkeypatch, harm):
    monkeypatch.setattr(block_reader, "_MIN_CHANNEL_RATIO", 4)
    write(server, 3)
    if harm == "another channel":
        flip(server, keys.part(LAB, 1, 3), 0)
    else:
        entries = [key for key in records(server) if key.startswith(keys.entries(LAB, 7))]
        flip(server, entries[1], 0, -1)
    server.start()
    stream = sink.subscribe(["lab/c0", "lab/c7"], start="oldest")
    for number in range(3):
        frame = next(stream)
        assert frame.frames == range(number, number + 1)
        assert np.array_equal([each.values for each in frame.values()], BLOCK[[0, 7]])


def test_parts_go_with_their_block(server):
    write(server, 5, archive=2)
    held = {keys.first_frame(key) for key in records(server) if key.startswith(keys.blocks(LAB))}
    assert held == {3, 4}


@pytest.mark.parametrize("sizes", [[], [3], [4], [5], [1, 0, 3, 9, 2, 1], [4, 4], [2, 2, 2, 2, 0]])
def test_all_parts_but_the_last_are_full(sizes):
    sections = [bytes([size]) * size for size in sizes]
    whole = b"".join(sections)
    expected = [whole[at : at + 4] for at in range(0, len(whole), 4)]
    assert [bytes(part) for _, part in record_parts.cut(LAB, 0, sections, 4)] == expected
