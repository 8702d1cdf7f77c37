"""Programs that know nothing of packets."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import rbnb
from tests.bridge.programs import KEEP, T0, fill, held, program, seconds, values
from tests.processes import need, until

STEREO = np.arange(-300, 300, dtype="int16").reshape(-1, 2)
# Each piece is read before the next is written.
IN_PIECES = """
    import fcntl, termios
    data = open("bytes", "rb").read()
    for at in range(0, len(data), {size}):
        write(data[at : at + {size}])
        while any(fcntl.ioctl(1, termios.FIONREAD, bytes(4))):
            time.sleep(0.0002)
"""


def giving(data, size=1 << 20):
    Path("bytes").write_bytes(data)
    return program("give", IN_PIECES.format(size=size))


@pytest.mark.parametrize(
    ("options", "order"),
    [("--dtype int16", "<"), ("--dtype int16 --byte-order big", ">"), ("--dtype '>i2'", ">")],
)
def test_samples_that_reads_cut_apart_stay_whole(bridge, sink, options, order):
    give = giving(STEREO.astype(f"{order}i2").tobytes(), size=7)
    result = bridge(f"source --to lab/mic {options} --shape 2 --rate 100 --start {T0}", give)
    assert result == (0, "", "")
    mic = held(sink, "lab/mic")
    assert (mic.values.tolist(), mic.dtype, mic.rate, mic.gaps) == (
        STEREO.tolist(),
        "int16",
        100,
        [],
    )
    assert seconds(sink, "lab/mic")[::100] == [0, 1, 2]


def test_a_last_sample_that_is_cut_short_is_reported_and_kept(bridge, sink):
    result = bridge("source --to lab/x --dtype int32", giving(bytes([1, 0, 0, 0, 2, 3])))
    assert "ends after 2 of a sample's 4 bytes" in result.error
    assert (values(sink, "lab/x"), values(sink, "lab/x/unfit")) == ([1], [b"\2\3"])


def test_lines_are_text_however_they_end(bridge, sink):
    text = "\ufeffgrüß\r\n\n=1+1\n".encode() + b"caf\xe9\nno end"
    assert bridge("source --to lab/log --dtype text", giving(text, size=3)).status == 0
    assert values(sink, "lab/log") == ["grüß", "", "=1+1", "caf\\xe9", "no end"]


def test_a_line_without_end_is_split(bridge, sink):
    result = bridge("source --to lab/log --dtype text", giving(b"x" * 3_000_000))
    assert "is split" in result.err
    lines = values(sink, "lab/log")
    assert len(lines) > 1 and "".join(lines) == "x" * 3_000_000


def test_lines_of_numbers(bridge, sink):
    give = giving(b"1 2\n3,4.5\n\nwarming up\n5;nan\n")
    result = bridge("source --to lab/xy --dtype float32 --shape 2 --lines", give)
    assert "'warming up' is not one sample of float32[2]" in result.error
    np.testing.assert_array_equal(values(sink, "lab/xy"), [[1, 2], [3, 4.5], [5, np.nan]])
    assert values(sink, "lab/xy/unfit") == [b"warming up"]


def test_blobs_are_the_default_and_can_have_a_size(bridge, sink):
    assert bridge("source --to lab/raw --frame-size 4", giving(b"0123456789", size=3)).status == 0
    assert values(sink, "lab/raw") == [b"0123", b"4567", b"89"]


def test_a_recording_outlives_its_stderr(start, sink):
    code = "await_file('go'); print('noise', file=sys.stderr); time.sleep(0.1); write(b'kept')"
    process = start("bridge source --to lab/x", program("give", code))
    process.stderr.close()
    Path("go").touch()
    process.wait()
    assert values(sink, "lab/x") == [b"kept"]


def test_a_source_run_again_goes_on_after_a_gap(bridge, sink):
    for _ in range(2):
        assert bridge("source --to lab/x --dtype uint8 --rate 1e6", giving(b"abc")).status == 0
    assert held(sink, "lab/x").gaps == [3]


def test_a_type_that_the_ring_lacks_is_refused_before_the_program_runs(bridge, source):
    fill(source, "x", ["text"])
    source.close()
    assert "text" in bridge("source --to lab/x --dtype int16", "touch", "ran").error
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("options", "samples", "expected"),
    [
        ("", [np.int16(1), np.int16(258)], b"\1\0\2\1"),
        ("--byte-order big", [np.int16(1), np.int16(258)], b"\0\1\1\2"),
        ("--lines", [0.1, 2.0], b"0.1\n2.0\n"),
        ("", ["é", "b"], "é\nb\n".encode()),
        ("", [b"\0\n", b"", b"z"], b"\0\nz"),
    ],
)
def test_what_a_sink_is_fed(bridge, source, options, samples, expected):
    source.register("x", dtype=getattr(samples[0], "dtype", None))
    fill(source, "x", samples)
    assert bridge(f"sink --from lab/x --start oldest {options}", program("keep", KEEP)).status == 0
    assert Path("got").read_bytes() == expected


@pytest.mark.parametrize(
    ("options", "window"),
    [
        (f"--start {T0}.25 --end {T0 + 2}.05", {"start": T0 + 0.25, "end": T0 + 2.05}),
        (f"--start {T0 + 1}", {"start": T0 + 1, "end": T0 + 9}),
        (f"--end {T0 + 1}", {"start": 0, "end": T0 + 1}),
        ("--last 1.2s", {"last": 1.2}),
        (f"--start {T0 + 50}", {"start": T0 + 50, "end": T0 + 51}),
    ],
)
def test_a_window_is_what_a_request_gives(bridge, source, sink, options, window):
    for number, part in enumerate(np.split(STEREO, 6)):
        source.flush({"mic": part}, rate=100, time=None if number else T0)
    source.sync()
    assert bridge(f"sink --from lab/mic {options}", program("keep", KEEP)).status == 0
    assert Path("got").read_bytes() == sink.request("lab/mic", **window)["lab/mic"].values.tobytes()


def test_the_windows_of_two_sources_are_merged_by_time(bridge, server, source):
    fill(source, "x", ["a", "c", "e"])
    with rbnb.Source("other", server) as other:
        other.flush({"x": ["b"]}, times=[T0 + 0.5])
        other.flush({"x": ["d"]}, times=[T0 + 1.5])
    bridge("sink --from lab/x --from other/x --start oldest", program("keep", KEEP))
    assert Path("got").read_text().split() == list("abcde")


def test_a_window_of_a_misspelt_channel_is_refused(bridge, source):
    fill(source, "mic", [1])
    assert "lab/mic" in bridge("sink --from lab/mik --last 1s", "cat").error


def test_with_no_command_it_fits_in_a_shell_pipe(start, sink):
    data = np.arange(500_000, dtype="<i4").tobytes()
    into = start("bridge source --to lab/x --dtype int32 --rate 1e6")
    assert (*into.communicate(data), into.returncode) == (b"", b"", 0)
    whole, head = (
        start("bridge sink --from lab/x --last 1h"),
        start("bridge sink --from lab --last 1h"),
    )
    assert head.stdout.read(4) == data[:4]
    head.stdout.close()
    assert (head.stderr.read(), head.wait()) == (b"", 0)
    assert (*whole.communicate(), whole.returncode) == (data, b"", 0)


def test_a_sink_follows_on_from_the_past_and_outlasts_a_restart(start, server, source):
    fill(source, "x", ["past"])
    lines = start("bridge sink --from lab/x --start oldest --follow").stdout
    assert lines.readline() == b"past\n"
    server.restart()
    source.flush({"x": "live"})
    assert lines.readline() == b"live\n"


def test_a_pipeline_follows_on_from_the_past_too(start, server, source):
    fill(source, "x", ["past"])
    program("first-two", "past = input(); open('got', 'w').write(f'{past} {input()}')")
    Path("pipeline.toml").write_text(
        'modules.a = { command = ["./first-two"], from = "lab/x", start = "oldest", follow = true }'
    )
    process = start(f"run pipeline.toml --server {server.address}")
    until(Path("got").exists)
    source.flush({"x": "live"})
    process.communicate()
    assert Path("got").read_text() == "past live"


def test_a_monitor_skips_what_its_program_has_no_time_for(start, source):
    fill(source, "x", ["first"])
    slow = "for line in sys.stdin: print(line, end='', flush=True); await_file('go')"
    process = start("bridge sink --from lab/x --monitor --max-lag 1ms", program("slow", slow))
    assert process.stdout.readline() == b"first\n"
    for number in range(200):
        source.flush({"x": f"{number}"})
        source.sync()
    Path("go").touch()
    assert len(list(iter(process.stdout.readline, b"199\n"))) < 20
    process.terminate()
    assert b"it skipped" in process.communicate()[1]


def test_a_lossless_input_that_is_overrun_is_reported(pipeline, sink):
    flood = "for n in range(40): write(bytes([n]) * 2**20); time.sleep(0.005)\nopen('go', 'w')"
    program("flood", flood), program("late", f"await_file('go'); {KEEP}")
    result = pipeline("""
        modules.flood = { command = ["./flood"], archive = 2, cache = 2, frame_size = 1048576 }
        modules.late = { command = ["./late"], from = "flood/out" }
    """)
    assert result.status == 1 and "a larger ring would have kept them" in result.err
    got = Path("got").read_bytes()
    assert got[-1] == 39 and f"it lost {40 - (len(got) >> 20)} frames of input" in result.err


def test_stderr_goes_to_the_log_or_to_a_channel(bridge, sink):
    noisy = program("noisy", r"sys.stderr.write('one\n\x1b[2Jtwo')")
    assert bridge("source --to lab/x", noisy).err == "noisy: one\nnoisy: \\x1b[2Jtwo\n"
    assert bridge("source --to lab/x --stderr lab/err", noisy).err == ""
    assert values(sink, "lab/err") == ["one", "\x1b[2Jtwo"]


def test_no_command_goes_through_a_shell(bridge, sink):
    words = ["$(touch a)", "; touch b", "*", "--server"]
    assert bridge("source --to lab/x --dtype text", "printf", "%s\\n", *words).status == 0
    assert values(sink, "lab/x") == words
    assert "No shell runs it" in bridge("source --to lab/x", "touch a").error
    assert not Path("a").exists()


def test_sox_gives_the_same_bytes_as_in_a_shell_pipe(bridge, source, sink):
    need("sox")
    sound = np.random.default_rng(1).integers(-9000, 9000, (96_000, 2), "int16")
    for number, part in enumerate(np.split(sound, 100)):
        source.flush({"mic": part}, rate=48_000, time=None if number else T0)
    source.sync()
    raw = ["-t", "raw", "-e", "signed", "-b", "16", "-c", "2"]
    sox = ["sox", "-D", *raw, "-r", "48000", "-", *raw, "-r", "16000", "-", "lowpass", "3000"]
    piped = subprocess.run(sox, input=sound.tobytes(), capture_output=True, check=True).stdout
    result = bridge("filter --from lab/mic --to low/mic --rate 16000 --start oldest", *sox)
    assert result == (0, "", "")
    low = held(sink, "low/mic")
    assert (low.values.tobytes(), low.values.shape, low.rate) == (piped, (32_000, 2), 16_000)
    assert seconds(sink, "low/mic")[::16_000] == [0, 1]


def test_a_live_filter_waits_for_its_channel(start, source, sink):
    process = start("bridge filter --from lab/x --to copy/x", "cat")
    assert b"waiting for lab/x" in process.stderr.readline()
    fill(source, "x", [1.5, 2.5])
    until(lambda: sink.channels("copy/x") and values(sink, "copy/x") == [1.5, 2.5])
    assert seconds(sink, "copy/x") == [0, 1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("source --to mic", "source/name"),
        ("source --to lab/x --dtype float", "'float' is not one of"),
        ("source --to lab/x --dtype int16 --shape 0", "shape"),
        ("source --to lab/x --dtype int16 --rate -1", "not a positive number"),
        ("source --to lab/x --dtype text --rate 5", "text has no shape, rate"),
        ("source --to lab/x --rate 5", "needs a dtype"),
        ("source --to lab/x --frame-size 0", "frame_size"),
        ("source --to lab/x --nice 20", "from -20 to 19"),
        ("sink --from lab/x --monitor --last 1s", "cannot have a window"),
        ("sink --from lab/x --last 1s --start 0", "cannot be combined"),
        ("sink --from lab/x --start 5 --end 4", "before start"),
        ("filter --from lab --to lab/y", "its own output"),
        ("filter --from '*/y' --to lab/y", "its own output"),
        ("filter --from lab/x --to b/y --timing count", "needs the dtype text"),
    ],
)
def test_bad_options_are_refused(bridge, sink, options, cause):
    assert cause in bridge(options, "true").error
    assert sink.sources("lab") == []
