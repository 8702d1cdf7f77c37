"""Exports of windows with a change of unit, with hidden samples, and with late ones."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

import rbnb
from rbnb.store.query import request
from tests.oracle import samples_of

CHANGE = "1970-01-01T00:00:00.900000001Z"
NAMES = ["out.csv", "out.jsonl", "out.parquet", "out.npz", "out.wav", "out.flac"]


@pytest.fixture
def force(source):
    """A second in volts, and then a second in kilonewtons."""
    for unit in ("V", "kN"):
        source.register("x", unit=unit)
        first = {"time": 0} if unit == "V" else {}
        source.flush({"x": np.arange(1, 11, dtype="int16")}, rate=10, **first)
    source.sync()


@pytest.mark.parametrize("name", [*NAMES, "out/", "-"])
def test_units_are_not_mixed(cli, sink, force, name):
    before, refused = sorted(Path().iterdir()), cli("export", "lab", "-o", name)
    assert f"'lab/x' changes its unit from 'V' to 'kN' at {CHANGE}" in refused.error
    assert f"with the end {CHANGE}, and another with that start" in refused.error
    with pytest.raises(rbnb.InvalidArgument, match="cannot mix units"):
        sink.request("lab", last=9).save(name)
    assert (refused.out, sorted(Path().iterdir())) == ("", before)


def test_each_part_has_its_own_unit(cli, sink, source, force, monkeypatch):
    monkeypatch.setattr(request, "MAX_SHARE", 64)
    source.flush({"early": np.arange(100.0)}, rate=100, time=-9)  # it alone fills the first chunks
    source.sync()
    for bound, unit in ("--end", "V"), ("--start", "kN"):
        lines = cli("export", "lab", bound, CHANGE, "--units").lines
        assert lines[1] == f"UTC,{unit},"
        assert len([line for line in lines[2:] if line.endswith(",")]) == 10
    next(sink.subscribe("lab/x", start="oldest")).save("frame.npz")
    assert np.load("frame.npz")["lab/x.unit"] == "V"


def test_only_the_units_of_the_window_s_samples_count(cli, admin, force):
    admin.hide("lab/x", 1, 2)
    assert cli("export", "lab", "--start", 0, "--end", 9, "--units").lines[1] == "UTC,V"
    assert cli("export", "lab", "--start", 0.91, "--end", 0.99).lines == ["time,lab/x"]
    assert "cannot mix units" in cli("export", "lab", "--hidden").error


@pytest.mark.parametrize("name", NAMES)
def test_a_hidden_stretch_is_a_gap_that_moves_no_sample(cli, sink, admin, force, name):
    admin.describe("lab/x", unit="V")
    admin.hide("lab/x", 0.5, 0.6)
    result = cli("export", "lab", "-o", name)
    assert result.status == 0
    assert ("cannot show gaps" in result.err) == name.endswith(("wav", "flac"))
    assert cli("import", name, "--source", "copy").status == 0
    (copied,) = sink.request("copy", last=9).values()
    assert samples_of(copied) == samples_of(sink.request("lab", last=9)["lab/x"])
    assert len(copied) == 19
    assert "Wrote 20 samples" in cli("export", "lab", "--hidden", "-o", name).out


def test_a_hidden_stretch_of_sound_can_be_filled(cli, admin, force):
    admin.hide("lab/x", 0.2, 0.4)
    assert cli("export", "lab", "--end", 0.6, "--gaps", "fill", "-o", "out.wav").status == 0
    assert soundfile.read("out.wav", dtype="int16")[0].tolist() == [1, 2, 0, 0, 5, 6]


@pytest.mark.parametrize("start", [0, 0.2, 0.25])
def test_sound_with_two_runs_at_once_is_refused(cli, server, force, start):
    with rbnb.Source("lab", server, backfill=True) as late:
        late.flush({"x": np.full(3, -1, "int16")}, rate=10, time=start)
    assert "two runs at once" in cli("export", "lab", "--end", 0.9, "-o", "out.wav").error
    assert len(cli("export", "lab", "--end", 0.9).lines) == 1 + 9 + 3
