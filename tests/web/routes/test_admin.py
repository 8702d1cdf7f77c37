import json

import numpy as np
import pytest

import rbnb

NAME = "lab/air/温度 #1+%"
IN_PATH = NAME.replace("%", "%25")


@pytest.fixture(autouse=True)
def lab(source):
    for second in range(4):
        source.flush({"x": second, NAME.removeprefix("lab/"): second}, time=second)
    source.sync()


def held(sink, name="lab/x"):
    return sink.request(name, last="inf")[name].values.tolist()


def test_the_status_is_that_of_the_command(web, cli):
    served, printed = web.get("/api/status").json, json.loads(cli("status", "--json").out)
    assert served.keys() == printed.keys()
    assert served["rings"][-1].keys() == printed["rings"][-1].keys()
    assert (served["rings"][-1]["frames"], served["clients"][0]["sources"]) == (4, ["lab"])


def test_a_resize_can_be_previewed(web, sink):
    preview = web.send("PATCH", "/api/sources/lab?preview=true", {"max_bytes": 16}).json
    assert (preview, held(sink)) == ({"frames": 3, "until": "1970-01-01T00:00:02Z"}, [0, 1, 2, 3])
    ring = web.send("PATCH", "/api/sources/lab", {"archive": 2, "max_age": 0.5}).json
    assert (ring["frames"], ring["first_frame"], ring["max_age"]) == (2, 2, 0.5)


def test_names_and_texts_stay_as_they_are(web, sink):
    assert web.send("PATCH", "/api/channels/lab", {"unit": "V"}).status == 200
    texts = {
        "unit": "1e3",
        "description": "<b>a+b</b> %41\n",
        "attributes": {"a": "1.50", "b": 1.5},
    }
    answer = web.send("PATCH", f"/api/channels/{IN_PATH}", texts | {"since": 2})
    assert answer.json == {"channels": [NAME]}
    _, newest = web.get("/api/channels?pattern=lab/air/*").json[0]["history"]
    assert newest == texts | {"since": "1970-01-01T00:00:02Z", "until": None, "mime": None}
    assert web.post("/api/rename", {"old": NAME, "new": "lab/../x"}).status == 204
    assert web.send("DELETE", "/api/channels/lab%2F..%2Fx").status == 204
    assert [info.name for info in sink.channels()] == ["lab/x"]


def test_a_span_is_created_listed_and_deleted(web, sink):
    made = web.post("/api/hidden", {"channels": ["lab/x"], "start": 2, "end": None, "reason": "12"})
    span = json.loads(made.body)
    assert (made.status, span["reason"], span["end"]) == (201, "12", None)
    assert (web.get("/api/hidden").json, held(sink)) == ([span], [0, 1])
    assert web.get("/api/hidden?pattern=lab/air/*").json == []
    assert web.send("DELETE", f"/api/hidden/{span['id']}").json == span
    assert "no hidden span" in web.send("DELETE", f"/api/hidden/{span['id']}").refusal(404)


def test_a_time_keeps_its_nanoseconds(web, server):
    body = b'{"channels": "lab", "start": 1740830403.000000007, "end": "1740830404"}'
    assert web.post("/api/hidden", body).status == 201
    with rbnb.Admin(server) as admin:
        assert admin.hidden()[0].start == np.datetime64(1740830403_000000007, "ns")


SPAN = {"channels": "lab", "start": 0, "end": 9}


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("POST hidden", b"", 400, "not JSON"),
        ("POST hidden", [SPAN], 400, "must be an object"),
        ("POST hidden", {"channels": "lab", "start": 0}, 400, "end: Field required"),
        ("POST hidden", SPAN | {"stop": 3}, 400, "'stop' is not an argument"),
        ("POST hidden?end=3", SPAN, 400, "'end' is not an argument"),
        ("POST hidden", SPAN | {"reason": 12}, 400, "reason: it should be a valid string"),
        ("POST hidden", SPAN | {"reason": "\ud800"}, 400, "reason"),
        ("POST hidden", SPAN | {"\ud800": 1}, 400, "valid string"),
        ("POST hidden", SPAN | {"start": True}, 400, "not a time"),
        ("POST hidden", SPAN | {"start": float("nan")}, 400, "not a"),
        ("POST hidden", SPAN | {"end": 1e300}, 400, "1e+300"),
        ("POST hidden", SPAN | {"end": "9" * 5000}, 400, "end: a time can have"),
        ("POST hidden", SPAN | {"channels": 3}, 400, "channels: it should be"),
        ("POST hidden", SPAN | {"channels": {"lab": 1}}, 400, "channels"),
        ("POST hidden", b'{"start": 1, "start": 2}', 400, "'start' is given twice"),
        ("POST hidden", SPAN | {"reason": "x" * 300_000}, 413, "a body can have 256 KiB"),
        ("PATCH sources/lab", {}, 400, "at least one limit"),
        ("PATCH sources/lab", {"archive": True}, 400, "not a number of frames"),
        ("PATCH sources/lab", {"max_age": [1]}, 400, "not a duration"),
        ("PATCH sources/lab", {"max_age": -(10**400)}, 400, "is negative"),
        ("PATCH sources/lab?previev=true", {"archive": 1}, 400, "'previev' is not an argument"),
        ("PATCH channels/lab/x", {"unit": 5}, 400, "unit: it should be a valid string"),
        ("DELETE sources/lab/x", b"", 400, "'lab/x' is a channel"),
        ("DELETE channels/lab/x%0A", b"", 400, "control character"),
        ("GET sources/lab/clear", b"", 405, "method not allowed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_named(web, sink, route, body, status, cause):
    method, path = route.split()
    assert cause in web.send(method, f"/api/{path}", body).refusal(status)
    assert held(sink) == [0, 1, 2, 3]


def test_another_site_changes_nothing(web, sink):
    for route, body in {
        "POST hidden": SPAN,
        "POST rename": {"old": "lab", "new": "barn"},
        "POST sources/lab/clear": b"",
        "PATCH sources/lab": {"archive": 1},
        "DELETE channels/lab/x": b"",
    }.items():
        method, path = route.split()
        reply = web.send(method, f"/api/{path}", body, Origin="http://site.example")
        assert "another site" in reply.refusal(403)
    assert held(sink) == [0, 1, 2, 3]


def test_openapi_has_the_keys_of_bodies_and_answers(web):
    description = web.get("/openapi.json").json
    schemas, hide = (
        description["components"]["schemas"],
        description["paths"]["/api/hidden"]["post"],
    )
    body = hide["requestBody"]["content"]["application/json"]["schema"]
    assert (body["required"], "201" in hide["responses"]) == ([*SPAN], True)
    status, span = web.get("/api/status").json, json.loads(web.post("/api/hidden", SPAN).body)
    for kind, value in {
        "Status": status,
        "RingStatus": status["rings"][0],
        "HiddenSpan": span,
    }.items():
        assert schemas[kind]["properties"].keys() == value.keys()
