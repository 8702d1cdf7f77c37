"""`Store`: what the rest of the server may ask of its storage."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol, TypeAlias

from rbnb.model.block import Block
from rbnb.store.archive.disk_space import DiskUsage
from rbnb.store.changes.change import Change
from rbnb.store.late.policy import LatePolicy
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.table import RingTable
from rbnb.store.snapshot import Snapshot

# Called after a commit, with all rings and the names of those that the commit may have changed.
CommitListener: TypeAlias = Callable[[RingTable, set[str]], None]


class StoreStatus(NamedTuple):
    """What `rbnb status` and `_metrics` show of a store."""

    disk: DiskUsage
    default_max_bytes: int  # what a ring with no size would get now
    memory_bytes: int  # the budget for all caches
    refused: Mapping[str, str]  # for each ring whose frames find no room, the reason
    problems: list[str]


class Store(Protocol):
    """Holds a server's rings. Write with `submit`, and read from `rings` or a `snapshot`.

    `LocalStore` keeps them in a data folder. A cluster's store wraps one of those.
    """

    @property
    def id(self) -> str:
        """Identifies the store's data, so that a mirror can recognise its origin again."""

    @property
    def rings(self) -> RingTable:
        """All rings as of the last commit. The table never changes, so any thread may keep it."""

    @property
    def writer_seconds(self) -> float:
        """The CPU time that the writer thread has used so far."""

    def submit(self, change: Change) -> Future[Ring | None]:
        """Queue a change. Changes to a ring are applied in the order of these calls.

        The future gives the changed ring once the change is durable, or raises the error that
        refused it. A queued change happens even if nobody waits for it.
        """

    def append_now(
        self, name: str, block: Block, expected: bytes, writer: bytes, policy: LatePolicy
    ) -> bool:
        """Try an `Append` in the caller's thread, which saves two thread switches.

        If this returns False, nothing has changed, and the caller must submit the append.
        """
        return False

    def snapshot(self) -> AbstractContextManager[Snapshot]:
        """Open a consistent view of all rings.

        Close it soon: while it is open, the archive cannot reuse freed pages.
        """

    def set_listener(self, listener: CommitListener) -> None:
        """Have `listener` called after each commit, in the thread that has made it."""

    def status(self) -> StoreStatus: ...

    async def refresh(self, matches: Callable[[str], bool]) -> None:
        """Bring the matching rings up to date, if other servers can change them too."""
        return None

    def following(self, matches: Callable[[str], bool]) -> AbstractContextManager[None]:
        """Keep the matching rings up to date while this context is open."""
        return nullcontext()
