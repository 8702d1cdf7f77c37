"""From a source module through a filter module to a sink, all in C, under `rbnb run`."""

import subprocess
from functools import partial
from pathlib import Path

import pytest

from benchmarks.table import alternate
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

    def speed(*sizes):
        with ServerProcess(folder(), "--memory", "2GiB") as server:
            result = run(
                [*RBNB, "run", pipeline, "--server", server.address, *sizes], server.address
            )
        assert result.returncode == 0, result.stderr
        return scale * count / float(result.stderr.removeprefix("check: "))

    contenders = {
        "in memory": partial(speed, "--archive", 0, "--cache", count),
        "with an archive": speed,
    }
    for rings, runs in alternate(benchmark, contenders, 5, warmups=0).items():
        report(f"{title} through two rings {rings}", unit, runs, ("at least", target))
