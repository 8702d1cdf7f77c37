"""Recording a program, and running it alone on that."""

import struct
from pathlib import Path

import pytest

from tests.bridge.programs import ECHO, fill, module, program


def packet(subject, path, data):
    return struct.pack("<4sIII", bytes.fromhex("3c5a7e69"), subject, path, len(data)) + data


@pytest.fixture
def playback(cli):
    return lambda *options: cli("bridge", "playback", "debug", *options, server=None)


@pytest.fixture
def recording(bridge, source):
    fill(source, "x", [b"one", b"two"])
    path = module("echo", f"print('hello', file=sys.stderr); write(b'junk')\n{ECHO}")
    bridge(f"module {path} --in in=lab/x --out out=a/b --start oldest --record debug")
    (folder,) = Path("debug").glob("pid[0-9]*")
    return folder


def test_a_recording_has_taskbus_form(recording):
    assert (recording / "stdin.dat").read_bytes() == packet(1, 0, b"one") + packet(1, 0, b"two")
    assert (recording / "stdout.dat").read_bytes() == packet(2, 0, b"one") + packet(2, 0, b"two")
    assert (recording / "stderr.txt").read_text().splitlines() == [
        *("5", str(Path.cwd() / "echo"), "--instance=1", "--function=echo", "--in=1", "--out=2"),
        "hello",
    ]


@pytest.mark.parametrize("by_taskbus", [False, True])
def test_the_same_module_gives_the_same(recording, playback, by_taskbus):
    if by_taskbus:
        (recording / "rbnb.json").unlink()
    assert playback().lines == ["The output is the same, in all 2 packets."]
    assert (recording / "stdout.dat.debug").read_bytes().endswith(packet(2, 0, b"two"))


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        (ECHO.replace("data, path)", "data.replace(b'w', b'W'), path)"), "packet 2, on subject 2"),
        ("send('out', next(packets())[2], 0)", "ends after 1 of 2 packets"),
        (f"{ECHO}\nwhile True: send('out', bytes(999))", "goes on after the 2 recorded packets"),
        (f"{ECHO}\nsys.exit(4)", "failed with exit status 4"),
        ("time.sleep(99)", "ends after 0 of 2 packets"),
    ],
    ids=["changed", "short", "endless", "failing", "stuck"],
)
def test_a_difference_is_pointed_out(recording, playback, code, verdict):
    patience = "0.2s" if "sleep" in code else "30s"
    result = playback("--program", program("changed", code), "--patience", patience)
    assert result.status == 1 and verdict in result.out


def test_a_plain_program(bridge, source, playback):
    fill(source, "x", ["one", "two"])
    bridge("filter --from lab/x --to a/b --start oldest --record debug", "tr", "o", "0")
    assert playback().lines == ["The output is the same, in all 8 bytes."]
    assert "byte 0 is 0x6f, not 0x30" in playback("--program", program("cat", "write(read())")).out


def test_a_folder_that_is_no_recording(playback):
    assert "debug is no recording" in playback().error
    Path("debug").mkdir()
    Path("debug/stderr.txt").write_text("hello\n")
    assert "line 1 is not the number of arguments" in playback().error


def test_a_sinks_output_is_shown_and_recorded(bridge, source, playback):
    fill(source, "x", ["one"])
    assert bridge("sink --from lab/x --start oldest --record debug", "cat").out == "one\n"
    assert playback().lines == ["The output is the same, in all 4 bytes."]
