"""`Directory`: which rings a cluster has, as recorded in a log of its own.

The log's first entry gives the cluster's id. If two servers create the same name, the first entry
counts, and the other server deletes the stream that it had made. So no stream is ever made by two
servers, or made again. A ring that is renamed keeps its id, and so its stream.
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
from rbnb.model.names import not_found
from rbnb.store import new_ring_id, new_server_id

_KEY = "rings"
_NAMES_PER_PAGE = 1024


class Directory:
    """This server's list of the cluster's rings, built by applying the directory's log.

    `on_change` is called with the name of each ring that is created or deleted. `on_renamed` is
    called with a ring's old name, its new name, and its last known end.
    """

    def __init__(self, nats: JetStream) -> None:
        self.cluster_id = ""
        self.ids: dict[str, str] = {}  # of the rings, by name
        self.deleted: dict[str, int] = {}  # by id, the last known end of each deleted ring
        self.former_names: dict[str, tuple[str, ...]] = {}  # by id, of each ring that was renamed
        self.on_change: Callable[[str], object] = lambda name: None
        self.on_renamed: Callable[[str, str, int], object] = lambda name, new_name, end: None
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
            if self._has_left(self._unlisted.get(name, "")):
                del self._unlisted[name]
            ring_id = self._unlisted.setdefault(name, new_ring_id())
            log = StreamLog(self._nats, ring_id)
            await self._nats.retrying(partial(log.create, f"rbnb's ring {name}"))
            await self._add(create=name, id=ring_id)
            del self._unlisted[name]
            if ring_id in self.deleted:
                await self._delete_stream(ring_id)

    async def delete(self, name: str, ring_id: str, end: int) -> None:
        await self._add(delete=name, id=ring_id, end=end)
        if ring_id not in self.deleted:  # it was renamed meanwhile
            raise not_found("source", name, ())
        await self._delete_stream(ring_id)

    async def rename(self, name: str, new_name: str, end: int) -> tuple[str, int]:
        """Give a ring a name that is free. Return its id, and how often it has been renamed."""
        if not (ring_id := self.ids.get(name)):
            raise not_found("source", name, ())
        before, later = len(self.former_names.get(ring_id, ())), list[str]()
        if new_name not in self.ids:
            await self._add(rename=name, to=new_name, id=ring_id, renames=before, end=end)
            # The ring's names since then. It may have been renamed again already.
            later += self.former_names.get(ring_id, ())[before:]
            later += (each for each, its_id in self.ids.items() if its_id == ring_id)
        if later[1:2] == [new_name]:
            return ring_id, before + 1
        if self.ids.get(name) != ring_id:
            raise not_found("source", name, ())
        raise InvalidArgument(f"source {new_name!r} exists already")

    def _has_left(self, ring_id: str) -> bool:
        """Return whether a ring has been deleted or renamed, so that it cannot be created again."""
        return ring_id in self.deleted or ring_id in self.former_names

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
        """Apply one entry: the cluster's id, or a ring's creation, renaming or deletion."""
        if "cluster" in entry:
            self.cluster_id = self.cluster_id or entry["cluster"]
        elif name := entry.get("create"):
            if self._has_left(entry["id"]) or self.ids.get(name) == entry["id"]:
                return
            if name in self.ids:
                self.deleted[entry["id"]] = 0
            else:
                self.ids[name] = entry["id"]
                self.on_change(name)
        elif name := entry.get("rename"):
            ring_id, new_name = entry["id"], entry["to"]
            former_names = self.former_names.get(ring_id, ())
            # The count keeps out an entry that is sent twice, if the ring has its name back.
            is_current = self.ids.get(name) == ring_id and len(former_names) == entry["renames"]
            if is_current and new_name not in self.ids:
                self.former_names[ring_id] = (*former_names, name)
                self.ids[new_name] = self.ids.pop(name)
                self.on_renamed(name, new_name, entry["end"])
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
