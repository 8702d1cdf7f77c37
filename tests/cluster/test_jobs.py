"""Each server has a queue of its own, and its triggers see every ring."""

from contextlib import closing

import pytest

import rbnb
from rbnb.jobs.queue import late_frames
from tests.conftest import Restartable
from tests.jobs.scripted_agent import ScriptedAgent
from tests.processes import until
from tests.tokens import secret, tokens


def test_triggers_on_one_server_see_what_is_written_through_another(cluster_server, tmp_path):
    triggers = {
        "spike": {"on": "threshold", "watch": "lab/x", "above": 1, "after": 2, "task": "work"},
        "gone": {"on": "leave", "watch": "lab", "task": "work"},
    }
    with rbnb.Source("lab", cluster_server) as source:
        source.flush({"x": [9, 0]}, time=0, rate=1)
        source.sync()
        config = {"cluster": cluster_server.cluster, "triggers": triggers}
        third = Restartable(tmp_path / "third", config=config)
        with (
            closing(third._server),
            rbnb.Jobs(third) as jobs,
            closing(ScriptedAgent(third)) as agent,
        ):
            source.flush({"x": [0, 9]}, rate=1)
            assert "its window is not complete" in until(jobs.list)[0].reason
            source.flush({"x": [0]}, rate=1)
            assert jobs.get(agent.run()).metadata["time"] == "1970-01-01T00:00:03Z"
            source.close()
            assert jobs.get(agent.run()).trigger == "gone"
            with rbnb.Jobs(f"{third.address},{cluster_server.address}") as first:
                assert len(first.list()) == 2
    with rbnb.Jobs(cluster_server) as other:
        assert other.list() == []


def test_a_job_takes_the_right_on_the_input_of_another_servers_plugin(cluster_server, tmp_path):
    rights = tokens(rig={"read": ["rig", "double"], "submit": ["work"]})
    config = {"cluster": cluster_server.cluster, **rights}
    with (
        rbnb.Plugin("double", lambda request: None, server=cluster_server),
        rbnb.Server(tmp_path / "third", config=config) as third,
        rbnb.Jobs(third, token=secret("rig")) as jobs,
    ):
        with rbnb.Sink(third, token=secret("rig")) as sink:
            until(sink.services)
        with pytest.raises(rbnb.Denied, match="no read right on source 'vault'"):
            jobs.add("work", channels="double/vault/x")
        assert jobs.add("work", channels="double/rig/x").id == 1


def test_a_backfill_through_another_server_is_reported_to_a_finished_job(
    cluster_server, tmp_path, monkeypatch
):
    monkeypatch.setattr(late_frames, "REFRESH_SECONDS", 0.05)
    monkeypatch.setattr(late_frames, "PERIOD_SECONDS", 0.05)
    with rbnb.Source("lab", cluster_server) as source:
        source.flush({"x": [0, 9]}, times=[0, 9])
    third = Restartable(tmp_path / "third", config={"cluster": cluster_server.cluster})
    with closing(third._server), rbnb.Jobs(third) as jobs, closing(ScriptedAgent(third)) as agent:
        jobs.add("work", channels="lab/x", start=0, end=5)
        job = agent.run()
        assert "late" not in jobs.get(job).reason
        with rbnb.Source("lab", cluster_server, backfill=True) as card:
            card.flush({"x": 3}, time=3)
        until(lambda: "late" in jobs.get(job).reason)
