"""The latency and CPU cost of small frames that travel alone, until they are arrays in the sink."""

import numpy as np
import psutil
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


def test_cost_of_a_lone_frame(benchmark, serve, spawn, report):
    rate, count = 200, 800

    def pipeline(system, *writing):
        before = {*psutil.Process().children()}
        address = serve(system)
        (server,) = (each for each in psutil.Process().children() if each not in before)
        reader, writer = spawn(system.Reader, address), spawn(system.Writer, address, *writing)
        processes = psutil.Process(writer.process.pid), server, psutil.Process(reader.process.pid)

        def seconds():
            return np.array([sum(each.cpu_times()[:2]) for each in processes])

        def run():
            began = seconds()
            reader.start("ages", count)
            writer.call("paced", count, rate)
            reader.result()
            return (seconds() - began) * 1000 / count

        return run

    contenders = {
        "with `archive=0`": pipeline(ours, {"archive": 0, "cache": 10_000}),
        "with an archive": pipeline(ours),
        bare_grpc.NAME: pipeline(bare_grpc),
    }
    runs = {name: np.array(each) for name, each in alternate(benchmark, contenders, 7).items()}
    bare = runs.pop(bare_grpc.NAME)
    for ring, figures in runs.items():
        for place, role in enumerate(["source", "server", "sink"]):
            rivals = {ours.NAME: [*figures[:, place]], bare_grpc.NAME: [*bare[:, place]]}
            report(f"CPU for a frame at {rate} Hz {ring}, in the {role}", "ms", rivals)
