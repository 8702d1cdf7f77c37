import dataclasses
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

import rbnb

alone = pytest.mark.parametrize("server", ["alone"], indirect=True)


def at(second):
    return np.datetime64(second, "s")


@pytest.fixture
def admin(server, source):
    source.register("x", unit="V", attributes={"serial": "A17"})
    for second in range(6):
        source.flush({"x": second, "air/temp": 20 + second}, time=second)
    source.sync()
    with rbnb.Admin(server) as admin:
        yield admin


def held(sink, name):
    return sink.request(name, last="inf")[name].values.tolist()


@alone
def test_the_status_is_plain_and_frozen(admin, sink):
    status, [listed] = admin.status(), sink.sources()
    [ring] = [each for each in status.rings if each.name == "lab"]
    assert (ring.frames, ring.sample_bytes, ring.max_bytes) == (6, listed.bytes, listed.max_bytes)
    assert ring.disk_bytes == listed.disk_bytes > 0
    [client] = status.clients
    assert (client.role, client.sources, client.lag) == ("source", ("lab",), 0)
    assert status.started <= client.since
    assert hash(status) == hash(dataclasses.replace(status))  # so no list or message is in it


def test_a_preview_says_what_a_resize_drops(admin, sink):
    assert admin.preview_resize("lab", archive=9) == rbnb.ResizePreview(frames=0, until=None)
    assert admin.preview_resize("lab", archive=2) == rbnb.ResizePreview(frames=4, until=at(3))
    assert len(held(sink, "lab/x")) == 6
    info = admin.resize("lab", archive=2, max_age="7d")
    assert (info.frames, info.archive, info.max_age) == (range(4, 6), 2, 7 * 86_400)


def test_describe_gives_a_channel_a_history(admin, sink):
    assert sink.channels("lab/x")[0].history == ()
    assert admin.describe("lab/x", unit="kN", attributes={"gain": np.int8(2)}, since=4) == ["lab/x"]
    [info] = sink.channels("lab/x")
    assert (info.unit, info.units) == ("kN", ["V", "kN"])
    assert [(each.since, each.until, each.unit, each.attributes) for each in info.history] == [
        (None, at(4), "V", {"serial": "A17", "gain": 2}),  # what was unset is filled in
        (at(4), None, "kN", {"serial": "A17", "gain": 2}),
    ]
    assert sorted(admin.describe("lab", unit="N")) == ["lab/air/temp", "lab/x"]
    assert [info.units for info in sink.channels("lab")] == [["N"], ["N"]]


def test_a_span_is_listed_until_it_is_undone(admin, sink):
    span = admin.hide("lab", datetime.fromtimestamp(1, UTC), "1970-01-01T01:00:03+01:00", "iced")
    assert (span.start, span.end, span.reason) == (at(1), at(3), "iced")
    assert sorted(span.channels) == ["lab/air/temp", "lab/x"]
    later = admin.hide(["lab/air/*"], 5, None)
    assert (later.end, later.created >= span.created) == (None, True)
    assert (held(sink, "lab/x"), held(sink, "lab/air/temp")) == ([0, 3, 4, 5], [20, 23, 24])
    assert admin.hidden() == admin.hidden("lab") == admin.hidden("l*") == [span, later]
    assert (admin.hidden("*/x"), admin.hidden("shed")) == ([span], [])
    assert (admin.unhide(span), admin.unhide(later.id)) == (span, later)
    assert (admin.hidden(), len(held(sink, "lab/air/temp"))) == ([], 6)


def test_a_span_follows_a_rename(admin, sink):
    span = admin.hide("lab/x", None, 2)
    admin.rename("lab/x", "lab/größe")
    admin.rename("lab", "barn")
    [listed] = admin.hidden()
    assert (listed.id, listed.channels, listed.start) == (span.id, ("barn/größe",), None)
    admin.unhide(span)
    assert held(sink, "barn/größe") == [*range(6)]


@alone
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda admin: admin.resize("lab"), "at least one limit"),
        (lambda admin: admin.describe("lab/x"), "what is to change"),
        (lambda admin: admin.describe("lab/x", unit=5), "must be text"),
        (lambda admin: admin.describe("lab/x", unit="\udc80"), "must be text"),
        (lambda admin: admin.describe("lab/x", attributes=["a"]), "must be a mapping"),
        (lambda admin: admin.describe("lab/x", attributes={"a": {1}}), "JSON values"),
        (lambda admin: admin.describe("lab/x", attributes={"a": np.nan}), "JSON values"),
        (lambda admin: admin.describe(["lab/x"], unit="V"), "must be text"),
        (lambda admin: admin.hide(["lab/x", "shed/x"], 0, 1), "one source at a time"),
        (lambda admin: admin.hide([], 0, 1), "no channel was named"),
        (lambda admin: admin.hide("lab", 0, 1, None), "a reason must be text"),
        (lambda admin: admin.hide("lab", 0, 1, "é" * 513), "1,024 bytes"),
        (lambda admin: admin.rename("lab/x", None), "must be text"),
        (lambda admin: admin.unhide(""), "not the id"),
        (lambda admin: admin.unhide(7), "not the id"),
        (lambda admin: admin.status(timeout="soon"), "not a duration"),
    ],
)
def test_a_bad_argument_is_named(admin, call, cause):
    with pytest.raises(rbnb.InvalidArgument, match=cause):
        call(admin)


@alone
def test_threads_share_an_admin(admin):
    with ThreadPoolExecutor(4) as threads:
        spans = set(threads.map(lambda second: admin.hide("lab/x", second, second + 1), range(20)))
    assert len(spans) == 20 and set(admin.hidden()) == spans


@alone
def test_it_goes_on_after_a_restart(admin, server):
    for second in range(3):
        admin.hide("lab/x", second, second + 1)
        server.restart()
    assert len(admin.hidden()) == 3


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
def test_it_takes_any_server_of_a_list(admin, server, sink, nowhere):
    with rbnb.Admin(f"{nowhere},{server.other.address}") as other:
        other.unhide(admin.hide("lab/x", 0, 9).id)
        other.rename("lab/x", "lab/z")
    assert held(sink, "lab/z") == [*range(6)]


def test_a_timeout_or_a_close_ends_a_call():
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as threads:
        with rbnb.Admin(f"127.0.0.1:{silent.getsockname()[1]}") as admin:
            waiting = threads.submit(admin.status)
            for call in (admin.drop, admin.hidden, admin.unhide):
                with pytest.raises(rbnb.Timeout, match="did not answer in time"):
                    call("lab/x", timeout="20ms")
        assert isinstance(waiting.exception(), rbnb.Closed)
    with pytest.raises(rbnb.Closed):
        admin.clear("lab")
