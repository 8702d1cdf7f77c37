import sys

import pytest

import rbnb
from tests.processes import RBNB, run

NEEDING_A_SERVER = [
    "ls",
    "tail lab",
    "export lab",
    "import table.csv --source lab",
    "call rig",
    "services",
    "jobs add work",
    "jobs ls",
    "jobs log 1 --follow",
    "plugin command rig -- true",
    "ring resize lab --archive 5",
    "ring clear lab --yes",
    "ring delete lab --yes",
]


@pytest.mark.parametrize("command", NEEDING_A_SERVER)
def test_a_missing_server_says_how_to_start_one(cli, nowhere, tmp_path, command):
    (tmp_path / "table.csv").write_text("time,a\n0,1\n")
    error = cli(*command.split(), server=nowhere).error
    assert nowhere in error and "rbnb serve" in error


def test_a_real_process_prints_nothing_but_that_line(nowhere):
    result = run([*RBNB, "ls", "--server", nowhere], nowhere)
    assert (result.returncode, result.stdout) == (1, "")
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("list", 2, "No such command 'list'"),
        ("tail", 2, "Missing argument 'PATTERN...' (see `rbnb tail --help`)"),
        ("tail lab --monitor --from oldest", 2, "takes no --from"),
        ("tail lab --from yesterday", 1, "is not an ISO 8601 time"),
        ("ls lab//temp", 1, "has an empty level"),
        ("export lab --start 2025-03-01T12:00", 1, "has no zone"),
        ("export lab --start snan", 1, "is not an ISO 8601 time"),
        ("export lab --start 1700000000000", 1, "a plain number means seconds"),
        ("export lab --last soon", 1, "'soon' is not a duration"),
        ("export lab --last 1 --start 5", 1, "last cannot be combined"),
        ("export lab -o lab.mp3", 1, "end it in .csv or .wav"),
        ("export lab -o missing/lab.csv", 1, "lab.csv: No such file or directory"),
        ("export lab lob", 1, "no source 'lob'"),
        ("export lab/tmp", 1, "did you mean 'lab/temp'?"),
        ("export lab/x*", 1, "no channel matches 'lab/x*'"),
        ("import missing.csv --source lab", 2, "'missing.csv' does not exist"),
        ("import table.csv --source a/b", 1, "may not hold '/'"),
        ("import table.csv --source _own", 1, "are the server's"),
        ("import table.csv --source new --timezone Mars", 2, "'Mars' is not a zone"),
        ("import table.csv --source new --rate 1/0", 2, "'1/0' is not a rate"),
        ("import table.csv --source new --max-bytes lots", 1, "'lots' is not a size"),
        ("ring resize lab", 2, "give --cache, --archive, --max-bytes or --max-age"),
        ("ring resize lab --archive many", 1, "'many' is not a number of frames or 'all'"),
        ("ring clear labs", 1, "no source 'labs'; did you mean 'lab'?"),
    ],
)
def test_a_mistake_gets_one_line(cli, source, tmp_path, command, status, message):
    source.flush({"temp": 21.5})
    source.sync()
    (tmp_path / "table.csv").write_text("time,a\n0,1\n")
    result = cli(*command.split())
    assert message in result.error
    assert result.status == status


def test_a_fault_in_rbnb_shows_its_traceback_only_on_request(cli, monkeypatch):
    monkeypatch.delenv("RBNB_DEBUG", raising=False)
    monkeypatch.setattr(rbnb.Sink, "channels", lambda *arguments: 1 / 0)
    assert "ZeroDivisionError" in cli("ls").error
    monkeypatch.setenv("RBNB_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        cli("ls")


def test_help_lists_the_commands_without_importing_numpy_or_grpc(nowhere):
    result = run([sys.executable, "-X", "importtime", "-m", "rbnb", "--help"], nowhere)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "grpc"}
    commands = [line.split()[0] for line in result.stdout.split("Commands:\n")[1].splitlines()]
    assert " ".join(commands) == (
        "agent archive bridge call channel demo devices export import jobs ls mirror mqtt play"
        " plugin push record replay ring run serve services status tail token"
    )
