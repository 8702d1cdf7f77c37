"""gRPC from Python with nothing on top: bytes that are neither parsed, stored nor acknowledged."""

import asyncio
import queue
from contextlib import contextmanager

import grpc
import numpy as np

from benchmarks import frames
from benchmarks.frames import BULK_BYTES, SIGNAL
from benchmarks.worker import Worker

NAME = "bare gRPC"
DURABILITY = "stores nothing"

_PER_MESSAGE = (1 << 20) // BULK_BYTES


class _Relay:
    async def open(self):
        self._waiting = asyncio.Queue(10_000)
        self._server = grpc.aio.server()
        methods = {
            "Push": grpc.stream_unary_rpc_method_handler(self._push),
            "Pull": grpc.unary_stream_rpc_method_handler(self._pull),
            "Echo": grpc.unary_unary_rpc_method_handler(self._echo),
            "Echoes": grpc.stream_stream_rpc_method_handler(self._echoes),
            "Replay": grpc.unary_stream_rpc_method_handler(self._replay),
        }
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("R", methods)])
        self._port = self._server.add_insecure_port("127.0.0.1:0")
        await self._server.start()

    def port(self):
        return self._port

    async def run(self):
        await self._server.wait_for_termination()

    async def _push(self, messages, context):
        async for message in messages:
            await self._waiting.put(message)
        return b""

    async def _pull(self, request, context):
        await context.write(b"")
        while True:
            await context.write(await self._waiting.get())

    async def _echo(self, request, context):
        return request

    async def _echoes(self, messages, context):
        async for message in messages:
            await context.write(message)

    async def _replay(self, count, context):
        message = b"".join(map(bytes, frames.numbered(SIGNAL, 0, _PER_MESSAGE)))
        for _ in range(int(count) // _PER_MESSAGE):
            await context.write(message)


@contextmanager
def serve(folder):
    with Worker(_Relay) as relay:
        port = relay.call("port")
        relay.start("run")
        yield port


def _connect(port):
    return grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])


class Writer:
    def __init__(self, port):
        self._channel, self._outbox = _connect(port), queue.SimpleQueue()
        self._call = self._channel.stream_unary("/R/Push").future(iter(self._outbox.get, None))

    def paced(self, count, rate):
        for frame in frames.stamped(count, rate):
            self._outbox.put(frame.tobytes())


class Reader:
    def __init__(self, port):
        self._channel = _connect(port)
        self._messages = self._channel.unary_stream("/R/Pull")(b"")
        next(self._messages)

    def ages(self, count):
        return [frames.age(np.frombuffer(next(self._messages)), each) for each in range(count)]

    def replay(self, count):
        messages = self._channel.unary_stream("/R/Replay")(b"%d" % count)
        assert sum(frames.check(np.frombuffer(each, "f4"), SIGNAL, 0) for each in messages) == count


class Caller:
    """Makes echo calls. The server answers itself: one round trip, where the bus takes two."""

    def __init__(self, port):
        self._channel = _connect(port)
        self._echo = self._channel.unary_unary("/R/Echo")

    def echoes(self, count):
        return [frames.round_trip(self._echo) for _ in range(count)]


class StreamCaller(Caller):
    """Makes echo calls on one open stream, so no gRPC call is set up for each message."""

    def __init__(self, port):
        self._channel, self._outbox = _connect(port), queue.SimpleQueue()
        self._replies = self._channel.stream_stream("/R/Echoes")(iter(self._outbox.get, None))

    def _echo(self, message):
        self._outbox.put(message)
        return next(self._replies)
