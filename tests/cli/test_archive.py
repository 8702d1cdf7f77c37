"""`rbnb archive`, in processes of its own beside a server's."""

import math
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import rbnb
from rbnb.store.archive import keys
from rbnb.store.checking import check_archive
from rbnb.store.maintenance import backup
from rbnb.store.maintenance.backup import compact_archive
from tests.processes import RBNB, ServerProcess, run, until
from tests.store.archives import LAB, flip, values, write
from tools.administration import clear_ring


@pytest.fixture
def archive(server, nowhere):
    def command(*arguments):
        result = run([*RBNB, "archive", *arguments, "--data", server.data], nowhere)
        return result.returncode, result.stdout + result.stderr

    return command


def test_a_backup_of_a_busy_server_is_one_moment(server, archive, tmp_path, small_blocks):
    stop = threading.Event()

    def busy(source):
        for number in range(10**9):
            source.flush({"x": number, "y": -number}, time=number)
            source.sync()
            if stop.is_set():
                return

    with rbnb.Source("lab", server, archive=50) as source, rbnb.Sink(server) as sink:
        (writing := threading.Thread(target=busy, args=[source])).start()
        try:
            before = until(lambda: (end := sink.sources()[0].frames.stop) > 60 and end)
            status, said = archive("backup", tmp_path / "backup")
            assert (status, said.split(":")[0]) == (0, "No damage")
            assert archive("check")[0] == 0
        finally:
            stop.set()
            writing.join()
    assert [each.name for each in (tmp_path / "backup").iterdir()] == ["data.mdb"]
    with rbnb.Server(tmp_path / "backup") as restored, rbnb.Sink(restored) as sink:
        frames = sink.sources()[0].frames
        assert len(frames) == 50 and frames.stop >= before
        assert (values(sink), values(sink, "lab/y")) == ([*frames], [-each for each in frames])


@pytest.mark.skipif(os.name != "posix", reason="it stops a process with a signal")
def test_a_backup_that_stalls_is_given_up_when_the_file_grows(tmp_path, monkeypatch):
    def stalling(*arguments, **options):
        (child := popen(*arguments, **options)).send_signal(signal.SIGSTOP)
        writing.start()
        return child

    def record():
        with rbnb.Source("lab", server) as source:
            source.flush({"x": np.zeros(500_000)})

    popen, writing = subprocess.Popen, threading.Thread(target=record)
    monkeypatch.setattr(backup, "STALL_SECONDS", 0.2)
    with ServerProcess(tmp_path / "data") as server, monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", stalling)
        with pytest.raises(rbnb.StorageFull, match="has stalled, and was given up"):
            backup.back_up(tmp_path / "data", tmp_path / "backup", lambda nbytes: None, repr)
        writing.join()
    assert [*(tmp_path / "backup").iterdir()] == []


def test_after_a_restore_clients_go_on_and_learn_of_the_gap(server, sink, archive, tmp_path):
    with rbnb.Source("lab", server) as source:
        stream = sink.subscribe("lab/x")

        def push(*numbers):
            for number in numbers:
                source.flush({"x": number}, time=number)
            source.sync()

        push(0, 1)
        assert archive("backup", tmp_path / "backup")[0] == 0
        push(2, 3)
        assert [stream.get(30)["lab/x"].values.item() for _ in range(4)] == [0, 1, 2, 3]
        server.stop()
        (tmp_path / "backup/data.mdb").replace(server.data / "data.mdb")
        server.start()
        push(4, 5, 6)
    assert values(sink) == [0, 1, 4, 5, 6]
    # Its frames 2 and 3 are other ones now, so the old position must not pass for valid.
    with pytest.raises(rbnb.Overrun, match="was replaced"):
        stream.get(30)
    assert [stream.get(30)["lab/x"].values.item() for _ in range(5)] == [0, 1, 4, 5, 6]
    ring_id = sink.sources()[0].ring_id
    server.restart()
    assert sink.sources()[0].ring_id == ring_id
    assert any("restored without 2 frames" in line for line in values(sink, "_log/message"))


def test_check_and_backup_report_damage(server, archive, tmp_path, small_blocks):
    write(server, range(40))
    server.stop()
    flip(server, keys.block(LAB, 9), -3)
    for command in (["check"], ["backup", tmp_path / "backup"]):
        status, said = archive(*command)
        assert status == 1
        assert said.startswith("ring 'lab': frames 9 to 17 are damaged, with samples from 1970")
        assert "is damaged in 1 place" in said
    assert (tmp_path / "backup/data.mdb").exists()


def test_a_backup_overwrites_nothing(server, archive):
    status, said = archive("backup", server.data)
    assert status == 1 and "needs a new or empty folder" in said


def test_compact_returns_free_space_and_keeps_all_else(server, sink, archive):
    write(server, range(100))
    with rbnb.Source("bulk", server) as source:
        source.flush({"x": np.zeros(2**20)})
    clear_ring(server, "bulk")
    status, said = archive("compact")
    assert status == 1 and "needs the server stopped" in said
    before, file = sink.sources(), server.data / "data.mdb"
    server.stop()
    file.chmod(0o640)
    assert file.stat().st_size > 8 << 20
    assert archive("compact")[0] == 0
    assert file.stat().st_size < 1 << 20
    assert file.stat().st_mode & 0o777 == 0o640 or sys.platform == "win32"
    server.start()
    assert sink.sources() == before
    write(server, [100])
    assert sink.request("lab/x", last=math.inf)["lab/x"].values.tolist() == list(range(101))


def test_compact_erases_a_ring_that_cannot_be_opened_only_if_asked(server, sink, archive):
    write(server, range(3))
    write(server, range(3), "other")
    server.stop()
    flip(server, keys.extents(LAB), 5, -5)
    assert (archive("compact")[0], archive("check")[0]) == (0, 1)
    status, said = archive("compact", "--drop-unopened")
    assert status == 0 and said.startswith("Erased ring 'lab': ")
    assert archive("check")[0] == 0
    server.start()
    assert values(sink, "other/x") == [0, 1, 2]


def test_what_a_killed_copy_left_is_cleared_away(server, archive, tmp_path):
    server.stop()
    for folder, command in [
        (server.data, ["compact"]),
        (tmp_path / "b", ["backup", tmp_path / "b"]),
    ]:
        (left := folder / "rbnb-unfinished-1").mkdir(parents=True)
        (left / "data.mdb").write_bytes(b"half")
        assert (archive(*command)[0], left.exists()) == (0, False)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no root")
def test_root_leaves_the_files_to_the_owner_of_the_archive(server, tmp_path, monkeypatch):
    server.stop()
    owner, given = (server.data / "data.mdb").stat(), []
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(os, "chown", lambda path, *ids, **more: given.append((path, *ids)))
    compact_archive(server.data, lambda nbytes: None)
    given.clear()
    check_archive(server.data)
    assert (server.data / "lock.mdb", owner.st_uid, owner.st_gid) in given


def test_the_default_folder_lies_beside_the_config(tmp_path, nowhere):
    (tmp_path / "rbnb.toml").touch()
    rbnb.Server(tmp_path / "rbnb-data").close()
    result = run([*RBNB, "archive", "check", "--config", tmp_path / "rbnb.toml"], nowhere)
    assert result.stdout.startswith(f"No damage: the archive in {tmp_path / 'rbnb-data'} ")


@pytest.mark.parametrize("command", [["check"], ["compact"], ["backup", "copy"]])
def test_a_folder_with_no_archive_is_named_and_not_made(command, tmp_path, nowhere):
    result = run([*RBNB, "archive", *command], nowhere, cwd=tmp_path)
    assert (
        result.stderr == "rbnb: there is no archive in rbnb-data: name the server's data folder\n"
    )
    assert list(tmp_path.iterdir()) == []
