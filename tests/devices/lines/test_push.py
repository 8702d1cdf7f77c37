"""The command, on stdin and on a pseudo-terminal."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

import rbnb
from rbnb.cli import push as command
from rbnb.devices.lines import inputs
from rbnb.devices.lines.inputs import other_readers
from rbnb.devices.readings.tally import Tally
from tests.devices.running import Running, stored
from tests.processes import RBNB, run, until


class Board:
    """A serial device that comes back under the same name."""

    def __init__(self, path):
        self.path = path
        self.plug()

    def plug(self):
        self.end, port = os.openpty()
        self.path.symlink_to(os.ttyname(port))
        os.close(port)

    def unplug(self):
        self.path.unlink()
        os.close(self.end)

    def send(self, data):
        os.write(self.end, data)


@pytest.fixture
def board(tmp_path):
    if sys.platform == "win32":
        pytest.skip("it needs a pseudo-terminal")
    board = Board(tmp_path / "port")
    yield board
    if board.path.is_symlink():
        board.unplug()


def test_a_pipe(server, sink):
    text = "Booting...\ntemp,hum\n20,40\n2x,4\n20.5,41"
    result = run([*RBNB, "push", "--source", "lab"], server.address, input=text)
    assert result.returncode == 0
    assert result.stderr.endswith("stored 2 lines in 2 channels of lab; lines skipped: 2\n")
    assert stored(sink) == {"temp": [20, 20.5], "hum": [40, 41]}


def test_a_port_outlives_its_cable_and_the_server(cli, board, server, sink, tmp_path):
    arguments = ["push", "--source", "lab", "--serial", board.path, "--baud", 115200]
    with Running(tmp_path, server.address, *arguments) as push:
        push.wait_for("at 115200 baud")
        assert "in use by another program" in cli(*arguments).error
        board.send(b"n,half\r\n1,0.5\r\n2,1\r\n3,1.")
        until(lambda: len(stored(sink).get("n", ())) == 2)

        board.unplug()
        push.wait_for("'3,1.': it is cut off")
        server.stop()
        board.plug()
        push.wait_for("rbnb: reopened")
        board.send(b"5\r\n4,2\r\n5,2.5\r\n")
        push.wait_for("'5': it may be only the end of a line")
        server.start()
        assert push.stop() == 0
    assert stored(sink) == {"n": [1, 2, 4, 5], "half": [0.5, 1, 2, 2.5]}
    assert push.said.endswith("losses of the port: 1; lines skipped: 2; reopenings: 1\n")


@contextmanager
def program(code, *arguments):
    """Runs until the block ends. It gives its process, and the line that it prints when ready."""
    if sys.platform != "linux":
        pytest.skip("only Linux tells who has a port open")
    line = [sys.executable, "-c", f"import os, sys; {code}; input()", *arguments]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child, child.stdout.readline().strip()
        finally:
            child.kill()


READER = "import serial; port = serial.Serial(sys.argv[1], 300); print(flush=True)"


def test_a_port_that_is_read_with_no_lock_is_refused_and_left_as_it_is(cli, board):
    import termios

    with program(READER, board.path) as (reader, _):
        error = cli("push", "--source", "lab", "--serial", board.path).error
        assert "in use by another program" in error and f"(process {reader.pid})" in error
        assert termios.tcgetattr(board.end)[4] == termios.B300


def test_neither_a_writer_nor_the_maker_of_a_virtual_port_is_a_reader():
    maker = "end, port = os.openpty(); print(os.ttyname(port), flush=True)"
    writer = "os.open(sys.argv[1], os.O_WRONLY | os.O_NOCTTY); print(flush=True)"
    with program(maker) as (_, port), program(writer, port):
        assert other_readers(port) == []
        with program(READER, port):
            assert len(other_readers(port)) == 1


def test_a_reader_that_comes_later_is_reported(board, monkeypatch):
    monkeypatch.setattr(inputs, "WATCH_SECONDS", 0.01)
    tally = Tally((said := []).append)
    with closing(inputs.SerialPort(str(board.path), 9600)) as port:
        next(port.arrivals(tally, lambda: False))
        with program(READER, board.path) as (reader, _):
            until(lambda: said)
    assert f"(process {reader.pid}) has opened" in said[0] and tally.counts == {inputs.SHARED: 1}
    assert "may take" in said[0] and "--share-port" in said[0]


def test_a_port_can_be_shared_with_a_script_that_sends_commands(cli, board, server, sink, tmp_path):
    arguments = ["push", "--source", "lab", "--serial", board.path]
    with program(READER, board.path):
        assert "give --share-port" in cli(*arguments).error
        with Running(tmp_path, server.address, *arguments, "--share-port") as push:
            push.wait_for("at 9600 baud")
            board.send(b"\r\nv:1\r\nv:2\r\n")
            until(lambda: stored(sink) == {"v": [1, 2]})
            assert push.stop() == 0


def test_an_open_pipe_is_stored_as_it_comes_and_a_signal_keeps_no_half_line(server, sink, tmp_path):
    with Running(tmp_path, server.address, "push", "--source", "lab") as push:
        push.send(b'{"n":1}\n')
        until(lambda: stored(sink))
        server.restart()
        push.send(b'{"n":2}\n{"n":3')
        until(lambda: stored(sink) == {"n": [1, 2]})
        assert push.stop() == 0
    assert "it is cut off" in push.said and stored(sink) == {"n": [1, 2]}


def test_a_board_at_a_rate_that_is_plugged_in_again_leaves_a_gap(board, server, sink, tmp_path):
    arguments = ["push", "--source", "lab", "--serial", board.path, "--rate", 100]
    with Running(tmp_path, server.address, *arguments) as push:
        push.wait_for("at 9600 baud")
        board.send(b"\xff\0\r\nSensor ready\r\nv:1\r\nv:2\r\nv:3\r\n")
        until(lambda: stored(sink) == {"v": [1, 2, 3]})
        board.unplug()
        push.wait_for("rbnb: lost")
        board.plug()
        push.wait_for("rbnb: reopened")
        board.send(b"\xff\0\r\nSensor ready\r\nv:4\r\nv:5\r\nv:6\r\n")
        until(lambda: 6 in stored(sink)["v"])
        board.unplug()
        push.wait_for("rbnb: lost", 2)
        assert push.stop() == 0
    series = sink.request("lab/v", last="1h")["lab/v"]
    assert (series.values.tolist(), series.rate, len(series.gaps)) == ([1, 2, 3, 4, 5, 6], 100, 1)


def test_a_port_drops_and_counts_what_the_queue_cannot_hold(cli, board, server, sink, monkeypatch):
    sources, stop = [], threading.Event()

    def small_source(*arguments, source=rbnb.Source, **options):
        sources.append(source(*arguments, queue_bytes=4_000, **options))
        return sources[0]

    def outage():
        try:
            until(lambda: sources)
            server.stop()
            board.send(b"".join(b'{"n":%d}\n' % number for number in range(200)))
            until(lambda: sources[0].dropped + sources[0].pending == 200)
            server.start()
        finally:
            stop.set()

    monkeypatch.setattr(rbnb, "Source", small_source)
    monkeypatch.setattr(command.lookups, "channels_of", lambda *_: [])
    monkeypatch.setattr(command.lookups, "frames_of", lambda *_: range(0))
    monkeypatch.setattr(command, "stop_signals", lambda: stop.is_set)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(outage)
        result = cli("push", "--source", "lab", "--serial", board.path)
        done.result()
    kept = stored(sink)["n"]
    assert result.status == 1 and kept == [*range(200 - len(kept), 200)]
    assert f"dropped while the server was away: {200 - len(kept)}\n" in result.err


def test_a_file_at_a_rate_is_one_run(push_file, sink):
    arguments = ["--rate", "1/60", "--start", "2025-03-01T12:00:00Z", "--columns", "u,v"]
    assert push_file(b"1,2\n3,4\n", *arguments).status == 0
    series = sink.request("lab/v", last="1h")["lab/v"]
    assert (series.values.tolist(), series.times[1]) == ([2, 4], np.datetime64("2025-03-01T12:01"))
    assert push_file(b"1,2\n3,4\n5,6\n", *arguments).err.endswith("repeats passed over: 4\n")
    assert stored(sink) == {"u": [1, 3, 5], "v": [2, 4, 6]}


def test_another_encoding(push_file, sink):
    assert push_file("T °C,h\n1,2\n".encode("latin-1"), "--encoding", "latin-1").status == 0
    assert stored(sink) == {"T °C": [1], "h": [2]}


def test_a_ring_that_overflows_is_reported(push_file):
    assert "holds only the newest 2 frames" in push_file(b"1\n2\n3\n", "--archive", 2).err


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (b"", [], "no bytes came"),
        (b"hello\n", [], "no line of data was found in 6 bytes"),
        (b"1,2\n", ["--format", "json"], "no line of data"),
        (b"1,2\n", ["--columns", "a"], "it has 2 columns, and --columns has 1"),
        (b"", ["--serial", "absent"], "there is no serial port absent"),
        (b"", ["--serial", "."], "cannot open serial port .: Is a directory;"),
        (b"", ["--backfill", "--rate", 1], "--backfill with --rate needs --start"),
        (b"a,b\n1,2\n", ["--backfill"], "it has no time, which a backfill needs"),
        (b"", ["--baud", 9600], "--baud goes with --serial"),
        (b"", ["--timezone", "Mars"], "'Mars' is not a zone"),
    ],
)
def test_storing_nothing_is_a_failure_with_a_cause(push_file, data, arguments, message):
    result = push_file(data, *arguments)
    assert result.status != 0 and message in result.err
