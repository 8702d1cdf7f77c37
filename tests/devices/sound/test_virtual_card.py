"""Real PortAudio, on a PulseAudio server of the test's own whose output loops back to its input."""

import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pytest

import rbnb
from tests.processes import RBNB, ServerProcess, environment, need, until

RATE = 48_000
DEVICES = """
pcm.fieldmic { type pulse device "card.monitor" }
pcm.fieldspeaker { type pulse device "card" }
"""


class VirtualCard:
    def __init__(self, home, stack):
        self._stack, self._socket = stack, f"{home}/socket"
        Path(home, ".asoundrc").write_text(DEVICES)
        # Nothing here may reach the sound servers or the buses of whoever runs the tests.
        self._private = {
            **dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"], home),
            "PULSE_SERVER": f"unix:{self._socket}",
            "JACK_DEFAULT_SERVER": Path(home).name,
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={home}/none",
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={home}/none",
            "DISPLAY": "",
        }
        self.plug_in()

    def plug_in(self):
        sink = f"sink_name=card rate={RATE} channels=2 format=s16le norewinds=1"
        self._daemon = self.start(
            ["pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no"],
            *["--realtime=no", "--high-priority=no", "--disable-shm"],
            *["-L", f"module-null-sink {sink}"],
            *["-L", f"module-native-protocol-unix socket={self._socket} auth-anonymous=1"],
        )
        until(self._answers)

    def unplug(self):
        self._daemon.kill()
        self._daemon.wait()

    def start(self, command, *arguments, server=""):
        process = subprocess.Popen(
            [*command, *map(str, arguments)],
            env=environment(server) | self._private,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def record(self, server):
        form = ["--device", "fieldmic", "--rate", RATE, "--channels", 2]
        return self.start(RBNB, "record", "--to", "lab/mic", *form, server=server.address)

    def _answers(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self._socket) == 0


@pytest.fixture
def card():
    need("pulseaudio")
    need("pacat")
    if not find_library("portaudio"):
        need("libportaudio2")  # which is no program, so this skips, or fails in CI
    # The path of a socket must be short, and that of `tmp_path` is not.
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        yield VirtualCard(home, stack)


def tone(seconds):
    """440 Hz on the left. The right counts, so that a loss of whole cycles shows too."""
    numbers = np.arange(round(seconds * RATE))
    left = 16_000 * np.sin(2 * np.pi * 440 * numbers / RATE)
    return np.column_stack([left, numbers % 30_000 + 1]).astype("int16")


def recorded(sink):
    return sink.channels("lab/mic") and sink.request("lab/mic", last=np.inf)["lab/mic"]


def sounding(sink):
    series = recorded(sink)
    return np.flatnonzero(series.values[:, 1]) if len(series) else []


def stop(process):
    process.terminate()
    out, err = process.communicate(timeout=30)
    assert process.returncode == 0, err
    return out


def await_line(process, text):
    assert any(text in line for line in process.stderr)


def test_a_tone_is_recovered_whole_across_a_server_restart(card, tmp_path):
    # PulseAudio takes all of it at once, so it has no break, and outlasts a slow restart.
    played = tone(20)
    played.tofile(tmp_path / "tone.raw")
    with ServerProcess(tmp_path / "data") as server:
        recorder = card.record(server)
        with rbnb.Sink(server) as sink:
            until(lambda: len(recorded(sink)))
            options = ["--device=card", f"--rate={RATE}", f"--latency={played.nbytes}"]
            card.start(["pacat", *options], tmp_path / "tone.raw")
            first = until(lambda: [*sounding(sink)[:1]])[0]
        server.kill()
        killed = np.datetime64(time.time_ns(), "ns")
        await_line(recorder, "queues its frames")
        server.start()
        restarted = np.datetime64(time.time_ns(), "ns")
        with rbnb.Sink(server) as sink:
            until(lambda: sink.channels("lab/mic")[0].newest > restarted)
            out = stop(recorder)
            series = recorded(sink)
            outage = sink.request("lab/mic", start=killed, end=restarted)["lab/mic"]
    assert f"Recorded {len(series):,} samples" in out
    assert (series.rate, series.gaps) == (RATE, [])
    heard = series.values[first : first + len(played)]
    np.testing.assert_array_equal(heard, played[: len(heard)])
    assert np.abs(np.fft.rfft(outage.values[:, 0], RATE)).argmax() == 440


def test_recording_resumes_with_its_card_and_hears_what_is_played(card, server, sink):
    played = tone(0.3)
    with rbnb.Source("old", server) as source:
        source.flush({"tone": played}, rate=RATE)
    recorder = card.record(server)
    until(lambda: len(recorded(sink)))
    card.unplug()
    await_line(recorder, "'fieldmic' went away")
    card.plug_in()
    (gap,) = until(lambda: recorded(sink).gaps)
    window = ["--last", 1, "--device", "fieldspeaker"]
    player = card.start(RBNB, "play", "old/tone", *window, server=server.address)
    assert player.communicate(timeout=30) == ("Played 0.30 s of old/tone.\n", "")
    until(lambda: len(sounding(sink)) >= len(played))
    assert "1 since the device went away" in stop(recorder)
    assert sounding(sink)[0] >= gap
    np.testing.assert_array_equal(recorded(sink).values[sounding(sink)], played)
