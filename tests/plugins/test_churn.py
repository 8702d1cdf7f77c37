"""Under steady load, workers in real processes are added, stopped and killed."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import numpy as np

import rbnb
from tests.plugins.plugin_process import HANDLERS, PluginProcess
from tests.processes import until

ROUNDS = ("kill", "stop", "kill")


def test_every_read_succeeds_and_every_call_has_one_outcome(
    server, lab, sink, tmp_path, small_parts
):
    ledger, numbers, over = tmp_path / "ledger", count(), threading.Event()
    reads, outcomes = [], {}

    def read():
        while not over.is_set():
            (series,) = sink.request("dawdle/lab/mic", last=20).values()
            reads.append(np.array_equal(series.values, 2 * np.arange(30_000, 50_000)))

    def call():
        while not over.is_set():
            number = next(numbers)
            try:
                outcomes[number] = sink.call("tally", {"file": str(ledger), "number": number})
            except rbnb.NoResponse as refusal:
                outcomes[number] = refusal.reason

    def add_workers():
        both = [[f"{HANDLERS}:dawdle"], [f"{HANDLERS}:tally", "--calls"]]
        added = [stack.enter_context(PluginProcess(server, "run", *each)) for each in both]
        return [process.started() for process in added]

    def is_held_up():
        return all(info.workers[0].running for info in sink.services())

    def deaths():
        return [*outcomes.values()].count("died")

    with ExitStack() as stack, ThreadPoolExecutor(7) as threads:
        crews = [add_workers(), add_workers()]
        loads = [threads.submit(each) for each in [read] * 3 + [call] * 4]
        try:
            for action in ROUNDS:
                crews.append(add_workers())
                before = deaths()
                oldest = crews.pop(0)
                if action == "kill":  # frozen first, so that each holds a work item
                    for process in oldest:
                        process.send_signal(signal.SIGSTOP)
                    until(is_held_up)
                for process in oldest:
                    if action == "kill":
                        process.kill()
                    else:
                        assert process.stop() == (0, "")
                goal = len(reads) + 6, len(outcomes) + 20
                until(lambda goal=goal: len(reads) > goal[0] and len(outcomes) > goal[1])
                assert deaths() - before <= (action == "kill")
        finally:
            over.set()
            for load in loads:
                load.result()

    assert all(reads) and sorted(outcomes) == [*range(len(outcomes))]
    runs = Counter(map(int, ledger.read_text().split()))
    for number, outcome in outcomes.items():
        assert (outcome, runs[number]) in [(number, 1), ("died", 0), ("died", 1)]
    assert deaths() > 0
