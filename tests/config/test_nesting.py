"""TOML and JSON that are nested deeper than any stack, at each reader."""

import base64
import gc
import zlib

import pytest

import rbnb
from rbnb.bridge.playback import DETAILS, recorded_program

DEEP = "[" * 100_000 + "]" * 100_000
TOML = {
    "arrays": f"a = {DEEP}",
    "arrays that the parser takes": "a = " + "[" * 200 + "]" * 200,
    "inline tables": "a = " + "{a = " * 5000 + "1" + "}" * 5000,
    "a key": "a." * 5000 + "a = 1",
    "a heading": "[" + "'a' . \"b\"." * 5000 + "a]",
    "a key in an inline table": "a = {" + "a." * 2000 + "a = 1}",
}


@pytest.mark.parametrize(
    "command", ["serve --config", "token new a --read a --config", "agent", "run"]
)
def test_deep_toml_is_refused(cli, tmp_path, nowhere, command):
    server = nowhere if command in ("agent", "run") else None
    for text in TOML.values():
        gc.collect()  # finalizers of other tests' garbage would fail at the end of the stack
        (tmp_path / "in.toml").write_text(text)
        error = cli(*command.split(), "in.toml", server=server).error
        assert error.endswith("in.toml: it is nested over 100 levels deep")
    (tmp_path / "in.toml").write_text("a = " + "1" * 5000)
    assert "in.toml: " in cli(*command.split(), "in.toml", server=server).error


def test_a_deep_position_is_refused(sink):
    position = "rbnb1." + base64.urlsafe_b64encode(zlib.compress(DEEP.encode())).decode()
    with pytest.raises(rbnb.InvalidArgument, match="is not a stream's position"):
        sink.subscribe("lab/x", after=position)


@pytest.mark.parametrize("depth", [101, 100_000])
def test_deep_attributes_are_refused(source, depth):
    value = 1
    for _ in range(depth):
        value = [value]
    with pytest.raises(rbnb.InvalidArgument, match="nested 100 levels deep"):
        source.register("x", attributes={"a": value})


def test_deep_json_in_a_folder_of_blobs_is_refused(cli, source, tmp_path):
    source.flush({"x": b"ab"})
    source.sync()
    assert cli("export", "lab/x", "-o", "blobs/").status == 0
    [described] = (tmp_path / "blobs").glob("*.json")
    described.write_text(DEEP)
    assert "is not as an export writes it" in cli("import", "blobs", "--source", "copy").error


def test_deep_json_in_a_recording_is_refused(tmp_path):
    (tmp_path / DETAILS).write_text(DEEP)
    with pytest.raises(rbnb.InvalidArgument, match="is broken"):
        recorded_program(tmp_path)
