"""The helper for modules, and the examples in clients/."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.bridge.programs import T0, held, seconds, values

CLIENTS = Path(__file__).parents[3] / "clients"

SOURCE = """
import sys
import rbnb

module = rbnb.TaskbusModule("beat", parameters={"n": 1, "loud": False}, outputs=["out"])
print("stray text")
module.command("samplerate", sample_rate=8000)
module.send("out", repr(module.parameters).encode())
while module.running and not module.commands:
    pass
module.send("out", module.commands[0]["heard"].encode())
assert not {"numpy", "grpc"} & set(sys.modules)
"""
LISTENER = """
import rbnb

module = rbnb.TaskbusModule("listen", inputs=["in"])
for packet in module:
    module.command("answer", heard=f"{packet.pin} {packet.path} {module.commands[0]['function']}")
"""


def test_the_tone_comes_out_as_its_pitch(start, server, sink):
    process = start(f"run {CLIENTS}/tone_to_spectrum/pipeline.toml --server {server.address}")
    assert (*process.communicate(), process.returncode) == (b"440 Hz\n" * 8, b"", 0)
    assert held(sink, "spectrum/levels").values.shape == (8, 1001)
    assert seconds(sink, "spectrum/levels") == seconds(sink, "tone/out")[::2000]


def test_the_c_module_scales_and_clips(bridge, compiled, source, sink):
    source.flush({"mic": np.array([1, -20, 30_000], "int16")}, rate=10, time=T0)
    source.sync()
    pins = "--in loud=lab/mic --out soft=quiet/mic:int16@10 --start oldest"
    assert bridge(f"module {compiled(CLIENTS / 'gain_module.c')} --set gain=2 {pins}") == (
        0,
        "",
        "",
    )
    assert values(sink, "quiet/mic") == [2, -40, 32_767]
    assert seconds(sink, "quiet/mic") == [0, 0.1, 0.2]


def test_the_helper_does_arguments_packets_and_commands(pipeline, sink):
    Path("beat.py").write_text(SOURCE)
    Path("listen.py").write_text(LISTENER)
    result = pipeline("""
        modules.beat = { module = "beat.py", set = { n = 3, loud = true }, out.out = "text" }
        modules.listen = { module = "listen.py", in.in = "beat/out" }
    """)
    assert result == (0, "", "beat: stray text\n")
    assert values(sink, "beat/out") == ["{'n': 3, 'loud': True}", "in 1 samplerate"]


def test_the_helper_answers_a_user_who_runs_it_by_hand():
    def by_hand(*arguments):
        command = [sys.executable, "-c", SOURCE, *arguments]
        return subprocess.run(command, input="", capture_output=True, text=True)

    assert json.loads(by_hand("--information").stdout)["beat"]["parameters"]["n"]["default"] == 1
    assert "rbnb bridge describe" in by_hand().stderr
    assert by_hand("--instance=1", "--n=many").stderr == "--n=many is not of type int\n"
