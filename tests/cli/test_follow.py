import os
import subprocess
import time
from contextlib import contextmanager, nullcontext
from functools import partial

import pytest

import rbnb
from rbnb.cli.output import progress
from rbnb.client.source.source import ImpatientSource
from rbnb.client.true_clock import TrueClock
from rbnb.formats.tables.hints import Hints
from rbnb.importer.file_import import Importer
from rbnb.importer.growing_files import FileFollower
from rbnb.importer.ring_reader import RingReader
from rbnb.importer.writer import ImportWriter
from rbnb.model.limits import LimitsRequest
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
        append(log, "never,7\n" + rows(8))
        assert "line 4: " in process.communicate(timeout=30)[1]
        assert process.returncode == 1


def test_other_values_end_it_with_advice_that_works(server, sink, cli, tmp_path):
    with rbnb.Source("lab", server) as source:
        source.flush({"a": [0.0, 1.0]}, times=[EPOCH + 5, EPOCH + 6])
    (log := tmp_path / "log.csv").write_text("time,a\n" + rows(5, 6))
    with following(server, log) as process:
        assert "with --replace in place of --follow" in process.communicate(timeout=30)[1]
        assert process.returncode == 1
    cli("import", str(log), "--source", "lab", "--replace")
    assert held(sink) == [5, 6]


def test_in_a_folder_a_bad_file_is_reported_and_the_others_go_on(server, sink, tmp_path):
    (card := tmp_path / "card").mkdir()
    (card / "bad.csv").write_text(f"time,a\n{rows(0)}never,7\n{rows(1)}")
    (card / "good.csv").write_text("time,a\n" + rows(5))
    with following(server, card) as process:
        until(lambda: held(sink) == [5])
        append(card / "good.csv", rows(6))
        until(lambda: held(sink) == [5, 6])
        # The ring shows a row before the command has counted it, so wait for its next report.
        (card / "worse.csv").write_text(f"time,a\n{rows(0)}never,7\n{rows(1)}")
        warned = ""
        while "worse.csv" not in warned:
            line = process.stderr.readline()
            assert line
            warned += line
        terminate(process)
        said = process.stdout.read()
        warned += process.stderr.read()
        assert "Stored 2 samples" in said and warned.count("bad.csv, line 3") == 1


@pytest.fixture
def poll(server, sink, tmp_path):
    """One look at a folder, so that each state of its files is seen."""
    (tmp_path / "card").mkdir()
    ring, clock = RingReader(sink, "lab"), TrueClock(server).read
    importer = Importer(
        ring, Hints(), LimitsRequest(), False, False, progress, clock, lambda: 1 << 30
    )

    def store(plan, notes):
        turn.notes += notes + writer.store([plan], lambda count: None)

    def on_refusal(path, error):
        turn.refusals.append(str(error))

    def turn():
        follower.poll()
        return held(sink)

    turn.notes, turn.refusals = [], []
    follower = FileFollower(importer, [tmp_path / "card"], store, on_refusal)
    connect = partial(ImpatientSource, "lab", server)
    with rbnb.Admin(server) as admin, ImportWriter(ring, admin, connect) as writer:
        yield turn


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


def test_a_file_that_appears_later_with_older_rows_is_merged(poll, sink, tmp_path):
    (log := tmp_path / "card/log.csv").write_text("time,a\n" + rows(5, 8))
    assert poll() == [5, 8]
    with sink.monitor("lab/a") as monitor:
        assert next(monitor)["lab/a"].values[-1] == 8
        (tmp_path / "card/old.csv").write_text("time,a\n" + rows(0, 5, 6))
        assert poll() == [0, 5, 6, 8]
        append(log, rows(9))
        assert poll() == [0, 5, 6, 8, 9]
        assert next(monitor)["lab/a"].values.tolist() == [9]


def test_the_half_row_of_an_older_file_that_is_being_copied_waits(poll, tmp_path, monkeypatch):
    (tmp_path / "card/log.csv").write_text("time,a\n" + rows(50))
    assert poll() == [50]
    monkeypatch.setattr("rbnb.importer.growing_files.QUIET_SECONDS", 3600)
    (old := tmp_path / "card/old.csv").write_text(f"time,a\n{rows(0)}{EPOCH + 12},1")
    assert poll() == poll() == [0, 50]
    monkeypatch.setattr("rbnb.importer.growing_files.QUIET_SECONDS", 0)
    append(old, "2")
    assert poll() == [0, 12, 50]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("bad.csv", f"time,a\n{EPOCH},7\n", "--replace"),
        ("bad.csv", "time,a\n0,7\n", "it has no dates"),
        ("bad.csv", f"time,a\n{EPOCH + 9},ERR\n", "not text"),
        ("bad.wav", "RIFF", "no table in text"),
    ],
)
def test_a_refused_file_costs_only_itself(poll, tmp_path, name, text, cause):
    (log := tmp_path / "card/log.csv").write_text("time,a\n" + rows(0))
    assert poll() == [0]
    (tmp_path / "card" / name).write_text(text)
    append(log, rows(1))
    assert poll() == poll() == [0, 1]
    assert len(poll.refusals) == 1 and name in poll.refusals[0] and cause in poll.refusals[0]
    (tmp_path / "card" / name).unlink()
    (tmp_path / "card/bad.csv").write_text("time,a\n" + rows(2, 3))
    assert poll() == [0, 1, 2, 3]


@pytest.mark.parametrize("has_writer", [False, True])
def test_equal_rows_of_one_time_are_kept_though_they_come_one_by_one(
    poll, server, tmp_path, has_writer
):
    (log := tmp_path / "card/log.csv").write_text("time,a\n")
    with rbnb.Source("lab", server) if has_writer else nullcontext():
        for count in range(1, 6):
            append(log, rows(3))
            assert poll() == [3] * count
        append(log, f"{EPOCH + 3},9\n{rows(3, 4)}")
        assert sorted(poll()) == [3] * 6 + [4, 9]
    assert not poll.refusals


def test_a_clock_that_is_set_back_in_a_growing_file(poll, tmp_path):
    (log := tmp_path / "card/log.csv").write_text("time,a\n" + rows(0, 2, 4))
    assert poll() == [0, 2, 4]
    append(log, rows(1))
    assert poll() == [0, 1, 2, 4]
    append(log, f"{EPOCH + 2},20\n{rows(5)}")
    assert poll() == [0, 1, 2, 20, 4, 5]


def test_rows_after_a_stamp_in_the_future_are_no_backfill(poll, tmp_path):
    now = int(time.time())
    (log := tmp_path / "card/log.csv").write_text(f"time,a\n{now + 3000},1\n")
    assert poll() == [1]
    append(log, f"{now},2\n")
    assert poll() == [2, 1]
    assert "backfill" not in " ".join(poll.notes)


def test_the_ring_is_left_to_a_writer_that_has_been_seen(poll, server, sink, tmp_path):
    (log := tmp_path / "card/log.csv").write_text("time,a\n" + rows(0))
    with rbnb.Source("lab", server):
        assert poll() == [0]
    append(log, rows(1))
    assert poll() == [0, 1]
    assert not sink.sources("lab")[0].connected
