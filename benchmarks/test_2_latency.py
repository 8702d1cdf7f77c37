"""From handing a small frame over to having it as an array in the sink."""

import numpy as np
import pytest

from benchmarks.systems import bare_grpc, jetstream, ours, redis_streams
from benchmarks.table import alternate

SECONDS = 2


@pytest.mark.parametrize("rate", [1000, 100])
def test_latency(benchmark, serve, spawn, report, rate):
    def pipeline(system, reading=(), writing=()):
        address = serve(system)
        reader = spawn(system.Reader, address, *reading)
        writer = spawn(system.Writer, address, *writing)

        def run():
            reader.start("ages", SECONDS * rate)
            writer.call("paced", SECONDS * rate, rate)
            return reader.result()

        return run

    contenders = {each.NAME: pipeline(each) for each in (bare_grpc, redis_streams, jetstream)}
    contenders["memory"] = pipeline(ours, ["monitor"], [{"archive": 0, "cache": 10_000}])
    contenders["archive"] = pipeline(ours, ["monitor"])
    runs = alternate(benchmark, contenders, 5)

    def row(title, percent, ring, rivals, target=None):
        names = {ours.NAME: ring} | {each.NAME: each.NAME for each in rivals}
        figures = {
            shown: np.percentile(runs[name], percent, axis=1).tolist()
            for shown, name in names.items()
        }
        report(f"Latency at {rate:,} Hz {title}, p{percent}", "ms", figures, target, rivals)

    row("with `archive=0`", 50, "memory", [bare_grpc], ("at most", 2.5) if rate == 1000 else None)
    row("with an archive", 50, "archive", [redis_streams, jetstream])
    if rate == 1000:
        row("with `archive=0`", 99, "memory", [bare_grpc])
        row("with an archive", 99, "archive", [redis_streams, jetstream])
