import gzip
import subprocess
import wave
from fractions import Fraction

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import rbnb
from rbnb.formats.save import ExportOptions, save
from rbnb.formats.sound import flac_blocks, reader, wav_chunks, wav_writer
from rbnb.formats.sound.reader import SoundRecording
from rbnb.model.channel import Channel
from rbnb.model.series import Series, channel_of, cut, timing_of
from rbnb.model.timing import Run, Timing, time_in
from tests.processes import need
from tests.sounds import chunks_for, chunks_in, noise, riff

NOON = 1_740_830_400 * 10**9
KINDS = ["wav", "flac"]
BOTH = pytest.mark.parametrize("kind", KINDS)
PCM = noise("s16", 10)


def sound(values, runs=None, rate=8000, name="lab/mic", **metadata):
    """Runs are (anchor after noon, first, count)."""
    runs = runs or [(123, 7, len(values))]
    timing = Timing(Run(NOON + at, Fraction(rate), first, count) for at, first, count in runs)
    return Series(name, Channel(values.dtype.name, values.shape[1:], **metadata), timing, values)


def with_a_gap(values=PCM, seconds=1):
    return sound(values, [(0, 0, 4), (seconds * 10**9, 0, 6)])


@pytest.fixture
def export(tmp_path):
    def to_file(kind, *series, gaps=None, step=10**9):
        chunks = (
            {each.name: cut(each, at, min(at + step, len(each))) for each in series}
            for at in range(0, len(series[0]), step)
        )
        save(chunks, path := tmp_path / "out.partial", ExportOptions(kind, gaps=gaps))
        return path.replace(path.with_suffix(f".{kind}"))

    return to_file


def imported(path):
    recording = SoundRecording(path)
    parts = [frame["audio"] for frame in recording.frames()]
    values = np.concatenate([each.values for each in parts])
    series = Series("audio", channel_of(parts[0]), Timing.join(map(timing_of, parts)), values)
    return series, recording.dated, " ".join(recording.notes)


def assert_comes_back(path, series):
    back, dated, notes = imported(path)
    np.testing.assert_array_equal(back.values, series.values, strict=True)
    assert dated and "changed" not in notes
    assert back.runs == list(Timing.join([timing_of(series)]).segments)
    return back


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
@pytest.mark.parametrize(
    ("kind", "values", "dtype"),
    [
        *[("wav", each, None) for each in ("u8", "s16", "s24", "s32", "float", "double")],
        *[("flac", each, None) for each in ("u8", "s16", "s24")],
        ("flac", "u8", "int8"),
        ("flac", "s16", "uint16"),
        ("flac", "s24", "int64"),
    ],
)
def test_samples_times_and_metadata_come_back(export, kind, values, dtype, shape):
    samples = noise(values, 101, *shape)
    attributes = {"site": "Zürich"} | {"s24": {"bits": 24}, "s32": {"bits": 32}}.get(values, {})
    metadata = {"unit": "µPa", "description": "a\nhydrophone", "attributes": attributes}
    series = sound(samples.astype(dtype or samples.dtype), rate=44_100, **metadata)
    back = assert_comes_back(export(kind, series, step=40), series)
    assert channel_of(back) == channel_of(series)


@settings(max_examples=40)
@given(
    steps=st.lists(
        st.tuples(
            st.sampled_from([0, 1, -9_000, 30_000, 10**6]), st.integers(0, 3), st.integers(1, 9)
        ),
        min_size=1,
        max_size=8,
    ),
    kind=st.sampled_from(KINDS),
    gaps=st.sampled_from(["close", "fill"]),
    step=st.integers(1, 20),
    frame=st.integers(1, 60),
)
def test_any_runs_come_back_however_they_are_cut(export, steps, kind, gaps, step, frame):
    runs, anchor, index = [], 0, 0
    for shift, skipped, count in steps:
        anchor, index = anchor + shift, index + skipped
        runs.append((anchor, index, count))
        index += count
    series = sound(noise("s16", sum(count for *_, count in runs)), runs, 44_100)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "FRAME_BYTES", frame)
        patch.setattr(reader, "MAX_RUNS", 2)
        path = export(kind, series, gaps=gaps, step=step)
        assert_comes_back(path, series)
        assert all(len(each["audio"].runs) <= 2 for each in SoundRecording(path).frames())


@BOTH
def test_steps_that_track_the_clock_are_no_gaps(export, monkeypatch, kind):
    monkeypatch.setattr(flac_blocks, "_PART_BYTES", 1000)
    monkeypatch.setattr(flac_blocks, "_MOVE_BYTES", 777)
    series = sound(noise("s16", 6000), [(-17_001 * n, 3 * n, 3) for n in range(2000)])
    path = export(kind, series, gaps="refuse", step=1000)
    assert_comes_back(path, series)
    assert soundfile.read(path, dtype="int16")[0].tolist() == series.values.tolist()


@BOTH
def test_several_channels_come_back_as_one_that_lists_them(export, kind):
    left = sound(PCM, name="lab/left", unit="Pa", description="port")
    right = sound(PCM // 2, name="lab/right", unit="Pa")
    both = sound(np.column_stack([PCM, PCM // 2]))
    back = assert_comes_back(path := export(kind, left, right), both)
    assert (back.unit, back.description) == ("Pa", None)
    assert back.attributes["channels"] == [
        {"name": "lab/left", "unit": "Pa", "description": "port"},
        {"name": "lab/right", "unit": "Pa"},
    ]
    assert "exported from lab/left, lab/right" in imported(path)[2]


def test_metadata_too_long_for_one_channel_is_reported(export):
    series = [sound(PCM, name=f"lab/{n}", description=f"{n}" * 900) for n in range(10)]
    back, dated, notes = imported(export("wav", *series))
    assert dated and back.attributes == {}
    assert "lab/7 and 2 more" in notes and "too long for one channel" in notes


@BOTH
def test_other_programs_see_the_samples_and_the_tags(export, kind):
    need("sox")
    samples = noise("s24", 101, 3)
    path = export(kind, sound(samples, unit="µPa", description="bow", attributes={"bits": 24}))
    data = chunks_for(samples, "s24")[b"data"]
    result = subprocess.run(["sox", path, "-t", "s24", "-"], capture_output=True, timeout=30)
    assert (result.stdout, result.stderr) == (data, b"")
    with soundfile.SoundFile(path) as file:
        assert (file.title, file.comment) == ("lab/mic", "bow, unit: µPa")
        assert file.date == "2025-03-01T12:00:00.000875123Z"
    if kind == "wav":
        with wave.open(str(path)) as file:
            assert file.readframes(999) == data


@pytest.mark.parametrize("values", ["s24", "float"])
def test_a_file_turns_into_rf64_when_it_must(export, monkeypatch, values):
    series = sound(noise(values, 101), attributes={"bits": 24})
    whole = export("wav", series).stat().st_size - 8
    for limit, container in [(whole, "WAV"), (whole - 1, "RF64")]:
        monkeypatch.setattr(wav_writer, "_MAX_WAV_BYTES", limit)
        assert_comes_back(path := export("wav", series, step=10), series)
        assert (soundfile.info(path).format, soundfile.info(path).frames) == (container, 101)


@BOTH
def test_gaps_are_closed_up_with_a_warning_or_refused(export, kind):
    with pytest.warns(rbnb.DataWarning, match="1 in all, the first ending at 2025-03-01T12:00:01Z"):
        path = export(kind, with_a_gap(), step=4)
    assert soundfile.read(path, dtype="int16")[0].tolist() == PCM.tolist()
    assert assert_comes_back(path, with_a_gap()).gaps == [4]
    with pytest.raises(rbnb.Error, match="a gap that ends at 2025-03-01T12:00:01Z"):
        export(kind, with_a_gap(), gaps="refuse", step=4)


@pytest.mark.parametrize(
    ("kind", "values", "filling"),
    [("wav", "u8", 0), ("wav", "s16", 0), ("wav", "float", np.nan), ("flac", "u8", 0)],
)
def test_filling_puts_samples_at_their_times_until_an_import(export, kind, values, filling):
    series = with_a_gap(noise(values, 10, 2), seconds=20)
    path = export(kind, series, gaps="fill")
    heard = soundfile.read(path)[0]
    assert len(heard) == 160_006
    np.testing.assert_array_equal(heard[4:-6], np.full((159_996, 2), filling))
    assert_comes_back(path, series)
    assert "159,996 in all, are left out" in imported(path)[2]


@pytest.mark.parametrize(
    ("kind", "series", "gaps", "message"),
    [
        ("wav", with_a_gap(seconds=10**7), "fill", "would take over 4 GiB"),
        ("wav", sound(PCM), "skip", "should be 'close', 'fill' or 'refuse'"),
        ("wav", sound(PCM.astype("int8")), None, "dtype int8.*use FLAC"),
        ("wav", sound(noise("s32", 5), attributes={"bits": 24}), None, "but larger values"),
        ("wav", sound(PCM, rate=2**31), None, "cannot hold the rate"),
        ("flac", sound(noise("float", 5)), None, "dtype float32.*use WAV"),
        ("flac", sound(np.array([2**23], "int32")), None, "over 24 bits.*use WAV"),
        ("flac", sound(np.array([2**64 - 1], "uint64")), None, "over 24 bits.*use Parquet"),
        ("flac", sound(noise("s16", 2, 9)), None, "9 channels, and FLAC holds 8: use WAV"),
        ("flac", sound(PCM, rate=65_536), None, "the rate 65536 of 'lab/mic': use WAV"),
        ("flac", sound(PCM, rate=655_360), None, "the rate 655360 of 'lab/mic': use WAV"),
        ("flac", sound(PCM, rate=Fraction(1, 2)), None, "FLAC needs a whole one"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(export, kind, series, gaps, message):
    with pytest.raises(rbnb.Error, match=message):
        export(kind, series, gaps=gaps)


@pytest.mark.parametrize("rate", [1, 65_535, 655_350])
def test_the_rates_at_the_limits_of_flac(export, rate):
    assert_comes_back(export("flac", sound(PCM, rate=rate)), sound(PCM, rate=rate))


def edit(path, change):
    """As an editor that keeps the chunks which it does not know."""
    content = path.read_bytes()
    at = content.rindex(b"LIST")
    path.write_bytes(riff(change(chunks_in(path)) | {b"LIST": content[at + 8 :]}))


def louder(chunks):
    return chunks | {b"data": b"\1" * len(chunks[b"data"])}


@pytest.mark.parametrize(
    ("gaps", "change"),
    [
        ("close", lambda chunks: chunks | {b"data": chunks[b"data"][2:]}),
        ("close", lambda chunks: chunks_for(PCM, "s16", 16_000)),
        ("fill", louder),
    ],
    ids=["trimmed", "another rate", "sound in the filling"],
)
def test_times_that_no_longer_fit_are_not_used(export, gaps, change):
    edit(path := export("wav", with_a_gap(), gaps=gaps), change)
    back, dated, notes = imported(path)
    assert not dated and time_in(back.runs[0], 0) == 0
    assert back.values.tobytes() == chunks_in(path)[b"data"]
    assert "edited or resampled since" in notes and "8000 Hz from 2025-03-01T12:00:00Z" in notes


def test_changed_samples_keep_times_that_fit_and_are_reported(export):
    edit(path := export("wav", with_a_gap(), gaps="close"), louder)
    back, dated, notes = imported(path)
    assert dated and back.runs == with_a_gap().runs
    assert "samples were changed after the export" in notes


def test_a_flac_that_sox_resampled_says_that_its_times_are_lost(export, tmp_path):
    need("sox")
    path, other = export("flac", sound(noise("s16", 100))), tmp_path / "other.flac"
    subprocess.run(["sox", "-V1", path, "-r", "16000", other], check=True, timeout=30)
    _, dated, notes = imported(other)
    assert not dated and "lost when the file was edited" in notes


def test_an_export_that_is_cut_off_anywhere_in_its_label_gives_its_samples(export):
    content = (path := export("wav", sound(PCM))).read_bytes()
    for end in range(content.rindex(b"LIST"), len(content) - 1, 5):
        path.write_bytes(content[:end])
        back, dated, notes = imported(path)
        assert back.values.tolist() == PCM.tolist()
        assert not dated and "edited or cut off" in notes


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b'"version": 1', b'"version": 2', "in version 2 of the format"),
        (b'"shape": []', b'"shape": [2]', "damaged"),
        (b'"unit": null', b'"unit": 5', "damaged"),
        (b'"rate": 8000', b'"rate": 0', "damaged"),
        (b"{", b"[", "damaged"),
        (b" 0 6\n", b" 0 x\n", "damaged"),
        (b"0 1740830401", b"0 1740830399", "damaged"),
        (b"0 1740830401", b"0 91740830401", "damaged"),
    ],
)
def test_a_label_that_makes_no_sense_is_not_used(export, old, new, reason):
    content = (path := export("wav", with_a_gap(), gaps="close")).read_bytes()
    text = gzip.decompress(content[content.rindex(b"rbnbtime") + 12 :])
    label = gzip.compress(text.replace(old, new))
    path.write_bytes(riff(chunks_in(path) | {b"LIST": b"rbnb" + wav_chunks.chunk(b"time", label)}))
    back, dated, notes = imported(path)
    assert back.values.tolist() == PCM.tolist()
    assert not dated and reason in notes
