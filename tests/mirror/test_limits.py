"""How much a copy keeps, and how many sources a mirror takes."""

import numpy as np
import pytest

import rbnb
from rbnb.mirror import copy
from rbnb.model.limits import FORMER_DEFAULTS, UNLIMITED, Limits, LimitsRequest
from rbnb.server.handlers.mirror_subscriber import MirrorSubscriber
from rbnb.store.archive import disk_space
from rbnb.wire import transport
from tests.mirror.mirrors import arrives, held, mark, write
from tests.processes import until
from tools.administration import resize_ring


def limits(server, name="lab"):
    with rbnb.Sink(server) as sink:
        [info] = until(lambda: [each for each in sink.sources() if each.name == name])
    return info.cache, info.archive, info.max_bytes, info.max_age


@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"archive": "all"},
        {"archive": 5, "cache": 2},
        {"max_age": "30d"},
        {"archive": "all", "max_bytes": "1TB"},
    ],
    ids=str,
)
def test_a_copy_takes_the_origins_limits(large_disk, server, home, mirror, sizes):
    write(server, [0], **sizes)
    mirror()
    write(server, [0], "later", **sizes)
    assert limits(home) == limits(home, "later") == limits(server)


@pytest.mark.parametrize(
    ("wish", "expected"),
    [
        (LimitsRequest(cache=7), (7, 5, 1000, None)),
        (LimitsRequest(archive=50), (1000, 50, None, None)),
        (LimitsRequest(max_bytes=9000), (1000, "all", 9000, None)),
    ],
)
def test_any_size_but_the_cache_stands_for_all_of_the_origins(server, home, mirror, wish, expected):
    write(server, [0], cache=2, archive=5, max_bytes=1000)
    mirror(limits=wish)
    assert limits(home) == expected


def test_the_copy_of_an_unsized_ring_counts_its_times_too(server, home, mirror, monkeypatch):
    monkeypatch.setattr(disk_space.DiskSpace, "default_max_bytes", lambda self, usage: 1 << 20)
    with rbnb.Source("lab", server) as source:
        source.flush({"x": [True] * 50_000}, times=np.arange(50_000) ** 2 / 1e6)
        source.sync()
        mirror()
        for second in range(1, 8):
            source.flush({"x": [True] * 50_000}, times=np.arange(50_000) ** 2 / 1e6 + second * 3000)
            source.sync()
            until(lambda second=second: mark(home).next_frame > second)
    with rbnb.Sink(server) as field, rbnb.Sink(home) as sink:
        assert sink.sources()[0].frames == field.sources()[0].frames != range(8)


def test_the_copy_of_a_ring_in_memory_is_on_disk(server, home, mirror):
    write(server, range(3), archive=0, cache=3)
    mirror()
    arrives(home, range(3))
    write(server, range(3, 6))
    arrives(home, range(6))
    mirror.stop()
    home.restart()
    assert held(home) == [*range(6)]


@pytest.mark.parametrize("way", ["to", "from"])
def test_so_does_a_mirror_in_a_config(server, way):
    config = {"mirrors": {"it": {"patterns": ["lab"], way: server.address}}}
    with rbnb.Server(config=config) as other:
        origin, destination = (other, server) if way == "to" else (server, other)
        write(origin, [0], archive="all")
        assert limits(destination)[1:] == ("all", None, None)


def test_a_later_run_raises_the_limits_and_never_lowers_them(server, home, mirror):
    write(server, range(3), archive=3)
    for archive, end in ((3, 3), (9, 6), (2, 8)):
        resize_ring(server, "lab", archive=archive)
        mirror()
        write(server, range(int(held(server)[-1]) + 1, end))
        arrives(home, range(end))
        mirror.stop()
    assert limits(home)[1] == 9


def test_a_start_time_takes_more_sources_than_a_call_could_name(server, home, mirror):
    names = [f"{number:0250}" for number in range(34)]
    for name in names:
        write(server, range(2), name)
    mirror(start=10**9)
    arrives(home, [1], f"{names[-1]}/x")


def test_a_running_mirror_follows_a_resize(server, home, mirror, monkeypatch):
    # So that the resize and the frames after it travel in one reply.
    monkeypatch.setattr(MirrorSubscriber, "gather_seconds", 1.0)
    write(server, range(3), archive=3, max_bytes=5000)
    mirror()
    arrives(home, range(3))
    resize_ring(server, "lab", archive="all", max_bytes=5000)
    write(server, range(3, 9))
    arrives(home, range(9))
    assert limits(home) == limits(server)
    resize_ring(server, "lab", archive=2, max_bytes=7000)  # and no frame follows
    until(lambda: limits(home)[1:] == ("all", 7000, None))
    assert held(home) == [*range(9)]


@pytest.mark.parametrize("how", ["resize", "earlier run", "made beforehand"])
def test_a_copy_keeps_limits_of_its_own(server, home, mirror, caplog, how):
    write(server, range(2), archive=10)
    if how == "made beforehand":
        write(home, [], archive=3)
    mirror(limits=LimitsRequest(archive=3) if how == "earlier run" else LimitsRequest())
    arrives(home, range(2))
    if how == "resize":
        resize_ring(home, "lab", archive=3)
    for last in (4, 6):
        mirror.stop()
        resize_ring(server, "lab", archive=10 * last)
        mirror()
        write(server, range(int(held(server)[-1]) + 1, last + 1))
        arrives(home, range(last - 2, last + 1))
    assert "ring 'lab' keeps its own archive, below its origin's" in caplog.text
    assert mark(home).lost == 0


def test_an_unsized_ring_that_was_made_beforehand_has_none_of_its_own(server, home, mirror):
    write(home, [])
    write(server, [0], archive="all")
    mirror()
    assert limits(home) == limits(server)


@pytest.mark.parametrize(
    ("sizes", "lost"), [({"archive": "all"}, 3), ({"archive": 5}, 1), ({"max_bytes": "1GB"}, 3)]
)
def test_a_copy_with_the_former_defaults_stops_losing_and_tells_what_it_lost(
    server, home, mirror, monkeypatch, caplog, sizes, lost
):
    former = LimitsRequest(archive=4, max_bytes=4 << 30)
    monkeypatch.setitem(FORMER_DEFAULTS, "archive", 4)
    write(server, range(4), **sizes)
    mirror(limits=former)
    arrives(home, range(4))
    write(server, range(4, 7))
    arrives(home, range(3, 7))
    for last in (7, 8):
        mirror.stop()
        mirror()
        write(server, [last])
        arrives(home, range(3, last + 1)[-5 if sizes == {"archive": 5} else 0 :])
        assert mark(home).lost == lost
    assert f"the copy of 'lab' has dropped {lost} frame" in caplog.text


@pytest.mark.parametrize(
    ("sizes", "expected", "kept"),
    [
        ({"archive": 1000}, (1_000_000, 4 << 30, None), "max_bytes"),
        ({"max_age": "1h"}, ("all", 4 << 30, None), "max_bytes"),
        ({"archive": 2_000_000}, (2_000_000, None, None), None),
        ({"max_bytes": "1GB"}, ("all", 4 << 30, None), None),
        ({"archive": "all"}, ("all", None, None), None),
    ],
    ids=str,
)
def test_a_former_default_goes_only_if_another_limit_bounds_the_copy(
    server, home, mirror, caplog, sizes, expected, kept
):
    write(server, [0], **sizes)
    mirror(limits=LimitsRequest(**FORMER_DEFAULTS))
    arrives(home, [0])
    for last in (1, 2):
        mirror.stop()
        mirror()
        write(server, [last])
        arrives(home, range(last + 1))
        assert limits(home)[1:] == expected
    assert (f"keeps its own {kept}, below" if kept else "") in caplog.text
    assert ("keeps its own" in caplog.text) == bool(kept)


def test_a_copy_that_keeps_a_former_default_tells_what_it_lost(server, home, mirror, monkeypatch):
    monkeypatch.setitem(FORMER_DEFAULTS, "archive", 4)
    write(server, range(7), max_age="1d")
    mirror(limits=LimitsRequest(**FORMER_DEFAULTS))
    arrives(home, range(3, 7))
    mirror.stop()
    mirror()
    write(server, [7])
    arrives(home, range(3, 8))
    assert mark(home).lost == 3


def test_a_copy_with_no_limit_is_reported(server, home, mirror, caplog):
    write(home, [], archive="all")
    write(server, [0], max_age="1d")
    mirror()
    until(lambda: "has no limit, unlike its origin" in caplog.text)


def test_the_copy_of_an_unsized_ring_warns_at_its_first_drop(
    server, home, mirror, monkeypatch, caplog
):
    monkeypatch.setattr(disk_space.DiskSpace, "default_max_bytes", lambda self, usage: 80)
    write(server, [0])
    mirror(prefix="home-")
    for value in range(1, 15):
        write(server, [value])
        until(lambda value=value: held(home, "home-lab/x")[-1:] == [value])
    assert caplog.text.count("ring 'home-lab' has reached its default limit of 80 B") == 1


def test_a_default_that_a_mirror_leaves_alone_is_still_warned_of():
    former = Limits(**FORMER_DEFAULTS, defaults=tuple(FORMER_DEFAULTS))
    raised, _ = former.grown(
        LimitsRequest(archive=UNLIMITED, max_bytes=4 << 30, counts_times=False)
    )
    assert raised.defaults == ("max_bytes",)


@pytest.mark.parametrize("way", ["to", "from"])
def test_its_copies_take_none_of_its_hosts_streams(mirror, way):
    tight = {"limits": {"streams": 12, "streams_per_client": 6}}
    with rbnb.Server(config=tight) as origin:
        for number in range(20):
            write(origin, [number], f"s{number}")
        pull = {"mirrors": {"it": {"patterns": ["*"], "from": origin.address}}}
        with rbnb.Server(config=tight | (pull if way == "from" else {})) as destination:
            if way == "to":
                mirror(ends=(origin, destination))
            for number in range(20):
                arrives(destination, [number], f"s{number}/x")
            write(destination, [0], "other")
            write(origin, [0], "new")
            arrives(destination, [0], "new/x")
            mirror.stop()


def test_one_heartbeat_keeps_the_leases_of_all_copies(server, home, mirror, monkeypatch):
    monkeypatch.setattr(transport, "LEASE_SECONDS", 1.0)
    for name in ("lab", "other"):
        write(server, [0], name)
    beats, beat = [], copy.CopyWriter.send_heartbeat

    def only_for_other(self):
        if self.mark.source == "other":
            beats.append(beat(self))

    monkeypatch.setattr(copy.CopyWriter, "send_heartbeat", only_for_other)
    mirror()
    arrives(home, [0])
    seen = len(beats)
    until(lambda: len(beats) > seen + 4)  # longer than a lease
    with rbnb.Server() as third:
        write(third, [1])
        [refusal] = mirror(append=True, ends=(third, home)).refusals
        mirror.stop()
    assert "'lab' has another writer" in refusal
