import json
import subprocess

import numpy as np
import pytest

import rbnb
from tests.processes import RBNB, environment, interrupt, until

NOON = "2025-03-01T12:00:00Z"
STAMP = "2025-03-01T12:00:00.000000000Z"


@pytest.fixture
def lab(source):
    source.register("temp", unit="°C")
    source.flush({"temp": 21.5}, time=NOON)
    source.flush({"mic": np.zeros((2001, 2), np.int16)}, rate=1000, time=NOON)
    source.flush({"temp": 22.0}, time="2025-03-01T12:00:05Z")
    source.sync()
    return source


@pytest.fixture
def tail(server, sink, lab):
    command = [*RBNB, "tail", "lab/temp", "--server", server.address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=environment(server.address), **pipes) as process:
        try:
            until(lambda: sink.sources("lab")[0].sinks)
            yield process
        finally:
            process.kill()


def test_ls_shows_each_channel(cli, lab):
    noon = "2025-03-01T12:00:00.000Z"
    assert cli("ls").lines == [
        "CHANNEL   TYPE      UNIT  RATE     SAMPLES  OLDEST                    NEWEST",
        f"lab/mic   int16[2]  -     1000 Hz  2,001    {noon}  2025-03-01T12:00:02.000Z",
        f"lab/temp  float64   °C    -        2        {noon}  2025-03-01T12:00:05.000Z",
    ]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("lab", ["lab/mic", "lab/temp"]),
        ("*/t*", ["lab/temp"]),
        ("lab/mic", ["lab/mic"]),
        ("x*", []),
    ],
)
def test_ls_takes_patterns_and_names_of_sources(cli, lab, pattern, names):
    assert [each["name"] for each in json.loads(cli("ls", pattern, "--json").out)] == names


def test_ls_shows_rings(large_disk, cli, lab):
    assert "  4 GiB  " in cli("ls", "--sources").lines[1]
    [ring] = json.loads(cli("ls", "--sources", "--json").out)
    assert (ring["name"], ring["frames"], ring["oldest"]) == ("lab", 3, NOON)


def test_ls_says_that_a_server_is_empty(cli):
    assert cli("ls") == (0, "", "The server has no data yet.\n")


def test_ls_refuses_a_misspelt_name_among_good_ones(cli, lab):
    assert cli("ls", "lab/mic", "lab/tmp").error == "no channel 'lab/tmp'; did you mean 'lab/temp'?"


def test_tail_prints_samples_and_sums_up_runs(cli, lab):
    assert cli("tail", "lab", "--from", "oldest", "-n", 2).lines == [
        f"{STAMP}  lab/temp  21.5 °C",
        f"{STAMP}  lab/mic  2,001 x int16[2] at 1000 Hz",
    ]


@pytest.mark.parametrize("start", [["--from", "2025-03-01T12:00:03Z"], ["--monitor"]])
def test_tail_starts_at_a_time_or_with_the_newest(cli, lab, start):
    assert cli("tail", "lab/temp", *start, "-n", 1).lines == [
        "2025-03-01T12:00:05.000000000Z  lab/temp  22.0 °C"
    ]


@pytest.mark.parametrize(
    ("value", "shown", "in_json"),
    [
        (True, "True", True),
        (np.nan, "nan", None),
        (1 + 2j, "(1+2j)", [1, 2]),
        (np.eye(2, dtype=int), "[[1 0] [0 1]]", [[1, 0], [0, 1]]),
        (b"\x00\x01", "<2 bytes>", "AAE="),
        ("\x1b[2J\x9b1m\nnext", r"\x1b[2J\x9b1m\nnext", "\x1b[2J\x9b1m\nnext"),
    ],
)
def test_tail_shows_every_type_as_harmless_text(cli, source, value, shown, in_json):
    source.flush({"x": value}, time=NOON)
    source.sync()
    command = ["tail", "lab", "--from", "oldest", "-n", 1]
    assert cli(*command).lines == [f"{STAMP}  lab/x  {shown}"]
    [line] = cli(*command, "--json").lines
    assert line.isprintable()
    assert json.loads(line)["channels"] == {"lab/x": {"times": [STAMP], "values": [in_json]}}


def test_ls_escapes_control_characters_in_a_unit(cli, source):
    source.register("x", unit="\x1b]0;title\x07")
    source.flush({"x": 1})
    source.sync()
    assert r"\x1b]0;title\x07" in cli("ls").out


def test_a_terminal_that_lacks_a_script_gets_escapes(server, source):
    source.flush({"温度": 1})
    source.sync()
    settings = environment(server.address) | {"PYTHONIOENCODING": "latin-1"}
    out = subprocess.check_output([*RBNB, "ls", "--server", server.address], env=settings)
    assert rb"lab/\u6e29\u5ea6" in out


def test_tail_follows_live_until_ctrl_c(tail, lab):
    lab.flush({"temp": 23.0})
    assert tail.stdout.readline().endswith("lab/temp  23.0 °C\n")
    interrupt(tail)
    assert tail.wait(30) == 130
    assert tail.stderr.read().strip() == ""


def test_tail_ends_quietly_when_its_reader_leaves(tail, lab):
    tail.stdout.close()
    lab.flush({"temp": 23.0})
    assert tail.wait(30) == 1
    assert tail.stderr.read() == ""


def test_tail_offers_a_near_name_while_it_waits(cli, source):
    assert "no source 'labs'; did you mean 'lab'?" in cli("tail", "labs", "-n", 0).err


def test_tail_marks_late_frames_and_shows_each_sample_s_unit(cli, server):
    with rbnb.Source("rig", server, late="merge") as source:
        source.register("x", unit="V")
        source.flush({"x": [2, 4]}, times=[2, 4])
        source.flush({"x": 1}, time=1)
    with rbnb.Source("rig", server, backfill=True) as source:
        source.flush({"x": 0}, time=0)
    with rbnb.Admin(server) as admin:
        admin.describe("rig/x", unit="kN", since=3)
    command = "tail", "rig", "--from", "oldest", "-n", 3
    shown = [line.partition("rig/x  ")[2] for line in cli(*command).lines]
    assert shown == ["2.0 V", "4.0 kN", "1.0 V  (late)", "0.0 V  (backfill)"]
    frames = map(json.loads, cli(*command, "--json").lines)
    flags = [(each["late"], each["backfill"]) for each in frames]
    assert flags == [(False, False), (True, False), (True, True)]
