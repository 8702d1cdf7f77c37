"""Bridges over late, replaced and hidden input, and output that goes back in time."""

import time
from pathlib import Path

import numpy as np
import pytest

import rbnb
from rbnb.bridge.graph.spec import Module
from rbnb.bridge.input.chunks import SeriesSlice
from rbnb.bridge.input.sorted_window import SortedWindow
from rbnb.bridge.input.time_order import TimeOrder
from rbnb.bridge.report import Report
from rbnb.model.window import Window
from tests.bridge.programs import ECHO, KEEP, T0, fill, held, module, program, seconds, values
from tests.processes import until


@pytest.fixture
def late(server):
    with rbnb.Source("lab", server, late="merge") as source:
        yield source


def ten(source, first, at=None, channels="x"):
    """Flush the ten bytes from `first` on, which are a second long and belong at that time."""
    counts = np.arange(first, first + 10, dtype="uint8")
    source.flush(dict.fromkeys(channels, counts), rate=10, time=at or T0 + first // 10)
    source.sync()


def reaches(sink, channel, count):
    until(lambda: sum(each.samples for each in sink.channels(channel)) >= count)


def stop(process):
    process.terminate()
    return process.communicate()[1].decode()


@pytest.mark.parametrize("pattern", ["lab/x", "lab/*"])
def test_late_samples_are_kept_out_of_a_stream(start, server, late, sink, pattern):
    ten(late, 50)
    process = start(f"bridge filter --from {pattern} --to out/y --start oldest --follow", "cat")
    reaches(sink, "out/y", 10)
    with rbnb.Source("lab", server, backfill=True) as card:
        for source, first in [(late, 20), (late, 60), (card, 0), (late, 70)]:
            ten(source, first)
    reaches(sink, "out/y", 30)
    said = stop(process)
    assert values(sink, "out/y") == [*range(50, 80)]
    assert seconds(sink, "out/y") == pytest.approx(np.arange(50, 80) / 10)
    assert said.count("got late samples") == 1 and "it was not fed 20 late samples in all" in said


@pytest.mark.parametrize("command", [["cat"], ["grep", "--line-buffered", "-v", "drop"]])
def test_a_late_line_passes_and_keeps_its_time(start, late, sink, command):
    late.flush({"x": "a"}, time=T0 + 10)
    late.sync()
    process = start("bridge filter --from lab/x --to out/y --start oldest --follow", *command)
    reaches(sink, "out/y", 1)
    for second, line in {12: "b", 5: "late", 3: "later", 13: "c"}.items():
        late.flush({"x": line}, time=T0 + second)
    reaches(sink, "out/y", 5)
    assert stop(process) == ""
    assert values(sink, "out/y") == ["later", "late", "a", "b", "c"]
    assert seconds(sink, "out/y") == [3, 5, 10, 12, 13]


def test_a_filter_goes_on_after_a_stamp_that_is_ahead_also_when_run_again(start, late, sink):
    now = int(time.time())
    ten(late, 0, now - 9)
    process = start("bridge filter --from lab/x --to out/y --start oldest --follow", "cat")
    reaches(sink, "out/y", 10)
    for first, at in [(90, now + 3000), (10, now - 8), (20, now - 7)]:
        ten(late, first, at)
    reaches(sink, "out/y", 40)
    assert stop(process) == ""
    process = start(f"bridge filter --from lab/x --to out/y --start {now - 6} --follow", "cat")
    until(lambda: sink.sources("lab")[0].sinks)
    ten(late, 30, now - 6)
    reaches(sink, "out/y", 50)
    stop(process)
    assert values(sink, "out/y") == values(sink, "lab/x")
    assert (held(sink, "out/y").times == held(sink, "lab/x").times).all()


def test_frames_that_come_around_the_request_for_the_past_are_each_fed_once(late, sink):
    now = int(time.time())
    ten(late, 90, now + 3000)
    with sink.subscribe("lab/x") as stream:
        ten(late, 0, now - 9)
        past = SortedWindow(sink, sink.channels("lab/x"), Window.parse(last=float("inf")))
        ten(late, 10, now - 8)
        parts = [part for some in past.slices(interleave=False) for part in some]
        order = TimeOrder(Module(name="cat", program=None), Report("cat", print))
        order.go_on_from(past, {"lab": sink.sources("lab")[0].frames.stop})
        for frame in stream.get(30), stream.get(30):
            parts += order.kept(frame, SeriesSlice.all_of(frame, batch=False))
    fed = [value for part in parts for value in part.series.values]
    assert fed == [*range(10), *range(90, 100), *range(10, 20)]


@pytest.fixture
def jumbled(late, admin):
    """The counts from 0 to 59 in two channels, with those from 20 to 29 hidden."""
    for first in (0, 30, 50, 10, 20):
        ten(late, first, channels="xy")
    late.flush(dict.fromkeys("xy", np.zeros(10, "uint8")), rate=10, time=T0 + 4)
    counts = np.arange(40, 50, dtype="uint8")
    late.flush(dict.fromkeys("xy", counts), rate=10, time=T0 + 4, late="replace")
    late.sync()
    admin.hide("lab", T0 + 2, T0 + 3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--start oldest", [*range(20), *range(30, 60)]),
        (f"--start {T0 + 1}.5 --end {T0 + 4}.2", [*range(15, 20), *range(30, 42)]),
        ("--last 1.5s", [*range(45, 60)]),
        (f"--start {T0 + 2} --end {T0 + 3}", []),
    ],
)
def test_a_window_is_sorted_and_without_what_is_hidden(bridge, jumbled, options, expected):
    result = bridge(f"sink --from lab/x {options}", program("keep", KEEP))
    assert (result.status, [*Path("got").read_bytes()]) == (0, expected)
    assert ("the window has no samples" in result.err) == (not expected)


@pytest.mark.parametrize("share", [7, 1 << 20])
def test_channels_of_a_sorted_window_take_turns_by_frames(bridge, jumbled, monkeypatch, share):
    monkeypatch.setattr("rbnb.store.query.request.MAX_SHARE", share)
    assert bridge("sink --from lab --start oldest", program("keep", KEEP)).status == 0
    expected = [first + at for first in (0, 10, 30, 40, 50) for at in [*range(10)] * 2]
    assert [*Path("got").read_bytes()] == expected


def test_a_module_gets_a_sorted_window_in_packets_of_the_usual_size(bridge, server, late, sink):
    for first in (0, 10, 40, 50):
        ten(late, first)
    with rbnb.Source("lab", server, backfill=True) as card:
        card.flush({"x": np.arange(20, 40, dtype="uint8")}, rate=10, time=T0 + 2)
    options = "--in in=lab/x --out out=out/y --start oldest"
    assert bridge(f"module {module('echo', ECHO)} {options}").status == 0
    assert values(sink, "out/y") == [bytes(range(at, at + 10)) for at in range(0, 60, 10)]
    assert seconds(sink, "out/y") == [*range(6)]


def test_a_corrected_past_is_followed_by_live_frames(start, jumbled, late):
    process = start("bridge sink --from lab/x --start oldest --follow")
    assert [*process.stdout.read(50)] == [*range(20), *range(30, 60)]
    late.flush({"x": np.zeros(5, "uint8")}, rate=10, time=T0 + 2)
    ten(late, 60)
    assert [*process.stdout.read(10)] == [*range(60, 70)]


def test_an_earlier_window_fills_a_hole_in_the_output(bridge, source, sink):
    fill(source, "x", np.arange(6.0))
    for first, status in [(4, 0), (0, 0), (2, 0), (1, 1)]:
        options = f"filter --from lab/x --to out/y --start {T0 + first} --end {T0 + first + 2}"
        result = bridge(options, "cat")
        assert result.status == status
    assert "out/y has samples from" in result.err
    assert (values(sink, "out/y"), seconds(sink, "out/y")) == ([*range(6)], [*range(6)])


@pytest.mark.parametrize("disturbance", ["a repeat", "a backfill"])
def test_a_pipeline_ends_with_all_its_frames(start, server, source, sink, admin, disturbance):
    fill(source, "x", "abcd")
    with rbnb.Source("mid", server) as mid:
        mid.flush({"y": "a" if disturbance == "a repeat" else "old"}, time=T0)
        mid.flush({"y": "ahead"}, time=time.time() + 3000)
    program("wait", "open('up', 'w'); await_file('go'); write(read())")
    program("keep", KEEP)
    Path("pipeline.toml").write_text("""
        modules.mid = { command = ["./wait"], from = "lab/x", to = "y", start = "oldest" }
        modules.b = { command = ["./keep"], from = "mid/y" }
    """)
    process = start(f"run pipeline.toml --server {server.address}")
    until(Path("up").exists)
    if disturbance == "a backfill":
        with rbnb.Source("mid", server, backfill=True) as card:
            for second in range(-9, 0):
                card.flush({"y": "card"}, time=T0 + second)
    Path("go").touch()
    said = process.communicate()[1].decode()
    assert process.returncode == 0, said
    assert Path("got").read_text().split() == list("bcd" if disturbance == "a repeat" else "abcd")
    assert ("stored already" in said) == (disturbance == "a repeat")
