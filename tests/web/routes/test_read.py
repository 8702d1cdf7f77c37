"""GET: listings, windows and overviews, in each format."""

import asyncio
import base64
import csv
import http.client
import io
import json
import math
import struct
import wave

import numpy as np
import pytest
import soundfile
from prometheus_client.parser import text_string_to_metric_families

import rbnb
from rbnb.web import downloads, two_pass_reader, web_client
from tests.processes import until
from tools.administration import clear_ring, get_status

T0 = "2025-03-01T12:00:00Z"
SECONDS = 1_740_830_400


def table(reply):
    return list(csv.reader(io.StringIO(reply.content.decode(), newline="")))


@pytest.fixture
def small_steps(monkeypatch):
    """Chunks of a few hundred samples, of which only the first is kept between two readings."""
    monkeypatch.setattr(web_client, "CHUNK_SCALE", 1 / 2048)
    monkeypatch.setattr(two_pass_reader, "KEPT_BYTES", 1)
    monkeypatch.setattr(downloads, "CELLS_AT_ONCE", 100)


def test_listings_are_those_of_the_command_line(web, source, cli):
    assert web.get("/api/channels").json == []
    source.register("temp", unit="°C", attributes={"room": 4})
    source.flush({"temp": 21.5} | {f"c{number}": 0 for number in range(250)}, time=T0)
    source.sync()
    assert web.get("/api/channels").json == json.loads(cli("ls", "--json").out)
    assert web.get("/api/sources").json == json.loads(cli("ls", "--sources", "--json").out)
    found = web.get("/api/channels?pattern=lab/t*&pattern=_log").json
    assert [each["name"] for each in found] == ["_log/level", "_log/message", "lab/temp"]


def test_windows_are_those_of_request(web, source, sink):
    source.flush({"x": np.arange(100.0)}, rate=10, time=T0)
    source.sync()
    for arguments in (
        {},
        {"last": "2s"},
        {"last": "inf"},
        {"start": "2025-03-01T13:00:01+01:00", "end": "2025-03-01T12:00:01.300000001Z"},
        {"start": SECONDS + 2, "duration": 0.25},
        {"start": SECONDS + 2.25},
        {"reference": "oldest", "offset": "1s", "duration": "500ms"},
        {"reference": "next", "start": T0},
    ):
        query = "&".join(f"{name}={value}" for name, value in arguments.items())
        x = sink.request("lab/x", **arguments)["lab/x"]
        expected = [{"time": f"{t}Z", "lab/x": v} for t, v in zip(x.times, x.values, strict=True)]
        assert web.get(f"/api/data/lab/x?{query}").json == expected != [], arguments
    assert web.get("/api/data/lab/x?start=0&end=1").json == []
    assert web.get("/api/data/nothing/*").json == []


def test_every_type_survives_javascript(web, source):
    samples = {
        "i64": (np.array([2**63 - 1, -(2**53) - 1, 7]), [str(2**63 - 1), str(-(2**53) - 1), 7]),
        "u64": (np.array([2**64 - 1, 2**53 - 1, 0], "u8"), [str(2**64 - 1), 2**53 - 1, 0]),
        "f64": ([math.nan, math.inf, 0.1 + 0.2], [None, "Infinity", 0.1 + 0.2]),
        "f32": (np.array([0.1, -np.inf, 1e20], "f4"), [0.1, "-Infinity", 1e20]),
        "bool": ([True, False, True], [True, False, True]),
        "complex": ([1 + 2j, math.nan, -1j], [[1, 2], [None, 0], [0, -1]]),
        "grid": (np.arange(12).reshape(3, 2, 2), np.arange(12).reshape(3, 2, 2).tolist()),
        'a "b"/é': (['"\\\n', "</script>", ""], ['"\\\n', "</script>", ""]),
        "blob": ([b"\xff\x00", b"", b"<html>"], ["/wA=", "", base64.b64encode(b"<html>").decode()]),
    }
    times = np.datetime64(T0[:-1], "ns") + np.arange(3)
    source.flush({name: given for name, (given, _) in samples.items()}, times=times)
    source.sync()
    rows = web.get("/api/data/lab/**?last=1h").json
    assert [row["time"] for row in rows] == [f"2025-03-01T12:00:00.00000000{n}Z" for n in range(3)]
    for name, (_, expected) in samples.items():
        assert [row[f"lab/{name}"] for row in rows] == expected, name


def test_rows_join_channels_by_time_and_lose_no_repeat(web, source, cli, small_steps):
    source.flush({"a": np.arange(3000)}, times=SECONDS + np.arange(3000) // 2)
    source.flush({"b": ["=1+1", "x"]}, times=[SECONDS, SECONDS + 0.5])
    source.sync()
    rows = web.get("/api/data?channel=lab/a&channel=lab/b&last=inf").json
    assert [row["lab/a"] for row in rows if "lab/a" in row] == list(range(3000))
    assert [list(row.values())[1:] for row in rows[:3]] == [[0, "=1+1"], [1], ["x"]]
    reply = web.get("/api/data/lab/a?channel=lab/b&last=inf&format=csv")
    assert reply.content.decode() == cli("export", "lab").out
    assert table(reply)[1][1:] == ["0", "'=1+1"]


@pytest.mark.parametrize("repeats", [3, 700, 3000])
def test_channels_stay_paired_where_a_chunk_ends_among_equal_times(
    web, source, small_steps, repeats
):
    numbers = np.arange(3000)
    values = {"a": numbers.astype("i2"), "v": np.stack([numbers] * 3, axis=1)}
    source.flush(values, times=SECONDS + numbers // repeats)
    source.sync()
    rows = web.get("/api/data/lab/*?last=inf").json
    assert [(row["lab/a"], row["lab/v"][0]) for row in rows] == [(n, n) for n in range(3000)]
    records = np.load(io.BytesIO(web.get("/api/data/lab/*?last=inf&format=npy").content))
    assert records["lab/a"].tolist() == records["lab/v"][:, 2].tolist() == numbers.tolist()


def test_large_samples_of_one_time_make_one_row(web, source):
    for number in range(2):
        source.flush({f"few/{k}": np.full(100_000, number, "f8") for k in "abc"})
        source.flush({f"blob/{k}": bytes(600_000) for k in "abc"})
    source.flush({k: np.zeros((3000, 3000), "u1") for k in "ab"})
    source.sync()
    assert [len(row) for row in web.get("/api/data/lab/blob/*?last=inf").json] == [4, 4]
    records = np.load(io.BytesIO(web.get("/api/data/lab/few/*?last=inf&format=npy").content))
    assert [records[f"lab/few/{k}"][:, -1].tolist() for k in "abc"] == [[0, 1]] * 3
    assert "can have 16 MiB" in web.get("/api/data/lab/%3F?format=npy").refusal(413)


def test_a_sample_too_wide_for_text_is_refused_and_comes_as_npy(web, source):
    source.flush({"cam": np.ones((1000, 1000), "u1")})
    source.sync()
    for kind in ("json", "csv"):
        assert "'lab/cam' alone has 1,000,000" in web.get(f"/api/data/**?format={kind}").refusal(
            413
        )
    assert np.load(io.BytesIO(web.get("/api/data/**?format=npy").content))["lab/cam"].sum() == 1e6
    with web.socket("/api/monitor?channel=**") as socket:
        assert "format=npy" in [socket.recv(30) for _ in range(2)][1]
        until(lambda: socket.close_code == 4413)


def test_npy_has_times_and_types(web, source, sink, small_steps):
    values = {"x": np.arange(5000, dtype="i2"), "温度": np.arange(10_000.0).reshape(-1, 2)}
    source.flush(values, rate=44_100, time=T0)
    source.sync()
    reply = web.get("/api/data/lab/*?last=inf&format=npy")
    records = np.load(io.BytesIO(reply.content))
    assert len(reply.content) == int(reply.headers["Content-Length"])
    assert (records["time"] == sink.request("lab/x", last="1h")["lab/x"].times).all()
    for name, expected in values.items():
        np.testing.assert_array_equal(records[f"lab/{name}"], expected, strict=True)
    assert np.load(io.BytesIO(web.get("/api/data/lab/x?end=5&format=npy").content)).shape == (0,)


def test_numpy_loads_an_npy_of_300_channels_by_their_names(web, source):
    values = {f"thermocouple, {n:03}": n + np.arange(3.0) for n in range(300)}
    source.flush(values, rate=1, time=T0)
    source.sync()
    records = np.load(io.BytesIO(web.get("/api/data/lab/*?last=inf&format=npy").content))
    assert all((records[f"lab/{name}"] == each).all() for name, each in values.items())


def test_channels_whose_names_overfill_the_npy_header_share_fields(web, source, small_steps):
    values = {f"rack/thermocouple_{n}": n + np.arange(9.0) for n in range(500)}
    values |= {"xy": np.arange(18, dtype="i2").reshape(9, 2), "温度": -np.arange(9.0)}
    source.flush(values, rate=1, time=T0)
    source.sync()
    reply = web.get("/api/data/lab/**?last=inf&format=npy")
    file = io.BytesIO(reply.content)
    records, places = np.load(file), np.load(file)
    assert file.tell() == len(reply.content) == int(reply.headers["Content-Length"])
    assert records["values"].shape == (9, 501) and len(places) == len(values)
    for name, field, column in places:
        np.testing.assert_array_equal(records[field][:, column], values[name[4:]], strict=True)

    source.flush({f"shapes/{n}": np.zeros(n, "u1") for n in range(1, 500)})
    source.sync()
    assert "499 types and shapes" in web.get("/api/data/lab/shapes/*?format=npy").refusal(400)


def test_npy_read_twice_has_each_sample_once_where_times_repeat(
    web, source, small_steps, monkeypatch
):
    times = SECONDS + np.arange(4000) // 700
    source.flush({"x": np.arange(4000)}, times=times)
    source.sync()
    again = two_pass_reader.TwoPassReader.again

    def after_more_at_the_last_time(self):
        source.flush({"x": [-1, -1]}, times=times[-2:])
        return again(self)

    monkeypatch.setattr(two_pass_reader.TwoPassReader, "again", after_more_at_the_last_time)
    records = np.load(io.BytesIO(web.get("/api/data/lab/x?last=inf&format=npy").content))
    assert records["lab/x"].tolist() == list(range(4000))


@pytest.mark.parametrize(
    ("dtype", "bits"), [("u1", 8), ("i2", 16), ("i4", 24), ("i4", 32), ("f4", 32), ("f8", 64)]
)
def test_wav_is_the_file_that_save_writes(web, source, sink, tmp_path, small_steps, dtype, bits):
    values = (np.arange(3003 * 3).reshape(-1, 3) % 200 - (dtype != "u1") * 99).astype(dtype)
    source.register("mic", attributes={"bits": bits})
    source.flush({"mic": values}, rate=8000, time=T0)
    source.sync()
    sink.request("lab/mic", last="1h").save(tmp_path / "saved.wav")
    body = web.get("/api/data/lab/mic?last=1h&format=wav").content
    sent, saved = soundfile.SoundFile(io.BytesIO(body)), soundfile.SoundFile(tmp_path / "saved.wav")
    assert (sent.samplerate, sent.subtype, sent.frames) == (8000, saved.subtype, 3003)
    assert (sent.read() == saved.read()).all()
    assert int.from_bytes(body[4:8], "little") == len(body) - 8
    if dtype[0] != "f":
        with wave.open(io.BytesIO(body)) as file:
            assert file.getparams()[:4] == (3, bits // 8, 8000, 3003)
    else:  # its format has 18 bytes, and a count of the samples follows
        assert struct.unpack_from("<4sI18x4sII", body, 12) == (b"fmt ", 18, b"fact", 4, 3003)


def test_what_a_format_cannot_hold_is_refused_before_its_first_byte(web, source, small_steps):
    for start in (0, 10):
        source.flush({"mic": np.zeros(4000, "i2")}, rate=1000, time=SECONDS + start)
    source.flush({"note": "x", "temp": 1.0}, time=T0)
    source.sync()

    def refusal(query):
        return web.get(f"/api/data/lab/{query}&last=inf").refusal(400)

    assert "2025-03-01T12:00:10Z: choose another format, or add gaps=close" in refusal(
        "mic?format=wav"
    )
    closed = web.get("/api/data/lab/mic?format=wav&gaps=close&last=inf").content
    assert soundfile.info(io.BytesIO(closed)).frames == 8000
    assert "'lab/temp' has no one rate" in refusal("temp?format=wav")
    assert "'lab/note' holds text" in refusal("note?format=npy")
    assert "differ in their times" in refusal("mic?channel=lab/temp&format=npy")
    assert "points" in refusal("mic?format=wav&points=9")


def test_an_overview_is_that_of_the_sink_in_each_format(web, source, sink, small_steps):
    values = np.arange(2000.0).reshape(-1, 2)
    source.flush({"=xy": values[:500]}, rate=10, time=T0)
    source.flush({"=xy": values[500:]}, rate=10, time=SECONDS + 100)
    source.sync()
    xy = sink.overview("lab/=xy", last="1h", points=150)["lab/=xy"]
    path = "/api/data/lab/**?last=1h&points=150"
    records = np.load(io.BytesIO(web.get(f"{path}&format=npy").content))
    for name in ("min", "max", "mean", "count"):
        np.testing.assert_array_equal(records[name], getattr(xy, name).ravel())
    assert (records["time"][::2] == xy.times).all() and 0 in records["count"]
    rows = web.get(path).json
    assert [row["max"] for row in rows] == [None if math.isnan(v) else v for v in xy.max.ravel()]
    header, *cells = table(web.get(f"{path}&format=csv"))
    assert header == list(rows[0]) == ["time", "channel", "min", "max", "mean", "count"]
    labels = ["lab/=xy[0]", "lab/=xy[1]"] * len(xy)
    assert [row[1] for row in cells] == [row["channel"] for row in rows] == labels
    assert records["channel"].tolist() == labels


def test_an_overview_past_its_limit_is_refused(web, source, monkeypatch):
    monkeypatch.setattr(web_client, "MAX_OVERVIEW_NUMBERS", 100)
    source.flush({"x": np.zeros((1000, 3))}, rate=10)
    source.sync()
    assert web.get("/api/data/lab/x?last=1h&points=100").refusal(413).startswith("points: ")


def test_an_expired_part_of_the_window_is_in_a_header(web, server):
    with rbnb.Source("lab", server, archive=2, cache=2) as source:
        for second in range(3):
            source.flush({"x": np.zeros(10, "i2")}, rate=10, time=SECONDS + second)
    for more in (
        "",
        "&format=csv",
        "&format=npy",
        "&format=wav",
        "&points=5",
        "&points=5&format=npy",
    ):
        for start, truncated in ((SECONDS, "true"), (SECONDS + 1, "false")):
            reply = web.get(f"/api/data/lab/x?start={start}&duration=inf{more}")
            assert (reply.status, reply.headers["Rbnb-Truncated"]) == (200, truncated)


def test_a_bad_argument_is_named(web, source):
    source.flush({"temp": 1})
    source.sync()
    for query, words in {
        "start=yesterday": "start: 'yesterday' is not an ISO 8601 time",
        "start=2025-03-01T12:00:00": "start: time '2025-03-01T12:00:00' has no zone",
        "end=1740830400000": "end: time 1740830400000 is outside",
        "last=-1": "last: the value '-1' is negative",
        "duration=": "duration: the value '' is not a duration",
        "start=oldest": "start: 'oldest' is no time: use reference=oldest",
        "offset=1x": "offset: ",
        "wait=soon": "wait: ",
        "points=0": "points: it should be greater than or equal to 1",
        "points=many": "points: it should be a valid integer",
        "format=xml": "format: it should be 'json', 'csv', 'npy' or 'wav'",
        "reference=latest": "reference 'latest' is not one of",
        "last=1&start=0": "last cannot be combined with start",
        "lats=10s": "'lats' is not an argument",
        "last=1s&last=2s": "last is given twice",
        "channel=a//b": "pattern 'a//b' has an empty level",
    }.items():
        assert web.get(f"/api/data/lab/temp?{query}").refusal(400).startswith(words), query
    assert "did you mean 'lab/temp'?" in web.get("/api/data/lab/tmep").refusal(404)
    assert "no channel was named" in web.get("/api/data").refusal(400)
    assert "/openapi.json" in web.get("/api/nothing").refusal(404)
    assert "WebSocket" in web.get("/api/monitor").refusal(400)
    assert "not allowed" in web.request("DELETE", "/api/data/lab/temp").refusal(405)


def test_wait_lets_a_window_fill_and_timeout_ends_it(web, source):
    path = f"/api/data/lab/x?start={SECONDS}&duration=1&wait=30"
    assert "timeout" in web.get(f"{path}&timeout=10ms").refusal(504)
    source.flush({"x": [1, 2, 3]}, rate=2, time=T0)
    assert [row["lab/x"] for row in web.get(path).json] == [1, 2]


@pytest.fixture
def long_ring(server):
    """Far more than the buffers of a socket take."""
    with rbnb.Source("lab", server, cache=1) as source:
        for _ in range(8):
            source.flush({"x": np.zeros(1 << 19)}, rate=1e6)


@pytest.mark.parametrize("kind", ["csv", "npy"])
def test_a_stalled_download_holds_little_and_is_cut_if_overtaken(web, server, long_ring, kind):
    service = server._server._service
    with web.opened("GET", f"/api/data/lab/x?last=inf&format={kind}") as response:
        assert response.status == 200
        held = until(lambda: service.reply_totals.waiting.total)
        assert held < 3 << 20
        readers = service.hub.store._archive._environment.readers
        until(lambda: all(line.endswith("-") for line in readers().splitlines()[1:]))
        clear_ring(server, "lab")
        with pytest.raises(ConnectionResetError):  # which a client of HTTP/1.0 can tell too
            response.read()


def test_a_client_that_hangs_up_ends_its_call(web, server, long_ring):
    service = server._server._service
    with web.opened("GET", "/api/data/lab/x?last=inf"):
        waiting = http.client.HTTPConnection(web.address)
        waiting.request("GET", "/api/data/lab/later?wait=1h")
        until(lambda: len(service.calls) == 2)
        waiting.close()
    until(lambda: not service.calls and not service.reply_totals.waiting.total)


def test_a_stalled_download_does_not_keep_the_server_from_stopping(web, server, long_ring):
    with web.opened("GET", "/api/data/lab/x?last=inf&format=npy") as response:
        server.stop()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()


def test_metrics_are_for_prometheus(web, server, sink):
    name = 'a "b" \\ é'
    with rbnb.Source(name, server, archive=2, cache=2, late="merge") as source, sink.monitor("**"):
        for second in (0, 1, 2, 1):
            source.flush({"x": 1.0}, time=SECONDS + second)
        source.sync()
        families = text_string_to_metric_families(web.get("/metrics").content.decode())
        found = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert found["rbnb_frames_total", name] == 3
    assert (found["rbnb_ring_frames", name], found["rbnb_ring_bytes", name]) == (2, 16)
    assert found["rbnb_ring_disk_bytes", name] == sink.sources(name)[0].disk_bytes > 0
    assert found["rbnb_repeats_total", name] == 1
    assert found["rbnb_ring_newest_time_seconds", name] == SECONDS + 2
    assert found["rbnb_ring_connected", name] == found["rbnb_clients", "monitor"] == 1
    assert found["rbnb_cache_budget_bytes",] == get_status(server).memory_bytes


def test_openapi_describes_the_routes(web):
    description = web.get("/openapi.json").json
    for kind in ("Source", "Channel"):
        listed = web.get(f"/api/{kind.lower()}s?pattern=_log").json[0]
        assert set(description["components"]["schemas"][kind]["properties"]) == set(listed)
    assert web.request("HEAD", "/healthz").status == 200
    read = description["paths"]["/api/data/{channel}"]["get"]
    assert {"channel", "start", "last", "points", "format"} <= {
        each["name"] for each in read["parameters"]
    }
    assert (
        read["security"] == [{"token": []}] and "audio/wav" in read["responses"]["200"]["content"]
    )
    assert "requestBody" in description["paths"]["/api/data/{source}"]["post"]
    assert not any(path.startswith("/page") for path in description["paths"])


@pytest.mark.parametrize(
    "how", ["format=json", "format=csv", "format=npy", "format=wav", "points=9"]
)
def test_a_download_does_not_mix_units(web, source, how):
    for start, unit in enumerate(["V", "kN"]):
        source.register("x", unit=unit)
        source.flush({"x": np.zeros(10)}, rate=10, time=start)
    source.sync()
    assert "'lab/x' changes its unit from 'V'" in web.get(f"/api/data/lab?last=9&{how}").refusal(
        400
    )
    assert web.get(f"/api/data/lab?last=1&{how}").status == 200
    assert "no source 'labs'" in web.get(f"/api/data/labs?{how}").refusal(404)


def test_hidden_samples_are_given_if_asked_for(web, server, source, small_steps):
    source.flush({"x": np.arange(3_000.0)}, rate=1, time=0)
    source.sync()
    with rbnb.Admin(server) as admin:
        admin.hide("lab/x", 2_000, 2_100)
    for hidden, count in ("false", 2_900), ("true", 3_000):
        path = f"/api/data/lab?last=inf&hidden={hidden}"
        assert len(web.get(path).json) == count
        assert len(np.load(io.BytesIO(web.get(f"{path}&format=npy").content))) == count
        assert sum(row["count"] for row in web.get(f"{path}&points=5").json) == count
    assert "cannot show gaps" in web.get("/api/data/lab?last=inf&format=wav").refusal(400)


@pytest.mark.parametrize(("hidden", "late"), [(None, 2_000.5), (2_000, None), (0, None)])
def test_a_window_that_changes_between_two_passes_fails(
    web, server, source, small_steps, monkeypatch, hidden, late
):
    source.flush({"x": np.arange(3_000.0)}, rate=1, time=0)
    source.sync()

    def change():
        with rbnb.Admin(server) as admin, rbnb.Source("lab", server, backfill=True) as other:
            if late:
                other.flush({"x": -1}, time=late)
            else:
                admin.hide("lab/x", hidden, hidden + 900)

    async def survey(reader, check, survey=two_pass_reader.TwoPassReader.survey):
        first = await survey(reader, check)
        await asyncio.to_thread(change)
        return first

    monkeypatch.setattr(two_pass_reader.TwoPassReader, "survey", survey)
    path = "/api/data/lab?last=inf&format=npy"
    if hidden == 0:
        assert "its samples changed" in web.get(path).refusal(410)
    else:
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            web.get(path)
