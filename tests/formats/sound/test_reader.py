import io
import struct
import subprocess
from fractions import Fraction

import numpy as np
import pytest
import soundfile

import rbnb
from rbnb.formats.sound.reader import SoundRecording
from tests.processes import need
from tests.sounds import TYPES, chunks_for, noise, riff, verbatim_flac, write_wav

GUID_END = bytes.fromhex("000000001000800000aa00389b71")


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    """The values and the notes of a file, given by its name or its content."""

    def values_and_notes(file, name="in.wav"):
        if isinstance(file, bytes):
            (tmp_path / name).write_bytes(file)
        recording = SoundRecording(tmp_path / (name if isinstance(file, bytes) else file))
        values = np.concatenate([frame["audio"].values for frame in recording.frames()])
        assert not recording.dated
        return values, " ".join(recording.notes)

    return values_and_notes


def sox(line, given=b""):
    need("sox")
    command = ["sox", "-V1", "-D", *line.split()]
    return subprocess.run(command, input=given, capture_output=True, check=True, timeout=30).stdout


def same(values, expected):
    np.testing.assert_array_equal(values, expected, strict=True)


def coded(samples, subtype, kind="FLAC"):
    soundfile.write(file := io.BytesIO(), samples, 8000, subtype, format=kind)
    return file.getvalue()


def with_size(content, size):
    at = content.index(b"data") + 4
    field = struct.pack("<I", size)
    return content[:4] + field + content[8:at] + field + content[at + 4 :]


def test_frames_are_one_run_from_zero_and_the_same_each_time(tmp_path):
    write_wav("in.wav", noise("s24", 100_000, 2), "s24", 44_100)
    recording = SoundRecording(tmp_path / "in.wav")
    for _ in range(2):
        series = [frame["audio"] for frame in recording.frames()]
        assert len(series) == 4 and series[0].attributes == {"bits": 24}
        times = np.concatenate([each.times for each in series]).astype(np.int64)
        same(times, np.arange(100_000, dtype=np.int64) * 10**9 // 44_100)
        assert {run.rate for each in series for run in each.runs} == {Fraction(44_100)}


@pytest.mark.parametrize("kind", ["u8", "s16", "s24", "s32"])
@pytest.mark.parametrize("output", ["out.wav", "-B out.wav", "out.w64"])
def test_integers_as_sox_writes_them(read, kind, output):
    """With three channels it writes the extensible format, and with -B it writes RIFX."""
    write_wav("in.wav", samples := noise(kind, 101, 3), kind)
    sox(f"in.wav {output}")
    values, notes = read(output.split()[-1])
    same(values, samples)
    assert notes == ""


@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize(
    ("container", "endian"),
    [("WAVEX", "FILE"), ("WAV", "BIG"), ("RF64", "FILE"), ("W64", "FILE"), ("AIFF", "FILE")],
)
def test_floats_in_each_container(read, kind, container, endian):
    samples = noise(kind, 101, 2)
    soundfile.write("in.wav", samples, 8000, kind.upper(), endian, container)
    values, notes = read("in.wav")
    same(values, samples)
    assert notes == ""


def test_more_channels_than_libsndfile_opens(read):
    same(read(riff(chunks_for(samples := noise("s16", 3, 2000), "s16")))[0], samples)


def test_valid_bits_stay_where_the_file_has_them(read):
    chunks = chunks_for(samples := noise("s24", 50) << 8, "s32")
    extension = struct.pack("<HHIH", 22, 24, 4, 1) + GUID_END
    chunks[b"fmt "] = b"\xfe\xff" + chunks[b"fmt "][2:] + extension
    values, notes = read(riff(chunks))
    same(values, samples)
    assert "24 valid bits in 32, and are kept as stored, so in steps of 256" in notes


@pytest.mark.parametrize("encoding", ["u-law", "a-law", "ima-adpcm", "ms-adpcm"])
@pytest.mark.parametrize("size", [None, 0])
def test_compressed_samples_are_decoded_as_sox_does(read, tmp_path, encoding, size):
    sox(f"-n -r 8000 -e {encoding} in.wav synth 0.2 sine 440 vol 0.5")
    expected = np.frombuffer(sox("in.wav -t s16 -"), np.int16)
    content = (tmp_path / "in.wav").read_bytes()
    values, notes = read(content if size is None else with_size(content, size))
    same(values, expected)
    assert "are decoded to int16" in notes


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000])
def test_a_header_with_no_length_is_read_to_the_end(read, kind, size):
    content = riff(chunks_for(samples := noise(kind, 100, 2), kind))
    values, notes = read(with_size(content, size)[:-1])
    same(values, samples[:-1])
    assert "cut off" in notes


def test_samples_that_look_like_a_chunk_are_still_samples(read):
    samples = np.frombuffer(b"loud\x02\0\0\0" + bytes(100), np.int16)
    same(read(with_size(riff(chunks_for(samples, "s16")), 0))[0], samples)
    content = riff(chunks_for(np.concatenate([samples, samples]), "s16"))
    assert "Its last 108 bytes" in read(with_size(content, 108))[1]


@pytest.mark.parametrize(("container", "field"), [("RF64", b"ds64"), ("W64", b"data")])
def test_long_sizes_that_were_never_written(read, container, field):
    content = bytearray(coded(samples := noise("s16", 100), "PCM_16", container))
    at = content.index(field) + 16
    content[at : at + 8] = bytes(8)
    values, notes = read(bytes(content))
    same(values, samples)
    assert "read to its end" in notes


@pytest.mark.parametrize("size", [200, 0x7FFFF000], ids=["wrapped", "from a pipe"])
def test_a_plain_file_that_outgrew_its_header(tmp_path, size):
    with (tmp_path / "in.wav").open("wb") as file:
        file.write(with_size(riff(chunks_for(noise("s16", 100), "s16")), size))
        file.truncate(44 + 2**32 + 200)  # sparse
    assert "read to its end" in SoundRecording(tmp_path / "in.wav").notes[0]


def test_bytes_past_the_length_are_reported_unless_they_are_tags(read):
    chunks = chunks_for(samples := noise("s16", 100), "s16")
    values, notes = read(with_size(riff(chunks), 120))
    same(values, samples[:60])
    assert "Its last 80 bytes lie past the length in its header" in notes
    with_cue = riff(chunks | {b"cue ": bytes(5)})
    for content in (riff(chunks) + b"TAG" + bytes(125), with_cue, with_cue + bytes(99)):
        values, notes = read(content)
        same(values, samples)
        assert notes == ""


def test_a_broadcast_time_is_mentioned_and_not_used(read):
    broadcast = {b"bext": bytes(320) + b"2025-03-0112:30:00" + bytes(264)}
    _, notes = read(riff(broadcast | chunks_for(noise("s16", 9), "s16")))
    assert notes == "Its Broadcast WAV time, 2025-03-01 12:30:00, has no zone and is not used."


def test_an_empty_file_with_tags_has_no_samples(read):
    chunks = chunks_for(noise("s16", 9), "s16") | {b"data": b"", b"LIST": b"INFO"}
    with pytest.raises(rbnb.Error, match="has no samples"):
        read(riff(chunks))


@pytest.mark.parametrize("kind", ["u8", "s16", "s24"])
@pytest.mark.parametrize("piped", [False, True])
def test_flac_keeps_its_stored_values(read, kind, piped):
    samples = noise(kind, 70_001, 3)
    line = f"-t {kind} -r 8000 -c 3 - -t flac {'-' if piped else 'in.flac'}"
    output = sox(line, chunks_for(samples, kind)[b"data"])
    values, notes = read(output or "in.flac")
    same(values, (samples.astype(int) - 128).astype(np.int8) if kind == "u8" else samples)
    assert notes == ""


@pytest.mark.parametrize(("bits", "dtype"), [(12, "int16"), (20, "int32"), (32, "int32")])
def test_flac_of_the_rarer_depths(read, bits, dtype):
    samples = (noise("s32", 200, 2) >> 32 - bits).astype(dtype)
    values, notes = read(verbatim_flac(samples, bits), "in.flac")
    same(values, samples)
    assert notes == ""


def flipped(content, at, mask=0x55):
    return content[:at] + bytes([content[at] ^ mask]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda flac: flac[:-100], "damaged or cut off"),
        (lambda flac: flac[:50], "damaged or cut off"),
        (lambda flac: flipped(flac, len(flac) // 2), "damaged or cut off"),
        (lambda flac: flipped(flac, 23), "it ends after 20,000 of its 5,590,560 samples"),
        (lambda flac: flipped(flac, 30), "do not match its MD5 checksum"),
        (lambda flac: flipped(flac, 21, 0x60), "FLAC of 10 bits"),
        (lambda flac: flipped(flac, 21, 0x40), "do not match its MD5 checksum"),
        (lambda flac: b"time,a\n0,1\n" * 9, "is not a FLAC file"),
    ],
)
def test_a_damaged_flac_is_refused_with_the_cause(read, damage, message):
    with pytest.raises(rbnb.Error, match=message):
        read(damage(coded(noise("s16", 20_000), "PCM_16")), "in.flac")
