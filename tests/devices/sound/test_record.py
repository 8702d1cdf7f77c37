import re
import threading
import time

import numpy as np
import pytest

from rbnb.devices.sound import capture, recorder
from tests.devices.sound.scripted import AGO, MIC, RATE, card
from tests.processes import until


@pytest.fixture
def record(cli, audio, sink):
    def record(*scripts, options=(), duration=2):
        audio.scripts += scripts
        result = cli("record", "--to", "lab/mic", "--duration", duration, *options)
        assert result.status == 0, result.err
        return result, sink.request("lab/mic", last=np.inf)["lab/mic"]

    return record


def seconds(series):
    return (series.times - series.times[0]) / np.timedelta64(1, "s")


def assert_timed_by_their_numbers(series):
    np.testing.assert_allclose(seconds(series), series.values / RATE, rtol=0, atol=0.2)


def test_a_duration_is_exactly_so_many_samples_at_the_devices_rate(record):
    began = time.time() - AGO
    result, series = record(lambda mic: mic.deliver(2), duration="1234ms")
    assert series.values.tolist() == [*range(9872)]
    assert (series.dtype, series.rate, series.gaps) == ("int16", RATE, [])
    assert series.attributes == {"device": MIC}
    assert series.times[0].astype(int) / 1e9 == pytest.approx(began, abs=AGO / 10)
    assert result.lines[0].startswith("Recorded 9,872 samples (1.23 s) to lab/mic, from 20")
    assert result.lines[1:] == ["The loudest sample is at -10.4 dBFS."]


@pytest.mark.parametrize(
    ("dtype", "given", "stored", "bits"),
    [("int24", -(2**30), -(2**22), 24), ("int32", 2**30, 2**30, 32), ("float32", 0.5, 0.5, None)],
)
def test_sample_types_are_stored_as_from_a_wav_file(record, dtype, given, stored, bits):
    options = ["--dtype", dtype, "--channels", 2, "--rate", 4000, "--device", "line"]
    result, series = record(lambda mic: mic.deliver(2, value=given), options=options)
    assert series.values.tolist() == [[stored, stored]] * 8000
    assert (series.attributes.get("bits"), series.attributes["device"]) == (bits, "Line In")
    assert "-6.0 dBFS" in result.out


@pytest.mark.parametrize("clock", [[], ["--no-track-clock"], ["--clock", "server"]], ids=str)
@pytest.mark.parametrize("lost", [0, 0.5])
def test_an_overflow_is_a_gap_however_short(record, lost, clock):
    def script(mic):
        mic.deliver(1)
        mic.miss(lost)
        mic.deliver(1, overflow=True)

    result, series = record(script, options=clock)
    assert (len(series), series.gaps) == (2 * RATE, [RATE])
    assert_timed_by_their_numbers(series)
    assert "s, since the device overflowed; recording resumes at 20" in result.err
    assert result.lines[-1].endswith("s in all: 1 since the device overflowed.")


def test_many_gaps_are_all_counted_and_not_all_told(record):
    def script(mic):
        for _ in range(40):
            mic.deliver(0.05, overflow=True)
        mic.deliver(1)

    result, series = record(script)
    assert len(series.gaps) == 39 and "It has 39 gaps" in result.out
    assert result.err.count("a gap of") == 10 and result.err.count("only counted") == 1


def test_an_unplugged_device_is_found_again_under_another_number(record, audio):
    def before(mic):
        mic.deliver(1)
        mic.miss(2)
        audio.plugged = [card("Webcam"), card("Line In"), card(MIC.replace("1,0", "2,0"))]
        mic.active = False

    result, series = record(before, lambda mic: mic.deliver(1))
    assert [each.name for each in audio.inputs] == [MIC, "USB Mic: Audio (hw:2,0)"]
    assert series.gaps == [RATE]
    assert_timed_by_their_numbers(series)
    assert f"{MIC!r} went away; waiting" in result.err
    assert result.lines[-1] == "It has 1 gap of 2.00 s in all: 1 since the device went away."


def test_a_stalled_device_is_opened_again(record, monkeypatch):
    monkeypatch.setattr(capture, "STALL_SECONDS", 0.2)
    result, series = record(lambda mic: (mic.deliver(1), mic.miss(1)), lambda mic: mic.deliver(1))
    assert series.gaps == [RATE] and "1 since the device stalled" in result.out
    assert_timed_by_their_numbers(series)


def test_what_the_recorder_is_too_slow_for_is_a_gap(record, monkeypatch):
    monkeypatch.setattr(capture, "QUEUE_BYTES", 2 * RATE)
    overrun, captures, get = threading.Event(), [], capture.Capture.get

    def slow_get(self, timeout):
        captures.append(self)
        overrun.wait()
        return get(self, timeout)

    def script(mic):
        mic.deliver(1.5)
        overrun.set()
        until(lambda: captures and captures[0]._queue.empty())
        mic.deliver(1)

    monkeypatch.setattr(capture.Capture, "get", slow_get)
    result, series = record(script)
    assert series.values.tolist() == [*range(8000), *range(12000, 20000)]
    assert series.gaps == [RATE] and "1 since the recorder fell behind" in result.out
    assert_timed_by_their_numbers(series)


def test_without_a_server_nothing_is_lost_until_the_queue_is_full(record, server, monkeypatch):
    recorders, run = [], recorder.SoundRecorder.run
    monkeypatch.setattr(
        recorder.SoundRecorder, "run", lambda self, stop: (recorders.append(self), run(self, stop))
    )

    def script(mic):
        server.stop()
        mic.deliver(3)
        until(lambda: recorders[0].gap_cause and recorders[0]._capture._queue.empty())
        server.start()
        until(lambda: not recorders[0]._source.pending)
        mic.deliver(1)

    # The script's clock is far behind, which tracking would notice on a slow machine.
    result, series = record(script, options=["--queue-bytes", "40kB", "--no-track-clock"])
    (gap,) = series.gaps
    assert gap >= RATE and series.values[:gap].tolist() == [*range(gap)]
    assert_timed_by_their_numbers(series)
    assert "the queue for the server is full, so sound is being lost" in result.err
    assert "1 since the queue for the server was full" in result.out


def test_a_complete_recording_waits_for_its_server(record, server, monkeypatch):
    def say(text):
        if "waits for the server" in text:
            server.start()

    monkeypatch.setattr("rbnb.cli.record.try_note", say)
    _, series = record(lambda mic: (server.stop(), mic.deliver(2)))
    assert series.values.tolist() == [*range(2 * RATE)]


def test_a_newest_time_in_the_future_does_not_move_the_sound(record, source):
    source.flush({"mic": np.int16([-1])}, rate=RATE, time=time.time() + 600)
    source.close()
    began = time.time() - AGO
    result, series = record(lambda mic: mic.deliver(2))
    assert series.values.tolist() == [*range(2 * RATE), -1] and "ahead" not in result.err
    assert series.times[0].astype(int) / 1e9 == pytest.approx(began, abs=AGO / 10)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("--archive 20", "1.0 s"),
        ("--archive 0 --cache 10", "0.5 s"),
        ("--archive all --max-bytes 48kB --channels 2", "1.5 s"),
        ("--max-age 1s", "1.0 s"),
        ("--archive 40", None),
    ],
)
def test_a_ring_that_is_too_small_for_the_recording_is_remarked(record, options, kept):
    result, _ = record(lambda mic: mic.deliver(2), options=options.split())
    assert re.findall("ring 'lab' keeps only the newest (.*) of", result.err) == [kept] * bool(kept)


def test_a_rate_that_the_device_only_comes_near_is_refused(cli, audio, sink):
    audio.scripts.append(lambda mic: mic.deliver(2))
    error = cli("record", "--to", "lab/mic", "--rate", 7990, "--duration", 1).error
    assert error.endswith("would run at 8000 Hz, not 7990 Hz: give --rate 8000")
    assert sink.sources() == []


def test_silence_and_clipping_are_remarked(record):
    result, _ = record(lambda mic: mic.deliver(6, value=0), duration=6)
    assert result.err.count("is it muted?") == 1 and "Every sample is zero" in result.out
    result, _ = record(lambda mic: mic.deliver(2, value=32767))
    assert result.err.count("the input clips") == 1
    assert "at 0.0 dBFS, and 16,000 clipped" in result.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--to lab/mic", "'lab/mic' holds int24[2], and this would record int16"),
        ("--to lab/mic --dtype int24", "and this would record int24:"),
        ("--to lab/mic --dtype int32 --channels 2", "and this would record int32[2]"),
        ("--to mic", "named source/name"),
        ("--to new/mic --channels 3", "has only 2"),
        ("--to new/mic --rate nan", "--rate nan is not between"),
        ("--to new/mic --duration 0", "less than one sample"),
        ("--to new/mic --duration soon", "--duration 'soon' is not a duration"),
        ("--to new/mic --rate 96000", "Device unavailable; its own rate is 8000 Hz"),
    ],
)
def test_what_cannot_work_is_refused_before_recording(cli, audio, source, sink, options, message):
    source.register("mic", dtype="int32", shape=2, attributes={"bits": 24})
    source.close()
    assert message in cli("record", *options.split()).error
    assert [(info.name, info.samples) for info in sink.channels()] == [("lab/mic", 0)]
    assert len(sink.sources()) == 1


def test_a_spool_keeps_a_recording_that_its_server_never_saw(
    cli, audio, record, server, monkeypatch
):
    server.stop()
    audio.scripts.append(lambda mic: mic.deliver(2))
    result = cli("record", "--to", "lab/mic", "--duration", 2, "--spool", "spool")
    assert result.status == 0, result.err
    server.start()
    audio.inputs[0].miss(1)
    _, series = record(lambda mic: mic.deliver(1), options=["--spool", "spool"], duration=1)
    assert np.array_equal(series.values, [*range(2 * RATE), *range(3 * RATE, 4 * RATE)])
    assert series.gaps == [2 * RATE]
    assert_timed_by_their_numbers(series)
