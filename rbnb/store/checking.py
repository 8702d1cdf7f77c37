"""`rbnb archive check`: reads a whole archive against its checksums, even while a server runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import lmdb

from rbnb.model.errors import Damaged
from rbnb.store.archive import keys
from rbnb.store.archive.block_reader import ArchiveBlocks, ArchiveKeyValues, scan
from rbnb.store.archive.environment import begin_read_only, open_read_only
from rbnb.store.archive.ring_records import SavedRing, read_saved_ring, ring_numbers
from rbnb.store.archive.time_index import entry_key
from rbnb.store.damage import ChecksumError, DamagedFrames
from rbnb.store.encoding import doubled
from rbnb.store.layers.late_index import START, LateIndex
from rbnb.store.layers.sorted_copy import CopyReader
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import StoredBlock
from rbnb.store.summary.tree import TIERS, SummaryTree

# How much is read in one transaction, since the server's file grows while one is open.
STEP_BYTES = 64 << 20

# Names a record that belongs to no ring, given its key, or returns "" if it does not know it.
DescribeRecord: TypeAlias = Callable[[bytes], str]


@dataclass(slots=True)
class CheckReport:
    """What a check has found."""

    rings: int = 0
    frames: int = 0  # that are undamaged
    nbytes: int = 0  # of the blocks that were read
    problems: list[str] = field(default_factory=list)


def check_archive(
    folder: Path,
    progress: Callable[[int], object] = lambda nbytes: None,
    describe: DescribeRecord = lambda key: "",
) -> CheckReport:
    """Check every record. `progress` is called with the bytes of each step."""
    report = CheckReport()
    with open_read_only(folder) as environment:
        try:
            with begin_read_only(environment) as transaction:
                numbers = ring_numbers(transaction)
            for number in numbers:
                ring = _RingCheck(number, report)
                while not ring.done:
                    before = report.nbytes
                    with begin_read_only(environment) as transaction:
                        ring.step(transaction)
                    progress(report.nbytes - before)
            with begin_read_only(environment) as transaction:
                _check_records(transaction, describe, report)
        except lmdb.Error as error:
            report.problems.append(f"the structure of the archive is damaged: {error}")
    return report


def _check_records(
    transaction: lmdb.Transaction, describe: DescribeRecord, report: CheckReport
) -> None:
    """Check the records that belong to no ring, such as jobs."""
    for prefix in keys.RECORD_PREFIXES:
        for key in (bytes(key) for key, _ in scan(transaction, prefix)):
            _check_doubled(transaction, key, describe(key) or f"the record {key!r}", report)


def _check_doubled(
    transaction: lmdb.Transaction, key: bytes, what: str, report: CheckReport
) -> None:
    """Check a record that is stored twice, and report it as `what` if either half is damaged."""
    value = transaction.get(key) or b""
    try:
        doubled.payload_of(key, value)
    except ChecksumError:
        report.problems.append(f"{what} is damaged")
    else:
        if not doubled.agree(value):
            report.problems.append(f"{what} has one damaged copy, and one sound")


class _RingCheck:
    """Checks one ring in steps, each in a transaction of its own.

    The ring may change between steps. Frames that were added after the first step are not checked.
    """

    def __init__(self, number: int, report: CheckReport) -> None:
        self.done = False
        self._number = number
        self._report = report
        self._original: Ring | None = None  # the ring as the first step found it
        self._frame = 0  # the next one to check
        # The channels whose late layers are yet to be checked, and where to go on in the last.
        self._late: list[str] = []
        self._position = 0, START

    def step(self, transaction: lmdb.Transaction) -> None:
        """Check about `STEP_BYTES` of further blocks, and set `done` if none are left."""
        self.done, report = True, self._report
        if not (saved_ring := self._saved_ring(transaction)):
            return
        ring, limit = saved_ring.ring, report.nbytes + STEP_BYTES
        end = (self._original or ring).end
        blocks = ArchiveBlocks(transaction, ring)
        self._frame = max(self._frame, ring.floor)
        first = blocks.start_of(self._frame)
        while self._frame < end and self.done:
            try:
                stored = next(blocks.stored(first, ring.end))
            except DamagedFrames as damage:
                first = damage.end
                if damage.end > self._frame:
                    report.problems.append(str(damage))
            else:
                first = stored.end
                report.frames += max(min(stored.end, end) - max(self._frame, ring.first), 0)
                report.nbytes += stored.nbytes
                if stored.first < saved_ring.tail_first:
                    self._check_entries(transaction, ring, stored)
                    self._check_summaries(transaction, ring, stored.first)
            self.done = first <= self._frame or report.nbytes < limit
            self._frame = max(self._frame, first)
        while self._late and self.done:
            self.done = self._check_late(transaction, ring, self._late[-1], limit)
            if self.done:
                self._late, self._position = self._late[:-1], (0, START)

    def _check_late(self, transaction: lmdb.Transaction, ring: Ring, name: str, limit: int) -> bool:
        """Check a channel's late layers until `limit` bytes are read. Return whether it is done."""
        if (number := ring.catalog.numbers.get(name)) is None:
            return True  # renamed or dropped meanwhile
        index = LateIndex(ArchiveKeyValues(transaction), ring.number, number, f"{ring.name}/{name}")
        try:
            layer, key = self._position
            for each in (each for each in index.layers() if each >= layer):
                for entry in index.forward(each, key if each == layer else START):
                    if self._report.nbytes >= limit:
                        self._position = each, entry.first
                        return False
                    if entry.copy_bytes:
                        CopyReader(copy := index.copy_key(entry), index.get(copy)).verify()
                        self._report.nbytes += entry.copy_bytes
        except (ChecksumError, Damaged):
            self._report.problems.append(str(index.damaged()))
        return True

    def _saved_ring(self, transaction: lmdb.Transaction) -> SavedRing | None:
        """Read the ring's description. Return None if it is damaged, deleted or replaced.

        The first call also counts the ring, and checks both halves of its records.
        """
        number = self._number
        if not transaction.get(keys.head(number)) and number not in ring_numbers(transaction):
            return None  # deleted meanwhile
        try:
            saved_ring = read_saved_ring(transaction, number)
        except Damaged as damage:
            self._report.problems.append(str(damage))
            return None
        ring = saved_ring.ring
        if self._original is None:
            self._original, self._late = ring, [*ring.catalog.late]
            self._report.rings += 1
            channels = (keys.channel(number, place) for place in ring.catalog.numbers.values())
            spans = (keys.span(number, span.number) for span in ring.hidden.spans)
            log = [keys.corrections(number)] if ring.corrections else []
            for key in (keys.head(number), keys.extents(number), *channels, *spans, *log):
                what = f"ring {ring.name!r}: its description"
                _check_doubled(transaction, key, what, self._report)
        return saved_ring if ring.id == self._original.id else None

    def _check_entries(
        self, transaction: lmdb.Transaction, ring: Ring, stored: StoredBlock
    ) -> None:
        frames = f"frames {stored.first} to {stored.end - 1}"
        for track in stored.header.tracks:
            for name in track.names:
                if key := entry_key(ring, name, track.last_time, stored.end):
                    channel = ring.catalog.name_of(name)
                    what = f"ring {ring.name!r}: the index of channel {channel!r} for {frames}"
                    _check_doubled(transaction, key, what, self._report)

    def _check_summaries(self, transaction: lmdb.Transaction, ring: Ring, first: int) -> None:
        tree, below = SummaryTree(ArchiveKeyValues(transaction), ring.number), TIERS
        while (node := tree.node_from(first, below)) and node.first == first:
            below = node.tier
            try:
                list(tree.read(node).groups())
            except ChecksumError:
                self._report.problems.append(
                    f"ring {ring.name!r}: a summary from frame {first} is damaged, which only"
                    " slows overviews; `rbnb archive rebuild` mends it"
                )
