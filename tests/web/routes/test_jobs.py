"""The routes for jobs and agents."""

import json

import pytest

import rbnb
from rbnb.model.jobs import as_json
from tests.processes import until
from tests.tokens import secret, tokens
from tests.web.requests import Client

AGENT = """
name = "rig"
[tasks.fail]
command = ["sh", "-c", "printf '<script>é'; exit 1"]
retries = 1
backoff = 0
[tasks.idle]
command = ["sleep", "60"]
"""
TOKENS = tokens(
    root={"submit": "*", "read": "*"},
    own={"submit": "mine"},
    watcher={"read": "_jobs"},
    stranger={"write": "lab"},
    rig={"submit": "*", "read": "rig"},
    vault={"read": "vault"},
)
READS = ["/api/jobs/1", "/api/jobs/1/log", "/page/jobs/1"]
CHANGES = ["/api/jobs/1/cancel", "/api/jobs/1/retry"]


def ids(client, query=""):
    return [job["id"] for job in client.get(f"/api/jobs?{query}").json]


def test_jobs_are_listed_as_by_the_client_and_bad_arguments_refused(web, queue):
    assert web.get("/api/jobs").json == web.get("/api/agents").json == []
    queue.add("a", {"run": 7}, channels="lab/*", start="2025-03-01T12:00:00Z", duration=1)
    for _ in range(101):  # more than one reply holds
        queue.add("b")
    queue.cancel(2)
    assert json.loads(web.get("/api/jobs").content) == [*map(as_json, queue.list())]
    assert web.get("/api/jobs/1").json == as_json(queue.get(1))
    assert ids(web, "limit=2") == [101, 102]
    assert ids(web, "task=a") == [1]
    assert ids(web, "state=failed&state=cancelled") == [2]

    assert "is not one of waiting" in web.get("/api/jobs?state=done").refusal(400)
    for tail in ("?limit=0", f"?limit={2**32}", "?task=a b", "?id=1", "/x", "/0", f"/{2**64}/log"):
        assert web.get(f"/api/jobs{tail}").refusal(400)
    assert "'follow' is not an argument" in web.get("/api/jobs/1/log?follow=1").refusal(400)
    for path in ("/api/jobs/999", "/api/jobs/999/log"):
        assert web.get(path).refusal(404) == "there is no job 999"
    assert web.post("/api/jobs", {"task": "a"}).status == web.get(CHANGES[0]).status == 405


def test_a_job_is_read_cancelled_and_retried(web, queue, start_agent):
    start_agent(AGENT)
    queue.wait(queue.add("fail"), 30)
    log = web.get("/api/jobs/1/log")
    assert log.headers["Content-Type"] == "text/plain; charset=utf-8"
    assert log.content.decode() == queue.log(1) == "<script>é\n[attempt 2]\n<script>é"
    assert "has finished already" in web.post("/api/jobs/1/cancel").refusal(400)

    queue.add("idle")
    [agent] = web.get("/api/agents").json
    assert (agent["name"], agent["online"], agent["jobs"]) == ("rig", True, [2])
    assert web.get("/api/jobs/2/log").content == b""
    assert "is running" in web.post("/api/jobs/2/retry").refusal(400)
    assert web.post("/api/jobs/2/cancel").json["state"] == "cancelled"
    assert web.post("/api/jobs/1/retry").json["finished"] is None
    until(lambda: queue.get(1).attempts > 2)


@pytest.mark.parametrize("config", [TOKENS], ids=[""])
def test_rights_are_those_of_grpc_and_another_site_has_none(web, server):
    root, own, watcher, stranger, *_ = (Client(server.url, secret(n)) for n in TOKENS["tokens"])
    with rbnb.Jobs(server, token=secret("root")) as queue:
        queue.add("theirs")
        queue.add("mine")
    assert [ids(each) for each in (own, watcher)] == [[2], [1, 2]]
    assert stranger.get("/api/jobs").status == 403
    for client, read, change in ((web, 401, 401), (own, 404, 404), (watcher, 200, 403)):
        assert {client.get(path).status for path in READS} == {read}
        assert {client.post(path).status for path in CHANGES} == {change}
    for headers in ({"Origin": "http://site.example"}, {"Sec_Fetch_Site": "cross-site"}):
        assert {root.post(path, **headers).status for path in CHANGES} == {403}
    assert len(root.get("/api/jobs/1").json["history"]) == 1
    assert own.post("/api/jobs/2/cancel").json["reason"] == "it was cancelled by token 'own'"


@pytest.mark.parametrize("config", [TOKENS], ids=[""])
def test_a_job_takes_the_right_to_read_its_channels(server):
    rig, vault = (Client(server.url, secret(name)) for name in ("rig", "vault"))
    with rbnb.Jobs(server, token=secret("root")) as queue:
        queue.add("work", channels="vault/x")
        queue.add("work", channels="rig/x")
    assert [ids(rig), ids(vault), ids(vault, "limit=1")] == [[2], [1], [1]]
    for client, read, change in ((rig, 404, 404), (vault, 200, 403)):
        assert {client.get(path).status for path in READS} == {read}
        assert {client.post(path).status for path in CHANGES} == {change}
    assert vault.get("/api/agents").json == []
