"""`Directory`: which rings a cluster has, as recorded in a log of its own.

The log's first entry gives the cluster's id. If two servers create the same name, the first entry
counts, and the other server deletes the stream that it had made. So no stream is ever made by two
servers, or made again.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from time import monotonic
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from rbnb.cluster import ID_PREFIX
from rbnb.cluster.jetstream import ANSWER_SECONDS, NO_STREAM, JetStream, JetStreamError
from rbnb.cluster.log import StreamLog, new_tag
from rbnb.model.errors import Damaged, Error, InvalidArgument, Unreachable
from rbnb.store import new_ring_id, new_server_id

_KEY = "rings"
_NAMES_PER_PAGE = 1024


class Directory:
    """This server's list of the cluster's rings, built by applying the directory's log.

    `on_change` is called with the name of each ring that is created or deleted.
    """

    def __init__(self, nats: JetStream) -> None:
        self.cluster_id = ""
        self.ids: dict[str, str] = {}  # of the rings, by name
        self.deleted: dict[str, int] = {}  # by id, the last known end of each deleted ring
        self.on_change: Callable[[str], object] = lambda name: None
        self.damage = ""  # why the log cannot be followed, if it is damaged
        self.heard = monotonic()  # when the log was last read, which shows that NATS has a quorum
        self._nats = nats
        self._log = StreamLog(nats, _KEY, "the list of rings")
        self._position = self._tag = 0  # of the last entry that was applied
        self._reading = asyncio.Lock()
        self._creating = WeakValueDictionary[str, asyncio.Lock]()
        # By name, the id of a stream that may exist but is not in the log yet. A retry reuses it.
        self._unlisted: dict[str, str] = {}

    @property
    def absent_nodes(self) -> list[str]:
        return self._log.absent

    async def open(self) -> None:
        """Read the log, and create it if the cluster is new."""
        nats = self._nats
        replicas = (await nats.retrying(self._info))["config"]["num_replicas"]
        if replicas != nats.replicas:
            raise InvalidArgument(
                f"the cluster {nats.name!r} keeps {replicas} replicas, not {nats.replicas}:"
                f" give --replicas {replicas}"
            )
        await self.refresh()
        if not self.cluster_id:
            await self._add(cluster=ID_PREFIX + new_server_id())

    async def refresh(self) -> None:
        try:
            await self._nats.retrying(partial(self._apply_up_to, None))
        except JetStreamError as refusal:
            raise self._explained(refusal) from None

    async def follow(self) -> NoReturn:
        await self._delete_leftover_streams()
        await self._log.follow(self._apply_up_to, self._note_damage)

    async def create(self, name: str) -> None:
        """Give a name a ring id and a stream, unless it has them."""
        async with self._creating.setdefault(name, asyncio.Lock()):
            if name in self.ids:
                return
            if self._unlisted.get(name) in self.deleted:
                del self._unlisted[name]
            ring_id = self._unlisted.setdefault(name, new_ring_id())
            log = StreamLog(self._nats, ring_id)
            await self._nats.retrying(partial(log.create, f"rbnb's ring {name}"))
            await self._add(create=name, id=ring_id)
            del self._unlisted[name]
            if self.ids.get(name) != ring_id:
                await self._delete_stream(ring_id)

    async def delete(self, name: str, ring_id: str, end: int) -> None:
        await self._add(delete=name, id=ring_id, end=end)
        await self._delete_stream(ring_id)

    def _note_damage(self, error: Error | None) -> None:
        explained = error and self._explained(error)
        self.damage = str(explained) if isinstance(explained, Damaged) else ""

    def _explained(self, error: Error) -> Error:
        """Turn JetStream's "no such stream" into `Damaged`. Return other errors as they are."""
        is_gone = isinstance(error, JetStreamError) and error.code == NO_STREAM
        return self._log.cut_short() if is_gone else error

    async def _info(self) -> Any:
        """Return JetStream's report on the log's stream. Create the stream if it is missing."""
        try:
            return await self._log.info()
        except JetStreamError as refusal:
            if refusal.code != NO_STREAM:
                raise
        await self._log.create("the names of rbnb's rings")
        return await self._log.info()

    async def _add(self, **entry: object) -> None:
        """Append an entry and apply it. It is safe to retry, since a second one changes nothing."""

        async def attempt() -> None:
            data, before = json.dumps(entry).encode(), self._position
            (position,) = await self._log.append(new_tag(), data, seconds=ANSWER_SECONDS)
            if position <= before:
                raise self._log.cut_short()
            await self._apply_up_to(position)

        await self._nats.retrying(attempt)

    async def _apply_up_to(self, end: int | None) -> None:
        """Apply the log up to the position `end` or, with None, up to its present end."""
        end = end or await self._log.end_from(self._position, self._tag)
        async with self._reading:
            if self._position < end:
                await self._log.check(self._position, self._tag)
            async with aclosing(self._log.read(self._position + 1, end)) as parts:
                async for part in parts:
                    self._apply(json.loads(part.data))
                    self._position, self._tag = self._position + 1, part.tag
        self.heard = monotonic()

    def _apply(self, entry: dict[str, Any]) -> None:
        """Apply one entry: the cluster's id, or a ring's creation or deletion."""
        if "cluster" in entry:
            self.cluster_id = self.cluster_id or entry["cluster"]
        elif name := entry.get("create"):
            if name in self.ids and self.ids[name] != entry["id"]:
                self.deleted.setdefault(entry["id"], 0)
            elif name not in self.ids and entry["id"] not in self.deleted:
                self.ids[name] = entry["id"]
                self.on_change(name)
        elif self.ids.get(name := entry["delete"]) == entry["id"]:
            self.deleted[self.ids.pop(name)] = entry["end"]
            self.on_change(name)

    async def _delete_stream(self, ring_id: str) -> None:
        with suppress(Unreachable):  # then the next server to start does it
            await StreamLog(self._nats, ring_id).delete()

    async def _delete_leftover_streams(self) -> None:
        """Delete the streams of deleted rings.

        A stream is left over if a server dies between logging a deletion and deleting the stream.
        """
        names: list[str] = []
        with suppress(Error):
            while page := (await self._nats.api("STREAM.NAMES", offset=len(names)))["streams"]:
                names += page
                if len(page) < _NAMES_PER_PAGE:
                    break
        keys = {name.removeprefix(f"{self._nats.name}-") for name in names}
        for ring_id in keys & self.deleted.keys():
            await self._delete_stream(ring_id)
