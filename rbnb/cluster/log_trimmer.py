"""Purges the start of a ring's log as the ring drops its frames.

A checkpoint is an entry that gives the ring's state, without its frames, at an earlier position.
It does not change the ring, so any server may write one. Once the ring has dropped all frames that
it held at that position, the log is purged up to there. A replica that needs the purged entries
starts from the checkpoint instead.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from rbnb.cluster.entries import LogEntry
from rbnb.cluster.jetstream import Spawn
from rbnb.cluster.log import Purged, StreamLog, new_tag
from rbnb.model.errors import Damaged, Error, NotFound
from rbnb.store import Change, Clear, LocalStore, Resize, Ring, checkpoint_of
from rbnb.system.thread_pool import ThreadPool

CHECKPOINT = "base"  # the `kind` of such an entry
MIN_BYTES = 1 << 20  # the least that a log grows between two regular checkpoints
PERIOD_SECONDS = 1.0
_MESSAGE_OVERHEAD = 64  # about the bytes that JetStream adds to a message


def checkpoint_interval_bytes(log_bytes: int, checkpoint_bytes: int) -> int:
    """Return by how many bytes a log may grow between two checkpoints.

    The log then holds at most about an eighth more entries than its ring needs, and checkpoints add
    at most another eighth.
    """
    return max(MIN_BYTES, log_bytes // 8, 8 * checkpoint_bytes)


def checkpoint_annotations(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a replica's annotations that a checkpoint passes on."""
    return {name: fields[name] for name in ("place", "renames", "altered") if name in fields}


async def first_checkpoint(log: StreamLog, after: int) -> LogEntry:
    """Return the checkpoint at which a purged log begins, for a replica at the position `after`."""
    first = position = (await log.info())["state"]["first_seq"]
    if first <= after + 1:
        raise Purged(f"message {after + 1} is missing from the stream {log.stream}")
    while found := await log.find(CHECKPOINT, position):
        if (entry := LogEntry.decode(found[1])).head["place"] == first - 1:
            return entry
        position = found[0] + 1
    if (await log.info())["state"]["first_seq"] != first:
        raise Purged(f"the stream {log.stream} is purged faster than it is read")
    raise Damaged(f"the stream {log.stream} has lost its start: only rbnb may purge or limit it")


class _Checkpoint(NamedTuple):
    at: int  # the position of its own entry
    position: int  # the position whose state it gives
    end: int  # the ring's end there


@dataclass
class LogTrimmer:
    """Writes checkpoints and purges one log, on the server that writes to it.

    Errors are ignored, since the next trim makes up for a failed one.
    """

    name: str
    ring_id: str
    log: StreamLog
    local: LocalStore
    reader: ThreadPool  # in which checkpoints are made, since that reads the archive
    spawn: Spawn

    def __post_init__(self) -> None:
        self._grown = 0  # the bytes that were logged since the last checkpoint
        self._due_at = MIN_BYTES  # the growth at which the next one is due
        self._searched = 0  # no checkpoint up to this position is of further use
        self._next: _Checkpoint | None = None  # the first checkpoint after `_searched`
        self._has_no_more = False  # True once a search has found no later checkpoint
        self._task: asyncio.Task[None] | None = None
        self._needs_trim = False  # True if the log has grown since it was last trimmed
        self._has_written_none = True  # until it has written a checkpoint

    def note(self, change: Change, nbytes: int) -> None:
        """Count a change that this server has logged, and trim the log soon."""
        self._grown += nbytes + _MESSAGE_OVERHEAD
        if isinstance(change, Clear | Resize):  # these may free much of the log
            self._due_at = 0
        self._needs_trim = True
        if self._task is None or self._task.done():
            self._task = self.spawn(self._run())

    async def _run(self) -> None:
        while self._needs_trim:
            await asyncio.sleep(PERIOD_SECONDS)
            self._needs_trim, ring = False, self.local.rings.get(self.name)
            if ring and ring.id == self.ring_id:
                with suppress(Error):
                    await self._trim(ring)

    async def _trim(self, ring: Ring) -> None:
        """Write a checkpoint if one is due, and purge what the ring no longer needs."""
        # Write the first one as soon as the ring has dropped frames. Otherwise a server that
        # restarts often might never write any.
        if self._grown >= self._due_at or (self._has_written_none and ring.first):
            self._grown, self._due_at, self._has_written_none = 0, MIN_BYTES, False
            data = await asyncio.wrap_future(self.reader.submit(self._encoded_checkpoint))
            self._has_no_more = False
            await self.log.append(new_tag(), data, CHECKPOINT)
            held = (await self.log.info())["state"]["bytes"]
            # `_due_at` stays 0 if `note` has set it to 0 meanwhile, as it does for a clear.
            self._due_at = self._due_at and checkpoint_interval_bytes(held, len(data))
        position = 0
        while (found := await self._next_checkpoint()) and found.end <= ring.first:
            position, self._searched, self._next = max(position, found.position), found.at, None
        if position:
            await self.log.purge(position)

    def _encoded_checkpoint(self) -> bytes:
        with self.local.snapshot() as snapshot:
            ring = snapshot.rings.existing(self.name)
            if ring.id != self.ring_id:
                raise NotFound(f"ring {self.name!r} was deleted or renamed")
            state = checkpoint_of(snapshot.view(ring.name))
        head = {"kind": CHECKPOINT, **state, **checkpoint_annotations(ring.annotations)}
        return LogEntry(head, None, [*ring.catalog.channels.items()]).encode()

    async def _next_checkpoint(self) -> _Checkpoint | None:
        if self._next is None and not self._has_no_more:
            if found := await self.log.find(CHECKPOINT, self._searched + 1):
                head = LogEntry.decode(found[1]).head
                self._next = _Checkpoint(found[0], head["place"], head["end"])
            self._has_no_more = not found
        return self._next
