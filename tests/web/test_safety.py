"""Tokens, limits, and other web sites."""

import re

import pytest
from websockets import InvalidStatus

import rbnb
from rbnb.config.server import read_config
from rbnb.web import web_client
from rbnb.web.cross_site import hosts_of
from tests.processes import until
from tests.tokens import secret, tokens
from tests.web.requests import Client

TOKENS = tokens(root={"admin": "*"}, reader={"read": "lab"}, writer={"write": "lab"})
with_tokens = pytest.mark.parametrize("config", [TOKENS], ids=[""])

READS = ["/api/sources", "/api/channels", "/api/data/lab/x", "/api/data?channel=lab/x", "/metrics"]
READS += ["/page/fates?channel=lab/x"]
READS += ["/api/services", "/page/about", "/page/trace?channel=lab/x&start=0&end=9&points=9"]
READS += ["/api/jobs", "/api/agents", "/api/status", "/api/hidden"]
CHANGES = ["PATCH /api/sources/lab", "POST /api/sources/lab/clear", "DELETE /api/sources/lab"]
CHANGES += ["PATCH /api/channels/lab/x", "DELETE /api/channels/lab/x", "POST /api/rename"]
CHANGES += ["POST /api/hidden", "DELETE /api/hidden/1"]
SOCKETS = ["/api/subscribe?channel=lab/x", "/api/monitor?channel=lab/x", "/page/live"]


def main_script(web):
    return "/" + re.search(r'type="module" src="(.*?)"', web.get("/").body.decode())[1]


def handshake(client, path, **options):
    try:
        with client.socket(path, **options):
            return 101
    except InvalidStatus as refused:
        return refused.response.status_code


@pytest.fixture
def holder(server):
    root = Client(server.url, secret("root"))
    for source in ("lab", "vault"):
        assert root.post(f"/api/data/{source}", {"x": 1}).status == 200
    return lambda name: Client(server.url, secret(name))


@with_tokens
def test_every_route_with_data_needs_a_known_token(web, holder):
    for client in (web, holder("nobody")):
        for path in READS:
            assert "token" in client.get(path).refusal(401)
        for path in ("/api/data/lab", "/api/ticket"):
            assert client.post(path, {"x": 2}).headers["WWW-Authenticate"] == "Bearer"
        for route in CHANGES:
            assert "token" in client.send(*route.split(), {}).refusal(401)
        assert [handshake(client, path) for path in SOCKETS] == [401] * 3
    assert [path for path in READS if holder("reader").get(path).status != 200] == []
    assert [handshake(holder("reader"), path) for path in SOCKETS] == [101] * 3
    assert {web.get(path).status for path in ("/", "/healthz", "/openapi.json")} == {200}
    described = set(web.get("/openapi.json").json["paths"]) - {"/healthz", "/api/ticket"}
    described = {path for path in described if not path.startswith("/api/jobs/")}  # in test_jobs
    assert len(described) == 16, "a new route belongs in READS or CHANGES"


@with_tokens
def test_rights_are_those_of_grpc(holder):
    reader, writer = holder("reader"), holder("writer")
    for path in ("/api/sources", "/api/channels", "/api/data/**", "/metrics"):
        body = reader.get(path).content
        assert b"lab" in body and b"vault" not in body and b"_log" not in body
    for source in ("vault", "nothing"):
        assert "no read right" in reader.get(f"/api/data/{source}/x").refusal(403)
        assert reader.get(f"/page/trace?channel={source}/x&start=0&end=9&points=9").status == 403
        assert handshake(reader, f"/api/monitor?channel={source}/x") == 403
        assert "no write right" in writer.post(f"/api/data/{source}", {"x": 2}).refusal(403)
    with reader.socket("/page/live") as socket:
        socket.send('{"channels": ["vault/x"], "width": 1}')
        assert "no read right" in socket.recv(30)
    assert (
        reader.post("/api/data/lab", {"x": 2}).status == writer.get("/api/data/lab/x").status == 403
    )
    assert writer.post("/api/data/lab", {"x": 2}).status == 200


@with_tokens
def test_a_ticket_has_its_tokens_rights_once_and_briefly(web, holder, monkeypatch):
    def ticket():
        return "ticket=" + holder("reader").post("/api/ticket").json["ticket"]

    used = ticket()
    assert [web.get(f"/api/data/lab/x?{used}").status for _ in range(2)] == [200, 401]
    assert web.get(f"/api/data/vault/x?{ticket()}").status == 403
    assert handshake(web, f"/api/monitor?channel=lab/x&{ticket()}") == 101
    assert web.post(f"/api/ticket?{ticket()}").status == 400
    monkeypatch.setattr(web_client, "TICKET_SECONDS", -1)
    assert web.get(f"/api/data/lab/x?{ticket()}").status == 401


@pytest.mark.parametrize("config", [{"limits": {"streams_per_client": 2}}], ids=[""])
def test_grpc_and_http_share_a_clients_limits(web, server, sink):
    with sink.subscribe("lab/x"), web.socket(SOCKETS[0]):
        assert handshake(web, SOCKETS[1]) == 429
        assert "2 streams" in web.post(
            "/api/data/lab", {"x": 1}, X_Forwarded_For="10.0.0.1"
        ).refusal(429)
        with pytest.raises(rbnb.Unavailable, match="2 streams"):
            sink.monitor("lab/x")
    until(lambda: handshake(web, SOCKETS[1]) == 101)


@pytest.mark.parametrize("config", [{"http_hosts": ["Rig.example"]}], ids=[""])
def test_another_site_can_neither_read_nor_write(web, sink):
    port = web.address.partition(":")[2]
    strangers = ["http://site.example", "null", f"http://localhost:{port}", "http://127.0.0.1:1"]
    for headers in (
        *({"Origin": origin} for origin in strangers),
        *({"Host": host} for host in ("site.example", f"127.0.0.1.site.example:{port}", "[")),
        {"Host": f"site.example:{port}", "Origin": f"http://site.example:{port}"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "audio"},
    ):
        assert {web.get(path, **headers).status for path in ("/", *READS)} == {403}, headers
        assert web.post("/api/data/lab", {"x": 1}, **headers).status == 403
    for origin in strangers:
        assert {handshake(web, path, origin=origin) for path in SOCKETS} == {403}
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec_WebSocket_Version": "13"}
    upgrade["Sec_WebSocket_Key"] = "A" * 22 + "=="
    assert "Host 'site.example'" in web.get(SOCKETS[0], Host="site.example", **upgrade).refusal(403)
    assert sink.sources() == []

    for host in (web.address, f"localhost:{port}", f"[::1]:{port}", "rig.example"):
        assert web.get("/api/sources", Host=host, Origin=f"http://{host}").status == 200
    assert web.get("/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document").status == 200
    assert handshake(web, SOCKETS[0], origin=f"http://{web.address}") == 101


def test_beyond_loopback_any_name_will_do_only_with_tokens():
    assert hosts_of("0.0.0.0", read_config(TOKENS)) is None
    assert "localhost" in hosts_of("0.0.0.0", read_config({"no_auth": True}))
    assert hosts_of("127.0.0.1", read_config(TOKENS)) == {"localhost", "127.0.0.1"}


def test_no_answer_can_become_a_page_or_a_header(web, source):
    name = 'x"; a=<b>\u2028é'
    source.register(name, mime="text/html")
    source.flush({name: b"<script>alert(1)</script>"})
    source.sync()
    reply = web.get(f"/api/data/lab/{name}?format=csv")
    assert (
        reply.headers["Content-Type"] == "text/csv; charset=utf-8" and b"<script" not in reply.body
    )
    assert reply.headers["Content-Disposition"] == (
        "attachment; filename=\"lab-x-a-b-_.csv\"; filename*=UTF-8''lab-x-a-b-%C3%A9.csv"
    )
    script = main_script(web)
    for path in ("/", script, f"/api/data/lab/{name}", "/api/data/<b>", "/page/../app.py"):
        headers = web.get(path).headers
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
        assert headers["Content-Type"].startswith("text/html") == (path == "/")


def test_a_browser_may_keep_only_the_files_of_the_page(web, source):
    source.flush({"x": 1.0})
    source.sync()
    script = main_script(web)
    assert "immutable" in web.get(script).headers["Cache-Control"]
    missing = [script.replace("main.js", name) for name in ("../../app.py", "index.html")]
    assert [web.get(path).status for path in missing] == [404, 404]
    for path in ("/", *READS, *missing):
        assert web.get(path).headers["Cache-Control"] == "no-cache"
