"""No value is lost where a source or its server can have no more channels."""

import json
import math

import pytest

import rbnb
from rbnb.cli import lookups
from rbnb.devices.readings.writer import ReadingWriter
from rbnb.store import budget
from tests.devices.running import stored

LIMIT = 30


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr("rbnb.model.channel.MAX_CHANNELS", LIMIT)
    monkeypatch.setattr("rbnb.devices.readings.writer.MAX_CHANNELS", LIMIT)


def lines(*readings):
    return "".join(json.dumps(each) + "\n" for each in readings).encode()


def values(sink, name):
    window = sink.request(f"lab/{name}", reference="oldest", duration=math.inf)
    return window[f"lab/{name}"].values.tolist()


@pytest.fixture(params=["listed", "unlisted"])
def listing(request, monkeypatch):
    """A token that only writes cannot list the ring's channels."""
    if request.param == "unlisted":
        monkeypatch.setattr(lookups, "channels_of", lambda *_: None)


def test_a_line_past_the_limit_keeps_all_its_values_and_so_do_later_ones(push_file, sink):
    wide = {f"c{n}": n for n in range(LIMIT + 2)}
    later = {"time": "2201-03-01T12:00:00Z", "c0": 7, "late": "Ä"}
    result = push_file(lines(wide, later, {"c1": "ovf"}), "--allow-future")
    assert result.status == 0 and "lost" not in result.err
    assert values(sink, "c0") == [0, 7] and values(sink, "c28") == [28]
    assert values(sink, "unfit") == [
        "c29 29",
        "c30 30",
        "c31 31",
        "late 2201-03-01T12:00:00Z Ä",
        "c1 ovf",
    ]


def test_channels_with_no_type_or_only_a_unit_count_too(push_file, server, sink):
    with rbnb.Source("lab", server) as source:
        for number in range(LIMIT - 2):
            source.register(f"c{number}", unit="V")
    assert push_file(b"a: 1 V, b: 2 V\na: 3 V, b: 4 V\n").status == 0
    assert (values(sink, "a"), values(sink, "unfit")) == ([1, 3], ["b 2 V", "b 4 V"])


@pytest.mark.usefixtures("listing")
def test_a_ring_that_is_full_already_still_gets_unfit(push_file, server, sink):
    with rbnb.Source("lab", server) as source:
        source.flush({f"c{number}": 0.0 for number in range(LIMIT)})
    assert push_file(lines({"c0": 1, "new": 2}, {"c0": 3, "c1": "ovf"})).status == 0
    assert (values(sink, "c0"), values(sink, "unfit")) == ([0, 1, 3], ["new 2", "c1 ovf"])


@pytest.fixture
def roomy(monkeypatch):
    monkeypatch.setattr("rbnb.model.channel.MAX_CHANNELS", 1000)
    monkeypatch.setattr("rbnb.devices.readings.writer.MAX_CHANNELS", 1000)


@pytest.mark.usefixtures("roomy")
def test_lines_that_each_add_a_channel_share_their_waits(push_file, sink, monkeypatch):
    waits, confirm = [], ReadingWriter._confirm
    monkeypatch.setattr(ReadingWriter, "_confirm", lambda self: waits.append(confirm(self)))
    assert push_file(lines(*({f"c{n}": n, "all": n} for n in range(300)))).status == 0
    assert values(sink, "all") == [*range(300)] and len(waits) < 30


@pytest.mark.usefixtures("roomy", "listing")
def test_a_refusal_among_lines_that_share_a_wait_costs_no_value(push_file, sink, monkeypatch):
    monkeypatch.setattr(budget, "MAX_CHANNELS_IN_ALL", 40)
    readings = [{"all": n} | ({f"c{n}": n} if n % 3 else {}) for n in range(90)]
    assert push_file(lines(*readings)).status == 0
    kept = stored(sink)
    found = [(text.split()[0], float(text.split()[-1])) for text in kept.pop("unfit")]
    found += [(name, value) for name, each in kept.items() for value in each]
    assert sorted(found) == sorted(pair for each in readings for pair in each.items())


@pytest.fixture
def full_server(server, monkeypatch):
    monkeypatch.setattr(budget, "MAX_CHANNELS_IN_ALL", 2)
    with rbnb.Source("lab", server) as source:
        source.register("old", dtype="float64", shape=())
        source.register("other", dtype="float64", shape=())


@pytest.mark.usefixtures("full_server", "listing")
@pytest.mark.parametrize("timing", [[], ["--rate", 100]])
def test_the_servers_limit_costs_no_value(push_file, sink, timing):
    result = push_file(lines(*({"old": n, "new": -n} for n in (1, 2, 3)), {"other": 4}), *timing)
    kept = stored(sink)
    assert result.status == 0 and "a server can have 2 channels in all" in result.err
    assert (kept["old"][:3], kept["other"][-1]) == ([1, 2, 3], 4)
    assert [(text.split()[0], text.split()[-1]) for text in kept["unfit"]] == [
        ("new", f"-{n}") for n in (1, 2, 3)
    ]


def test_the_cause_of_a_refusal_is_reported_whole(push_file, sink, monkeypatch, caplog):
    def refuse_first_frame(self, added, rings):
        if added and "refused a frame" not in caplog.text:
            raise rbnb.InvalidFrame("channel 'temp (C)' is not welcome")

    monkeypatch.setattr(budget.MemoryBudget, "check_channels", refuse_first_frame)
    result = push_file(lines({"temp (C)": 21}))
    assert "channel 'temp (C)' is not welcome; the value is kept in" in result.err
    assert values(sink, "temp (C)/unfit") == ["21"]
