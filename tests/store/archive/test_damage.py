"""A damaged archive gives errors that name the damage, never wrong values; the rest reads on."""

import math
import os
import random
import re

import lmdb
import numpy as np
import pytest

import rbnb
from rbnb.store import checking
from rbnb.store.archive import keys
from rbnb.store.checking import check_archive
from tests.store.archives import LAB, flip, overwrite, records, values, write
from tools.administration import clear_ring, delete_ring, get_status

DAMAGE = "ring 'lab': frames 9 to 17 are damaged"
IN_SAMPLES, IN_OUTLINE, IN_HEADER = -3, 20, 0


@pytest.fixture
def stopped(server, small_blocks):
    """Frames 0 to 39, in sealed blocks of nine and a tail of four. `other` has 0 to 2."""
    write(server, range(40), archive=45)
    write(server, range(3), "other")
    server.stop()
    return server


def window(sink, start, end):
    return sink.request("lab/x", start=start, end=end)["lab/x"].values.tolist()


def followed(stream, last):
    """Each value, and the text of each error, up to this value."""
    seen = []
    while last not in seen:
        try:
            seen.append(stream.get(30)["lab/x"].values.item())
        except rbnb.Damaged as damage:
            seen.append(str(damage))
    return seen


def entry_key(last):
    return keys.entry(LAB, 0, last * 10**9, last + 1)


@pytest.mark.parametrize("place", [IN_SAMPLES, IN_OUTLINE, IN_HEADER])
def test_a_subscriber_is_told_once_and_goes_on(stopped, sink, place):
    flip(stopped, keys.block(LAB, 9), place)
    (problem,) = check_archive(stopped.data).problems
    assert problem.startswith(DAMAGE)
    stopped.start()
    stream = sink.subscribe("lab/x", start="oldest")
    seen = followed(stream, 39)
    assert seen.pop(9).startswith(DAMAGE)
    assert (seen, stream.skipped) == ([*range(9), *range(18, 40)], 9)


def test_a_request_names_the_frames_and_their_times(stopped, sink):
    flip(stopped, keys.block(LAB, 9), IN_SAMPLES)
    stopped.start()
    with pytest.raises(rbnb.Damaged, match=f"{DAMAGE}, with samples from .*:09Z to .*:17Z"):
        values(sink)
    assert window(sink, 0, 9) + window(sink, 18, 40) == [*range(9), *range(18, 40)]
    assert sink.request("lab/x", start=8.5)["lab/x"].values.tolist() == [8]


def test_a_skipping_subscriber_counts_the_frames_and_logs_why(stopped, sink, caplog):
    flip(stopped, keys.block(LAB, 9), IN_SAMPLES)
    stopped.start()
    frame = sink.subscribe("lab/x", start=12, on_overrun="skip").get(30)
    assert (frame.frames, frame.skipped) == (range(18, 19), 9)
    assert any(DAMAGE in each.message for each in caplog.records if each.name == "rbnb.client")


def test_a_monitor_passes_over_a_damaged_newest_frame(server, sink, small_blocks):
    with rbnb.Source("lab", server) as source:
        source.flush({"rare": np.arange(100)}, time=0)
    write(server, range(1, 20))
    server.stop()
    flip(server, keys.block(LAB, 0), IN_SAMPLES)
    server.start()
    frame = sink.monitor("lab/*").get(30)
    assert (list(frame), frame["lab/x"].values.item()) == (["lab/x"], 19)


@pytest.mark.parametrize("place", [IN_SAMPLES, IN_OUTLINE])
def test_a_ring_lists_and_wraps_past_a_damaged_oldest_block(stopped, sink, place):
    flip(stopped, keys.block(LAB, 0), place)
    stopped.start()
    assert sink.channels("lab")[0].oldest == sink.sources("lab")[0].oldest == np.datetime64(0, "s")
    write(stopped, range(40, 48))
    assert window(sink, 9, 99) == list(range(9, 48))
    write(stopped, range(48, 60))
    assert values(sink) == list(range(15, 60))
    assert (sink.sources("lab")[0].bytes, sink.channels("lab")[0].samples) == (45 * 8, 45)
    stopped.stop()
    assert check_archive(stopped.data).problems == []


@pytest.mark.parametrize("remove", [clear_ring, delete_ring])
def test_a_damaged_ring_can_be_removed(stopped, sink, remove):
    for first in (0, 9, 36):
        flip(stopped, keys.block(LAB, first), IN_OUTLINE)
    flip(stopped, entry_key(8), 5, -5)
    stopped.start()
    remove(stopped, "lab")
    write(stopped, [7])
    assert values(sink) == [7]
    stopped.stop()
    assert check_archive(stopped.data).problems == []


@pytest.mark.parametrize("place", [IN_SAMPLES, IN_OUTLINE])
def test_a_damaged_tail_costs_only_its_block(stopped, sink, place):
    stopped.start()
    write(stopped, [40, 41])
    stopped.stop()
    tail = [key for key in records(stopped) if keys.block(LAB, 36) <= key < keys.block(LAB, 42)]
    first, end = map(keys.first_frame, tail[:2])
    flip(stopped, tail[0], place)
    for more in (42, 43):  # and the same after it has been salvaged
        stopped.start()
        write(stopped, [more])
        with pytest.raises(rbnb.Damaged, match=f"ring 'lab': frames? {first} "):
            values(sink)
        assert window(sink, 0, first - 1) == list(range(first - 1))
        assert window(sink, end + 0.5, 99) == list(range(end + 1, more + 1))
        seen = followed(sink.subscribe("lab/x", start="oldest"), more)
        assert seen[:first] + seen[first + 1 :] == [*range(first), *range(end, more + 1)]
        stopped.stop()


@pytest.mark.parametrize(
    "key", [keys.head(LAB), keys.extents(LAB), keys.channel(LAB, 0), entry_key(17)]
)
@pytest.mark.parametrize("place", [5, -5])
def test_one_damaged_copy_of_a_small_record_costs_nothing(stopped, sink, key, place):
    flip(stopped, key, place)
    (problem,) = check_archive(stopped.data).problems
    assert problem.startswith("ring 'lab': ") and problem.endswith("and one sound")
    stopped.start()
    assert values(sink) == list(range(40))


def test_a_lost_index_entry_fails_requests_but_not_subscriptions(stopped, sink):
    flip(stopped, entry_key(17), 5, -5)
    assert check_archive(stopped.data).problems == [
        "ring 'lab': the index of channel 'x' for frames 9 to 17 is damaged"
    ]
    stopped.start()
    with pytest.raises(rbnb.Damaged, match="ring 'lab': the index of channel 'x' is damaged"):
        values(sink)
    assert window(sink, 27, 40) == list(range(27, 40))
    assert followed(sink.subscribe("lab/x", start="oldest"), 39) == list(range(40))


def test_a_ring_with_no_description_is_reported_and_left_on_disk(stopped, sink):
    flip(stopped, keys.channel(LAB, 0), 5, -5)
    before = records(stopped)
    stopped.start()
    assert [each.name for each in sink.sources()] == ["other"]
    assert list(get_status(stopped).problems) == [
        "ring 'lab': its description is damaged, so it cannot be opened"
    ]
    write(stopped, [1])
    stopped.stop()
    after = records(stopped)
    assert all(after[key] == before[key] for key in before if key.startswith(keys.blocks(LAB)))


@pytest.mark.slow
def test_no_flipped_bit_of_a_key_or_a_value_gives_a_wrong_answer(stopped, sink):
    sound = records(stopped)
    ours = [key for key in sound if key.startswith(tuple(keys.prefixes(LAB)))]
    pristine = (stopped.data / "data.mdb").read_bytes()
    chance, refused = random.Random(1), 0
    for _ in range(60):
        key = chance.choice(ours)
        # In place, so that a key's damage leaves it out of order, as it would be on a disk.
        record = bytearray(key + sound[key])
        record[chance.randrange(chance.choice([len(key), len(record)]))] ^= 1 << chance.randrange(8)
        (stopped.data / "data.mdb").write_bytes(pristine.replace(key + sound[key], record))
        (stopped.data / "lock.mdb").unlink()
        found = check_archive(stopped.data).problems
        stopped.start()
        for first, end in [(0, 40), (3, 12), (17, 19), (30, 38)]:
            try:
                assert window(sink, first, end) == list(range(first, end))
            except (rbnb.Damaged, rbnb.NotFound):
                refused += 1
                assert found, (key, bytes(record[: len(key)]))
        stopped.stop()
    assert refused > 20


@pytest.mark.parametrize("first", [0, 9, 36])
@pytest.mark.parametrize("zeroed", [slice(0, 8), slice(0, 12), slice(4, 40), slice(None)], ids=str)
def test_zeros_in_a_block_are_damage(stopped, sink, first, zeroed):
    record = bytearray(records(stopped)[keys.block(LAB, first)])
    record[zeroed] = bytes(len(record[zeroed]))
    overwrite(stopped, keys.block(LAB, first), record)
    (problem,) = check_archive(stopped.data).problems
    assert re.match(f"ring 'lab': frames? {first} ", problem)
    stopped.start()
    write(stopped, [40])
    seen = followed(sink.subscribe("lab/x", start="oldest"), 40)
    assert seen[:first] == list(range(first)) and "damaged" in seen[first]
    write(stopped, range(41, 100))
    assert values(sink) == list(range(55, 100))


def test_a_check_in_many_steps_counts_each_frame_once(stopped, monkeypatch):
    whole = check_archive(stopped.data)
    monkeypatch.setattr(checking, "STEP_BYTES", 1)
    steps = []
    assert check_archive(stopped.data, steps.append) == whole
    assert (whole.rings, whole.problems, len(steps) > 7) == (3, [], True)
    stopped.start()
    with rbnb.Sink(stopped) as sink:
        logged = sink.sources("_log")[0].frames.stop - 1  # it has said "started" once more
    assert whole.frames == 40 + 3 + logged


def test_an_unknown_format_is_refused_by_name_and_left_alone(stopped):
    overwrite(stopped, keys.VERSION, b"99")
    (stopped.data / "rbnb.lock").unlink(missing_ok=True)

    def files():
        return {
            each.name: (each.read_bytes(), each.stat().st_mtime_ns)
            for each in stopped.data.iterdir()
        }

    before = files()
    for attempt in (stopped.start, stopped.start, lambda: check_archive(stopped.data)):
        with pytest.raises(rbnb.Damaged, match=r"format version 99, .* versions up to 2: upgrade"):
            attempt()
    assert files() == before


def test_an_unknown_format_with_unwritten_pages_is_left_alone(stopped):
    file = stopped.data / "data.mdb"
    for _ in range(3):  # once it has pages to use again, LMDB writes none that it frees at once
        with lmdb.open(str(stopped.data)) as archive, archive.begin(write=True) as transaction:
            transaction.put(keys.VERSION, b"99")
            transaction.put(b"passing", bytes(1 << 20))
            transaction.delete(b"passing")
    with lmdb.open(str(stopped.data), readonly=True) as archive:
        assert file.stat().st_size <= archive.info()["last_pgno"] * archive.stat()["psize"]
    before = file.read_bytes(), file.stat().st_mtime_ns
    with pytest.raises(rbnb.Damaged, match="format version 99"):
        stopped.start()
    assert (file.read_bytes(), file.stat().st_mtime_ns) == before


@pytest.mark.parametrize("share", [0.01, 0.3, 0.6, 0.9])
def test_a_file_that_is_cut_short_is_never_read_as_whole(server, sink, share):
    with rbnb.Source("lab", server) as source:
        for number in range(20):
            source.flush({"x": np.full(10_000, number)})
            source.sync()
    server.stop()
    file = server.data / "data.mdb"
    os.truncate(file, int(file.stat().st_size * share))
    try:
        server.start()
        held = sink.request("lab/x", last=math.inf)["lab/x"].values
    except rbnb.Damaged:
        return
    assert held[:, 0].tolist() == list(range(20)), "only free pages may have been cut off"


@pytest.mark.parametrize("alone", [False, True])
def test_an_emptied_file_is_no_new_archive(stopped, alone):
    os.truncate(stopped.data / "data.mdb", 0)
    for name in ("lock.mdb", "reserve") * alone:
        (stopped.data / name).unlink()
    for attempt in (stopped.start, lambda: check_archive(stopped.data)):
        with pytest.raises(rbnb.Damaged, match=r"data\.mdb is empty"):
            attempt()


def test_a_first_start_that_was_killed_can_be_repeated(tmp_path):
    for name in ("lock.mdb", "data.mdb"):
        (tmp_path / name).touch()
    with rbnb.Server(tmp_path) as server, rbnb.Sink(server) as sink:
        assert sink.sources() == []


def test_a_folder_of_another_program_is_refused(tmp_path):
    with lmdb.open(str(tmp_path)) as foreign, foreign.begin(write=True) as transaction:
        transaction.put(b"theirs", b"")
    with pytest.raises(rbnb.Damaged, match="not an rbnb archive"):
        rbnb.Server(tmp_path)
    assert not (tmp_path / "rbnb.lock").exists()
