"""Python, the command line and HTTP make the same changes, and refuse the same bad input."""

from contextlib import ExitStack

import pytest

import rbnb
from rbnb.model.info import fields_of
from tests.conftest import Restartable
from tests.processes import until
from tests.tokens import secret, tokens
from tests.web.requests import Client

TOKENS = tokens(
    root={"admin": ["*", "_*"]},
    keeper={"admin": ["lab", "barn"]},
    narrow={"admin": ["lab"], "write": ["*"], "read": ["*"]},
    heir={"admin": ["barn"], "write": ["*"], "read": ["*"]},
    writer={"write": ["*"], "read": ["*"]},
)
STATUSES = {rbnb.InvalidArgument: 400, rbnb.Denied: 403, rbnb.NotFound: 404, rbnb.SourceBusy: 409}


class ByPython:
    def __init__(self, server, cli):
        self._server = server

    def make(self, token, call, arguments):
        with rbnb.Admin(self._server, token=secret(token)) as admin:
            getattr(admin, call)(**arguments)

    def refusal(self, kind, *change):
        with pytest.raises(kind) as refused:
            self.make(*change)
        return str(refused.value)


class ByCommand:
    def __init__(self, server, cli):
        self._cli = cli

    def make(self, *change):
        assert self._run(*change).lines

    def refusal(self, kind, *change):
        return self._run(*change).error

    def _run(self, token, call, arguments):
        on_ring = call in ("resize", "clear", "delete") or "/" not in arguments.get("old", "/")
        words = ["ring" if on_ring else "channel", call, "--token", secret(token)]
        for key, value in arguments.items():
            is_option = key in ("archive", "unit", "start", "end")
            words += [f"--{key}", value] if is_option else [value]
        return self._cli(*words, answer="y\n")


class ByHttp:
    def __init__(self, server, cli):
        self._url = server.url

    def make(self, *change):
        assert self._request(*change).status in (200, 201, 204)

    def refusal(self, kind, *change):
        return self._request(*change).refusal(STATUSES[kind])

    def _request(self, token, call, arguments):
        method, path = {
            "resize": ("PATCH", "sources/{name}"),
            "clear": ("POST", "sources/{name}/clear"),
            "delete": ("DELETE", "sources/{name}"),
            "rename": ("POST", "rename"),
            "describe": ("PATCH", "channels/{name}"),
            "drop": ("DELETE", "channels/{channel}"),
            "hide": ("POST", "hidden"),
            "unhide": ("DELETE", "hidden/{id}"),
        }[call]
        body = {
            key.replace("names", "channels"): value
            for key, value in arguments.items()
            if f"{{{key}}}" not in path
        }
        client = Client(self._url, secret(token))
        return client.send(method, "/api/" + path.format(**arguments), body or b"")


class Lab:
    """A server with the sources `lab` and `shed`. `lab` has a hidden span, and its writer stays."""

    def __init__(self, server, stack):
        self.admin = stack.enter_context(rbnb.Admin(server, token=secret("root")))
        self.sink = stack.enter_context(rbnb.Sink(server, token=secret("root")))
        self.source = stack.enter_context(rbnb.Source("lab", server, token=secret("writer")))
        self.source.register("x", unit="V")
        for second in range(4):
            self.write(second)
        with rbnb.Source("shed", server, token=secret("writer")) as shed:
            shed.flush({"x": 7}, time=0)
        self.span = self.admin.hide("lab/y", 0, 1)

    def write(self, second):
        self.source.flush({"x": second, "y": -second}, time=second)
        self.source.sync()

    def change(self, call, arguments):
        return call, {key: self.span.id if each is ID else each for key, each in arguments.items()}

    def held(self):
        window = self.sink.request("**", last="inf")
        return {name: series.values.tolist() for name, series in window.items()}

    def state(self):
        listed = (*self.sink.sources(), *self.sink.channels(), *self.admin.hidden())
        return self.held(), [*map(fields_of, listed)]

    def log(self):
        return self.sink.request("_log/message", last="inf")["_log/message"].values.tolist()


@pytest.fixture
def server(tmp_path):
    server = Restartable(tmp_path / "data", http="127.0.0.1:0", config=TOKENS)
    yield server
    server.stop()


@pytest.fixture
def lab(server):
    with ExitStack() as stack:
        yield Lab(server, stack)


@pytest.fixture(params=[ByPython, ByCommand, ByHttp])
def way(request, server, cli):
    return request.param(server, cli)


ID = object()  # stands for the id of the lab's span
X, Y = [0, 1, 2, 3], [-1, -2, -3]
# Each change, a word of its line in the log, and what is held once the writer has added a frame.
CHANGES = [
    ("resize", {"name": "lab", "archive": 2}, "resized", {"lab/x": [3, 4], "lab/y": [-3, -4]}),
    ("clear", {"name": "lab"}, "cleared", {"lab/x": [4], "lab/y": [-4]}),
    (
        "rename",
        {"old": "lab", "new": "barn"},
        "'barn'",
        {"barn/x": X, "barn/y": Y, "lab/x": [4], "lab/y": [-4]},
    ),
    ("rename", {"old": "lab/x", "new": "lab/z"}, "renamed", {"lab/x": [4], "lab/z": X}),
    ("describe", {"name": "lab/x", "unit": "kN"}, "as unit 'kN'", {}),
    ("drop", {"channel": "lab/x"}, "dropped", {"lab/x": [4]}),
    ("hide", {"names": "lab/x", "start": 1, "end": 9}, "hid", {"lab/x": [0, 4]}),
    ("unhide", {"id": ID}, "unhid", {"lab/y": [0, *Y, -4]}),
]


@pytest.mark.parametrize(
    ("call", "arguments", "word", "changed"), CHANGES, ids=[each[0] for each in CHANGES]
)
def test_a_change_is_logged_and_the_writer_goes_on(lab, way, call, arguments, word, changed):
    way.make("keeper", *lab.change(call, arguments))
    lab.write(4)
    assert lab.held() == {"lab/x": [*X, 4], "lab/y": [*Y, -4], "shed/x": [7]} | changed
    assert lab.sink.request("lab/x")["lab/x"].unit == arguments.get("unit", "V")
    [line] = until(lambda: [each for each in lab.log() if "'keeper'" in each])
    assert word in line and "127.0.0.1" in line
    assert not any("another writer" in each for each in lab.log())


def test_a_change_that_is_made_again_is_logged_again(lab):
    for unit in ("kN", "N", "kN"):
        lab.admin.describe("lab/x", unit=unit)
    until(lambda: sum("as unit 'kN'" in each for each in lab.log()) == 2)


def test_the_log_gives_limits_and_open_spans_as_a_user_would_write_them(lab):
    lab.admin.resize("lab", max_age="7d", max_bytes="1GiB")
    lab.admin.unhide(lab.admin.hide("lab/x", None, None).id)
    until(lambda: any("unhid" in each for each in lab.log()))
    resized, hid, unhid = [each for each in lab.log() if "resized" in each or "hid" in each][-3:]
    assert "resized to max_bytes 1 GiB, max_age 7d by" in resized
    assert hid.endswith(" hid 'lab/x' from the beginning to the end")
    assert unhid.endswith(" unhid 'lab/x' from the beginning to the end")


def test_a_channel_is_not_taken_for_its_ring(lab):
    before = lab.state()
    for call in (lab.admin.clear, lab.admin.delete):
        with pytest.raises(rbnb.InvalidArgument, match="'lab/x' is a channel, but"):
            call("lab/x")
    assert lab.state() == before


def test_a_ring_is_deleted_only_once_its_writer_has_left(lab, way):
    change = "keeper", "delete", {"name": "lab"}
    assert "has a writer" in way.refusal(rbnb.SourceBusy, *change)
    lab.source.close()
    way.make(*change)
    assert (lab.held(), lab.admin.hidden()) == ({"shed/x": [7]}, [])
    until(lambda: any("'keeper'" in each and "deleted" in each for each in lab.log()))


def test_a_change_takes_the_right_admin(lab, way):
    before = lab.state()
    for call, arguments, *_ in [*CHANGES, ("delete", {"name": "lab"})]:
        refusal = way.refusal(rbnb.Denied, "writer", *lab.change(call, arguments))
        assert refusal == "token 'writer' has no admin right on source 'lab'"
    for token, lacking in (("narrow", "barn"), ("heir", "lab")):
        refusal = way.refusal(rbnb.Denied, token, "rename", {"old": "lab", "new": "barn"})
        assert refusal == f"token {token!r} has no admin right on source {lacking!r}"
    assert lab.state() == before


BAD_ARGUMENTS = [
    ("rename", {"old": "lab/x", "new": "lab/y"}, "exists"),
    ("rename", {"old": "lab/x", "new": "lab/x"}, "exists"),
    ("rename", {"old": "shed", "new": "lab"}, "exists"),
    ("rename", {"old": "lab", "new": "shed"}, "exists"),
    ("rename", {"old": "lab/x", "new": "shed/z"}, "a channel keeps its source"),
    ("rename", {"old": "lab/x", "new": "z"}, "as in 'lab/z'"),
    ("rename", {"old": "lab", "new": "barn/x"}, "'lab' is a source"),
    ("rename", {"old": "lab/*", "new": "lab/z"}, "is a pattern"),
    ("rename", {"old": "lab/x", "new": "lab/"}, "empty level"),
    ("rename", {"old": "lab", "new": "_lab"}, "the server's"),
    ("drop", {"channel": "lab"}, "delete`"),
    ("drop", {"channel": "lab/*"}, "is a pattern"),
    ("hide", {"names": "lab", "start": 3, "end": 1}, "is before start"),
    ("hide", {"names": "lab", "start": 3, "end": 3}, "the span is empty"),
    ("hide", {"names": "lab", "start": "2025-03-01T12:00", "end": 3}, "zone"),
    ("hide", {"names": "*/x", "start": 0, "end": 3}, "one source at a time"),
    ("hide", {"names": "field:lab/x", "start": 0, "end": 3}, "connect to its own server"),
    ("drop", {"channel": "field:lab/x"}, "connect to its own server"),
    ("rename", {"old": "field:lab", "new": "barn"}, "connect to its own server"),
    ("rename", {"old": "lab", "new": "a:b"}, "may not hold ':'"),
    ("clear", {"name": "field:lab"}, "connect to its own server"),
    ("describe", {"name": "**", "unit": "V"}, "one source at a time"),
    ("describe", {"name": "lab", "unit": "V" * 5000}, "the limit is 4,096"),
    ("resize", {"name": "lab", "archive": -1}, "not a number of frames"),
]
MISSING = [
    ("rename", {"old": "labs", "new": "barn"}, "did you mean 'lab'"),
    ("rename", {"old": "lab/xx", "new": "lab/z"}, "'lab/xx'"),
    ("drop", {"channel": "lab/xx"}, "'lab/xx'"),
    ("drop", {"channel": "labs/x"}, "no source 'labs'"),
    ("hide", {"names": "lab/z*", "start": 0, "end": 3}, "z*"),
    ("describe", {"name": "lab/xx", "unit": "V"}, "'lab/xx'"),
    ("unhide", {"id": "f00"}, "no hidden span has the id 'f00'"),
]


@pytest.mark.parametrize(
    ("kind", "cases"),
    [(rbnb.InvalidArgument, BAD_ARGUMENTS), (rbnb.NotFound, MISSING)],
    ids=["bad", "missing"],
)
def test_bad_input_is_named_and_changes_nothing(lab, way, kind, cases):
    before = lab.state()
    for call, arguments, cause in cases:
        assert cause in way.refusal(kind, "root", call, arguments)
        assert lab.state() == before
    lab.write(4)
    assert lab.held()["lab/x"] == [*X, 4]
