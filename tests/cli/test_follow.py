import os
import subprocess
from contextlib import contextmanager

import pytest

from rbnb.cli.output import progress
from rbnb.client.true_clock import TrueClock
from rbnb.formats.tables.hints import Hints
from rbnb.importer.file_import import Importer
from rbnb.importer.growing_files import FileFollower
from rbnb.importer.plan import store
from tests.processes import RBNB, environment, terminate, until

EPOCH = 1_740_830_400


def rows(*seconds):
    return "".join(f"{EPOCH + n},{n}\n" for n in seconds)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def held(sink):
    if not sink.channels("lab/a"):
        return []
    return sink.request("lab/a", reference="oldest", duration="inf")["lab/a"].values.tolist()


@contextmanager
def following(server, path):
    with subprocess.Popen(
        [*RBNB, "import", str(path), "--source", "lab", "--follow"],
        env=environment(server.address),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_file_is_followed_through_half_rows_a_restart_and_a_rotation(server, sink, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text(f"time,a\n{rows(0)}{EPOCH + 12},1")
    with following(server, log) as process:
        until(lambda: held(sink) == [0])
        server.restart()
        append(log, "2\n" + rows(13))
        until(lambda: held(sink) == [0, 12, 13])
        log.rename(tmp_path / "log.old")
        log.write_text("time,a\n" + rows(14))
        until(lambda: held(sink) == [0, 12, 13, 14])
        terminate(process)
        assert "the same command goes on" in process.communicate(timeout=30)[0]
        assert process.returncode == 0


def test_a_bad_row_ends_it_with_the_cause(server, sink, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("time,a\n" + rows(5, 6))
    with following(server, log) as process:
        until(lambda: held(sink) == [5, 6])
        append(log, rows(1))
        assert "line 4: time goes back" in process.communicate(timeout=30)[1]
        assert process.returncode == 1


@pytest.fixture
def poll(server, sink, source, tmp_path):
    """One look at a folder, so that each state of its files is seen."""
    (tmp_path / "card").mkdir()
    importer = Importer(
        "lab", Hints(), False, sink, progress, TrueClock(server).read, lambda: 1 << 30
    )
    follower = FileFollower(importer, [tmp_path / "card"])

    def turn():
        for plan in follower.plans():
            turn.notes += plan.notes
            store(plan, source, sink, lambda count: None)
        return held(sink)

    turn.notes = []
    return turn


def test_a_folder_in_which_a_logger_starts_a_file_each_day(poll, tmp_path):
    monday, tuesday = tmp_path / "card/monday.csv", tmp_path / "card/tuesday.csv"
    assert poll() == []
    monday.write_text("time,a\n")
    assert poll() == []
    append(monday, rows(0, 1).rstrip())
    assert poll() == [0]
    tuesday.write_text("time,a\n" + rows(2))
    assert poll() == poll() == [0, 1, 2]


def test_files_copied_in_any_order_are_stored_by_their_times(poll, tmp_path):
    for age, seconds in enumerate([(0, 1), (2, 3), (4, 5)]):
        path = tmp_path / f"card/{age}.csv"
        path.write_text("time,a\n" + rows(*seconds))
        os.utime(path, (EPOCH - age, EPOCH - age))
    assert poll() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", ["log.csv.1", "old.csv"])
@pytest.mark.parametrize("pause", [False, True])
def test_rows_written_just_before_a_rotation_are_not_lost(poll, tmp_path, name, pause):
    log = tmp_path / "card/log.csv"
    log.write_text("time,a\n" + rows(0))
    assert poll() == [0]
    append(log, rows(1))
    log.rename(log.with_name(name))
    if pause:
        assert poll() == [0, 1]
    log.write_text("time,a\n" + rows(2))
    assert poll() == poll() == [0, 1, 2]
    assert "begun anew" not in " ".join(poll.notes)


def test_a_file_that_is_emptied_may_have_lost_rows_and_says_so(poll, tmp_path):
    log = tmp_path / "card/log.csv"
    log.write_text("time,a\n" + rows(0, 1))
    assert poll() == [0, 1]
    log.write_text("")
    assert poll() == [0, 1]
    log.write_text("time,a\n" + rows(3))
    assert poll() == [0, 1, 3]
    assert "log.csv has been begun anew" in poll.notes[-1]


def test_two_loggers_write_half_rows_into_one_folder(poll, sink, tmp_path):
    ours, theirs = tmp_path / "card/a.csv", tmp_path / "card/b.csv"
    ours.write_text(f"time,a\n{rows(0, 2)}{EPOCH + 12},1")
    theirs.write_text("time,b\n" + rows(1, 3))
    assert poll() == [0, 2]
    append(ours, "2\n")
    assert poll() == [0, 2, 12]


def test_a_file_that_is_written_anew_with_the_newest_row_first(poll, tmp_path):
    buoy = tmp_path / "card/buoy.txt"
    buoy.write_text("time,a\n" + rows(1, 0))
    assert poll() == [0, 1]
    buoy.write_text("time,a\n" + rows(3, 2, 1))
    assert poll() == [0, 1, 2, 3]


@pytest.mark.parametrize("half", [1, 2])
def test_a_block_may_end_within_a_character(poll, tmp_path, half):
    log, row = tmp_path / "card/log.csv", f"{EPOCH + 1},€\n".encode()
    start = f"time,a\n{EPOCH},x\n".encode()
    log.write_bytes(start + row[: half - 4])
    assert poll() == ["x"]
    log.write_bytes(start + row)
    assert poll() == ["x", "€"]
