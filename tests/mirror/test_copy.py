"""What a mirror copies, and from where."""

import math
import shutil

import numpy as np
import pytest

import rbnb
from rbnb.mirror import copy
from rbnb.model.limits import LimitsRequest
from rbnb.model.times import SECOND
from rbnb.server.handlers import append_checks
from tests.mirror.mirrors import arrives, held, mark, write
from tests.processes import until
from tools.administration import clear_ring, delete_ring, get_status, resize_ring
from tools.relay import Relay


def frames(server, pattern, count):
    with rbnb.Sink(server) as sink, sink.subscribe(pattern, start="oldest") as stream:
        return [
            {
                name.partition("/")[2]: (each.values.tolist(), each.times.tolist(), each.runs)
                for name, each in stream.get(timeout=30).items()
            }
            for _ in range(count)
        ]


def described(server, pattern):
    with rbnb.Sink(server) as sink:
        return [
            (each.dtype, each.shape, each.unit, each.description, each.mime, each.attributes)
            for each in sink.channels(pattern)
        ]


@pytest.mark.parametrize("compress", [False, True])
def test_frames_times_runs_and_metadata_arrive_unchanged(server, home, mirror, compress):
    with rbnb.Source("lab", server, allow_future=True) as source:
        source.register("mic", unit="Pa", description="left", attributes={"gain": 2})
        source.register("unused", dtype="int8", shape=(2,), mime="x/y")
        source.flush({"mic": np.arange(5, dtype="int16")}, rate=44_100 / 7, time=1.5)
        source.flush({"note": "ä", "raw": b"\0\1", "xyz": np.eye(2, dtype="complex64")}, time=2)
        source.sync()
        mirror(prefix="site1-", compress=compress)
        source.flush({"mic": np.arange(3, dtype="int16")}, rate=44_100 / 7)
        source.flush({"odd": [True, False]}, times=[3, 3])
        source.flush({"note": "far ahead"}, time="2100-01-01T00:00Z")
        source.sync()
        assert frames(home, "site1-lab/**", 5) == frames(server, "lab/**", 5)
        source.register("mic", unit="mPa", attributes={"side": "l"})  # and no frame follows
    until(lambda: described(home, "site1-lab") == described(server, "lab"))


def test_it_follows_new_sources_and_they_have_their_own_sizes(server, home, mirror):
    write(server, range(3), archive=5)
    mirror(limits=LimitsRequest(archive=7))
    write(server, range(3, 5))
    arrives(home, range(5))
    write(server, range(5, 9))
    write(server, range(2), "new")
    arrives(home, range(2), "new/x")
    arrives(home, range(2, 9))
    assert held(server) == [*range(4, 9)]


def test_a_resize_of_the_copy_outlasts_a_lost_link(server, home, mirror):
    write(server, range(5))
    mirror(limits=LimitsRequest(archive=100))
    arrives(home, range(5))
    resize_ring(home, "lab", archive=2)
    home.restart()
    write(server, [5])
    arrives(home, [4, 5])


def test_only_matching_channels_and_their_sources_are_copied(server, home, mirror):
    write(server, range(3), "other")
    with rbnb.Source("lab", server) as source:
        for number in range(9):
            source.flush({"x": number} | ({"t": number} if number % 3 == 1 else {}), time=number)
    mirror("*/t")
    arrives(home, [1, 4, 7], "lab/t")
    with rbnb.Sink(home) as sink:
        assert [(info.name, info.frames, info.channels) for info in sink.sources()] == [
            ("lab", range(3), 1)
        ]
    with rbnb.Source("other", server) as source:
        source.flush({"t": 5}, time=5)
    arrives(home, [5], "other/t")
    assert mark(home, "other").lost == 0


def test_more_frames_than_fit_in_one_append(server, home, mirror, monkeypatch):
    monkeypatch.setattr(copy, "MAX_BLOCK_FRAMES", 4)
    monkeypatch.setattr(append_checks, "MAX_BLOCK_FRAMES", 4)
    for first in range(0, 12, 3):
        write(server, range(first, first + 3))
    mirror()
    arrives(home, range(12))


@pytest.mark.parametrize(("start", "first"), [("oldest", 2), ("now", 6), (4 * SECOND, 4)])
def test_the_start_holds_only_for_the_first_run(server, home, mirror, start, first):
    write(server, range(6), archive=4)
    mirror(start=start, limits=LimitsRequest(archive=100))
    until(lambda: mark(home).ring_id)
    arrives(home, range(first, 6))
    mirror.stop()
    write(server, range(6, 8))
    write(server, range(6, 8), "new")
    mirror(start=start)
    arrives(home, range(first, 8))
    arrives(home, range(6, 8), "new/x")
    assert mark(home).lost == 0


@pytest.mark.parametrize("start", ["oldest", "now", 100 * SECOND])
def test_a_later_run_takes_a_new_source_whole_though_the_first_is_gone(server, home, mirror, start):
    write(server, [100], "run1")
    mirror(start=start)
    write(server, [101], "run1")
    until(lambda: 101 in held(home, "run1/x"))
    mirror.stop()
    delete_ring(server, "run1")
    write(server, range(8), "run2", archive=5)
    mirror(start=start)
    arrives(home, range(3, 8), "run2/x")
    assert mark(home, "run2").lost == 3
    write(server, range(3), "run3")
    arrives(home, range(3), "run3/x")


def test_now_is_not_put_off_by_a_destination_that_is_away(server, home):
    write(server, [0])
    home.stop()
    table = {"patterns": ["lab"], "to": home.address, "start": "now"}
    server.stop()
    with rbnb.Server(server.data, config={"mirrors": {"home": table}}) as field:
        until(lambda: "no rbnb server answers" in str(get_status(field)))
        write(field, range(1, 4))
        home.start()
        arrives(home, range(1, 4))


@pytest.mark.parametrize("count", [0, 2, 8])
def test_a_folder_that_is_put_back_is_copied_from_where_it_differs(server, home, mirror, count):
    write(server, range(3))
    server.stop()
    shutil.copytree(server.data, image := server.data.with_name("image"))
    server.start()
    write(server, range(3, 8))
    mirror()
    arrives(home, range(8))
    mirror.stop()
    server.stop()
    shutil.rmtree(server.data)
    image.rename(server.data)
    server.start()
    write(server, range(100, 100 + count))
    mirror()
    write(server, [200])
    arrives(home, [*range(8), *range(100, 100 + count), 200])
    assert (mark(home).lost, mark(home).breaks) == (0, 1)


def test_a_later_run_can_append_from_a_time(server, home, mirror):
    write(server, [0], "first")
    mirror()
    arrives(home, [0], "first/x")
    mirror.stop()
    write(home, range(3))
    write(server, range(6))
    mirror(append=True, start=3 * SECOND)
    arrives(home, range(6))


def test_a_start_that_lies_ahead_is_waited_for(server, home, mirror):
    write(server, range(2))
    mirror(start=5 * SECOND)
    write(server, range(2, 4))
    until(lambda: mark(home).ring_id)
    mirror.stop()
    mirror(start=5 * SECOND)
    write(server, range(4, 7))
    arrives(home, [5, 6])


def test_each_frame_arrives_once_across_restarts_and_lost_acks(server, home, mirror):
    with Relay(home) as relay:
        mirror(ends=(server, relay))
        write(server, range(3))
        arrives(home, range(3))
        relay.replies.clear()
        write(server, range(3, 6))
        arrives(home, range(6))
        relay.cut()
        for number, other in enumerate((server, home), 6):
            other.restart()
            write(server, [number])
        arrives(home, range(8))


def test_what_the_origin_dropped_meanwhile_is_counted(server, home, mirror, cli, caplog):
    write(server, range(3), archive=4)
    for last in (2, 12, 19):
        mirror(limits=LimitsRequest(archive=100))
        until(lambda last=last: held(home)[-1:] == [last])
        mirror.stop()
        write(server, range(last + 1, {2: 13, 12: 20, 19: 20}[last]))
    assert held(home) == [0, 1, 2, *range(9, 13), *range(16, 20)]
    said = [each.getMessage() for each in caplog.records if each.name == "rbnb.mirror"]
    assert [line.partition(":")[0] for line in said] == [
        "6 frames of 'lab' are lost",
        "3 frames of 'lab' are lost",
    ]
    assert "the mirror's copy 'lab' lacks 9 frames" in caplog.text
    lines = [line.split() for line in cli("status", server=home.address).lines]
    assert ["lab", "lab", "away", "unknown", "9", "frames"] in lines


@pytest.mark.parametrize("while_running", [True, False])
def test_the_copy_goes_on_with_a_ring_that_replaces_its_own(
    server, home, mirror, caplog, while_running
):
    write(server, range(3))
    mirror()
    arrives(home, range(3))
    if not while_running:
        mirror.stop()
    delete_ring(server, "lab")
    write(server, range(3, 5))
    if not while_running:
        mirror()
    arrives(home, range(5))
    assert mark(home).breaks == 1
    until(lambda: "'lab' was replaced at the origin" in caplog.text)


def test_a_cleared_origin_may_start_again_at_an_earlier_time(server, home, mirror):
    write(server, range(5, 8))
    running = mirror()
    arrives(home, range(5, 8))
    clear_ring(server, "lab")
    write(server, [0, 1, 5, 8])
    arrives(home, [0, 1, 5, 6, 7, 8])
    assert not running.refusals


def test_frames_of_another_type_wait_and_hold_up_no_other_source(server, home, mirror):
    write(server, range(5, 8))
    running = mirror()
    arrives(home, range(5, 8))
    delete_ring(server, "lab")
    with rbnb.Source("lab", server) as source:
        source.flush({"x": ["a", "b"]}, times=[8, 9])
    (refusal,) = until(lambda: running.refusals)
    assert "'lab' is not copied" in refusal and "drop that channel of the copy" in refusal
    write(server, range(3), "other")
    arrives(home, range(3), "other/x")
    assert held(home) == [5, 6, 7]
    with rbnb.Admin(home) as admin:
        admin.drop("lab/x")
    arrives(home, ["a", "b"])
    until(lambda: not running.refusals)


def test_a_chain_of_mirrors(server, home, mirror):
    write(server, range(3))
    with rbnb.Server() as third:
        mirror(prefix="a-")
        mirror(ends=(home, third), prefix="b-")
        arrives(third, range(3), "b-a-lab/x")
        with pytest.raises(rbnb.InvalidArgument, match="a loop of mirrors: 'b-a-lab' came from"):
            mirror(ends=(third, server), prefix="c-")
        mirror.stop()


def test_a_large_frame(server, home, mirror):
    values = np.arange(3 << 20)
    with rbnb.Source("lab", server) as source:
        source.flush({"x": values}, rate=1000, time=0)
    mirror()
    with rbnb.Sink(home) as sink:
        until(lambda: sink.sources()[0].frames)
        window = sink.request("lab/x", reference="oldest", duration=math.inf)
    np.testing.assert_array_equal(window["lab/x"].values, values)
