"""Without the extra `files`. tools/check_install.py also tries a real install that lacks it."""

import subprocess
import sys

import numpy as np
import pytest

import rbnb
from rbnb.formats import libraries
from rbnb.jobs.agent.config import read_agent_config

ADVICE = "needs rbnb's extra 'files': in its folder, run pip install '.[files]'"


@pytest.fixture(autouse=True)
def no_extra(monkeypatch):
    monkeypatch.setattr(libraries, "_IS_32_BIT", False)
    for name in ("pyarrow", "soundfile"):
        monkeypatch.setitem(sys.modules, name, None)


def test_the_modules_for_other_formats_import_neither_library():
    program = (
        "import sys; sys.modules.update(pyarrow=None, soundfile=None);"
        "import rbnb.cli, rbnb.server_lifecycle, rbnb.importer.growing_files;"
        "import rbnb.formats.blob_folder, rbnb.formats.arrays.npz_reader, rbnb.formats.save;"
        "import rbnb.formats.sound.reader, rbnb.formats.sound.writer"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", ["out.wav", "out.npz"])
def test_plain_wav_and_npz_go_out_and_come_back(cli, source, sink, name):
    samples = np.arange(20_000, dtype=np.int16)
    source.flush({"audio": samples}, rate=8000)
    source.sync()
    assert cli("export", "lab", "-o", name).lines
    assert cli("import", name, "--source", "copy").lines
    assert np.array_equal(sink.request("copy/audio", last="1h")["copy/audio"].values, samples)
    rows = cli("export", "lab").lines[1:]
    assert [int(row.split(",")[1]) for row in rows] == samples.tolist()


@pytest.mark.parametrize(("name", "feature"), [("out.parquet", "Parquet"), ("out.flac", "FLAC")])
def test_an_export_names_the_extra(cli, source, sink, tmp_path, name, feature):
    source.flush({"mic": np.zeros(10, np.int16)}, rate=8000)
    source.sync()
    assert cli("export", "lab", "-o", name).error == f"{feature} {ADVICE}"
    with pytest.raises(ImportError, match="extra 'files'"):
        sink.request("lab/mic").save(name)
    assert [each.name for each in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize("arguments", ["in.csv", "in.csv --follow", "in.parquet", "in.flac"])
def test_an_import_names_the_extra(cli, sink, tmp_path, arguments):
    (tmp_path / arguments.split()[0]).write_text("time,temp\n2025-03-01T12:00:00Z,1\n")
    assert cli("import", *arguments.split(), "--source", "lab").error.endswith(ADVICE)
    assert not sink.sources("lab*")


def test_an_agent_refuses_a_format_before_any_job_could_fail_of_it(tmp_path):
    (tmp_path / "agent.toml").write_text('[tasks.export]\noutput = "{start}.parquet"')
    with pytest.raises(rbnb.InvalidArgument, match=r"tasks\.export: Parquet needs rbnb's extra"):
        read_agent_config(tmp_path / "agent.toml")


def test_a_32_bit_python_is_not_told_to_build_pyarrow(monkeypatch, window, tmp_path):
    monkeypatch.setattr(libraries, "_IS_32_BIT", True)
    with pytest.raises(ImportError, match="no build for 32 bits"):
        window(temp=([1], [1])).save(tmp_path / "out.parquet")
    with pytest.raises(ImportError, match="run pip install soundfile"):
        window(temp=([1], [1])).save(tmp_path / "out.flac")


@pytest.mark.parametrize(
    ("library", "error", "name", "message"),
    [
        ("soundfile", "OSError('no libsndfile.so')", "out.flac", "apt install libsndfile1"),
        ("pyarrow", "ImportError('NumPy is old')", "out.parquet", "does not load: NumPy is old"),
    ],
)
def test_a_library_that_does_not_load(monkeypatch, window, tmp_path, library, error, name, message):
    (tmp_path / f"{library}.py").write_text(f"raise {error}")
    monkeypatch.delitem(sys.modules, library)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(rbnb.InvalidArgument, match=message):
        window(temp=([1], [1])).save(tmp_path / name)
