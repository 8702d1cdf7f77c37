"""Which rings a cluster has, from a log of their own.

Its first entry gives the cluster's id. Of two that create one name the first counts, and the other
server deletes the stream that it had made. So no stream is ever made by two, or made again.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from time import monotonic
from typing import NoReturn
from weakref import WeakValueDictionary

from rbnb.cluster.jetstream import ANSWER_SECONDS, NO_STREAM, JetStream, Refusal
from rbnb.cluster.log import Log, new_tag
from rbnb.model.errors import Error, InvalidArgument, Unreachable
from rbnb.store.identity import OF_CLUSTER, new_server_id
from rbnb.store.ring import new_ring_id

_KEY = "rings"
_NAMES_PER_PAGE = 1024


class Directory:
    def __init__(self, nats: JetStream) -> None:
        self.cluster_id = ""
        self.ids: dict[str, str] = {}  # of the rings, by name
        self.on_change: Callable[[str], object] = lambda name: None
        self.heard = monotonic()  # when JetStream last had a quorum for it
        self._nats = nats
        self._log = Log(nats, _KEY)
        self._place = 0
        self._deleted: set[str] = set()
        self._reading = asyncio.Lock()
        self._creating = WeakValueDictionary[str, asyncio.Lock]()
        self._unlisted: dict[str, str] = {}  # ids of streams that may have been made, by name

    async def open(self) -> None:
        nats = self._nats
        replicas = (await nats.patiently(self._info))["config"]["num_replicas"]
        if replicas != nats.replicas:
            raise InvalidArgument(
                f"the cluster {nats.name!r} keeps {replicas} replicas, not {nats.replicas}:"
                f" give --replicas {replicas}"
            )
        await self.refresh()
        if not self.cluster_id:
            await self._add(cluster=OF_CLUSTER + new_server_id())

    async def refresh(self) -> None:
        async def attempt() -> None:
            await self._reach(await self._log.end())

        await self._nats.patiently(attempt)

    async def follow(self) -> NoReturn:
        await self._sweep()
        await self._log.follow(self._reach, lambda error: None)

    async def create(self, name: str) -> None:
        async with self._creating.setdefault(name, asyncio.Lock()):
            if name in self.ids:
                return
            if self._unlisted.get(name) in self._deleted:
                del self._unlisted[name]
            ring_id = self._unlisted.setdefault(name, new_ring_id())
            log = Log(self._nats, ring_id)
            await self._nats.patiently(partial(log.create, f"rbnb's ring {name}"))
            await self._add(create=name, id=ring_id)
            del self._unlisted[name]
            if self.ids.get(name) != ring_id:
                await self._delete_stream(ring_id)

    async def delete(self, name: str, ring_id: str) -> None:
        await self._add(delete=name, id=ring_id)
        await self._delete_stream(ring_id)

    async def _info(self) -> dict[str, dict[str, int]]:
        try:
            return dict(await self._log.info())
        except Refusal as refusal:
            if refusal.code != NO_STREAM:
                raise
        await self._log.create("the names of rbnb's rings")
        return dict(await self._log.info())

    async def _add(self, **entry: str) -> None:
        """An entry changes nothing the second time, so it is safe to repeat."""

        async def attempt() -> None:
            data = json.dumps(entry).encode()
            await self._reach((await self._log.append(new_tag(), data, seconds=ANSWER_SECONDS))[-1])

        await self._nats.patiently(attempt)

    async def _reach(self, end: int) -> None:
        async with self._reading, aclosing(self._log.read(self._place + 1, end)) as parts:
            async for part in parts:
                self._apply(json.loads(part.data))
                self._place += 1
        self.heard = monotonic()

    def _apply(self, entry: dict[str, str]) -> None:
        if "cluster" in entry:
            self.cluster_id = self.cluster_id or entry["cluster"]
        elif name := entry.get("create"):
            if name in self.ids and self.ids[name] != entry["id"]:
                self._deleted.add(entry["id"])
            elif name not in self.ids and entry["id"] not in self._deleted:
                self.ids[name] = entry["id"]
                self.on_change(name)
        elif self.ids.get(name := entry["delete"]) == entry["id"]:
            self._deleted.add(self.ids.pop(name))
            self.on_change(name)

    async def _delete_stream(self, ring_id: str) -> None:
        with suppress(Unreachable):  # then the next server to start does it
            await Log(self._nats, ring_id).delete()

    async def _sweep(self) -> None:
        """Delete the streams that a server has left, by dying just after it had listed them so."""
        names: list[str] = []
        with suppress(Error):
            while page := (await self._nats.api("STREAM.NAMES", offset=len(names)))["streams"]:
                names += page
                if len(page) < _NAMES_PER_PAGE:
                    break
        for ring_id in self._deleted & {name.removeprefix(f"{self._nats.name}-") for name in names}:
            await self._delete_stream(ring_id)
