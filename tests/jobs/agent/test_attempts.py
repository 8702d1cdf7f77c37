"""What a real agent does with a job."""

import os
import sys

import psutil
import pytest

import rbnb
from rbnb.jobs.agent import attempt
from rbnb.jobs.agent.attempt import Transcript
from rbnb.model.jobs import MAX_OUTPUT_BYTES, output_cost
from rbnb.wire import rbnb_pb2 as pb
from tests.jobs.conftest import agent_file, reaches, sh, states
from tests.processes import until

ONCE = {"retries": 0}
# One ignores SIGTERM, and one leaves the process group.
FAMILY = sh(
    "(trap '' TERM; exec sleep 300) & echo $! >> pids; setsid sleep 300 & echo $! >> pids;"
    " echo $$ >> pids; echo started; wait"
)


def running(folder):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in map(int, (folder / "pids").read_text().split()) if is_running(pid)]


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(attempt, "GRACE_SECONDS", 0.1)


def test_a_command_runs_in_the_files_folder_with_the_jobs_variables(server, jobs, agent, folder):
    agent(work={"command": sh("env -0 > variables; echo out; echo err >&2; cat")})
    nasty = "$(touch pwned) `touch pwned`\nPATH=/nowhere"
    job = jobs.add(
        "work", {"run": nasty, "PATH": "x"}, channels=["a b/c,d", "e/*"], start=1.5, end=3
    )
    assert (jobs.wait(job).state, jobs.get(job).exit_status) == ("completed", 0)
    assert jobs.log(job) == "out\nerr\n"
    given = dict(each.split("=", 1) for each in (folder / "variables").read_text().split("\0")[:-1])
    assert given["PATH"].startswith(os.environ["PATH"])
    assert given["RBNB_SERVER"] == server.address
    assert {name[9:]: value for name, value in given.items() if name.startswith("RBNB_JOB_")} == {
        "ID": "1",
        "TASK": "work",
        "ATTEMPT": "1",
        "CHANNELS": "a b/c,d\ne/*",
        "START": "1970-01-01T00:00:01.500Z",
        "END": "1970-01-01T00:00:03Z",
        "INCOMPLETE": "",
        "META_RUN": nasty,
        "META_PATH": "x",
    }
    assert sorted(each.name for each in folder.iterdir()) == ["agent.toml", "variables"]


def test_not_even_a_server_can_set_another_variable():
    with pytest.raises(rbnb.InvalidArgument, match="a metadata key"):
        attempt.variables_of(pb.JobInfo(order=pb.JobOrder(metadata={"A=1\0PATH": "x"})))


def test_a_pretest_says_go_return_or_skip(jobs, agent, folder):
    pretest = sh("echo why; [ $RBNB_JOB_ATTEMPT = 2 ] || exit $RBNB_JOB_META_STATUS")
    agent(work={"pretest": pretest, "command": sh('touch "ran$RBNB_JOB_ID"'), "backoff": 0, **ONCE})
    done = [jobs.wait(jobs.add("work", {"status": status})) for status in range(4)]
    assert [(states(job)[2:], job.reason) for job in done] == [
        (["completed"], ""),
        (["returned", "running", "completed"], ""),
        (["skipped"], "its pretest said to skip it: why"),
        (["failed"], "its pretest ended with exit status 3: why"),
    ]
    assert sorted(each.name for each in folder.glob("ran*")) == ["ran1", "ran2"]


def test_a_failure_says_how_it_ended(jobs, agent, caplog):
    agent(
        status={"command": sh("echo first; echo last words; exit 7"), "retries": 1, "backoff": 0},
        signal={"command": sh("kill -KILL $$"), **ONCE},
        missing={"command": ["no-such-program"], **ONCE},
    )
    done = [jobs.wait(jobs.add(name)) for name in ("status", "signal", "missing")]
    assert [(job.state, job.reason, job.exit_status, job.attempts) for job in done] == [
        ("failed", "exit status 7: last words", 7, 2),
        ("failed", "signal 9 (Killed)", -9, 1),
        ("failed", "there is no program 'no-such-program'", None, 1),
    ]
    assert "tasks.missing cannot run" in caplog.text


def test_a_task_can_be_a_function(jobs, agent, folder):
    (folder / "mine.py").write_text(
        "def show(job):\n    print(job.id, job.metadata, job.channels, job.end - job.start)\n"
        "async def fail():\n    raise ValueError('bad run')\n"
    )
    agent(
        show={"function": "mine:show"},
        fail={"function": "mine.py:fail", **ONCE},
        typo={"function": "mine:shoe", **ONCE},
    )
    added = [jobs.add(name, {"a": 1}, channels="b/c", start=1, end=2) for name in ("show", "fail")]
    show, fail, typo = map(jobs.wait, [*added, jobs.add("typo")])
    assert (show.state, jobs.log(show)) == (
        "completed",
        "1 {'a': '1'} ('b/c',) 1000000000 nanoseconds\n",
    )
    assert fail.reason == "exit status 1: ValueError: bad run"
    assert "cannot load mine:shoe: AttributeError" in typo.reason


@pytest.mark.parametrize("start", ["def", "async def"])
def test_a_function_that_yields_has_not_done_its_job(jobs, agent, folder, start):
    (folder / "mine.py").write_text(f"{start} work():\n    yield\n")
    agent(work={"function": "mine:work", **ONCE})
    assert "mine:work yields" in jobs.wait(jobs.add("work")).reason


def test_a_timeout_ends_all_its_processes(jobs, agent, folder, short_grace):
    agent(work={"command": FAMILY, "timeout": "500ms", **ONCE})
    job = jobs.wait(jobs.add("work"))
    assert (job.state, job.reason) == ("failed", "it passed its timeout of 0.5 s")
    assert running(folder) == []


def test_a_cancel_ends_all_its_processes(jobs, agent, folder, short_grace):
    agent(work={"command": FAMILY})
    job = jobs.add("work")
    assert next(jobs.follow(job)) == "started\n"
    assert len(running(folder)) == 3
    jobs.cancel(job)
    until(lambda: not jobs.agents()[0].jobs)
    assert running(folder) == []
    assert states(jobs.get(job)) == ["waiting", "running", "cancelled"]


def test_what_a_command_leaves_behind_is_ended(jobs, agent, folder):
    agent(work={"command": sh("sleep 300 & echo $! > pids")})
    assert jobs.wait(jobs.add("work")).state == "completed"
    assert running(folder) == []


def test_a_flood_of_output_keeps_its_start_and_its_end(jobs, agent):
    agent(work={"command": sh(r"printf 'start\377'; head -c 20000000 /dev/zero; echo end")})
    text = jobs.log(jobs.wait(jobs.add("work")))
    assert text.startswith("start\\xff\0") and text.endswith("\0end\n")
    left_out = int(text.split("[")[1].split()[0].replace(",", ""))
    assert text.count("\0") + left_out == 20_000_000
    assert len(text) <= MAX_OUTPUT_BYTES


@pytest.mark.parametrize("size", [1, 1000, 99_999])
def test_a_transcript_fits_the_servers_cap_and_splits_no_character(size):
    transcript, data = Transcript(), ("€" * min(size * 7000, 400_000)).encode()
    for start in range(0, len(data), size):
        transcript.write(data[start : start + size])
        transcript.pieces(10**9)
    transcript.write("€".encode() * 99_999)
    transcript.close()
    pieces = transcript.pieces(0)
    assert sum(map(output_cost, pieces)) <= MAX_OUTPUT_BYTES
    head, _, rest = "".join(pieces).partition("\n[")
    left_out, _, tail = rest.partition(" bytes of output are left out]\n")
    assert set(head + tail) == {"€"}
    assert 3 * len(head + tail) + int(left_out.replace(",", "") or 0) == len(data) + 3 * 99_999


def test_output_and_the_result_outlast_a_lost_link(jobs, agent, folder, relay):
    script = "echo one; until [ -e go ]; do sleep 0.02; done; echo two; touch done"
    agent(work={"command": sh(script)}, server=relay)
    job = jobs.add("work")
    assert next(jobs.follow(job)) == "one\n"
    relay.cut(refuse=True)
    (folder / "go").touch()
    until((folder / "done").exists)
    relay.cut()
    assert (jobs.wait(job).attempts, jobs.log(job)) == (1, "one\ntwo\n")


def test_a_bad_file_changes_nothing_and_a_running_job_keeps_its_task(jobs, agent, folder):
    agent(work={"command": sh("until [ -e go ]; do sleep 0.02; done; echo old")})
    old = reaches(jobs, jobs.add("work"), "running")
    (folder / "agent.toml").write_text("[tasks.work]\ncomand = 1")
    (info,) = jobs.reload()
    assert "it keeps its earlier tasks" in info.problem and "did you mean 'command'" in info.problem
    assert list(info.tasks) == ["work"]
    agent_file(folder, {"work": {"command": [sys.executable, "-S", "-c", "print('new')"]}})
    assert jobs.reload()[0].problem is None
    (folder / "go").touch()
    assert [jobs.log(jobs.wait(job)) for job in (old, jobs.add("work"))] == ["old\n", "new\n"]
    with pytest.raises(rbnb.NotFound, match="no agent 'nobody'"):
        jobs.reload("nobody")


def test_a_program_that_cannot_even_be_looked_for_costs_only_its_jobs(jobs, agent, folder):
    agent(work={"command": ["true"]})
    agent_file(folder, {"work": {"command": ["x" * 5000], **ONCE}})
    jobs.reload()
    # From Python 3.14 on, such a name is simply no file.
    cause = "there is no program" if sys.version_info >= (3, 14) else "File name too long"
    assert cause in jobs.wait(jobs.add("work")).reason


def test_a_mistyped_pretest_fails_its_jobs_and_skips_none(jobs, agent, folder, caplog):
    (folder / "crlf.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (folder / "crlf.sh").chmod(0o755)
    agent(
        typo={"pretest": [sys.executable, "alredy.py"], "command": ["true"], **ONCE},
        crlf={"pretest": ["./crlf.sh"], "command": ["true"], **ONCE},
    )
    typo, crlf = (jobs.wait(jobs.add(name)) for name in ("typo", "crlf"))
    assert (typo.state, typo.reason) == ("failed", f"there is no script {folder}/alredy.py")
    assert "tasks.typo cannot run" in caplog.text
    assert "its #! line names no program" in crlf.reason


@pytest.mark.parametrize(
    ("pretest", "state"),
    [
        (["python", "-u", "gone.py"], "failed"),
        (["sh", "gone.sh"], "failed"),
        (["/bin/sh", "-e", "gone.sh"], "failed"),
        (["sh", "-ec", "true gone.sh"], "completed"),
        (["python", "-c", "pass # gone.py"], "completed"),
        (["test", "gone.py"], "completed"),
    ],
)
def test_a_missing_script_is_not_taken_for_the_pretests_answer(jobs, agent, pretest, state):
    agent(work={"pretest": pretest, "command": ["true"], **ONCE})
    job = jobs.wait(jobs.add("work"))
    assert (job.state, "there is no script" in job.reason) == (state, state == "failed")
