"""POST: frames from JSON."""

import http.client
import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from rbnb.web import request_body
from tests.mirror import mirrors
from tests.processes import until

T0 = "2025-03-01T12:00:00.000000001Z"
STORED = {"frames": 1, "repeats": 0, "warnings": []}


def everything(sink, name):
    return sink.request(name, last=math.inf)[name]


def test_an_object_is_a_frame_that_is_stored_when_the_answer_comes(web, server, sink):
    before = time.time_ns()
    frame = {"temp": 21, "door": "open", "on": True, "xyz": [1, 2.5, None], "a/b é": 1}
    form = "application/x-www-form-urlencoded"  # as `curl -d` says
    assert web.post("/api/data/lab", frame, Content_Type=form).json == STORED
    server.restart()
    stored = sink.request("lab/**")
    dtypes = [stored[f"lab/{name}"].dtype for name in frame]
    assert dtypes == ["float64", "text", "bool", "float64", "float64"]
    np.testing.assert_array_equal(stored["lab/xyz"].values, [[1, 2.5, np.nan]])
    assert before <= stored["lab/temp"].times[0].astype(int) <= time.time_ns()
    assert web.post("/api/data/lab", {"temp": 21.5}).status == 200  # no lease outlives the restart
    assert everything(sink, "lab/temp").values.tolist() == [21, 21.5]


@pytest.mark.parametrize("last", ["1740830403.000000007", "1.740830403000000007e+009"])
def test_a_list_keeps_its_frames_and_times(web, sink, last):
    times = [T0, "2025-03-01T13:00:01+01:00", 1740830402.25, last]
    frames = [{"time": time, "x": number} for number, time in enumerate(times)]
    assert web.post("/api/data/lab?archive=3&cache=3", frames).json["frames"] == 4
    assert sink.sources("lab")[0].frames == range(1, 4)
    assert [str(each)[17:] for each in everything(sink, "lab/x").times] == [
        "01.000000000",
        "02.250000000",
        "03.000000007",
    ]


def test_what_rows_spell_as_text_is_read_back(web, server, sink):
    first = {"n": np.int64(0), "x": 0.0, "raw": b"", "note": ""}
    with rbnb.Source("lab", server) as source:
        source.flush(first, time=0)
    frames = [
        {"n": str(2**63 - 1), "x": "-Infinity", "raw": "/wA=", "note": "NaN"},
        {"n": 2**62 + 1, "x": None, "note": None, "new": None},
    ]
    assert web.post("/api/data/lab", frames).json["frames"] == 2
    assert everything(sink, "lab/n").values.tolist() == [0, 2**63 - 1, 2**62 + 1]
    np.testing.assert_array_equal(everything(sink, "lab/x").values, [0, -np.inf, np.nan])
    assert everything(sink, "lab/raw").values.tolist() == [b"", b"\xff\x00"]
    assert everything(sink, "lab/note").values.tolist() == ["", "NaN"]
    assert len(sink.channels("lab")) == 4
    assert web.post("/api/data/lab", {"n": "1_0"}).status == 400
    web.post(
        "/api/data/lab?allow_future=1",
        b'{"time": 4000000000.123456789, "n": 4611686018427387905.0}',
    )
    n = sink.request("lab/n")["lab/n"]
    assert (n.times[0].astype(int), n.values[0]) == (4000000000123456789, 2**62 + 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(web, sink, encoding):
    assert web.post("/api/data/lab", '{"é": "°"}\r\n'.encode(encoding)).status == 200
    assert everything(sink, "lab/é").values.tolist() == ["°"]


def test_a_bad_body_is_named_and_stores_nothing(web, sink):
    assert web.post("/api/data/lab", {"time": T0, "x": 1}).status == 200
    for body, words in [
        (b"", "the body is not JSON"),
        (b"x=1", "the body is not JSON"),
        (b"\xff\xfe\xfd", "the body is not JSON"),
        (b"[" * 100_000, "the body is not JSON"),
        (b"21.5", "the body must be an object"),
        (b'{"x": 1, "x": 2}', "'x' is given twice"),
        ([{"x": 2}, {"x": "two"}], "item 1 of the list: channel 'x' has dtype float64"),
        ([{"time": 9e8, "x": 2}, {"time": 8e8, "x": "3"}], "item 1 of the list: channel 'x'"),
        ({"time": "2025-03-01 12:00", "x": 2}, "time '2025-03-01 12:00' has no zone"),
        ({"time": True, "x": 2}, "True is not a time"),
        ({"time": 9e9, "x": 2}, "channel 'x': time 2255"),
        ({"x": {"y": 1}}, "channel 'x': an object is no sample"),
        ({"y": [[1], [2, 3]]}, "channel 'y': its samples differ in shape"),
        ({"y": []}, "channel 'y'"),
        ({"y": 2**53 + 1}, "channel 'y': dtype float64 cannot hold"),
        ({"y": "\ud800"}, "channel 'y': text is not valid Unicode"),
        (b'{"y": 1e400}', "channel 'y': 1e400 is too large"),
        (b'{"time": 1e-999999999, "y": 1}', "'1e-999999999' is not"),
        (b'{"time": 1.%se9, "y": 1}' % (b"7" * 70), "a time can have 64 characters"),
        ({"a*": 1}, "channel name 'a*' may not hold '*'"),
    ]:
        assert web.post("/api/data/lab", body).refusal(400).startswith(words), body
    assert web.post("/api/data/new", {"a*": 1}).status == 400
    assert web.post("/api/data/new", {"time": "soon"}).status == 400
    assert web.post("/api/data/new", [{}, {"x": None}]).json["frames"] == 0
    assert "archive" in web.post("/api/data/new?archive=lots", {"x": 1}).refusal(400)
    assert "the server's" in web.post("/api/data/_log", {"x": 1}).refusal(400)
    assert "may not hold '/'" in web.post("/api/data/lab/x", {"x": 1}).refusal(400)
    assert [(each.name, each.frames) for each in sink.sources()] == [("lab", range(1))]


def test_a_stamp_is_true_though_the_newest_time_lies_in_the_future(web, sink):
    refusal = web.post("/api/data/lab", {"time": 9e9, "x": 1}).refusal(400)
    assert refusal.endswith("; add allow_future=true to the URL if that is meant")
    assert web.post("/api/data/lab?allow_future=true", {"time": 9e9, "x": 1}).json == STORED
    before = time.time_ns()
    assert web.post("/api/data/lab", [{"x": 2}, {"x": 2}]).json == STORED | {"frames": 2}
    assert web.post("/api/data/lab", {"x": 2}).json == STORED
    series = everything(sink, "lab/x")
    assert series.values.tolist() == [2, 2, 2, 1]
    assert before <= series.times[0].astype(int) < series.times[2].astype(int) <= time.time_ns()


def timed(*seconds, plus=0):
    return [{"time": 9e8 + each, "x": each + plus, "note": f"n{each}"} for each in seconds]


def test_a_timed_post_takes_any_order_and_can_be_sent_twice(web, sink):
    assert web.post("/api/data/lab", timed(3, 1, 4)).json == STORED | {"frames": 3}
    assert web.post("/api/data/lab", timed(3, 1, 4)).json == STORED | {"frames": 3, "repeats": 6}
    assert sink.sources("lab")[0].frames == range(3)
    assert web.post("/api/data/lab", timed(4, 2, 2)).json["repeats"] == 4
    assert web.post("/api/data/lab", timed(2, plus=20)).json["repeats"] == 1
    assert everything(sink, "lab/x").values.tolist() == [1, 2, 22, 3, 4]
    assert everything(sink, "lab/note").values.tolist() == ["n1", "n2", "n3", "n4"]


def test_a_timed_post_works_beside_a_connected_source(web, server, sink):
    with rbnb.Source("lab", server) as source:
        source.flush({"x": 0}, time=9e8)
        source.sync()
        assert web.post("/api/data/lab", timed(5, 1)).status == 200
        assert "another writer" in web.post("/api/data/lab", [*timed(6), {"x": 7}]).refusal(409)
        source.flush({"x": 2}, time=9e8 + 2)
    assert everything(sink, "lab/x").values.tolist() == [0, 1, 2, 5]


def test_a_post_can_replace(web, sink):
    web.post("/api/data/lab", timed(1, 2, 3))
    for repeats in 2, 4:
        reply = web.post("/api/data/lab?late=replace", timed(3, 1, plus=10))
        assert reply.json["repeats"] == repeats
        assert everything(sink, "lab/x").values.tolist() == [11, 2, 13]
    assert web.post("/api/data/lab?late=never", timed(1)).refusal(400).startswith("late: ")


def test_a_monitor_passes_over_a_backfill_and_over_no_other_post(web, sink):
    web.post("/api/data/lab", timed(5))
    with sink.monitor("lab/x") as monitor:
        assert monitor.get(timeout=30)["lab/x"].values.tolist() == [5]
        refusal = web.post("/api/data/lab?backfill=true", [*timed(9), {"x": 9}]).refusal(400)
        assert refusal == 'item 1 of the list: a backfill needs a "time" in every frame'
        assert web.post("/api/data/lab?backfill=true", timed(1)).json == STORED
        web.post("/api/data/lab", timed(2))
        assert monitor.get(timeout=30)["lab/x"].values.tolist() == [2]
    assert everything(sink, "lab/x").values.tolist() == [1, 2, 5]


def test_a_timed_post_has_the_unit_of_its_time_and_changes_none(web, server, sink):
    with rbnb.Source("lab", server) as source:
        source.register("x", unit="V")
        source.flush({"x": [1, 3]}, times=[9e8 + 1, 9e8 + 3])
        source.register("x", unit="kN")
        source.sync()
        assert web.post("/api/data/lab", timed(2)).status == 200
        assert web.post("/api/data/lab", timed(4)).status == 200
    assert sink.request("lab/x", start=9e8, end=9e8 + 3.5)["lab/x"].unit == "V"
    assert sink.request("lab/x")["lab/x"].unit == "kN"


def test_a_body_past_the_limit_is_refused_without_being_read(web, monkeypatch):
    promised = {"Content-Length": str(request_body.MAX_BODY_BYTES + 1)}
    assert "16 MiB" in web.request("POST", "/api/data/lab", b"", promised).refusal(413)
    assert "1,000,000 values" in web.post("/api/data/lab", b"[" + b"0," * 10**6).refusal(413)
    monkeypatch.setattr(request_body, "MAX_BODY_BYTES", 100)
    assert web.request("POST", "/api/data/lab", iter([b" " * 101])).status == 413


def test_posts_take_turns_and_leave_the_log_alone(web, sink):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: web.post("/api/data/lab", {"n": n}), range(40)))
    assert [reply.json for reply in replies] == [STORED] * 40
    assert sorted(everything(sink, "lab/n").values) == list(range(40))
    with rbnb.Source("marker", sink._connection.address):
        lines = until(lambda: [m for m in everything(sink, "_log/message").values if "source" in m])
    assert "'marker' connected" in lines[0]


def test_a_connected_source_is_not_displaced_and_follows_a_post_at_once(web, server, sink):
    web.post("/api/data/lab", {"x": 1})
    with rbnb.Source("lab", server, timeout=5) as source:
        assert "has another writer" in web.post("/api/data/lab", {"x": 2}).refusal(409)
        source.flush({"x": 3})
    web.post("/api/data/lab", {"x": 4})
    assert everything(sink, "lab/x").values.tolist() == [1, 3, 4]


def test_a_post_to_a_mirrors_copy_gets_no_advice_for_python(web, server):
    with rbnb.Server() as origin:
        mirrors.write(origin, [1])
        mirror = mirrors.Mirrors(origin, server)
        try:
            mirror()
            mirrors.arrives(server, [1])
            refusal = web.post("/api/data/lab", {"x": 2}).refusal(409)
        finally:
            mirror.stop()
    assert refusal == "source 'lab' is a mirror's copy of 'lab'"


def test_a_refused_post_neither_grows_the_ring_nor_displaces_an_absent_writer(
    web, server, sink, relay, short_lease
):
    with rbnb.Source("lab", relay, archive=5, cache=5) as source:
        leases = server._server._service.leases
        relay.stall()
        source.flush({"x": 1})
        until(lambda: time.monotonic() > leases._leases["lab"].expires)
        assert web.post("/api/data/lab?archive=all", b"oops").status == 400
        relay.resume()
    assert (sink.sources("lab")[0].archive, everything(sink, "lab/x").values.tolist()) == (5, [1])


def test_a_post_costs_an_absent_writer_nothing(web, server, sink, relay, short_lease):
    with rbnb.Source("lab", relay) as source:
        relay.cut(refuse=True)
        for number in range(20_000):
            source.flush({"x": number})
        until(lambda: web.post("/api/data/lab", {"note": "checked"}).status == 200)
        relay.cut()
    assert everything(sink, "lab/x").values.tolist() == list(range(20_000))
    assert everything(sink, "lab/note").values.tolist() == ["checked"]


@pytest.mark.parametrize("config", [{"limits": {"streams_per_client": 1}}], ids=[""])
def test_a_body_that_stalls_gives_up_its_place(web, monkeypatch):
    monkeypatch.setattr(request_body, "BODY_TIMEOUT_SECONDS", 0.2)
    stalled = web.request("POST", "/api/data/lab", b"[{", {"Content-Length": "99"})
    assert stalled.refusal(400) == "the body stopped after 2 bytes"
    monkeypatch.setattr(request_body, "BODY_TIMEOUT_SECONDS", 30)
    assert web.post("/api/data/lab", {"x": "a" * 300_000}).status == 200


@pytest.mark.parametrize("config", [{"memory": "200kB"}])
def test_a_full_server_says_so_and_the_next_post_is_let_in(web):
    assert "memory" in web.post("/api/data/lab?archive=0", {"x": "a" * 300_000}).refusal(507)
    assert web.post("/api/data/lab", {"x": "a"}).status == 200


def test_half_a_body_stores_nothing(web, server, sink):
    connection = http.client.HTTPConnection(web.address)
    connection.request("POST", "/api/data/lab", b'{"x": 1}', {"Content-Length": "99"})
    calls = server._server._service.other_calls._taken
    until(lambda: calls.total)
    connection.close()
    until(lambda: not calls.total)
    assert sink.sources() == []


def test_a_stamp_by_an_unset_clock_gets_a_warning(web, clocks):
    clocks.server_error = clocks.source_error = -clocks.now
    (warning,) = web.post("/api/data/lab", [{"x": 1}, {"x": 2}]).json["warnings"]
    assert warning.startswith("no clock is set, so samples are stamped 1970")
