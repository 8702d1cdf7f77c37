"""The programs in clients/, run as a user runs them."""

import math
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backend_bases import FigureCanvasBase

import rbnb
from tests.processes import environment, run, until

CLIENTS = Path(__file__).parent.parent / "clients"

needs_ctrl_c = pytest.mark.skipif(sys.platform == "win32", reason="it cannot send one child SIGINT")


@pytest.fixture
def start(server):
    started = []

    def start(name):
        process = subprocess.Popen(
            [sys.executable, CLIENTS / name],
            env=environment(server.address),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        started.append(process)
        return process

    # A background job ignores SIGINT, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield start
    signal.signal(signal.SIGINT, before)
    for process in started:
        if process.returncode is None:
            process.kill()
            process.communicate()


def ends_quietly(process):
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=30)[1]
    assert (process.returncode, errors) == (0, "")


@needs_ctrl_c
def test_the_subscriber_prints_what_the_sensor_source_stores(start, sink):
    subscriber = start("subscriber.py")
    source = start("sensor_source.py")
    lines = [subscriber.stdout.readline().split() for _ in range(6)]
    ends_quietly(source)
    ends_quietly(subscriber)

    stored = sink.request("sensor/**", reference="oldest", duration=math.inf)
    assert stored["sensor/temperature"].values[:3].tolist() == [20.0, 20.1, 20.2]
    assert stored["sensor/humidity"].values[:3].tolist() == [50.0, 49.99, 49.98]
    for name, unit in [("sensor/temperature", "°C"), ("sensor/humidity", "%")]:
        samples = zip(stored[name].times[:3], stored[name].values[:3], strict=True)
        expected = [[f"{time}Z", name, str(value), unit] for time, value in samples]
        assert [line for line in lines if line[1] == name] == expected
    until(lambda: not sink.sources("sensor")[0].connected)


@needs_ctrl_c
def test_the_monitor_and_the_window_read_the_waveform_source(start, sink, server):
    monitor = start("monitor.py")
    source = start("waveform_source.py")
    for line in monitor.stdout:
        _, level, unit, _, skipped, *_ = line.split()
        assert (level, unit) == ("0.707", "V")
        if int(skipped):
            break
    ends_quietly(monitor)
    window = run([sys.executable, CLIENTS / "historical_window.py"], server.address)
    ends_quietly(source)

    assert (window.returncode, window.stderr) == (0, "")
    assert window.stdout.startswith("24000 samples from ")
    assert "440 Hz" in window.stdout
    tone = sink.request("waveform/tone", reference="oldest", duration=math.inf)["waveform/tone"]
    assert (tone.rate, len(tone.runs)) == (48_000, 1)
    expected = np.sin(2 * np.pi * 440 * np.arange(len(tone)) / 48_000)
    np.testing.assert_allclose(tone.values, expected, atol=1e-6)


def test_the_window_lies_in_the_past_of_a_source_that_has_ended(server):
    pitches = np.repeat([100, 200, 300], 1_000)
    values = np.sin(2 * np.pi * pitches * np.arange(3_000) / 1_000)
    with rbnb.Source("waveform", server) as source:
        source.flush({"tone": values}, rate=1_000, time="2025-03-01T12:00:00Z")
    window = run([sys.executable, CLIENTS / "historical_window.py"], server.address)
    assert window.stdout.splitlines() == [
        "500 samples from 2025-03-01T12:00:00.999000000Z to 2025-03-01T12:00:01.498000000Z",
        "The strongest frequency is 200 Hz.",
    ]


def test_the_window_says_which_source_it_needs(server):
    window = run([sys.executable, CLIENTS / "historical_window.py"], server.address)
    assert window.returncode == 1
    assert window.stderr == "There is no waveform/tone yet: run waveform_source.py first.\n"


def test_the_live_plot_follows_the_newest_samples(server, monkeypatch):
    pyplot.switch_backend("agg")
    monkeypatch.setenv("RBNB_SERVER", server.address)
    monkeypatch.setattr(sys, "argv", ["live_plot.py", "lab/*"])

    def watch():
        figure = pyplot.gcf()
        (timer,) = timers

        def lines():
            for function, arguments, keywords in timer.callbacks:
                function(*arguments, **keywords)
            figure.canvas.draw()
            return {line.get_label(): line.get_data() for line in figure.axes[0].lines}

        with rbnb.Source("lab", server) as source:
            source.register("x", unit="V")
            source.flush({"x": np.arange(20.0), "note": ["a"] * 20}, rate=1, time=0)
            until(lambda: lines())
            source.flush({"x": [77.0]}, rate=1, time=22)
            until(lambda: lines()["lab/x (V)"][1][-1] == 77)
        ((seconds, values),) = lines().values()
        np.testing.assert_array_equal(values, [*range(12, 20), np.nan, 77])
        assert (seconds[0], seconds[-1]) == (-10, 0)
        pyplot.close(figure)
        timers.clear()

    timers, new_timer = [], FigureCanvasBase.new_timer
    monkeypatch.setattr(
        FigureCanvasBase,
        "new_timer",
        lambda *a, **k: timers.append(new_timer(*a, **k)) or timers[0],
    )
    monkeypatch.setattr(pyplot, "show", watch)
    runpy.run_path(CLIENTS / "live_plot.py", run_name="__main__")
    assert timers == [], "it never showed its window"
