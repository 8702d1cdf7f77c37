"""The crash harness passes a real mirror and cluster, and fails each with a planted bug."""

import os
import subprocess
import sys

import pytest

from tests.processes import need
from tools import nats_nodes
from tools.children import ROOT
from tools.crash.checks.history import RingHistory
from tools.crash.journal import Answered, Listed, Opened, Progress, Seen
from tools.crash.observations import AUDIT, Observations
from tools.crash.scenarios import cluster as cluster_plan
from tools.crash.scenarios import mirror as mirror_plan
from tools.crash.scenarios.cluster import ClusterChecker
from tools.crash.scenarios.mirror import MirrorChecker, check_copy
from tools.crash.workload import KEPT, LARGE, WRAPPING, content, digest


def crash(folder, setup, arguments):
    if setup == "cluster":
        need(nats_nodes.PROGRAM or "nats-server")
    with subprocess.Popen(
        [sys.executable, "-m", "tools.crash", "--setup", setup, *arguments.split()],
        cwd=ROOT,
        env={**os.environ, "TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        try:
            return process.communicate(timeout=110)[0], process.returncode
        finally:
            process.terminate()  # a kill would leave its NATS nodes and a paused server behind


def test_a_mirror_copies_each_frame_once_though_it_and_both_servers_are_killed(tmp_path):
    said, status = crash(
        tmp_path, "mirror", "--kills 3 --failures origin destination mirror-for-long"
    )
    assert status == 0, said
    assert "1 origin, 1 destination, 1 mirror-for-long" in said


def test_a_cluster_keeps_its_promises_through_kills_and_pauses(tmp_path):
    said, status = crash(tmp_path, "cluster", "--kills 4 --failures server leader pause takeover")
    assert status == 0, said
    assert {"server", "leader", "pause", "takeover"} <= {*said.split()}


@pytest.mark.parametrize(
    ("setup", "arguments"),
    [
        ("mirror", "--kills 4 --failures destination"),
        ("cluster", "--kills 3 --failures server pause"),
    ],
)
def test_late_data_and_corrections_survive_kills_in_their_midst(tmp_path, setup, arguments):
    points = "after-replace compress after-hide consolidate"
    said, status = crash(tmp_path, setup, f"{arguments} --crash-points {points}")
    assert status == 0, said
    assert "comparisons with a sorted list" in said


@pytest.mark.parametrize(
    ("setup", "bug", "failure", "fault"),
    [
        ("mirror", "late-mark", "destination", "frames were copied twice"),
        ("cluster", "open-fence", "pause", "frames were stored twice"),
    ],
)
def test_a_planted_bug_is_caught_and_named(tmp_path, setup, bug, failure, fault):
    said, status = crash(tmp_path, setup, f"--kills 1 --failures {failure} --plant {bug}")
    assert status == 1, said
    assert f"FAULT: {fault}" in said


@pytest.mark.parametrize("plans", [mirror_plan, cluster_plan])
def test_the_seed_fixes_a_plan_with_every_failure(plans):
    first, again, other = (plans.make_plan(seed, 10, [*plans.Kind]) for seed in (1, 1, 2))
    assert first == again != other
    assert {round_.kind for round_ in first} == {*plans.Kind}


def seen(frame, number, ring=WRAPPING):
    samples = content(ring, 0, number)
    return Seen(ring, frame, 0, 0, number, " ".join(sorted(samples)), digest(samples))


@pytest.mark.parametrize(
    ("numbers", "lost", "expected"),
    [
        ([0, 1, 2, 3], 0, []),
        ([0, 2, 3], 1, []),
        ([0, 2, 3], 0, ["a loss was hidden"]),
        ([0, 2, 3], 2, ["a loss was overstated"]),
        ([0, 1, 3], 1, ["a loss was needless"]),
        ([0, 1, 1, 2, 3], 0, ["frames were copied twice, or out of order"]),
        ([0, 1, 2], 0, ["frames never came"]),
        ([0, 1, 2, 3, 4], 0, ["a copy has a frame that its origin never had"]),
    ],
)
def test_a_copy_has_each_frame_once_or_counts_it_as_lost(numbers, lost, expected):
    history = RingHistory(WRAPPING, [Opened(0, 0), Progress(4, 4)], 4)
    copy = [seen(*each) for each in enumerate(numbers)]
    assert [fault.partition(":")[0] for fault in check_copy(copy, history, 2, lost)] == expected


def test_a_copy_must_be_unchanged_and_as_its_sink_saw_it():
    journals = {
        KEPT: [Opened(0, 0), Progress(1, 1)],
        AUDIT: [Listed(KEPT, 0, 1), seen(0, 0, KEPT)],
        mirror_plan.COPY: [seen(0, 0, KEPT)._replace(digest=0)],
        "wildcard": [seen(0, 0, KEPT)],
    }
    faults = "\n".join(MirrorChecker(Observations(journals), [], {}).faults())
    assert "a frame is not whole: copy" in faults
    assert "a copy changed" in faults


def test_every_server_must_have_the_history_of_a_new_one():
    history = [Listed(KEPT, 0, 2), seen(0, 0, KEPT), seen(1, 1, KEPT)]
    audits = {"first": history, "second": history[:2], "third": history}
    journals = {cluster_plan.audit_of(name): each for name, each in audits.items()}
    faults = ClusterChecker(Observations(journals | {AUDIT: history}), [], 0).faults()
    assert [fault.split()[2] for fault in faults if "histories differ" in fault] == ["second"]


def test_the_failover_time_is_the_longest_silence_that_any_source_met():
    times = {KEPT: [0, 9, 10, 12, 15], LARGE: [9, 11, 15, 30]}
    journals = {ring: [*map(Answered, each)] for ring, each in times.items()}
    span = cluster_plan.Span(cluster_plan.make_plan(1, 1, ["leader"])[0], 10, 16)
    assert ClusterChecker(Observations(journals), [span], 0).failover(span) == 4
