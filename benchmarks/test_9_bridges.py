"""The throughput of a `rbnb run` pipeline: a source, a filter and a sink module, all in C."""

import subprocess
from pathlib import Path

import pytest

from tests.processes import RBNB, ServerProcess, run

ROOT = Path(__file__).parent.parent
PIPELINE = """
[modules.give]
module = "ends"
function = "give"
set = {{ count = {count}, size = {size} }}
out.out = "blob"

[modules.gain]
module = "gain"
in.loud = "give/out"

[modules.check]
module = "ends"
function = "check"
set = {{ count = {count}, size = {size} }}
in.in = "gain/soft"
"""


@pytest.mark.parametrize(
    ("title", "size", "count", "unit", "scale", "target"),
    [
        ("Packets of 64 KiB", 1 << 16, 6000, "MB/s", 65536 / 1e6, 100),
        ("Packets of 64 bytes", 64, 150_000, "packets/s", 1, 20_000),
    ],
    ids=["large", "small"],
)
def test_bridges(benchmark, report, folder, tmp_path, title, size, count, unit, scale, target):
    for name, file in {"ends": "benchmarks/ends.c", "gain": "clients/gain_module.c"}.items():
        subprocess.run(["gcc", "-O3", "-o", tmp_path / name, ROOT / file], check=True)
    (pipeline := tmp_path / "pipeline.toml").write_text(PIPELINE.format(count=count, size=size))

    def speed(server, *sizes):
        command = [*RBNB, "run", pipeline, "--server", server.address, *sizes]
        result = run(command, server.address)
        assert result.returncode == 0, result.stderr
        return scale * count / float(result.stderr.removeprefix("check: "))

    # A ring holds one run, so that it wraps from the second on.
    def measure(kind, *sizes):
        with ServerProcess(folder(), "--memory", "2GiB") as server:
            first, *later = (speed(server, *sizes, count) for _ in range(6))
        report(f"{title}, {kind}", unit, later, ("at least", target))
        report(f"{title}, {kind}, into new rings", unit, [first])

    kinds = [("in memory", "--archive=0", "--cache"), ("with an archive", "--archive")]
    benchmark.pedantic(lambda: [measure(*each) for each in kinds], rounds=1)
