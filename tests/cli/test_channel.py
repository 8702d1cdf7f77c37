import json
import shlex
from functools import partial

import numpy as np
import pytest

import rbnb

NOON = 1_740_830_400


@pytest.fixture(autouse=True)
def lab(source):
    source.register("x", unit="V")
    for hour in range(6):
        source.flush({"x": hour, "air/温度": 20 + hour}, time=NOON + 3600 * hour)
    source.sync()


def held(sink, name="lab/x"):
    return sink.request(name, last="inf")[name].values.tolist()


def test_describe_shows_the_history_and_ls_the_former_unit(cli):
    change = ["--unit", "kN", "--description", "load", "--since", "2025-03-01T15:00+01:00"]
    changed = cli("channel", "describe", "lab/x", *change).lines
    assert changed == [
        "CHANNEL  SINCE                 UNIT  DESCRIPTION  MIME  ATTRIBUTES",
        "lab/x    -                     V     load         -     -",
        "lab/x    2025-03-01T14:00:00Z  kN    load         -     -",
    ]
    assert cli("channel", "describe", "lab/x").lines == changed
    assert len(cli("channel", "describe", "lab").lines) == 4
    assert "  kN (was V)  " in cli("ls", "lab/x").lines[1]
    [info] = json.loads(cli("channel", "describe", "lab/x", "--json").out)
    assert (info["units"], info["history"][0]["until"]) == (["V", "kN"], "2025-03-01T14:00:00Z")


def test_an_attribute_is_text_unless_it_is_given_as_json(cli, sink):
    given = ["--attribute", "serial=0017", "--attribute", "f=a=b", "--attributes", '{"gain": 2.5}']
    assert cli("channel", "describe", "lab/air/温度", *given).status == 0
    assert sink.channels("lab/air/*")[0].attributes == {"serial": "0017", "f": "a=b", "gain": 2.5}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("channel describe lab/x --since 5", "--since needs a change"),
        ("channel describe lab/x --attributes [1]", "takes a JSON object"),
        ("channel describe lab/x --attribute serial", "takes NAME=VALUE"),
        ("channel describe lab/xx", "did you mean 'lab/x'"),
        ("channel rename lab barn", "use `rbnb ring rename`"),
        ("ring rename lab/x lab/z", "use `rbnb channel rename`"),
        ("channel hide lab", "give --start, --end or --duration"),
        ("channel hide lab --start 1 --end 2 --duration 1", "not all three"),
        ("channel hide lab --start 1 --duration 0", "the span is empty"),
        ("channel hide lab/z* --duration 1h", "no oldest sample"),
        ("channel hide lab/x lab/xx --start 0", "did you mean 'lab/x'"),
        ("channel hidden labs", "did you mean 'lab'"),
    ],
)
def test_wrong_usage_is_named(cli, sink, words, cause):
    assert cause in cli(*words.split()).error
    assert held(sink) == [*range(6)]


@pytest.mark.parametrize(
    ("window", "left"),
    [
        ("--start 2025-03-01T14:00+01:00 --end 2025-03-01T15:00Z", [0, 3, 4, 5]),
        (f"--start {NOON + 3600} --duration 1h", [0, 2, 3, 4, 5]),
        ("--end 2025-03-01T15:00Z --duration 2h", [0, 3, 4, 5]),
        ("--start 2025-03-01T16:00Z", [0, 1, 2, 3]),
        ("--end 2025-03-01T14:00Z", [2, 3, 4, 5]),
        ("--duration 90min", [2, 3, 4, 5]),
        ("--duration inf", []),
    ],
)
def test_hide_takes_the_window_that_export_does_and_says_how_to_undo_it(cli, sink, window, left):
    exported = len(cli("export", "lab/x", *window.split()).lines) - 1
    said, undo = cli("channel", "hide", "lab/x", *window.split()).lines
    assert said.startswith(f"Hid {exported} sample") and held(sink) == left
    assert cli(*shlex.split(undo.removeprefix("To undo it: rbnb"))).status == 0
    assert held(sink) == [*range(6)]


def test_hide_counts_what_was_visible_and_nan_too(cli, source, monkeypatch):
    source.flush({"mic": np.full((5000, 2), np.nan), "note": ["a"] * 5000}, rate=1000, time=0)
    source.sync()
    hide = partial(cli, "channel", "hide", "lab/mic")
    assert hide("lab/note", "--start", 1, "--end", 3).out.startswith("Hid 4,000 samples of ")
    assert hide("--start", 2).out.startswith("Hid 2,000 samples of ")
    request_chunks = rbnb.Sink.request_chunks

    def too_slow(sink, *arguments, timeout, **window):
        assert timeout < 60
        yield from request_chunks(sink, *arguments, **window)
        raise rbnb.Timeout("there is no time for the rest")

    monkeypatch.setattr(rbnb.Sink, "request_chunks", too_slow)
    assert hide("--start", 0).out.startswith("Hid at least 1,000 samples of ")


def test_a_wrong_zone_shows(cli):
    lines = cli("channel", "hide", "lab/x", "--start", "2025-03-01T12:00-08:00").lines
    assert lines[:2] == [
        "Hid 0 samples of 'lab/x' from 2025-03-01T20:00:00Z.",
        "If you expected some, check the times and their zone.",
    ]


def test_hidden_lists_the_spans(cli):
    assert cli("channel", "hidden") == (0, "", "Nothing is hidden.\n")
    assert cli("channel", "hide", "lab/air/*", "--end", NOON + 1, "--reason", "iced\nover").lines
    [span] = json.loads(cli("channel", "hidden", "lab", "--json").out)
    assert (span["channels"], span["start"], span["reason"]) == (
        ["lab/air/温度"],
        None,
        "iced\nover",
    )
    _, row = cli("channel", "hidden").lines
    assert row.split()[:3] == [span["id"], "-", "2025-03-01T12:00:01Z"]
    assert row.split()[4:] == ["lab/air/温度", "iced\\nover"]
    assert cli("channel", "hidden", "lab/x").out == ""


def test_hidden_lists_thousands_of_replaced_spans(cli, server, sink):
    with rbnb.Source("log", server, late="replace") as source:
        source.flush({"x": [0.0] * 4000}, times=range(4000))
        for second in range(0, 4000, 2):  # with a sample between them, spans stay apart
            source.flush({"x": 1.0}, time=second)
    _, *rows = cli("channel", "hidden", "log").lines
    assert len({row.split()[0] for row in rows}) == 2000
    assert "side by side" in cli("channel", "unhide", rows[-1].split()[0]).out
    assert held(sink, "log/x")[-4:] == [0, 0, 1, 0]


@pytest.mark.parametrize("answer", ["n\n", ""], ids=["no", "no input"])
def test_drop_asks_first(cli, sink, answer):
    result = cli("channel", "drop", "lab/x", answer=answer)
    assert "Drop channel 'lab/x', and lose its 6 samples for good?" in result.out
    assert result.error == "channel 'lab/x' is unchanged; answer yes, or pass --yes"
    assert held(sink) == [*range(6)]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("channel drop lab/x --yes", "Dropped channel 'lab/x'."),
        ("channel rename lab/x lab/z", "Renamed channel 'lab/x' to 'lab/z'."),
        ("ring rename lab barn", "Renamed ring 'lab' to 'barn'."),
    ],
)
@pytest.mark.parametrize("connected", [True, False])
def test_a_connected_writer_is_mentioned(cli, source, words, said, connected):
    if not connected:
        source.close()
    first, *more = cli(*words.split()).lines
    assert first == said
    assert ["will start" in each and "unless you change" in each for each in more] == [
        True
    ] * connected
