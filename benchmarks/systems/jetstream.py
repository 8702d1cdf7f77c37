"""NATS JetStream, through nats-py: plain publishes with one acknowledged for each batch.

The reader asks for batches ahead and takes them by callback, since `fetch` is much slower.
"""

import asyncio
from contextlib import contextmanager
from itertools import islice, starmap

import nats
import numpy as np
from nats.js.api import AckPolicy, StorageType

from benchmarks import frames
from benchmarks.flush_forms import FORMS
from benchmarks.frames import SIGNAL, SMALL
from benchmarks.systems.peer_server import running

NAME = "NATS"
DURABILITY = "file storage, synced every two minutes"

_BYTES = np.ndarray.tobytes


@contextmanager
def serve(folder):
    options = ["--jetstream", "--store_dir", folder, "--addr", "127.0.0.1"]
    with running("nats-server", lambda port: ["--port", port, *options]) as port:
        yield port


class _Client:
    def __init__(self, port):
        self._url = f"nats://127.0.0.1:{port}"

    async def open(self):
        # The event loop does not run between measurements, so pings would time out.
        self._nats = await nats.connect(self._url, ping_interval=3600)
        self._stream = self._nats.jetstream(timeout=60)
        await self._stream.add_stream(name="bench", subjects=["b"], storage=StorageType.FILE)


class Writer(_Client):
    async def small(self, first, count):
        await self._publish(map(_BYTES, frames.numbered(SMALL, first, count)), count, 2000)

    async def form(self, name, first, count):
        form = FORMS[name]
        await self._publish(starmap(form.to_bytes, form.frames(first, count)), count, 2000)

    async def bulk(self, first, count):
        await self._publish(map(_BYTES, frames.numbered(SIGNAL, first, count)), count, 32)

    async def paced(self, count, rate):
        await self._publish(map(_BYTES, frames.stamped(count, rate)), count, 1)

    async def _publish(self, payloads, count, batch):
        for number, payload in enumerate(payloads, 1):
            if number % batch and number < count:
                await self._nats.publish("b", payload)
            else:
                await self._stream.publish("b", payload)


class ReplicatedWriter:
    """JetStream at its best with three replicas: messages of 512 KiB, with 16 under way."""

    def __init__(self, port):
        self._url = f"nats://127.0.0.1:{port}"

    async def open(self):
        self._nats = await nats.connect(self._url, ping_interval=3600)
        self._stream = self._nats.jetstream(timeout=60, publish_async_max_pending=16)
        await self._stream.add_stream(name="raw", subjects=["raw"], num_replicas=3)

    async def bulk(self, first, count):
        arrays, acks = frames.numbered(SIGNAL, first, count), []
        while message := b"".join(array.tobytes() for array in islice(arrays, 8)):
            acks.append(await self._stream.publish_async("raw", message))
        assert len({ack.seq for ack in await asyncio.gather(*acks)}) == count // 8


class Reader(_Client):
    async def open(self):
        await super().open()
        await self._stream.add_consumer("bench", durable_name="reader", ack_policy=AckPolicy.NONE)
        self._inbox = self._nats.new_inbox()
        self._payloads, self._arrived = [], asyncio.Event()
        await self._nats.subscribe(self._inbox, cb=self._take)

    async def small(self, first, count):
        async for payloads in self._batches(count, 5000):
            first += frames.check_payloads(payloads, SMALL, first)

    async def bulk(self, first, count):
        async for payloads in self._batches(count, 32):
            first += frames.check_payloads(payloads, SIGNAL, first)

    async def one_by_one(self, first, count):
        async for payloads in self._batches(count, 5000):
            for payload in payloads:
                frames.check_one(np.frombuffer(payload), first)
                first += 1

    async def ages(self, count):
        ages = []
        async for payloads in self._batches(count, 5000):
            for payload in payloads:
                ages.append(frames.age(np.frombuffer(payload), len(ages)))
        return ages

    async def _take(self, message):
        self._payloads.append(message.data)
        self._arrived.set()

    async def _batches(self, count, batch):
        asked = seen = 0
        while seen < count:
            while asked < count and asked - seen <= batch:
                more = min(batch, count - asked)
                subject = "$JS.API.CONSUMER.MSG.NEXT.bench.reader"
                await self._nats.publish(subject, b"%d" % more, reply=self._inbox)
                asked += more
            await self._arrived.wait()
            self._arrived.clear()
            payloads, self._payloads = self._payloads, []
            seen += len(payloads)
            yield payloads
