"""The built-in export."""

import time
from datetime import UTC, datetime
from itertools import count

import numpy as np
import pyarrow.parquet
import pytest

import rbnb
from rbnb.jobs.agent.export import export
from rbnb.model.errors import Overrun
from rbnb.wire.endpoint import resolve
from tests.jobs.conftest import agent_file
from tests.processes import until
from tools.administration import clear_ring, delete_ring

RATE = 1000


def files(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file())


def fill(server, name="lab", first=0, **ring):
    with rbnb.Source(name, server, **ring) as source:
        for second in range(first, first + 10):
            source.flush({"x": second}, time=second)


@pytest.fixture
def here(server, folder, monkeypatch):
    """Exports a job in this process."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("RBNB_SERVER", server.address)
    return lambda job, output: export(job, {}, output, salvage=False)


def test_a_spike_in_a_live_channel_leaves_a_file_with_exactly_its_window(
    server, jobs, agent, folder
):
    server.trigger(
        "shock", "export", on="threshold", watch="rig/accel", above=2, before=0.2, after=0.3
    )
    agent(export={})
    signal = np.arange(1000) / 1000
    signal[437] = 2.5
    began = np.datetime64(datetime.now(UTC).replace(tzinfo=None, microsecond=0), "ns")
    with rbnb.Source("rig", server) as source:
        source.flush({"accel": signal[:100]}, rate=RATE, time=began)
        for first in range(100, 1000, 100):
            source.flush({"accel": signal[first : first + 100]}, rate=RATE)
            if first == 600:
                assert "its window is not complete" in until(jobs.list)[0].reason
        job = jobs.wait(1)
    (file,) = (folder / "exports").iterdir()
    assert (job.state, job.reason) == ("completed", f"wrote 500 samples to exports/{file.name}")
    assert file.name == f"shock_{began.astype('M8[s]').item():%Y%m%dT%H%M%S}.237Z.parquet"
    table = pyarrow.parquet.read_table(file)
    assert table["rig/accel"].to_pylist() == signal[237:737].tolist()
    assert (table["time"].to_numpy() == began + np.arange(237, 737).astype("m8[ms]")).all()


def test_an_expired_window_fails_with_no_file_until_it_is_salvaged(server, jobs, agent, folder):
    fill(server, archive=5)
    agent(export={"output": "{id}.csv"})
    job = jobs.wait(jobs.add("export", channels="lab/x", start=4, end=8))
    assert (job.state, job.attempts, files(folder)) == ("failed", 1, ["agent.toml"])
    assert job.reason.startswith("no file is written, since part of the window has expired")
    assert server.problems() == ["1 job has failed: see `rbnb jobs ls --state failed`"]
    agent_file(folder, {"export": {"output": "{id}.csv", "salvage": True}})
    jobs.reload()
    job = jobs.wait(jobs.retry(job))
    assert job.reason.startswith("wrote 3 samples to 1.csv; part of the window has expired")


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_a_ring_that_is_gone_with_its_window_fails_too(server, jobs, agent, folder, is_made_anew):
    fill(server, archive=0)
    fill(server, "other")
    job = jobs.add("export", channels="*/x", start=4, end=15)
    server.restart()
    if is_made_anew:
        fill(server, first=10)
    agent(export={})
    assert "ring 'lab' was deleted, or lost in a restart" in jobs.wait(job).reason
    assert files(folder) == ["agent.toml"]


@pytest.mark.parametrize(
    ("channels", "state"),
    [(["lab"], "failed"), (["lab/mean", "lab/y"], "failed"), (["lab/mean"], "completed")],
)
def test_a_new_ring_stands_in_only_if_each_channel_reaches_back(
    server, jobs, agent, channels, state
):
    with rbnb.Source("lab", server, archive=0) as source:
        source.flush({"x": range(10), "y": range(10), "mean": range(10)}, time=0, rate=1)
    job = jobs.add("export", channels=channels, start=4, end=8)
    server.restart()
    with rbnb.Source("lab", server) as source:
        source.flush({"mean": range(10)}, time=0, rate=1)
        source.flush({"x": range(4)}, time=6, rate=1)
    agent(export={})
    job = jobs.wait(job)
    assert (job.state, "lost in a restart" in job.reason) == (state, state == "failed")


@pytest.mark.parametrize("is_a_restart", [False, True])
def test_an_event_whose_window_reaches_into_a_lost_ring_fails(server, jobs, agent, is_a_restart):
    server.trigger(task="export", on="sample", watch="lab", before="10min", patience=0)
    with rbnb.Source("lab", server, archive=0) as source:
        source.flush({"x": 1})
    first = until(jobs.list)[0]
    jobs.cancel(first)
    if is_a_restart:
        server.restart()
    else:
        delete_ring(resolve(server), "lab")
    with rbnb.Source("lab", server) as source:
        source.flush({"x": 2})
        source.flush({"y": 3}, time=first.end + np.timedelta64(20, "m"))
    agent(export={})
    until(lambda: len(jobs.list()) == 3)
    assert "ring 'lab' was deleted, or lost in a restart" in jobs.wait(2).reason
    assert jobs.wait(3).state == "completed"


def test_a_ring_that_was_lost_long_before_is_no_loss_whatever_the_datas_clock(server, jobs, agent):
    server.trigger(task="export", on="threshold", watch="lab/x", above=12, before=0.1, patience=0)
    fill(server)
    until(lambda: not server.problems())
    delete_ring(resolve(server), "lab")
    until(server.problems)  # that it has nothing to watch
    later = time.time() + 0.1
    until(lambda: time.time() > later)
    fill(server, first=13)
    agent(export={})
    assert jobs.wait(until(jobs.list)[0]).state == "completed"


def test_a_channel_that_was_never_written_costs_no_other(server, jobs, here):
    fill(server)
    said = here(jobs.add("export", channels=["lab/z", "lab/x", "cam/y"]), "{id}.csv")
    assert said == "wrote 10 samples to 1.csv; no channel matches 'cam/y', 'lab/z'"
    with pytest.raises(rbnb.NotFound, match="no channel 'lab/xx'; did you mean 'lab/x'"):
        here(jobs.add("export", channels="lab/xx"), "{id}.csv")


def test_a_cleared_ring_fails_too(server, jobs, here):
    fill(server)
    clear_ring(resolve(server), "lab")
    with pytest.raises(Overrun, match="has expired"):
        here(jobs.add("export", channels="lab/x", start=4, end=8), "{id}.csv")


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".npz", ".wav", ".flac", "/"])
def test_a_second_attempt_leaves_one_file(server, jobs, here, folder, suffix, monkeypatch):
    hours = count(400_000)
    monkeypatch.setattr(time, "localtime", lambda *_: time.gmtime(3600 * next(hours)))
    with rbnb.Source("lab", server) as source:
        values = [b"a", b"b"] if suffix == "/" else np.arange(99, dtype="int16")
        source.flush({"x": values}, rate=8000, time=86400)
    job = jobs.add("export", channels="lab/x", start=86400, duration=1)
    said = [here(job, "{start:%Y/%m}/{task}-{trigger}-{end}" + suffix) for _ in range(2)]
    name = f"export-manual-19700102T000001Z{suffix.strip('/')}"
    assert said == [f"wrote {len(values)} samples to 1970/01/{name}"] * 2
    assert [each.name for each in (folder / "1970/01").iterdir()] == [name]


def test_a_file_with_other_content_is_never_replaced(server, jobs, here, folder):
    fill(server)
    for end in (5, 6):
        here(jobs.add("export", channels="lab/x", start=4, end=end), "{start:%S}.csv")
    lines = [len((folder / name).read_text().splitlines()) for name in files(folder)]
    assert (files(folder), lines) == (["04.csv", "04.job2.csv"], [2, 3])


def test_a_failure_in_mid_file_leaves_nothing(server, jobs, here, folder):
    with rbnb.Source("lab", server) as source:
        source.flush({"x": "not sound"})
    with pytest.raises(rbnb.InvalidArgument):
        here(jobs.add("export", channels="lab/x"), "{id}.wav")
    assert list(folder.iterdir()) == []


def test_it_says_what_is_missing(server, jobs, here, folder):
    fill(server)
    (folder / "file").touch()
    with pytest.raises(OSError, match="cannot write to the folder file: Not a directory"):
        here(jobs.add("export", channels="lab"), "file/{id}.csv")
    with pytest.raises(rbnb.InvalidArgument, match="an export needs channels"):
        here(jobs.add("export"), "{id}.csv")
    with pytest.raises(rbnb.NotFound, match=r"no channel matches 'lob/\*'"):
        here(jobs.add("export", channels="lob/*"), "{id}.csv")
    said = here(jobs.add("export", channels=["lab/*", "lab/gyro*"]), "{id}.csv")
    assert said == "wrote 10 samples to 4.csv; no channel matches 'lab/gyro*'"
    assert here(jobs.add("export", channels="lab/x", start=-5, end=5), "{id}.csv").endswith(
        "; the ring of 'lab' begins within the window"
    )


def test_a_session_that_its_ring_could_not_hold_fails(server, jobs, agent):
    server.trigger(task="export", on="leave", watch="lab")
    agent(export={})
    fill(server, archive=5)
    assert "has expired" in jobs.wait(until(jobs.list)[0]).reason


def test_a_file_says_when_a_source_was_behind_and_a_retry_looks_again(server, jobs, agent):
    agent(export={"output": "{id}.csv"})
    with rbnb.Source("lab", server) as source:
        source.flush({"x": [0]}, time=0, rate=1)
        source.sync()
        job = jobs.wait(jobs.add("export", channels="lab/x", start=0, end=3))
        assert job.reason == "wrote 1 sample to 1.csv; 'lab' had not reached the end of the window"
        source.flush({"x": [1, 2]}, rate=1)
        source.sync()
        job = jobs.wait(jobs.retry(job))
    assert job.reason.startswith("wrote 3 samples to 1.job1.csv, beside 1.csv, which differs")
    assert not job.incomplete


def test_a_window_across_a_change_of_unit_fails_at_once_and_says_why(server, jobs, agent, folder):
    with rbnb.Source("lab", server) as source:
        for second, unit in enumerate(["V", "kN"]):
            source.register("x", unit=unit)
            source.flush({"x": 2.0}, time=second)
    agent(export={"output": "out/{id}.csv"})
    job = jobs.wait(jobs.add("export", channels="lab", start=0, end=1.000000001))
    assert (job.state, job.attempts, files(folder / "out")) == ("failed", 1, [])
    assert all(word in job.reason for word in ("lab/x", "'V'", "'kN'"))
