"""How quickly jobs start, and what a trigger costs a source.

The submitter, the server and the agent are processes of their own.
"""

import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from benchmarks.frames import BULK_BYTES
from benchmarks.systems import ours
from benchmarks.table import alternate
from tests.processes import RBNB, ServerProcess, environment, until

# The task `held` is offered, and its rule is tried at every turn. `nobody` is not offered.
AGENT = """
[tasks.stamp]
command = ["date", "+%s%N"]

[tasks.held]
command = ["true"]
max_instances = 0
"""
TRIGGER = """
[triggers.shock]
on = "threshold"
watch = "**"
above = 1e30
below = -1e30
task = "export"
"""
WAITING = 10_000
STARTS = 50


@pytest.fixture
def queue(stack, folder):
    """A function that starts a server and an idle agent, and adds `waiting` jobs that never run."""

    def start(waiting):
        server = stack.enter_context(ServerProcess(folder()))
        (file := folder() / "agent.toml").write_text(AGENT)
        agent = subprocess.Popen(
            [*RBNB, "agent", file], env=environment(server.address), stdout=subprocess.DEVNULL
        )
        stack.enter_context(agent)
        stack.callback(agent.terminate)
        jobs = stack.enter_context(rbnb.Jobs(server))
        until(jobs.agents)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(jobs.add, ["held", "nobody"] * (waiting // 2)))
        assert len(jobs.list(state="waiting")) == waiting
        return jobs

    return start


def start_delays(jobs):
    """Return, for each job, the milliseconds from `add` until its program read the clock."""
    delays = []
    for _ in range(STARTS):
        began = time.time_ns()
        job = jobs.wait(jobs.add("stamp"))
        delays.append((int(jobs.log(job)) - began) / 1e6)
    return delays


def test_start(benchmark, queue, report):
    full_queue, empty = queue(WAITING), queue(0)
    contenders = {
        "rbnb": lambda: start_delays(full_queue),
        "an empty queue": lambda: start_delays(empty),
    }
    runs = alternate(benchmark, contenders, 7)
    for percent in (50, 99):
        figures = np.percentile(runs["an empty queue"], percent, axis=1).tolist()
        report(f"A job's start on an idle agent, p{percent}", "ms", figures, ("at most", 100))
    medians = {name: np.median(each, axis=1).tolist() for name, each in runs.items()}
    report("The same with 10,000 waiting, p50", "ms", medians, ("at most", 1.1))


def test_turnover(benchmark, queue, report):
    def speed(jobs):
        began = time.perf_counter()
        *_, last = (jobs.add("stamp") for _ in range(200))
        assert jobs.wait(last).state == "completed"
        return 200 / (time.perf_counter() - began)

    full_queue, empty = queue(WAITING), queue(0)
    contenders = {"rbnb": lambda: speed(full_queue), "an empty queue": lambda: speed(empty)}
    runs = alternate(benchmark, contenders, 5)
    report("Jobs one after another, with 10,000 waiting", "jobs/s", runs, ("at least", 0.9))


@pytest.mark.parametrize(
    ("method", "count", "limits", "workload"),
    [
        ("small", 200_000, None, "small frames"),
        ("bulk", 2048, None, "frames of 64 KiB"),
        ("bulk", 8192, {"archive": 0, "cache": 4096}, "those into memory"),
    ],
)
def test_ingest(benchmark, stack, folder, spawn, report, method, count, limits, workload):
    unit, scale = ("MB/s", BULK_BYTES / 1e6) if method == "bulk" else ("frames/s", 1)

    def ingest(config):
        (file := folder() / "rbnb.toml").write_text(config)
        server = stack.enter_context(ServerProcess(folder(), "--config", str(file)))
        writer, firsts = spawn(ours.Writer, server.address, limits), itertools.count(step=count)

        def run():
            began = time.perf_counter()
            writer.call(method, next(firsts), count)
            return scale * count / (time.perf_counter() - began)

        return server, run

    (watched, watched_run), (_, plain_run) = ingest(TRIGGER), ingest("")
    runs = alternate(benchmark, {"rbnb": watched_run, "no trigger": plain_run}, 31)
    with rbnb.Sink(watched) as sink, rbnb.Jobs(watched) as jobs:
        (channel, *_) = sink.channels("**")
        source, _, name = channel.name.partition("/")
        with rbnb.Source(source, watched, takeover=True) as spiking:
            spike = np.full(channel.shape, 1e38, channel.dtype)
            spiking.flush({name: spike}, time=channel.newest + 1, allow_future=True)
        assert len(until(jobs.list, 1)) == 1  # so it has kept up
    assert "missed" not in watched.stop()
    report(f"Ingest of {workload} with a threshold on them", unit, runs, ("at least", 0.9))
