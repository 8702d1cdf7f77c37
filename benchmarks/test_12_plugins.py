"""Calls on the bus, with the caller, the server and each worker in a process of its own."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import nats
import numpy as np
import psutil
import pytest

import rbnb
from benchmarks import frames
from benchmarks.systems import bare_grpc, jetstream
from benchmarks.table import alternate
from rbnb.plugins.builtin import handler_of
from tests.processes import ServerProcess

ECHOES = 2000
WAIT_SECONDS = 0.02
CALLERS = 8
RATE, MINUTES = 48_000, 20


class Service:
    def __init__(self, address, name):
        calls = {"echo": lambda call: call.payload, "wait": lambda call: time.sleep(WAIT_SECONDS)}
        handler = None if name in calls else handler_of(name)
        self._plugin = rbnb.Plugin(name, handler, address, on_call=calls.get(name))


class Caller:
    def __init__(self, address):
        self._sink = rbnb.Sink(address)

    def echoes(self, count):
        return [frames.round_trip(partial(self._sink.call, "echo")) for _ in range(count)]

    def waits(self, count):
        began = time.perf_counter()
        with ThreadPoolExecutor(CALLERS) as threads:
            assert list(threads.map(self._sink.call, ["wait"] * count)) == [None] * count
        return count / (time.perf_counter() - began)


class NatsService:
    def __init__(self, port):
        self._url = f"nats://127.0.0.1:{port}"

    async def open(self):
        self._nats = await nats.connect(self._url, ping_interval=3600)

    async def listen(self):
        self._requests = await self._nats.subscribe("echo", queue="workers")
        await self._nats.flush()

    async def run(self):
        async for request in self._requests.messages:
            await request.respond(request.data)

    async def echoes(self, count):
        times = []
        for _ in range(count):
            began = time.perf_counter()
            assert (await self._nats.request("echo", frames.MESSAGE, 10)).data == frames.MESSAGE
            times.append(1000 * (time.perf_counter() - began))
        return times


@pytest.fixture
def bus(stack, folder):
    return lambda: stack.enter_context(ServerProcess(folder()))


def test_echo(benchmark, serve, spawn, bus, report):
    address, port = bus().address, serve(jetstream)
    spawn(Service, address, "echo")
    responder = spawn(NatsService, port)
    responder.call("listen")
    responder.start("run")
    callers = {
        "rbnb": spawn(Caller, address),
        bare_grpc.NAME: spawn(bare_grpc.Caller, serve(bare_grpc)),
        "bare gRPC on an open stream": spawn(bare_grpc.StreamCaller, serve(bare_grpc)),
        "NATS request-reply": spawn(NatsService, port),
    }
    contenders = {name: partial(each.call, "echoes", ECHOES) for name, each in callers.items()}
    runs = alternate(benchmark, contenders, 5)
    for percent in (50, 99):
        for rival in list(runs)[1:]:
            figures = {
                name: np.percentile(runs[name], percent, axis=1).tolist()
                for name in ("rbnb", rival)
            }
            target = ("at most", 3) if (percent, rival) == (50, bare_grpc.NAME) else None
            report(f"An echo call of 64 bytes, p{percent}", "ms", figures, target)


def test_four_workers(benchmark, spawn, bus, report):
    def with_workers(size):
        address = bus().address
        for _ in range(size):
            spawn(Service, address, "wait")
        return partial(spawn(Caller, address).call, "waits", 100 * size)

    runs = alternate(benchmark, {"rbnb": with_workers(4), "one worker": with_workers(1)}, 5)
    report("Four workers that wait 20 ms in each call", "calls/s", runs, ("at least", 3.5))


@pytest.mark.parametrize("name", ["filter", "resample/rate=8000", "spectrum"])
def test_built_in(benchmark, spawn, bus, report, name):
    server, minute = bus(), np.random.default_rng(0).normal(0, 999, 60 * RATE).astype("int16")
    worker = psutil.Process(spawn(Service, server.address, name.partition("/")[0]).process.pid)
    with rbnb.Source("lab", server.address) as source:
        for _ in range(MINUTES):
            source.flush({"mic": minute}, rate=RATE)
    sizes = []

    def run():
        began = time.perf_counter()
        for _ in sink.request_chunks(f"{name}/lab/mic", last=math.inf):
            sizes.append(worker.memory_info().rss / 1e6)
        return MINUTES * len(minute) / 1e6 / (time.perf_counter() - began)

    with rbnb.Sink(server.address) as sink:
        runs = alternate(benchmark, {"rbnb": run}, 3)
    report(f"`{name}` over {MINUTES} minutes at 48 kHz", "million samples/s", runs)
    report(f"`{name}`, its worker's peak", "MB", [max(sizes)])
