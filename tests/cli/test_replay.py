import json
import math
import signal
import subprocess
import sys
import time
from contextlib import closing
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest

import rbnb
from rbnb.client.replay import retimer
from rbnb.client.replay.resumable_request import ResumableRequest, replay_window
from rbnb.model.patterns import Selection
from rbnb.model.series import cut, timing_of
from rbnb.model.timing import Timing
from rbnb.wire.endpoint import resolve
from tests.oracle import contents, nanoseconds
from tests.processes import RBNB, environment, until

MS = 10**6


@pytest.fixture
def take(source):
    """Sound with a gap after 100 samples, and a temperature."""
    source.register("mic", unit="Pa", description="left", attributes={"gain": 3})
    source.flush({"mic": np.arange(100, dtype="int16")}, rate=1_000, time=10)
    source.flush({"mic": np.arange(100, 200, dtype="int16")}, rate=1_000, time=10.2)
    source.flush({"temp": [20.5, 21.5]}, times=[10.04, 10.24])
    source.sync()


def whole(sink, pattern):
    return sink.request(pattern, reference="oldest", duration=math.inf)


def test_it_prints_as_tail_does_in_order_of_time(cli, source):
    source.register("temp", unit="°C")
    source.flush({"temp": [1, 2, 3]}, times=[1, 1.002, 2])
    source.flush({"door": "a\x1b"}, time=1.001)
    source.sync()
    assert cli("replay", "lab", "--speed", "inf", "--end", "2").lines == [
        "1970-01-01T00:00:01.000000000Z  lab/temp  1.0 °C",
        "1970-01-01T00:00:01.001000000Z  lab/door  a\\x1b",
        "1970-01-01T00:00:01.002000000Z  lab/temp  2.0 °C",
    ]
    (line,) = cli("replay", "lab", "--last", "0.5", "--aligned", "--json").lines
    samples = {"times": ["1970-01-01T00:00:02.000000000Z"], "values": [3]}
    assert json.loads(line) == {
        "source": "lab",
        "frame": None,
        "skipped": 0,
        "late": False,
        "backfill": False,
        "channels": {"lab/temp": samples},
    }


def test_into_a_source_times_move_to_now_and_follow_the_clock(cli, sink, take):
    began = time.time_ns()
    result = cli("replay", "lab", "--to", "copy", "--speed", 4, "--archive", 500)
    ended = time.time_ns()
    assert result == (0, "Replayed 202 samples into copy.\n", "")
    old, new = whole(sink, "lab/*"), whole(sink, "copy/*")
    mic = new["copy/mic"]
    assert (mic.unit, mic.description, mic.attributes) == ("Pa", "left", {"gain": 3})
    assert (mic.rate, mic.gaps, len(mic.runs), mic.dtype) == (4_000, [100], 2, "int16")
    first = nanoseconds(mic)[0]
    assert began <= first < nanoseconds(mic)[-1] <= ended
    assert contents(new) == {
        name: [(first + (time - 10_000 * MS) // 4, value) for time, value in samples]
        for name, samples in contents(old).items()
    }
    assert sink.sources("copy")[0].archive == 500


def test_unpaced_it_ends_now_and_never_goes_back(cli, sink, take):
    for _ in range(2):
        assert cli("replay", "lab/mic", "--to", "copy", "--speed", "inf").status == 0
    mic = whole(sink, "copy/mic")["copy/mic"]
    assert (mic.rate, mic.values.tolist()) == (1_000, [*range(200)] * 2)
    assert nanoseconds(mic)[199] <= time.time_ns()


def test_times_can_be_kept(cli, sink, take):
    arguments = "replay", "lab", "--start", 10.05, "--to", "copy", "--keep-times", "--speed", 50
    assert cli(*arguments).status == 0
    old, new = sink.request("lab/*", start=10.05, duration=9), whole(sink, "copy/*")
    assert contents(new) == contents(old)
    assert new["copy/mic"].runs == old["lab/mic"].runs
    assert cli(*arguments).out == "Replayed 151 samples into copy; repeats passed over: 151.\n"
    assert contents(whole(sink, "copy/*")) == contents(old)
    assert cli("replay", "lab", "--to", "copy", "--keep-times", "--speed", 50).status == 0
    assert contents(whole(sink, "copy/*")) == contents(whole(sink, "lab/*"))


def test_kept_times_fill_a_hole_beside_the_live_writer(cli, server, sink, take):
    with rbnb.Source("copy", server) as live:
        live.flush({"mic": np.int16(7)}, time=20)
        live.sync()
        result = cli("replay", "lab", "--to", "copy", "--keep-times", "--speed", "inf")
    assert result.status == 0 and "this is a backfill" in result.err
    copied = sink.request("copy/*", start=0, end=20)
    assert contents(copied) == contents(whole(sink, "lab/*"))
    assert copied["copy/mic"].runs == whole(sink, "lab/mic")["lab/mic"].runs


@pytest.mark.parametrize("speed", ["inf", 1000])
def test_equal_samples_at_one_time_are_merged_once(cli, server, sink, source, monkeypatch, speed):
    source.flush({"x": [7] * 7}, times=[1, 2, 2, 2, 2, 3, 3])
    source.flush({"y": [7] * 3}, times=[2, 2, 4])
    source.sync()
    with rbnb.Source("copy", server) as copy:
        copy.flush({"x": 0, "y": 0}, time=9)
    chunks = ResumableRequest.chunks

    def sample_by_sample(request):
        for chunk in chunks(request):
            samples = [cut(each, at, at + 1) for each in chunk.values() for at in range(len(each))]
            yield from ({one.name: one} for one in sorted(samples, key=lambda one: one.times[0]))

    monkeypatch.setattr(ResumableRequest, "chunks", sample_by_sample)
    for _ in range(2):
        assert cli("replay", "lab", "--to", "copy", "--keep-times", "--speed", speed).status == 0
        assert contents(sink.request("copy/*", start=0, end=9)) == contents(whole(sink, "lab/*"))


@pytest.mark.parametrize("windows", [[(0, 4)] * 2, [(0, 4), (0, 2)], [(3, 4), (0, 3), (0, 4)]])
def test_merged_samples_bring_their_units_and_no_more(cli, server, sink, source, windows):
    units = ["V", "kN", "V", "mV"]
    for second, unit in enumerate(units):
        source.register("x", unit=unit)
        source.flush({"x": second}, time=second)
    source.sync()
    for start, end in windows:
        how = "--start", start, "--end", end, "--keep-times", "--speed", "inf"
        assert cli("replay", "lab", "--to", "copy", *how).status == 0
    with rbnb.Source("copy", server) as copy:
        copy.flush({"x": 4}, time=4)
    assert whole(sink, "copy")["copy/x"].values.tolist() == [*range(5)]
    assert [sink.request("copy", start=at)["copy/x"].unit for at in range(5)] == [*units, "mV"]


def test_a_window_longer_than_the_epoch_also_ends_now(cli, sink, source):
    source.flush({"temp": [1, 2]}, times=np.array(["1880-01-01", "2020-01-01"], "M8[ns]"))
    source.sync()
    began = time.time_ns()
    assert cli("replay", "lab", "--to", "copy", "--speed", "inf").status == 0
    assert began <= nanoseconds(whole(sink, "copy/temp")["copy/temp"])[-1] <= time.time_ns()


def test_a_copy_keeps_times_that_lie_ahead(cli, sink, source):
    source.flush({"forecast": 1}, time=time.time() + 86_400, allow_future=True)
    source.sync()
    assert cli("replay", "lab", "--to", "copy", "--keep-times").status == 0
    assert contents(whole(sink, "copy/*")) == contents(whole(sink, "lab/*"))


def test_a_target_that_cannot_hold_the_replay_is_reported(cli, take):
    result = cli("replay", "lab", "--to", "copy", "--archive", 1, "--cache", 1)
    assert result.status == 0
    assert "copy has dropped the start of the replay" in result.err


def test_clashing_names_keep_their_sources(cli, server, sink):
    for name, channels in [("a", "xy"), ("b", "x"), ("c", "z")]:
        with rbnb.Source(name, server) as source:
            source.flush(dict.fromkeys(channels, name), time=1)
    assert "as in both/a/x" in cli("replay", "a", "b", "--to", "both").err
    assert list(whole(sink, "both/**")) == ["both/a/x", "both/a/y", "both/b/x"]
    assert cli("replay", "a", "c", "--to", "apart").err == ""
    assert list(whole(sink, "apart/**")) == ["apart/x", "apart/y", "apart/z"]


def test_refusals_and_empty_windows_make_no_ring(cli, sink, take):
    for arguments, message in {
        "lab/mic --to lab": "would feed the replay with itself",
        "*/mic --to copy": "would feed the replay with itself",
        "lab --to a/b": "may not hold '/'",
        "lab/mik --to copy": "did you mean 'lab/mic'",
        "lab/z* --to copy": "no channel matches",
        "lab --to copy --speed 0": "speed 0.0 is not a number above 0",
        "lab --speed nan": "speed nan",
        "lab --to copy --speed 1e-9": "--speed must be from",
        "lab --to copy --speed inf --loop": "would flood",
        "lab --to copy --json": "--json is for printing",
        "lab --keep-times": "go with --to",
        "lab --archive 5": "go with --to",
        "lab --aligned": "goes with --last",
    }.items():
        assert message in cli("replay", *arguments.split()).error
    empty = cli("replay", "lab", "--start", 99, "--to", "copy", "--loop")
    assert empty == (0, "", "The window has no samples.\n")
    assert [each.name for each in sink.sources()] == ["lab"]


def test_an_expired_window_is_reported(cli, server):
    with rbnb.Source("lab", server, archive=1) as source:
        for number in range(3):
            source.flush({"x": number}, time=number)
    for window in (["--start", 0], ["--last", 5]):
        assert "part of the window has expired" in cli("replay", "lab", *window).err
    assert cli("replay", "lab").err == ""


def laps(server, count, speed=Fraction(1)):
    """The timing of each channel, over so many laps of a window that is one chunk."""
    reading = ResumableRequest(
        resolve(server), Selection("lab/*"), replay_window(*[None] * 5, False)
    )
    with closing(reading.connection):
        reel = retimer.Retimer(reading, lambda first: 0, speed, loop=True)
        with closing(reel.chunks()) as endless:
            chunks = list(islice(endless, count))
    return {name: Timing.join(timing_of(each[name]) for each in chunks) for name in chunks[0]}


@pytest.mark.parametrize(("speed", "count"), [("1", 300), ("7/3", 300), ("1/1000", 5)])
def test_a_looped_signal_is_one_run_and_others_keep_step(server, source, monkeypatch, speed, count):
    if count == 5:  # too large to keep, so each lap is read again
        monkeypatch.setattr(retimer, "AHEAD_BYTES", 0)
    source.flush({"mic": np.arange(1_000)}, rate=44_100, time=1)
    source.flush({"temp": [1, 2]}, times=[0.999, 1.02])
    source.sync()
    found = laps(server, count, speed := Fraction(speed))
    (run,) = found["lab/mic"].segments
    assert (run.rate, run.count) == (44_100 * speed, 1_000 * count)
    lead = found["lab/mic"].to_array()[::1_000] - found["lab/temp"].to_array()[::2]
    assert np.abs(lead - float(MS / speed)).max() <= 2


@pytest.mark.parametrize(("times", "looped"), [([5], [0, 1, 2]), ([5, 7], [0, 2, 4, 6, 8, 10])])
def test_a_loop_of_plain_samples_keeps_their_step(server, source, times, looped):
    source.flush({"x": times}, times=times)
    source.sync()
    assert (laps(server, 3)["lab/x"].to_array() / 1e9).tolist() == looped


def test_a_loop_keeps_gaps_and_waits_for_a_longer_channel(server, source, take):
    source.flush({"temp": 0}, time=12)
    source.sync()
    found = laps(server, 2)
    assert found["lab/mic"].gaps() == [100, 200, 300]
    assert found["lab/mic"].at(200) == 2_001 * MS


@pytest.mark.skipif(sys.platform == "win32", reason="it cannot send one child a signal")
@pytest.mark.parametrize(
    ("number", "options", "status"),
    [(signal.SIGINT, ["--loop"], 0), (signal.SIGTERM, ["--speed", "0.001"], 143)],
)
def test_a_signal_ends_it_with_all_stored(server, source, sink, number, options, status):
    source.flush({"mic": np.arange(480)}, rate=4_800, time=0)
    source.sync()
    command = [*RBNB, "replay", "lab", "--to", "copy", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=environment(server.address), **pipes) as process:
        try:
            until(
                lambda: sum(each.samples for each in sink.channels("copy")) > 1_000 * (not status)
            )
            process.send_signal(number)
            out, err = process.communicate(timeout=30)
        finally:
            process.kill()
    mic = whole(sink, "copy/mic")["copy/mic"]
    assert (process.returncode, err) == (status, "")
    assert out.startswith(f"Replayed {len(mic):,} sample")
    assert (len(mic.runs), mic.values.tolist()) == (1, [at % 480 for at in range(len(mic))])


@pytest.mark.parametrize("way", [["--keep-times", "--speed", "inf"], ["--speed", 1000]])
def test_a_change_of_unit_is_carried_at_its_sample(cli, sink, source, way):
    for start, unit in enumerate(["V", "kN", "V"]):
        source.register("x", unit=unit)
        source.flush({"x": np.full(4, start)}, rate=4, time=start)
    source.sync()
    assert cli("replay", "lab", "--to", "copy", *way).status == 0
    copied = whole(sink, "copy")["copy/x"]
    units = [sink.request("copy", start=time)["copy/x"].unit for time in copied.times]
    assert units == [*["V"] * 4, *["kN"] * 4, *["V"] * 4]


def test_hidden_samples_are_left_out_unless_asked_for(cli, server, take):
    with rbnb.Admin(server) as admin:
        admin.hide("lab/temp", 10.2, 11)
    arguments = "replay", "lab/temp", "--speed", "inf"
    assert [len(cli(*arguments, *more).lines) for more in ([], ["--hidden"])] == [1, 2]


def test_an_old_channel_that_the_target_lacks_is_a_backfill_each_time(cli, server, source, sink):
    with rbnb.Source("card", server) as card:
        card.register("old", unit="V")
        card.flush({"old": [1.0, 2.0]}, times=[1e9, 1e9 + 1])
    source.flush({"live": 1.0})
    source.sync()
    for _ in range(2):
        result = cli("replay", "card", "--to", "lab", "--keep-times", "--speed", "inf")
        assert "this is a backfill" in result.err
        copy = sink.request("lab/old", last="inf")["lab/old"]
        assert (copy.values.tolist(), copy.unit) == ([1, 2], "V")
