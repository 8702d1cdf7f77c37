"""A spool that an earlier release has left is still sent, whole."""

import math
import shutil
from pathlib import Path

import rbnb
from tests.clocks import S
from tests.oracle import contents

STAMPED = 1_798_000_000 * S  # by a synchronised clock, in a run that never connected


def test_version_1(clocks, server, sink, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "spools/v1", tmp_path / "spool")
    with rbnb.Source("lab", server, spool=folder) as source:
        source.sync()
    window = sink.request("lab/*", last=math.inf)
    assert contents(window) == {
        "temp": [(STAMPED, 290.5)],
        "door": [(STAMPED, "open")],
        "mic": [(5 * S, 0), (5 * S + S // 2, 1), (6 * S, 2)],
    }
    assert (window["lab/temp"].unit, window["lab/temp"].attributes) == ("K", {"gain": 2})
    assert sink.sources("lab")[0].archive == 5000


def test_version_2(clocks, server, sink, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "spools/v2", tmp_path / "spool")
    with rbnb.Source("lab", server, spool=folder) as source:
        source.sync()
    assert contents(sink.request("lab/*", last=math.inf)) == {
        "door": [(STAMPED, "open")],
        "load": [(S, 1), (2 * S, 20), (3 * S, 3), (4 * S, 4), (5 * S, 5)],
    }
    parts = [sink.request("lab/load", start=start, duration=3)["lab/load"] for start in (1, 4)]
    assert [(each.unit, each.attributes) for each in parts] == [
        ("V", {"gain": 2}),
        ("kN", {"gain": 2}),
    ]
    assert (source.repeats, sink.sources("lab")[0].archive) == (1, 5000)
