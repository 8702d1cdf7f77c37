"""A job takes the right to read its channels, wherever it shows."""

import math
from contextlib import ExitStack

import pytest

import rbnb
from rbnb.model.rights import Caller
from rbnb.wire.endpoint import resolve
from tests.jobs.conftest import Configurable
from tests.jobs.scripted_agent import Kind, task
from tests.processes import RBNB, run, until
from tests.tokens import secret, tokens
from tools.administration import get_status

CONFIG = tokens(
    root={"admin": ["*", "_*"], "submit": ["*"], "agent": ["*"], "serve": ["*"]},
    rig={"read": ["rig", "double"], "submit": ["work"], "agent": ["work"]},
    vault={"read": ["vault"]},
    both={"read": ["rig", "vault", "double"]},
    monitor={"read": ["rig", "_*"]},
    everything={"read": ["*", "_jobs"]},
)


@pytest.fixture
def server(tmp_path):
    server = Configurable(tmp_path / "data", config=CONFIG)
    yield server
    server.stop()


@pytest.fixture
def jobs_of(server):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(rbnb.Jobs(server, token=secret(name)))


def ids(jobs):
    return [job.id for job in jobs.list()]


def write(server, name, value):
    with rbnb.Source(name, server, token=secret("root")) as source:
        source.flush({"x": value}, time=5)


def texts(server, name, pattern):
    with rbnb.Sink(server, token=secret(name)) as sink:
        window = sink.request(pattern, reference="oldest", duration=math.inf)
    return [value for series in window.values() for value in series.values.tolist()]


def fail(agent, words):
    attempt = agent.take()
    agent.write(attempt, 0, words)
    agent.end(attempt, Kind.KIND_HOPELESS, words)


def test_the_right_to_read_its_channels_is_needed_and_is_enough(server, jobs_of, scripted_agent):
    root, rig, vault = map(jobs_of, ("root", "rig", "vault"))
    agent = scripted_agent(token=secret("root"))
    root.add("work", channels="vault/x")
    fail(agent, "1234")
    for reach in (rig.get, rig.log, rig.wait, rig.cancel, rig.retry, rig.remove):
        with pytest.raises(rbnb.NotFound, match=r"^there is no job 1$"):
            reach(1)
    assert (ids(rig), ids(vault), vault.log(1)) == ([], [1], "1234")
    with pytest.raises(rbnb.Denied, match="no submit right"):
        vault.retry(1)
    command = [*RBNB, "jobs", "retry", "--state", "failed", "--token", secret("rig")]
    run(command, server.address)
    assert root.get(1).attempts == 1 and root.get(1).state == "failed"


def test_the_status_tells_each_token_of_the_jobs_that_it_sees(server, jobs_of, scripted_agent):
    jobs_of("root").add("work", channels="vault/x")
    fail(scripted_agent(token=secret("root")), "1234")
    jobs_of("root").add("orphan", channels="rig/x")
    rig, vault = (list(get_status(resolve(server, secret(n))).problems) for n in ("rig", "vault"))
    assert rig == ["jobs wait, and no agent that is online offers their task: 'orphan'"]
    assert vault == ["1 job has failed: see `rbnb jobs ls --state failed`"]


def test_agents_are_listed_with_only_the_jobs_that_one_sees(jobs_of, scripted_agent):
    scripted_agent(task(), task("other"), token=secret("root"))
    assert jobs_of("vault").agents() == []
    jobs_of("root").add("work", channels="vault/x")
    for name, seen in (("rig", ()), ("vault", (1,))):
        [agent] = jobs_of(name).agents()
        assert (agent.jobs, list(agent.tasks)) == (seen, ["work"])


def test_a_job_on_several_sources_or_a_pattern_takes_the_right_on_all(server, jobs_of):
    write(server, "rig", 1)
    for channels in (["rig/x", "vault/x"], "r*/x", "rig/*", "_log/*"):
        jobs_of("root").add("work", channels=channels)
    seen = {name: ids(jobs_of(name)) for name in ("rig", "vault", "both", "everything", "monitor")}
    assert seen == {
        "rig": [3],
        "vault": [],
        "both": [1, 3],
        "everything": [1, 2, 3],
        "monitor": [3, 4],
    }


@pytest.mark.parametrize(
    ("right", "covered", "others"),
    [
        ("buoy-*", ["buoy-1", "buoy-*", "buoy-?", "buoy-n*"], ["buoy*", "*", "buoy-1:x"]),
        ("buoy-?", ["buoy-1", "buoy-?"], ["buoy-*", "buoy-??"]),
        ("a[1]", ["a[1]"], ["a1", "a???"]),
        ("*", ["**", "...", "field:x", "*:*"], ["_log", "_*"]),
        ("field:*", ["field:x", "field:**", "field:mast:x"], ["field", "*:x", "f*:x"]),
        ("_*", ["_log", "_m*"], ["_jobs", "_*", "*"]),
    ],
)
def test_a_right_covers_the_patterns_that_can_match_nothing_else(right, covered, others):
    caller = Caller("", {"read": [right]})
    assert [each for each in covered + others if caller.may_read_all(each)] == covered


def test_a_triggers_job_also_takes_the_right_on_the_source_of_its_event(server, jobs_of):
    trigger = {"on": "sample", "watch": "vault/x", "channels": ["rig"], "task": "work"}
    server.configure(**CONFIG, triggers={"event": trigger})
    write(server, "vault", 1234)
    [job] = until(jobs_of("both").list)
    assert job.metadata["value"] == "1234.0"
    assert ids(jobs_of("rig")) == ids(jobs_of("vault")) == []


def test_a_computed_channel_takes_the_right_on_its_input(server, jobs_of):
    rig = jobs_of("rig")
    rig.add("work", channels="double/vault/x")  # with no such plugin, `double` may be a source
    with rbnb.Plugin("double", lambda request: None, server=server, token=secret("root")):
        for name in ("double/vault/x", "double/gain=2/double/vault/x", "double/**"):
            with pytest.raises(rbnb.Denied, match="no read right"):
                rig.add("work", channels=name)
        rig.add("work", channels="double/gain=2/rig/x")
        jobs_of("root").add("work", channels="double/vault/x")
        assert ids(rig) == [2]
        jobs_of("root").cancel(1)
    server.restart()
    assert (ids(jobs_of("rig")), ids(jobs_of("both"))) == ([2], [1, 2, 3])


def test_an_agent_gets_only_the_jobs_that_it_may_read(server, jobs_of, scripted_agent):
    root, agent = jobs_of("root"), scripted_agent(token=secret("rig"))
    for source in ("rig", "vault", "rig"):
        root.add("work", channels=f"{source}/x")
    assert [agent.run(), agent.run()] == [1, 3]
    root.retry(1)
    assert agent.run() == 1
    assert "has a token that may read its channels" in root.get(2).reason
    status = run([*RBNB, "status", "--token", secret("root")], server.address).stdout
    assert "may read their channels: see `rbnb jobs show 2`" in status
    assert scripted_agent(name="trusted", token=secret("root")).run() == 2


def test_an_agent_learns_nothing_of_what_a_wildcard_passes_over(server, jobs_of, scripted_agent):
    for name in ("rig", "vault"):
        write(server, name, 1)
    root, trusted = jobs_of("root"), scripted_agent(name="trusted", token=secret("root"))
    root.add("work", channels="*/x", start=5, end=5)
    fail(trusted, "vault has 1234")
    trusted.disconnect()
    until(lambda: not root.agents()[0].online)
    agent = scripted_agent(token=secret("rig"))
    root.retry(1)
    assignment = agent.expect("assignment")
    assert list(assignment.ring_ids) == ["rig"] and "vault" not in str(assignment)


def test_the_servers_own_sources_tell_nothing_more(server, jobs_of, scripted_agent):
    agent = scripted_agent(token=secret("root"))
    for channel, words in (("vault/x", "of the vault"), ("_log/message", "of the log")):
        jobs_of("root").add("work", channels=channel)
        fail(agent, words)
    until(lambda: "job 2 (work) has failed" in str(texts(server, "monitor", "_log/*")))
    assert "of the vault" not in texts(server, "monitor", "_*/**")
    assert "of the vault" not in str(texts(server, "monitor", "_log/*"))
    with pytest.raises(rbnb.Denied, match=r"takes read on '\*' too"):
        texts(server, "monitor", "_jobs/*")
    feed = texts(server, "everything", "_jobs/*")
    assert (feed.count("failed"), feed.count("of the vault"), feed.count("of the log")) == (2, 2, 0)
