"""Computed channels over HTTP."""

import io
import json

import numpy as np
import pytest
import soundfile

import rbnb
from rbnb.plugins import builtin
from rbnb.web import two_pass_reader
from tests.conftest import Restartable
from tests.plugins.handlers import Gate, scale
from tests.web.requests import Client


@pytest.fixture
def server(tmp_path):
    server = Restartable(tmp_path / "data", http="127.0.0.1:0")
    yield server
    server.stop()


@pytest.fixture
def web(server):
    return Client(server.url)


def test_windows_overviews_and_listings(lab, serve, web):
    serve("scale", scale)
    name = "scale/factor=3/lab/temp"
    assert [row[name] for row in web.get(f"/api/data/{name}?last=2").json] == [24, 27]
    (bucket,) = web.get(f"/api/data/{name}?last=inf&points=1").json
    assert (bucket["channel"], bucket["max"], bucket["count"]) == (name, 27, 10)
    (channel,) = web.get(f"/api/channels?pattern={name}").json
    assert (channel["name"], channel["computed"]) == (name, True)
    (service,) = web.get("/api/services").json
    assert (service["context"], service["options"]["factor"]["default"]) == ("scale", 2)


@pytest.mark.parametrize("kept", [1, 30_000, 1 << 30])
def test_a_format_that_reads_twice_gets_one_answer(lab, serve, web, small_parts, monkeypatch, kept):
    def rising(request):
        series = request.fetch()
        lab.flush({"mic": np.zeros(100, "int32")}, rate=1000)  # the newest moves on meanwhile
        lab.sync()
        return series.times, series.values - series.values[0]

    monkeypatch.setattr(two_pass_reader, "KEPT_BYTES", kept)
    serve("rise", rising)
    sound = web.get("/api/data/rise/lab/mic?last=40&format=wav").content
    assert np.array_equal(soundfile.read(io.BytesIO(sound), dtype="int32")[0], np.arange(40_000))
    path = "/api/data/rise/lab/mic?channel=lab/mic&start=120&end=140&format=npy"
    records = np.load(io.BytesIO(web.get(path).content))
    assert np.array_equal(records["rise/lab/mic"], records["lab/mic"] - 20_000)
    assert len(records) == 20_000


@pytest.mark.parametrize("window", ["last=inf", "last=30", "reference=oldest&duration=inf"])
def test_samples_beyond_the_inputs_last_are_read_twice_too(lab, serve, web, monkeypatch, window):
    monkeypatch.setattr(two_pass_reader, "KEPT_BYTES", 1)
    serve("resample", builtin.handler_of("resample"))
    sound = web.get(f"/api/data/resample/rate=10000/lab/mic?{window}&format=wav").content
    values = soundfile.read(io.BytesIO(sound))[0]
    assert len(values) == 300_000 + 200_000 * ("inf" in window)
    assert values[-1] * 2**31 == pytest.approx(50_000, rel=0.01)


def test_the_page_shows_a_filter_that_has_settled(lab, serve, web):
    serve("filter", builtin.handler_of("filter"))
    window = f"start={140 * 10**9}&end={140 * 10**9 + 1}&points=9"
    trace = web.get(f"/page/trace?channel=filter/lab/mic&{window}").content
    size = int.from_bytes(trace[:8], "little")
    names = [name for name, *_ in json.loads(trace[8 : 8 + size])["traces"][0]["arrays"]]
    shown = np.frombuffer(trace, "f8", 1, 8 + size + 8 * names.index("max"))[0]
    (settled,) = web.get("/api/data/filter/lab/mic?start=140").json
    assert shown == pytest.approx(settled["filter/lab/mic"], abs=1e-3) and shown < 39_999


def test_a_second_reading_that_differs_is_an_error(lab, serve, web, small_parts, monkeypatch):
    monkeypatch.setattr(two_pass_reader, "KEPT_BYTES", 1)
    starts = iter([100, 101])
    serve("shifty", lambda request: request.fetch(start=next(starts), end=140))
    assert "start later" in web.get("/api/data/shifty/lab/mic?last=inf&format=npy").refusal(410)


def test_a_plugins_trouble_has_a_status_and_a_header(lab, serve, web):
    def declining(request):
        raise rbnb.NoResponse

    serve("failing", lambda request: 1 / 0)
    serve("declining", declining)
    serve("silent", Gate(None), patience=0.1)
    for plugin, status, header in [
        ("absent", 404, "no worker"),
        ("failing", 502, "failed"),
        ("declining", 503, "declined"),
        ("silent", 504, "timeout"),
    ]:
        reply = web.get(f"/api/data/{plugin}/lab/temp")
        assert plugin in reply.refusal(status) and reply.headers["Rbnb-Plugin"] == header
    assert "would hide the plugin" in web.post("/api/data/failing", {"x": 1}).refusal(409)
