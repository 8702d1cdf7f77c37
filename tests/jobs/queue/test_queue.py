"""States, retries, output and pruning, with an agent that does as the test says."""

import time
from dataclasses import replace

import numpy as np
import pytest

import rbnb
from rbnb.jobs.queue import job_lists, keys, queue
from rbnb.model.errors import StorageFull
from rbnb.store.archive.commit import Commit
from rbnb.store.checking import check_archive
from rbnb.wire import rbnb_pb2 as pb
from tests.jobs.conftest import reaches, states
from tests.jobs.scripted_agent import Kind, task
from tests.processes import until

IMPATIENT = {"agent_timeout": 0.5}


def test_a_job_is_kept_as_it_was_given(server, jobs):
    added = jobs.add("work", {"Run": 7, "note": "é\n$x"}, channels="lab/*", start=5, duration="1s")
    server.restart()
    job = jobs.get(added.id)
    assert replace(job, reason=added.reason) == added
    assert (job.id, job.task, job.state, job.channels) == (1, "work", "waiting", ("lab/*",))
    assert job.metadata == {"Run": "7", "note": "é\n$x"}
    assert (job.start, job.end) == (np.datetime64(5, "s"), np.datetime64(6, "s"))


def test_jobs_run_oldest_first_across_tasks(jobs, scripted_agent):
    added = [jobs.add(name).id for name in "abba"]
    agent = scripted_agent(task("b", resources=1), task("a", resources=1), resources=1)
    assert [agent.run() for _ in added] == added
    assert {tuple(states(job)) for job in jobs.list()} == {("waiting", "running", "completed")}


def test_the_list_is_filtered_and_cut(jobs, scripted_agent):
    for name in ("work", "other", "other", "other"):
        jobs.add(name)
    scripted_agent().run()

    def ids(**given):
        return [job.id for job in jobs.list(**given)]

    assert ids() == [1, 2, 3, 4]
    assert ids(state="completed") == ids(task="work") == [1]
    assert ids(state=["waiting", "failed"], limit=2) == [3, 4]


def test_a_failure_is_retried_after_pauses_that_double_and_then_stays(server, jobs, scripted_agent):
    agent, job = scripted_agent(task(retries=2, backoff=0.1)), jobs.add("work")
    for _ in range(3):
        agent.run(Kind.KIND_FAILED, "no luck")
    job = jobs.get(job)
    assert (job.state, job.reason, job.attempts) == ("failed", "no luck", 3)
    pauses = np.diff([each["time"] for each in job.history])[[2, 4]] / np.timedelta64(1, "s")
    assert (pauses >= [0.098, 0.198]).all()
    assert server.problems() == ["1 job has failed: see `rbnb jobs ls --state failed`"]


def test_a_pause_outlasts_a_restart_and_a_retry_ends_it(server, jobs, scripted_agent):
    agent, job = scripted_agent(task(retries=1, backoff="1h")), jobs.add("work")
    agent.run(Kind.KIND_FAILED, "no luck")
    server.restart()
    agent.connect()
    assert jobs.get(job).reason.startswith("attempt 1 failed: no luck; its next attempt is at 20")
    jobs.retry(job)
    agent.run()
    assert jobs.get(job).state == "completed"


def test_a_hopeless_failure_is_retried_only_by_hand_and_then_afresh(jobs, scripted_agent):
    agent, job = scripted_agent(task(retries=1)), jobs.add("work")
    agent.run(Kind.KIND_HOPELESS)
    assert jobs.get(job).state == "failed"
    jobs.retry(job)
    agent.run(Kind.KIND_FAILED)
    agent.run()
    assert (jobs.get(job).state, jobs.get(job).attempts) == ("completed", 3)


def test_a_returned_job_uses_no_retry_and_goes_to_another_agent(jobs, scripted_agent):
    first, job = scripted_agent(task(retries=0), resources=9), jobs.add("work")
    attempt, second = first.take(), scripted_agent(name="second")
    first.end(attempt, Kind.KIND_RETURNED)
    second.run()
    assert states(jobs.get(job)) == ["waiting", "running", "returned", "running", "completed"]


def test_a_job_that_is_returned_again_and_again_is_a_problem(
    server, jobs, scripted_agent, monkeypatch
):
    monkeypatch.setattr(queue, "MANY_RETURNS", 2)
    agent, _ = scripted_agent(), jobs.add("work")
    problem = "1 job has been returned 2 times or more: see `rbnb jobs ls --state returned`"
    for problems in ([], [], [problem]):
        attempt = agent.take()
        assert server.problems() == problems
        agent.end(attempt, Kind.KIND_RETURNED)
    agent.run()
    assert server.problems() == []


def test_a_cancelled_job_keeps_its_place_on_the_agent_until_it_has_ended(jobs, scripted_agent):
    agent, first, second = scripted_agent(), jobs.add("work"), jobs.add("work")
    attempt = agent.take()
    assert jobs.cancel(first).state == "cancelled"
    assert agent.expect("stop") == attempt.key
    assert "max_instances" in jobs.get(second).reason
    agent.end(attempt)
    assert (jobs.get(first).state, agent.run()) == ("cancelled", second.id)


def test_a_job_that_is_cancelled_or_removed_while_it_waits_never_runs(jobs, scripted_agent):
    cancelled, removed, kept = (jobs.add("work") for _ in range(3))
    jobs.cancel(cancelled)
    jobs.remove(removed)
    assert scripted_agent().run() == kept.id
    assert [job.state for job in jobs.list()] == ["cancelled", "completed"]


def test_changes_that_make_no_sense_are_refused(jobs, scripted_agent):
    agent, job = scripted_agent(), jobs.add("work")
    attempt = agent.take()
    for change in (jobs.retry, jobs.remove):
        with pytest.raises(rbnb.InvalidArgument, match="job 1 is running: cancel it first"):
            change(job)
    agent.end(attempt)
    with pytest.raises(rbnb.InvalidArgument, match="finished already: it is completed"):
        jobs.cancel(job)
    with pytest.raises(rbnb.NotFound, match="there is no job 2"):
        jobs.get(2)


def test_an_id_is_never_given_twice(server, jobs):
    jobs.remove(jobs.add("work"))
    server.restart()
    assert jobs.list() == []
    assert jobs.add("work").id == 2


def test_a_late_result_of_a_replaced_attempt_is_ignored(server, jobs, scripted_agent):
    server.configure(jobs=IMPATIENT)
    silent, job = scripted_agent(name="silent"), jobs.add("work")
    late, other = silent.take(), scripted_agent(name="other")
    silent.beating = False
    attempt, silent.beating = other.take(), True
    silent.connect()
    assert silent.expect("stop") == late.key
    silent.write(late, 0, "late")
    silent.end(late)
    assert (jobs.get(job).state, jobs.get(job).agent, jobs.log(job)) == ("running", "other", "")
    other.end(attempt, Kind.KIND_FAILED, "the one that counts")
    assert jobs.get(job).reason == "the one that counts"


def test_an_agent_that_is_back_before_its_job_is_replaced_keeps_it(server, jobs, scripted_agent):
    server.configure(jobs=IMPATIENT)
    agent, job = scripted_agent(), jobs.add("work")
    attempt = agent.take()
    agent.disconnect()
    assert "agent 'puppet' was lost during attempt 1" in reaches(jobs, job, "waiting").reason
    agent.connect()
    agent.end(attempt)
    assert (jobs.get(job).state, jobs.get(job).attempts) == ("completed", 1)


def test_a_job_that_keeps_losing_its_agent_fails(server, jobs, scripted_agent, monkeypatch):
    monkeypatch.setattr(queue, "MAX_LOSSES", 2)
    server.configure(jobs=IMPATIENT)
    job = jobs.add("work")
    for _ in range(2):
        (agent := scripted_agent()).take()
        agent.disconnect()
    assert "its agent was lost 2 times" in reaches(jobs, job, "failed").reason


def test_a_job_whose_agent_does_not_return_after_a_restart_goes_to_another(
    server, jobs, scripted_agent
):
    job = jobs.add("work")
    scripted_agent().take()
    server.configure(jobs=IMPATIENT)
    assert jobs.get(job).reason.endswith("its agent is out of touch")
    assert scripted_agent(name="other").run() == job.id


def test_an_assignment_that_never_arrived_is_made_again_at_once(jobs, scripted_agent):
    agent, job = scripted_agent(task(retries=0)), jobs.add("work")
    agent.expect("assignment")
    agent.disconnect()
    agent.connect()
    agent.run()
    assert jobs.get(job).state == "completed"


def test_output_is_stored_once_and_in_order_for_the_last_three_attempts(
    server, jobs, scripted_agent
):
    agent, job = scripted_agent(task(retries=3)), jobs.add("work")
    for letter in "abcd":
        attempt = agent.take()
        for number in (0, 0, 2, 1, 2):
            agent.write(attempt, number, f"{letter}{number} ")
        agent.end(attempt, Kind.KIND_FAILED)
    server.restart()
    assert jobs.log(job) == "[attempt 2]\nb0 b1 b2 \n[attempt 3]\nc0 c1 c2 \n[attempt 4]\nd0 d1 d2 "


def test_the_server_caps_output_too(jobs, scripted_agent):
    agent, job = scripted_agent(), jobs.add("work")
    attempt = agent.take()
    for number in range(5):
        agent.write(attempt, number, "x" * (300 << 10))
    agent.end(attempt)
    assert len(jobs.log(job)) == 900 << 10


def test_following_and_waiting_outlast_a_restart(server, jobs, scripted_agent):
    agent, job = scripted_agent(), jobs.add("work")
    attempt, pieces = agent.take(), jobs.follow(job)
    agent.write(attempt, 0, "before ")
    assert next(pieces) == "before "
    with pytest.raises(rbnb.Timeout, match=r"job 1 has not finished within 0\.05 s"):
        jobs.wait(job, 0.05)
    server.restart()
    agent.connect()
    agent.write(attempt, 1, "after")
    agent.end(attempt)
    assert list(pieces) == ["after"]
    assert jobs.wait(job).state == "completed"


def test_waiting_ends_when_the_job_is_removed(jobs):
    job = jobs.add("work")
    replies = jobs._watch(pb.WatchJobRequest(id=job.id, follow=True))
    next(replies)
    jobs.remove(job)
    with pytest.raises(rbnb.NotFound, match="job 1 was removed"):
        next(replies)


def test_any_sink_can_follow_states_and_output(sink, jobs, scripted_agent):
    with sink.subscribe("_jobs/*") as frames:
        agent = scripted_agent()
        jobs.add("work")
        agent.write(attempt := agent.take(), 0, "hello")
        agent.end(attempt, Kind.KIND_SKIPPED, "done before")
        told = [{name[6:]: each.values[0] for name, each in next(frames).items()} for _ in range(4)]
    common = {"id": 1, "task": "work"}
    assert told == [
        {**common, "state": "waiting", "reason": ""},
        {**common, "state": "running", "reason": "attempt 1 is on agent 'puppet'"},
        {**common, "output": "hello"},
        {**common, "state": "skipped", "reason": "done before"},
    ]


def test_old_jobs_are_pruned_and_successes_push_out_no_failure(server, jobs, scripted_agent):
    server.configure(jobs={"keep": 2, **IMPATIENT})
    agent, waiting = scripted_agent(), jobs.add("other")
    for kind in (Kind.KIND_HOPELESS, *[Kind.KIND_COMPLETED] * 4):
        jobs.add("work")
        agent.run(kind)
    until(lambda: [job.id for job in jobs.list()] == [1, 2, 5, 6])
    server.configure(jobs={"max_age": 1, **IMPATIENT})
    until(lambda: [job.id for job in jobs.list()] == [waiting.id])


def test_output_counts_towards_pruning_and_leaves_the_archive(
    server, jobs, scripted_agent, monkeypatch
):
    monkeypatch.setattr(job_lists, "MAX_BYTES", 1500)
    server.configure(jobs=IMPATIENT)
    agent = scripted_agent()
    for _ in range(3):
        jobs.add("work")
        agent.write(attempt := agent.take(), 0, "x" * 1000)
        agent.end(attempt)
    until(lambda: [job.id for job in jobs.list()] == [3])
    with server._server._hub.store.snapshot() as snapshot:
        assert len(list(snapshot.records(b"O"))) == 1


def test_a_full_queue_refuses_jobs(jobs, monkeypatch):
    monkeypatch.setattr(queue, "MAX_UNFINISHED", 2)
    first, _ = jobs.add("work"), jobs.add("work")
    with pytest.raises(rbnb.StorageFull, match="2 unfinished jobs, which is its limit"):
        jobs.add("work")
    jobs.cancel(first)
    assert jobs.add("work").id == 3


def test_a_job_that_cannot_be_stored_is_refused_and_never_runs(
    server, jobs, scripted_agent, monkeypatch
):
    def refuse(commit, records):
        raise StorageFull("the disk is full")

    agent = scripted_agent()
    with monkeypatch.context() as patch:
        patch.setattr(Commit, "save_records", refuse)
        with pytest.raises(rbnb.StorageFull, match="the disk is full"):
            jobs.add("work")
        assert "the jobs cannot be saved, and wait: the disk is full" in server.problems()
    job = jobs.add("work")
    assert agent.run() == job.id
    server.restart()
    assert [each.id for each in jobs.list()] == [job.id]


def test_jobs_go_on_while_the_archive_takes_no_frames(server, jobs, scripted_agent, caplog):
    server.configure(max_disk="300kB")
    agent, job = scripted_agent(), jobs.add("work")
    agent.write(attempt := agent.take(), 0, "x" * 500_000)
    agent.end(attempt)
    assert (jobs.get(job).state, len(jobs.log(job))) == ("completed", 500_000)
    assert "_jobs lacks some changes and output of jobs" in caplog.text


def test_a_damaged_job_costs_only_itself_and_is_told_of(server, jobs):
    jobs.add("work", {"note": "a needle"})
    jobs.add("work")
    server.stop()
    file = server.data / "data.mdb"
    file.write_bytes(file.read_bytes().replace(b"a needle", b"a noodle"))
    assert check_archive(server.data, describe=keys.describe).problems == ["job 1 is damaged"]
    server.start()
    assert [job.id for job in jobs.list()] == [2]
    assert "job 1 is damaged in the archive, and is lost" in server.problems()


def test_a_job_waits_for_a_window_that_ends_in_the_future(jobs, scripted_agent):
    agent, end = scripted_agent(), time.time() + 0.5
    job = jobs.add("work", end=end, duration=1)
    assert job.reason.startswith("its window is not complete until it is 20")
    agent.run()
    assert jobs.get(job).started >= job.end


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "rm -rf /"}, "Its command belongs in an agent's file"),
        ({"task": "../work"}, "a task's name has up to 64 letters"),
        ({"metadata": {"a=b": "c"}}, "a metadata key has up to 64"),
        ({"metadata": {"ß": "c"}}, "a metadata key has up to 64"),
        ({"metadata": {"a": "1", "A": "2"}}, "differ only in case"),
        ({"metadata": {"a": "b\0PATH=x"}}, "is not text"),
        ({"metadata": {"a": "x" * 20_000}}, "can have 16,384 bytes"),
        ({"channels": ["a//b"]}, "has an empty level"),
        ({"start": 5}, "window needs"),
        ({"start": 5, "end": 4}, "is before start|no earlier"),
    ],
)
def test_a_bad_job_is_refused_by_the_client_and_by_the_server(jobs, arguments, message):
    arguments = {"task": "work", **arguments}
    with pytest.raises(rbnb.InvalidArgument, match=message):
        jobs.add(**arguments)
    with pytest.raises(rbnb.InvalidArgument, match=message):
        jobs._connection.unary("AddJob", pb.JobOrder(**arguments))
    assert jobs.list() == []


@pytest.mark.parametrize(
    ("tasks", "fields", "message"),
    [
        ([task("a b")], {}, "a task's name"),
        ([task(retries=101)], {}, "can have 100 retries"),
        ([task(f"t{number}") for number in range(201)], {}, "can have 200 tasks"),
        ([], {"name": "a\x1bb"}, "printable text"),
    ],
)
def test_a_bad_offer_is_refused(jobs, scripted_agent, tasks, fields, message):
    with pytest.raises(rbnb.InvalidArgument, match=message):
        scripted_agent(*tasks, **fields)
    assert jobs.agents() == []


def test_retried_jobs_run_oldest_first(jobs, scripted_agent):
    added = [jobs.cancel(jobs.add("work")).id for _ in range(3)]
    for job in (2, 3, 1):
        jobs.retry(job)
    agent = scripted_agent()
    assert [agent.run() for _ in added] == added
