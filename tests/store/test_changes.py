"""Changes are data: one class serves a single server and a cluster, and logs keep their format."""

import asyncio
import json
from dataclasses import dataclass, replace

import pytest

import rbnb
from rbnb import server_lifecycle
from rbnb.cluster.entries import LogEntry, NoteRename
from rbnb.cluster.fence import Premise
from rbnb.model.channel import Channel
from rbnb.model.limits import Limits, LimitsRequest
from rbnb.store import (
    Append,
    Change,
    Claim,
    Clear,
    Copying,
    Correction,
    Describe,
    DropChannel,
    HiddenRange,
    Hide,
    Open,
    Period,
    RenameChannel,
    Resize,
    Unhide,
)
from rbnb.store.changes.change import Expire
from rbnb.system.clocks import ClockReading

NOW = ClockReading(7_000, 5, "boot", True)
CLOCK = {"now": 7_000, "clock": [5, "boot", True]}
CLAIM = {"session": "b", "after": "a", "closed": False, "takeover": False, "remembers": 8}


@dataclass(frozen=True)
class SetUnit(Change):
    """An operation that rbnb does not have, and of which the cluster has never heard."""

    kind = "set-unit-for-a-test"

    channel: str
    unit: str

    def apply(self, ring, context):
        if self.channel not in ring.catalog.channels:
            raise rbnb.NotFound(self.channel)
        return ring._replace(
            catalog=ring.catalog.described([(self.channel, Channel(unit=self.unit))])
        )


def submit(server, change):
    async def on_its_loop():
        return await asyncio.wrap_future(server._server._hub.store.submit(change))

    return server_lifecycle._run(on_its_loop())


@pytest.mark.parametrize("server", ["alone", "cluster"], indirect=True)
def test_a_new_operation_is_one_class(server, sink):
    with rbnb.Source("lab", server) as source:
        source.flush({"temp": 290.0})
    with pytest.raises(rbnb.NotFound, match="other"):
        submit(server, SetUnit("lab", "other", "m"))
    assert submit(server, SetUnit("lab", "temp", "K")).catalog.channels["temp"].unit == "K"
    assert sink.request("lab/temp")["lab/temp"].unit == "K"  # in a cluster, at the other server
    server.restart()
    assert [(each.name, each.unit) for each in sink.channels("lab/*")] == [("lab/temp", "K")]


X, VOLTS = ["x"], [("x", Channel(unit="V"))]


@pytest.mark.parametrize(
    ("change", "head"),
    [
        (
            Open("lab", LimitsRequest(cache=3), Claim(**CLAIM), Limits.unsized(99)),
            {"kind": "open", "wish": {"cache": 3}, "claim": CLAIM, "default_bytes": 99},
        ),
        (
            Open("lab", LimitsRequest(), None, Limits.unsized(99)),
            {"kind": "open", "wish": {}, "claim": None, "default_bytes": 99},
        ),
        (
            Append("lab", b"old", b"new", policy=None, periods=[None], channels=VOLTS),
            {"kind": "append", "after": "old", "writer": "new", "periods": [None]},
        ),
        (
            Append(
                "lab",
                ring_id="id",
                policy=None,
                periods=[Period(1, 2)],
                hidden=[HiddenRange(X, 3, 4, 1)],
                repeats=5,
                channels=VOLTS,
            ),
            {"kind": "append", "after": "", "writer": "", "ring_id": "id", "periods": [[1, 2]]}
            | {"hidden": [[X, 3, 4, 1, "replaced", "", 0]], "repeats": 5},
        ),
        (
            Append(
                "lab",
                policy=None,
                periods=None,
                copying=Copying(True, Correction(7, "drop", "x"), 3),
            ),
            {
                "kind": "append",
                "after": "",
                "writer": "",
                "copying": [True, [7, "drop", "x", "", 0, 0], 3],
            },
        ),
        (Resize("lab", LimitsRequest(archive=5)), {"kind": "resize", "wish": {"archive": 5}}),
        (Clear("lab"), {"kind": "clear", "tells_mirrors": True}),
        (Expire("lab"), {"kind": "age"}),
        (Describe("lab", 6, channels=VOLTS), {"kind": "describe", "since": 6}),
        (RenameChannel("lab", "x", "y"), {"kind": "rename", "channel": "x", "new_name": "y"}),
        (DropChannel("lab", "x"), {"kind": "drop", "channel": "x"}),
        (
            Hide("lab", X, 1, 2, "iced"),
            {"kind": "hide", "names": X, "low": 1, "high": 2, "reason": "iced"},
        ),
        (Unhide("lab", "span"), {"kind": "unhide", "span_id": "span"}),
        (NoteRename("lab"), {"kind": "renamed"}),
    ],
    ids=lambda each: each["kind"] if isinstance(each, dict) else "",
)
def test_a_change_is_logged_in_version_2_and_read_back(change, head):
    change = replace(change, now=NOW)
    data = LogEntry.of(change).encode()
    assert json.loads(data.partition(b"\n")[0]) == head | CLOCK
    read = LogEntry.decode(data).to_change("lab")
    assert type(read) is type(change)
    own = {name: [] if value == () else value for name, value in vars(change).items()}
    assert vars(read) == own


def test_a_premise_is_logged_in_version_2_and_read_back():
    fields = {"renames": 1, "strict": True, "place": 2, "end": 3, "reaches": X, "retry": True}
    entry = LogEntry.decode(LogEntry.of(Clear("lab"), Premise(**fields)).encode())
    assert entry.head["premise"] == fields
    assert entry.premise == Premise(**fields)


def test_an_opening_of_the_first_release_gives_the_limits_that_it_gave():
    line = b'{"kind": "open", "wish": {}, "claim": {"session": "a", "after": "", "closed": false}}'
    change = LogEntry.decode(line + b"\n").to_change("lab")
    assert (change.unsized.archive, change.unsized.max_bytes) == (1_000_000, 4 << 30)
    assert change.claim == Claim("a", "", closed=False, takeover=False, remembers=0)


def test_an_entry_of_a_later_release_is_not_passed_over():
    with pytest.raises(rbnb.Damaged, match="'lab' has an entry 'teleport' of a later release"):
        LogEntry.decode(b'{"kind": "teleport"}\n').to_change("lab")
