from contextlib import closing

import numpy as np
import pytest

from rbnb.devices.sound.cards import list_cards
from rbnb.devices.sound.player import Player

RATE = 1000
TAIL = 300


def heard(audio):
    (output,) = audio.outputs
    assert not output.sound[-TAIL:].any()
    return output.sound[:-TAIL]


def test_every_type_of_number_is_scaled_to_the_same_sound(cli, audio, source):
    halves = np.array([-2, -1, 0, 1])
    frame = {f"float{bits}": (halves / 2).astype(f"float{bits}") for bits in (16, 32, 64)}
    for bits in (8, 16, 32, 64):
        frame[f"int{bits}"] = halves.astype(f"int{bits}") << bits - 2
        frame[f"uint{bits}"] = (halves + 2).astype(f"uint{bits}") << bits - 2
    frame["int24"] = halves.astype("int32") << 22
    source.register("int24", attributes={"bits": 24})
    source.flush(frame, rate=RATE)
    source.sync()
    for name in frame:
        assert cli("play", f"lab/{name}", "--last", 1).err == ""
        assert heard(audio).tolist() == [[-1], [-0.5], [0], [0.5]], name
        audio.outputs.clear()


@pytest.mark.parametrize(
    ("values", "options", "sound", "remark"),
    [
        ([0.5 - 0.25j], [], [[0.5, -0.25]], ""),
        ([True, False], [], [[1], [0]], ""),
        ([np.nan, np.inf, 0.5], [], [[0], [0], [0.5]], ""),
        ([[0.5, 0.25, 1]], [], [[0.5, 0.25]], "playing the first 2 of its 3 tracks"),
        ([-8.0, 0.5], [], [[-1], [0.5]], "samples past full scale are clipped; try --gain 0.12"),
        ([-8.0, 4], ["--gain", 0.125], [[-1], [0.5]], ""),
    ],
)
def test_odd_samples_can_be_heard(cli, audio, source, values, options, sound, remark):
    source.flush({"x": np.array(values)}, rate=RATE)
    source.sync()
    assert cli("play", "lab", "--last", 1, *options).err.removeprefix("rbnb: ").strip() == remark
    assert heard(audio).tolist() == sound


@pytest.mark.parametrize(
    ("window", "first", "count"),
    [
        ("--start 101", 1000, 2000),
        ("--end 101", 0, 1000),
        ("--duration 500ms", 0, 500),
        ("--start 101 --duration 0.25", 1000, 250),
        ("--last 1", 2000, 1000),
    ],
)
def test_windows_are_those_of_export(cli, audio, source, window, first, count):
    source.flush({"mic": np.arange(3000, dtype="int16")}, rate=RATE, time=100)
    source.sync()
    assert cli("play", "lab/mic", *window.split()).status == 0
    assert (heard(audio)[:, 0] * 2**15).tolist() == [*range(first, first + count)]


def test_gaps_are_silence_and_long_ones_are_cut(cli, audio, source):
    for start in (0, 1.5, 3600):
        source.flush({"mic": np.ones(RATE)}, rate=RATE, time=start)
    source.sync()
    result = cli("play", "lab/mic", "--start", 0)
    expected = np.repeat([1, 0, 1, 0, 1], [1000, 500, 1000, 2000, 1000])
    assert heard(audio)[:, 0].tolist() == expected.tolist()
    assert result.err.splitlines() == [
        "rbnb: a gap of 0.50 s before 1970-01-01T00:00:01.500Z",
        "rbnb: a gap of 3,597.50 s before 1970-01-01T01:00:00Z, cut to 2 s",
    ]
    assert result.lines == ["Played 3.00 s of lab/mic, with 2 gaps."]


def test_a_change_of_rate_is_followed(cli, audio, source):
    source.flush({"mic": np.ones(1000)}, rate=1000, time=0)
    source.flush({"mic": np.ones(2000)}, rate=2000, time=1)
    source.sync()
    assert cli("play", "lab/mic", "--start", 0).lines == ["Played 2.00 s of lab/mic."]
    assert [(each.rate, each.sound.sum()) for each in audio.outputs] == [(1000, 1000), (2000, 2000)]


def test_live_sound_skips_what_is_stale_and_gets_a_cushion_after_running_dry(
    audio, source, sink, monkeypatch
):
    monkeypatch.setattr("rbnb.devices.sound.player.monotonic", lambda: 0)

    def flush(value):
        source.flush({"mic": np.full(50, value)}, rate=RATE)
        source.sync()

    def frames(stream):
        yield stream.get(30)
        for value in (0.25, 0.5, 0.75, 1):
            flush(value)
            if value == 0.75:
                audio.outputs[0].dry = True
            yield stream.get(30)

    flush(-1.0)
    audio_frames = frames(sink.monitor("lab/mic", max_lag=60))
    with closing(Player(list_cards()[0], 1, pytest.fail)) as player:
        player.play_live(audio_frames, sink.sources()[0].frames)
    expected = np.repeat([0, 0.25, 0.5, 0.75, 0, 1], [200, 50, 50, 50, 200, 50])
    assert audio.outputs[0].sound[:, 0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lab/temp", "'lab/temp' has no rate, so it cannot be played"),
        ("lab/mixed --start 0", "'lab/mixed' has no rate"),
        ("lab/door", "'lab/door' holds text"),
        ("lab/slo", "did you mean 'lab/slow'?"),
        ("lab", "play takes one channel, and 'lab' matches 4 channels: 'lab/door', "),
        ("lab/slow --last 1", "'Speakers' cannot play at 10 Hz: Invalid sample rate"),
        ("lab/slow --end 5", "the window has no samples"),
        ("lab/slow --device line", "'Line In' has no outputs"),
    ],
)
def test_what_cannot_be_played_is_explained(cli, audio, source, arguments, message):
    source.flush({"temp": 21.5, "door": "open", "mixed": 0}, time=1)
    source.flush({"slow": [0.0], "mixed": [0.0]}, rate=10)
    source.sync()
    assert message in cli("play", *arguments.split()).error
