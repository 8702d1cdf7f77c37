"""`rbnb jobs`."""

import json

import pytest

from tests.jobs.conftest import reaches, sh

WORK = {"command": sh(r'printf "\033[2J$RBNB_JOB_META_SAY\n"; exit $RBNB_JOB_META_STATUS')}


def test_a_job_from_start_to_removal(cli, agent, source):
    assert cli("jobs", "ls") == (0, "", "There are no jobs.\n")
    assert cli("jobs", "ls", "--json").out == "[]\n"
    added = cli("jobs", "add", "work", "say=a=b", "status=0", "--channels", "lab", "--last", "1h")
    assert added == (0, "1\n", "")
    header, row = cli("jobs", "ls").lines
    assert header.split() == ["ID", "TASK", "STATE", "SINCE", "REASON"]
    assert row.startswith("1   work  waiting  20") and "is not complete until 'lab/**'" in row
    source.flush({"x": 1})
    agent(work=WORK, top={"name": "big"})
    assert cli("jobs", "log", 1, "--follow").out == "\x1b[2Ja=b\n"
    (job,) = json.loads(cli("jobs", "ls", "--json").out)
    assert (job["id"], job["state"], job["channels"]) == (1, "completed", ["lab/**"])
    assert json.loads(cli("jobs", "show", 1, "--json").out) == job
    shown = cli("jobs", "show", 1).lines
    assert {"Metadata:    say=a=b", "             status=0", "Exit status: 0"} <= set(shown)
    assert cli("jobs", "agents").lines[1].split() == ["big", "online", "100/100", "-", "work"]
    assert json.loads(cli("jobs", "agents", "--json").out)[0]["online"] is True
    assert cli("jobs", "reload", "big").lines[1].startswith("big ")
    assert cli("jobs", "rm", 1).lines == ["Job 1 is removed."]
    assert cli("jobs", "show", 1).error == "there is no job 1"


def test_waiting_prints_the_id_and_fails_with_the_job(cli, agent):
    agent(work={**WORK, "retries": 0})
    assert cli("jobs", "add", "work", "status=0", "--wait") == (0, "1\n", "Job 1 is completed.\n")
    failed = cli("jobs", "add", "work", "say=oh", "status=4", "--wait")
    assert (failed.out, failed.error) == ("2\n", r"job 2 has failed: exit status 4: \x1b[2Joh")


def test_several_jobs_are_changed_at_once(cli, jobs):
    for name in "aab":
        jobs.add(name)
    assert cli("jobs", "cancel", 9, 3) == (1, "Job 3 is cancelled.\n", "rbnb: there is no job 9\n")
    assert len(cli("jobs", "cancel", "--state", "waiting").lines) == 2
    assert len(cli("jobs", "retry", "--state", "cancelled", "--task", "a").lines) == 2
    reaches(jobs, 2, "waiting")
    assert len(cli("jobs", "ls", "--state", "waiting", "-n", 1).lines) == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("jobs add work run", "metadata takes NAME=VALUE, not 'run'"),
        ("jobs add work a=1 a=2", "a metadata key is given twice"),
        ("jobs add work --last 1h --end 5", "last cannot be combined"),
        ("jobs add work --start 5", "needs two of start, end and duration"),
        ("jobs add ./work.sh", "Its command belongs in an agent's file"),
        ("jobs ls --state done", "state 'done' is not one of waiting, running"),
        ("jobs rm", "give the ids of jobs, or else --state"),
        ("jobs log 0", "0 is not in the range"),
        ("jobs reload", "no agent is online"),
        ("agent missing.toml", "cannot read the agent's file missing.toml"),
    ],
)
def test_a_mistake_gets_one_line(cli, command, message):
    assert message in cli(*command.split()).error
