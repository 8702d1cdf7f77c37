"""Each command that writes, on a machine with a wrong clock, and with its server away."""

import math
import sys
import time

import pytest

import rbnb
from tests.clocks import YEAR, S
from tests.devices.mqtt.mosquitto import Mosquitto
from tests.devices.running import Running, stored
from tests.oracle import nanoseconds
from tests.processes import RBNB, run, until

NUMBERS = "1\n2\n3\n"
PRINTING = [sys.executable, "-c", f"print({NUMBERS!r}, end='')"]
COMMANDS = {
    "push": ["push", "--source", "lab", "--columns", "x"],
    "push at a rate": ["push", "--source", "lab", "--columns", "x", "--rate", "100"],
    "bridge": ["bridge", "source", "--to", "lab/x", "--lines", "--dtype", "float64"],
    "bridge at a rate": [
        "bridge",
        "source",
        "--to",
        "lab/x",
        "--lines",
        "--dtype",
        "float64",
        "--rate",
        "100",
    ],
}


def with_clock_off_by(error):
    """The command `rbnb`, in a process of its own whose wall clock is mocked."""
    mock = f"import time; true = time.time_ns; time.time_ns = lambda: true() + {error}"
    return [sys.executable, "-c", f"{mock}; from rbnb.cli import main; main()"]


def write(address, error, words, *options):
    """Returns what it said, and the true times before and after."""
    program = ["--", *PRINTING] if words[0] == "bridge" else []
    before = time.time_ns()
    result = run([*with_clock_off_by(error), *words, *options, *program], address, input=NUMBERS)
    assert result.returncode == 0, result.stderr
    return result.stderr, before, time.time_ns()


def assert_stored_between(sink, before, after, name="lab/x"):
    series = sink.request(name, last=math.inf)[name]
    assert series.values.tolist() == [1, 2, 3]
    assert before - S < nanoseconds(series)[0] <= nanoseconds(series)[-1] < after + S


@pytest.mark.parametrize("error", [YEAR, -50 * YEAR])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_wrong_clock_is_not_believed(server, sink, command, error):
    said, before, after = write(server.address, error, COMMANDS[command])
    assert "stamped by the server's clock" in said
    assert_stored_between(sink, before, after)


def test_an_import_with_no_dates_and_its_replay_end_at_the_true_time(server, sink, tmp_path):
    (table := tmp_path / "table.csv").write_text(f"x\n{NUMBERS}")
    importing = ["import", table, "--source", "lab", "--rate", "100"]
    assert_stored_between(sink, *write(server.address, YEAR, importing)[1:])
    replaying = ["replay", "lab/x", "--to", "copy", "--speed", "inf"]
    assert_stored_between(sink, *write(server.address, YEAR, replaying)[1:], "copy/x")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_next_run_sends_what_was_spooled(server, sink, tmp_path, command):
    server.stop()
    words = [*COMMANDS[command], "--spool", tmp_path / "spool"]
    said, before, after = write(server.address, -50 * YEAR, words)
    assert "for its next run" in said
    server.start()
    write(
        server.address,
        0,
        [word.replace("x", "y") if word in ("x", "lab/x") else word for word in words],
    )
    assert_stored_between(sink, before, after)
    assert stored(sink) == {"x": [1, 2, 3], "y": [1, 2, 3]}


def test_a_file_at_a_rate_ends_at_the_true_time_and_push_alone_sends_it(server, sink, tmp_path):
    (tmp_path / "lines").write_text(NUMBERS)
    words = [*COMMANDS["push at a rate"], "--spool", tmp_path / "spool"]
    server.stop()
    before = time.time_ns()
    with (tmp_path / "lines").open() as lines:
        result = run([*with_clock_off_by(YEAR), *words], server.address, input=None, stdin=lines)
    after = time.time_ns()
    assert "stored or spooled 3 lines" in result.stderr
    server.start()
    assert run([*RBNB, *words], server.address).returncode == 0
    assert_stored_between(sink, before, after)


def test_push_keeps_as_text_what_the_ring_refuses_later(server, source, sink, tmp_path):
    source.flush({"x": 0.0})
    source.close()
    server.stop()
    with Running(tmp_path, server.address, "push", "--source", "lab", "--spool", tmp_path) as push:
        push.send(b'{"x": "open", "y": 1}\n')
        until(
            lambda: (
                (tmp_path / "spool.sqlite-journal").exists()
                and b"open" in (tmp_path / "spool.sqlite").read_bytes()
            )
        )
        server.start()
        push.wait_for("refused")
        push.process.stdin.close()
        assert push.process.wait(30) == 0, push.said
        push.process.stdin = None
    assert stored(sink) == {"x": [0], "y": [1], "x/unfit": ["open"]}
    line = sink.request("lab/**")
    assert line["lab/x/unfit"].times[0] == line["lab/y"].times[0]


@pytest.mark.usefixtures("short_lease")
def test_mqtt_acknowledges_what_is_spooled(server, sink, tmp_path):
    server.stop()
    with Mosquitto(tmp_path) as broker:
        words = ["mqtt", "--broker", broker.address, "--topic", "#", "--source", "lab"]
        words += ["--spool", tmp_path / "spool"]
        with Running(tmp_path, server.address, *words) as first:
            first.wait_for("subscribed to")
            before = time.time_ns()
            broker.publish(*(("x", each) for each in "123"))
            until(lambda: broker.acknowledged == 3)
            after = time.time_ns()
        server.start()
        with Running(tmp_path, server.address, *words) as second:
            second.wait_for("subscribed to")
            broker.publish(("y", "4"))
            until(lambda: broker.acknowledged == 4)
            assert second.stop() == 0
    assert_stored_between(sink, before, after)
    assert stored(sink) == {"x": [1, 2, 3], "y": [4]}


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (COMMANDS["push"], "--backfill"),
        ([*COMMANDS["bridge"], "--", *PRINTING], "in --to"),
        (["replay", "card", "--to", "lab"], "--keep-times"),
    ],
)
def test_a_busy_source_gets_advice_that_the_command_can_follow(
    cli, server, source, monkeypatch, words, advice
):
    with rbnb.Source("card", server) as card:
        card.flush({"x": 1.0})
    monkeypatch.setattr(rbnb.Source, "_PATIENCE", 0)
    result = cli(*words)
    assert result.status == 1 and "takeover" not in result.err
    assert "stop that one, or" in result.err and advice in result.err
