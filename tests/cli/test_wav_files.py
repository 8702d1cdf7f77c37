import time
from pathlib import Path

import numpy as np
import pytest

from tests.processes import RBNB, ServerProcess, run
from tests.sounds import TYPES, chunks_for, chunks_in, noise, write_wav

NOON = "2025-03-01T12:00:00Z"


def audio(sink):
    return sink.request("mic/audio", reference="oldest", duration="inf")["mic/audio"]


def test_a_recording_survives_a_restart_exact_to_the_sample(tmp_path):
    samples = noise("s16", 300_001)
    write_wav(tmp_path / "in.wav", samples, "s16", 48_000)

    def command(line):
        result = run(
            [*RBNB, *line.split(), "--server", served.address], served.address, cwd=tmp_path
        )
        assert (result.returncode, result.stderr) == (0, "")

    with ServerProcess(tmp_path / "data") as served:
        command(f"import in.wav --source mic --start {NOON}")
        served.stop()
        served.start()
        command("export mic -o all.wav")
        command("export mic --start 2025-03-01T12:00:02.5Z --duration 500ms -o middle.wav")
    assert chunks_in(tmp_path / "all.wav") == chunks_for(samples, "s16", 48_000)
    assert chunks_in(tmp_path / "middle.wav") == chunks_for(samples[120_000:144_000], "s16", 48_000)


@pytest.mark.parametrize("shape", [(101,), (101, 3)], ids=["mono", "three channels"])
@pytest.mark.parametrize("kind", TYPES)
def test_every_type_keeps_its_stored_values(cli, sink, kind, shape):
    samples = noise(kind, *shape)
    write_wav("in.wav", samples, kind, 44_100)
    assert cli("import", "in.wav", "--source", "mic").status == 0
    np.testing.assert_array_equal(audio(sink).values, samples, strict=True)
    assert audio(sink).rate == 44_100
    assert cli("export", "mic", "-o", "out.wav").lines == [
        "Wrote 101 samples of 1 channel to out.wav."
    ]
    assert chunks_in("out.wav") == chunks_for(samples, kind, 44_100)


@pytest.mark.parametrize(
    ("window", "part"),
    [
        ("--start 2025-03-01T12:00:03Z", slice(24_000, None)),
        ("--start 1740830401.000125 --duration 1", slice(8001, 16_001)),
        ("--start 2025-03-01T13:00:01+01:00 --end 2025-03-01T12:00:02Z", slice(8000, 16_000)),
        ("--end 2025-03-01T12:00:02Z", slice(16_000)),
        ("--end 2025-03-01T12:00:02Z --duration 250ms", slice(14_000, 16_000)),
        ("--duration 1", slice(8000)),
        ("--last 1s", slice(-8000, None)),
    ],
)
def test_a_window_is_a_slice_of_the_file(cli, window, part):
    samples = noise("s16", 32_000)
    write_wav("in.wav", samples, "s16")
    cli("import", "in.wav", "--source", "mic", "--start", NOON)
    assert cli("export", "mic/audio", *window.split(), "-o", "out.wav").status == 0
    assert chunks_in("out.wav") == chunks_for(samples[part], "s16")


def test_long_channels_of_one_timing_become_the_channels_of_a_file(cli, source):
    samples = noise("s32", 1_000_000, 2)
    for number, block in enumerate(np.split(samples, 8)):
        source.flush(block, channels=["a", "b"], rate=8000, time=None if number else NOON)
    source.sync()
    assert cli("export", "lab", "-o", "out.wav")[::2] == (0, "")
    assert chunks_in("out.wav") == chunks_for(samples, "s32")


def test_with_no_start_it_ends_now_and_says_so(cli, sink):
    write_wav("in.wav", noise("s16", 80_000), "s16")
    before = time.time_ns()
    assert "ends now; --start sets one" in cli("import", "in.wav", "--source", "mic").out
    assert before <= audio(sink).times[-1].astype(int) <= time.time_ns()


def test_a_file_that_is_cut_off_gives_what_it_has_and_says_so(cli, sink):
    samples = noise("s16", 100)
    write_wav("in.wav", samples, "s16")
    Path("in.wav").write_bytes(Path("in.wav").read_bytes()[:-20])
    assert "may be cut off" in cli("import", "in.wav", "--source", "mic").out
    assert audio(sink).values.tolist() == samples[:90].tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--start 2200-01-01T00:00Z", "pass --allow-future"),
        ("--start 9223372036.85 --allow-future", "outside the years 1678 to 2261"),
        ("--rate 100", "are for CSV files"),
    ],
)
def test_a_refused_import_stores_nothing(cli, sink, flags, message):
    write_wav("in.wav", noise("s16", 100), "s16")
    assert message in cli("import", "in.wav", "--source", "mic", *flags.split()).error
    assert sink.sources() == []


@pytest.mark.parametrize("content", [b"", b"time,a\n0,1\n", b"RIFF\x04\0\0\0WAVE"])
def test_another_kind_of_file_stores_nothing(cli, sink, content):
    Path("in.wav").write_bytes(content)
    assert "in.wav is not a WAV file" in cli("import", "in.wav", "--source", "mic").error
    assert sink.sources() == []


@pytest.mark.parametrize(
    ("kind", "shape", "start", "message"),
    [
        ("s24", (99_999,), "2025-03-01T11:59:59.5Z", "give --replace"),
        ("s16", (9,), "2025-03-01T13:00Z", "has dtype int32, not int16"),
        ("s32", (9,), "2025-03-01T13:00Z", "has 24-bit samples, not 32-bit"),
        ("s24", (9, 2), "2025-03-01T13:00Z", "shape (), not (2,)"),
    ],
)
def test_a_file_that_does_not_fit_leaves_the_ring_unchanged(cli, sink, kind, shape, start, message):
    write_wav("first.wav", noise("s24", 5), "s24")
    write_wav("second.wav", noise(kind, *shape), kind)
    cli("import", "first.wav", "--source", "mic", "--start", NOON)
    assert message in cli("import", "second.wav", "--source", "mic", "--start", start).error
    assert audio(sink).values.tolist() == noise("s24", 5).tolist()


def test_a_ring_too_small_for_the_file_stores_nothing(cli, sink):
    write_wav("in.wav", noise("s16", 300_000), "s16")
    result = cli("import", "in.wav", "--source", "mic", "--archive", 1)
    assert "would keep only 1 of 3 frames" in result.error
    assert sink.sources() == []


@pytest.mark.parametrize("name", ["out.wav", "out.flac"])
@pytest.mark.parametrize("flags", [(), ("--gaps", "close"), ("--gaps", "fill")])
def test_export_and_import_give_the_same_samples_and_times(cli, source, sink, name, flags):
    source.register("mic", unit="Pa", description="in the bow")
    for start in (NOON, "2025-03-01T12:00:01.000000007Z"):
        source.flush({"mic": noise("s16", 999, 2)}, rate=44_100, time=start)
    source.sync()
    window = {"start": "2025-03-01T12:00:00.001Z", "duration": 5}
    result = cli("export", "lab", "--start", window["start"], "-o", name, *flags)
    assert result.status == 0 and ("closed up: 1 in all" in result.err) == (not flags)
    assert "exported from lab/mic" in cli("import", name, "--source", "mic").out
    before, after = sink.request("lab/mic", **window)["lab/mic"], audio(sink)
    np.testing.assert_array_equal(after.values, before.values, strict=True)
    assert (after.runs, after.unit, after.description) == (before.runs, "Pa", "in the bow")


def test_start_moves_an_exported_file_with_its_gaps(cli, source, sink):
    for start in (0, 2):
        source.flush({"mic": noise("s16", 2)}, rate=4, time=start)
    source.sync()
    cli("export", "lab", "-o", "out.flac", "--gaps", "close")
    assert cli("import", "out.flac", "--source", "mic", "--start", 100).status == 0
    assert (audio(sink).times.astype(int) / 1e9).tolist() == [100, 100.25, 102, 102.25]


def test_a_damaged_flac_stores_nothing(cli, source, sink):
    source.flush({"mic": noise("s16", 300_000)}, rate=8000, time=NOON)
    source.sync()
    cli("export", "lab", "-o", "out.flac")
    Path("out.flac").write_bytes(Path("out.flac").read_bytes()[:-100])
    assert "out.flac is damaged or cut off" in cli("import", "out.flac", "--source", "mic").error
    assert [info.name for info in sink.sources()] == ["lab"]
