"""`rbnb plugin`, `rbnb call` and `rbnb services`."""

import json
import math
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile

import rbnb
from rbnb.plugins import builtin
from rbnb.plugins.builtin.continuous import ContinuousTransform
from rbnb.plugins.command import Command
from tests.plugins.handlers import double, echo, scale
from tests.plugins.plugin_process import HANDLERS, PluginProcess
from tests.processes import ServerProcess, until

WHOLE = {"reference": "oldest", "duration": math.inf}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        ([], "null"),
        (['{"open": true}'], '{"open": true}'),
        (["open"], '"open"'),
        (["-2.5"], "-2.5"),
        (["NaN"], '"NaN"'),
        (["--file", "bytes"], "raw\0"),
    ],
)
def test_call_prints_the_answer(cli, serve, words, printed):
    serve("rig", on_call=echo)
    Path("bytes").write_text("raw\0")
    assert cli("call", "rig", *words).lines == [printed]


def test_call_prints_channels_as_csv_and_all_answers_as_json(cli, lab, serve):
    good = serve("rig", on_call=lambda call: call.fetch("lab/temp"))
    assert cli("call", "rig").lines == ["time,lab/temp", "1970-01-01T00:01:49.000000000Z,9.0"]
    others = [serve("rig", on_call=each) for each in (echo, lambda call: b"a", lambda call: 1 / 0)]
    status, out, err = cli("call", "rig", "5", "--all")
    assert (status, err) == (1, "rbnb: 1 of 4 workers did not answer\n")
    assert [json.loads(out)[each.address] for each in (good, *others)] == [
        {"channels": {"lab/temp": {"times": ["1970-01-01T00:01:49.000000000Z"], "values": [9]}}},
        *({"answer": 5}, {"bytes": "YQ=="}),
        {"error": "'rig' raised ZeroDivisionError: division by zero"},
    ]


def test_services_shows_options_and_load(cli, serve):
    assert cli("services").err == "The server has no plugin.\n"
    serve("scale", scale)
    valve = serve("rig.valve", on_call=echo, concurrency=2)
    assert [" ".join(line.split()) for line in cli("services").lines[1:]] == [
        "rig.valve calls 1 0 of 2 0 -",
        "scale channels 1 0 of 1 0 factor=2 offset=0 flip=false Multiply a channel.",
    ]
    assert cli("services", "rig.*", "--workers").lines[1].split()[1] == valve.address
    (listed,) = json.loads(cli("services", "rig.*", "--json").out)
    assert listed["workers"][0]["address"] == valve.address


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("call rig", "no worker serves 'rig'"),
        ('call rig {"a":1', "PAYLOAD looks like JSON, and is not"),
        ("call rig --al", "No such option: --al"),
        ("call rig 1 --timeout 0", "a timeout above 0"),
        ("services a/b", "can match no context"),
        ("plugin command rig -- no-such-program", "there is no program 'no-such-program'"),
        ("plugin run fourier", "neither MODULE:FUNCTION nor one of spectrum, resample, filter"),
        ("plugin run nowhere:f", "cannot load nowhere:f: ModuleNotFoundError"),
        ("plugin run broken:f", "broken.py, line 2: division by zero"),
        ("plugin run math:pi", "a handler must be a function"),
        ("plugin run filter --set low=1", "'filter' has no option 'low'; did you mean 'lowpass'?"),
        ("plugin run spectrum --set size=0", "size is from 2"),
        ("plugin run filter --name lab", "would hide the source"),
        ("plugin run math:sin --name lab --workers 2", "would hide the source"),
        ("plugin run filter spectrum --name x", "go with one handler"),
        ("plugin run filter --calls", "take no calls"),
        ("plugin run filter --from lab/mic", "give both --from and --to"),
        ("plugin run filter --max-age 1h", "--max-age goes with --from and --to"),
        ("plugin run filter --from lab/mic --to a/b --workers 2", "--workers does not go with"),
        ("plugin run filter --from lab/* --to a/b", "is not the name of one channel"),
        ("plugin run filter --from lab/mic --to lab/soft", "as in 'lab-filter/soft'"),
        ("plugin run resample --from lab/mic --to a/b", "needs the option 'rate'"),
    ],
)
def test_a_mistake_is_one_line(cli, lab, monkeypatch, command, message):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("broken.py").write_text("\n1 / 0\n")
    assert message in cli(*command.split()).error


def test_export_takes_computed_channels(cli, doubled):
    assert cli("export", "double/lab/temp", "lab/temp", "--last", 1).lines == [
        *("time,double/lab/temp,lab/temp", "1970-01-01T00:01:49.000000000Z,18.0,9.0")
    ]
    assert cli("export", "double/lab/mic", "-o", "x.wav").lines[0].startswith("Wrote 50,000")
    values, rate = soundfile.read("x.wav", dtype="int32")
    assert rate == 1000 and np.array_equal(values, 2 * np.arange(50_000))
    assert "did you mean" in cli("export", "double/lab/tmp").error
    assert "no worker computes it" in cli("export", "triple/lab/temp").error


def test_export_needs_only_its_own_window_to_work(cli, lab, serve):
    def fussy(request):
        if request.single:
            raise rbnb.InvalidArgument("more, please")
        return request.fetch()

    serve("fussy", fussy)
    assert len(cli("export", "fussy/lab/temp").lines) == 11


def test_filtered_integers_are_as_loud_in_a_wav_file(cli, source, serve):
    tone = 16_000 * np.sin(np.arange(8000) / 20)
    source.flush({"mic": tone.astype("int16")}, rate=8000)
    source.sync()
    for name in ("filter", "resample"):
        serve(name, builtin.handler_of(name))
    assert cli("export", "resample/rate=4000/filter/lab/mic", "-o", "x.wav").status == 0
    assert soundfile.read("x.wav")[0].max() == pytest.approx(16_000 / 32_768, rel=0.01)
    assert cli("import", "x.wav", "--source", "again").status == 0
    assert cli("export", "again", "-o", "y.wav").status == 0
    assert np.array_equal(soundfile.read("y.wav")[0], soundfile.read("x.wav")[0])


def test_a_program_gets_each_payload_on_stdin(lab, serve, sink):
    serve("cat", on_call=Command(["cat"], "bytes"))
    large = np.random.default_rng(0).bytes(5_000_000)
    for payload, stdin in [(None, b""), ("é", "é".encode()), ([1], b"[1]\n"), (large, large)]:
        assert sink.call("cat", payload) == stdin
    assert sink.call("cat", sink.request("lab/temp")).startswith(b"time,lab/temp\r\n1970")
    serve("deaf", on_call=Command(["sh", "-c", 'echo "\\"$RBNB_SENDER_PEER\\""'], "json"))
    assert sink.call("deaf", large).startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("script", "answer", "message"),
    [
        ("echo no such valve >&2; exit 3", "bytes", "sh ended with exit status 3: no such valve"),
        ("kill -9 $$", "bytes", "sh ended with signal 9"),
        ("cat /dev/zero", "bytes", "sh wrote over 16,000,000 bytes"),
        ("echo {", "json", "the output of sh is not json"),
        ("printf '\\377'", "text", "the output of sh is not text"),
    ],
)
def test_a_program_that_fails_is_an_error(serve, sink, script, answer, message):
    serve("rig", on_call=Command(["sh", "-c", script], answer))
    before = psutil.Process().num_fds()
    for _ in range(6):
        with pytest.raises(rbnb.PluginError, match=message):
            sink.call("rig")
    assert psutil.Process().num_fds() < before + 6


def test_giving_up_ends_the_program_and_what_it_has_started(server, tmp_path):
    script, pids = "sleep 999 & echo $$ $! > new; mv new pids; wait", tmp_path / "pids"
    arguments = ["command", "rig", "--", "sh", "-c", script]
    with (
        PluginProcess(server, *arguments, cwd=tmp_path) as plugin,
        ThreadPoolExecutor(1) as threads,
    ):
        assert plugin.started().greeting == f"Serving rig at {server.address}."
        with rbnb.Sink(server) as sink:
            threads.submit(sink.call, "rig")
            until(pids.exists)
        until(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))
        assert plugin.stop() == (0, "")


def test_the_commands_serve_a_built_in_and_a_program(server, lab, sink):
    upper = ["command", "upper", "--answer", "text", "--", "tr", "a-z", "A-Z"]
    with PluginProcess(server, "run", "resample") as run, PluginProcess(server, *upper) as command:
        run.started(), command.started()
        (series,) = sink.request("resample/rate=10/lab/mic", **WHOLE).values()
        assert (series.rate, len(series)) == (10, 500)
        assert sink.call("upper", "hello") == "HELLO"
        assert run.stop() == command.stop() == (0, "")


def test_a_pool_replaces_a_dead_worker_and_ends_in_good_order(server, sink):
    arguments = ["run", "handlers:pid", "--calls", "--workers", 2]
    with PluginProcess(server, *arguments, cwd=HANDLERS.parent) as pool:
        assert pool.started().greeting.endswith(", in 2 workers.")
        dead, alive = sink.call_all("pid").values()
        os.kill(dead, signal.SIGKILL)
        until(lambda: is_gone(dead))
        until(lambda: [type(each) for each in sink.call_all("pid").values()] == [int, int])
        with ThreadPoolExecutor(2) as threads:
            answers = [threads.submit(sink.call, "pid", 1) for _ in range(2)]
            until(lambda: all(worker.running for worker in sink.services()[0].workers))
            status, said = pool.stop()
        assert len(pids := {each.result() for each in answers}) == 2 and alive in pids
    assert (status, said.count("\n")) == (0, 1) and f"process {dead} ended with signal 9" in said


def test_workers_do_not_outlive_their_pool(server, lab, sink):
    arguments = ["run", f"{HANDLERS}:scale", "--name", "x", "--set", "factor=3", "--workers", 1]
    with PluginProcess(server, *arguments) as pool:
        pool.started()
        window = sink.request(["x/lab/temp", "x/factor=1/lab/temp"])
        assert [series.values[0] for series in window.values()] == [27, 9]
        pool.kill()
        until(lambda: not sink.services())


def test_the_demo_runs_the_built_in_plugins(tmp_path):
    with ServerProcess(tmp_path, command="demo") as demo, rbnb.Sink(demo.address) as sink:
        assert [info.context for info in sink.services()] == sorted(builtin.NAMES)
        window = sink.request(["spectrum/filter/sound/mic", "filter/weather/wind"], last=2)
        assert [series.values.shape[1:] for series in window.values()] == [(513,), (2,)]
        assert all(len(series) >= 9 for series in window.values())


@pytest.mark.parametrize(
    ("name", "settings"), [("spectrum", "size=63"), ("resample", "rate=441"), ("filter", "order=2")]
)
def test_a_built_in_runs_into_a_ring_and_goes_on_after_a_restart(
    server, source, serve, sink, name, settings
):
    def feed_up_to(second):
        for part in noise[1000 * (second - 2) : 1000 * second].reshape(8, -1):
            source.flush({"x": part}, rate=1000)

    noise = np.random.default_rng(0).normal(size=6000)
    source.flush({"x": noise[:2000]}, rate=1000, time=0)
    arguments = ["run", name, "--set", settings, "--from", "lab/x", "--to", "live/y"]
    with PluginProcess(server, *arguments, "--start", "oldest", "--max-age", "1h") as process:
        process.started()
        feed_up_to(4)
        until(lambda: newest_second(sink) > 3.85)
        assert process.stop() == (0, "")
    feed_up_to(6)
    continuously(server, name, dict([settings.split("=")]), sink, 5.85, [])
    serve(name, builtin.handler_of(name))
    live, whole = sink.request(["live/y", f"{name}/{settings}/lab/x"], **WHOLE).values()
    assert (live.unit, live.attributes, live.rate) == (whole.unit, whole.attributes, whole.rate)
    np.testing.assert_array_equal(live.times, whole.times[: len(live)])
    np.testing.assert_allclose(live.values, whole.values[: len(live)], atol=1e-7)
    assert live.gaps == [] and sink.sources("live")[0].max_age == 3600


def test_a_continuous_run_that_is_overrun_goes_on_and_ends_with_status_1(server, sink):
    arguments = ["run", "filter", "--from", "lab/x", "--to", "live/y", "--start", "oldest"]
    with rbnb.Source("lab", server, cache=2, archive=0) as source:
        source.flush({"x": np.ones(1000)}, rate=1000, time=0)
        source.sync()
        with PluginProcess(server, *arguments) as process:
            process.started()
            until(lambda: newest_second(sink) > 0.5)
            psutil.Process(process.pid).suspend()
            for _ in range(40):  # more than the connection can hold
                source.flush({"x": np.ones(100_000)}, rate=1000)
            source.sync()
            psutil.Process(process.pid).resume()
            until(lambda: newest_second(sink) > 4000)
            status, said = process.stop()
    assert status == 1 and "before they were read" in said and "live/y has gaps" in said


def continuously(server, name, settings, sink, reaching, said):
    arguments = (name, settings, "lab/x", "live/y", server, "oldest", {}, said.append)
    with ContinuousTransform(*arguments) as continuous:
        continuous.run(lambda: newest_second(sink) >= reaching)


def newest_second(sink):
    times = [info.newest for info in sink.channels("live/y") if info.samples]
    return times[0].astype(np.int64) / 1e9 if times else 0


def test_a_continuous_run_gets_past_another_pace_and_uneven_samples(server, source, sink):
    steps = [[0.1] * 400, [0.5] * 200, np.random.default_rng(0).exponential(1, 200), [0.1] * 900]
    times, said = np.concatenate(steps).cumsum(), []
    source.flush({"x": np.ones(len(times))}, times=times)
    continuously(server, "filter", {}, sink, times[-1] - 0.01, said)
    live = sink.request("live/y", **WHOLE)["live/y"]
    assert len(live) < len(times) and np.allclose(live.values, 1)
    for even in (slice(600), slice(-880, None)):
        np.testing.assert_allclose(live.times[even].view(np.int64) / 1e9, times[even])
    assert said and all("are not evenly spaced from" in text for text in said)


def test_a_continuous_spectrum_does_not_relabel_its_past(server, source, sink):
    source.flush({"x": np.ones(100)}, rate=100, time=0)
    continuously(server, "spectrum", {"size": "10"}, sink, 0.9, [])
    source.flush({"x": np.ones(100)}, rate=400, time=1)
    with pytest.raises(rbnb.InvalidArgument, match="are 10 Hz wide, and would now be 40 Hz"):
        continuously(server, "spectrum", {"size": "10"}, sink, 9, [])
    assert sink.channels("live/y")[0].attributes["bin_width"] == 10


def test_tail_says_how_to_follow_a_computed_channel(cli, serve):
    serve("double", double)
    assert "computed on request" in cli("tail", "double/lab/x").error
