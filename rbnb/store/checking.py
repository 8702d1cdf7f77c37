"""Reading a whole archive against its checksums, also while a server writes it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import lmdb

from rbnb.model.errors import Damaged
from rbnb.store.archive import doubled, keys
from rbnb.store.archive.block_reader import ArchiveRecords, ArchiveShelf, scan
from rbnb.store.archive.environment import begin_beside, open_beside
from rbnb.store.archive.ring_records import Description, read_description, ring_numbers
from rbnb.store.damage import ChecksumError, DamagedFrames
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import Stored
from rbnb.store.summary.tree import Tree

# How much is read in one transaction, since the server's file grows while one is open.
STEP_BYTES = 64 << 20

_QUEUE = {
    keys.JOBS: "job {job}",
    keys.LAST_JOB: "the id of the last job",
    keys.OUTPUTS: "the output of job {job}",
    keys.TRIGGERS: "the place of a trigger",
}


@dataclass(slots=True)
class Findings:
    rings: int = 0
    frames: int = 0  # that are sound
    nbytes: int = 0
    problems: list[str] = field(default_factory=list)


def check_archive(folder: Path, progress: Callable[[int], object] = lambda n: None) -> Findings:
    """`progress` is told of the bytes of each step."""
    findings = Findings()
    with open_beside(folder) as environment:
        try:
            with begin_beside(environment) as transaction:
                numbers = ring_numbers(transaction)
            for number in numbers:
                ring = _RingCheck(number, findings)
                while not ring.done:
                    before = findings.nbytes
                    with begin_beside(environment) as transaction:
                        ring.step(transaction)
                    progress(findings.nbytes - before)
            with begin_beside(environment) as transaction:
                _check_queue(transaction, findings)
        except lmdb.Error as error:
            findings.problems.append(f"the structure of the archive is damaged: {error}")
    return findings


def _check_queue(transaction: lmdb.Transaction, findings: Findings) -> None:
    for kind, what in _QUEUE.items():
        for key, _ in scan(transaction, kind):
            name = what.format(job=keys.job_id(key))
            _check_copies(transaction, bytes(key), name, findings)


def _check_copies(transaction: lmdb.Transaction, key: bytes, what: str, findings: Findings) -> None:
    value = transaction.get(key) or b""
    try:
        doubled.payload_of(key, value)
    except ChecksumError:
        findings.problems.append(f"{what} is damaged")
    else:
        if not doubled.agree(value):
            findings.problems.append(f"{what} has one damaged copy, and one sound")


class _RingCheck:
    """Up to the end that the ring had at the first step. Between steps, the ring may change."""

    def __init__(self, number: int, findings: Findings) -> None:
        self.done = False
        self._number = number
        self._findings = findings
        self._original: Ring | None = None
        self._frame = 0

    def step(self, transaction: lmdb.Transaction) -> None:
        self.done, findings = True, self._findings
        if not (description := self._description(transaction)):
            return
        ring, limit = description.ring, findings.nbytes + STEP_BYTES
        end = (self._original or ring).end
        shelf = ArchiveShelf(transaction, ring)
        self._frame = max(self._frame, ring.floor)
        first = shelf.start_of(self._frame)
        while self._frame < end and self.done:
            try:
                stored = next(shelf.stored(first, ring.end))
            except DamagedFrames as damage:
                first = damage.end
                if damage.end > self._frame:
                    findings.problems.append(str(damage))
            else:
                first = stored.end
                findings.frames += max(min(stored.end, end) - max(self._frame, ring.first), 0)
                findings.nbytes += stored.nbytes
                if stored.first < description.tail_first:
                    self._check_entries(transaction, ring, stored)
                    self._check_summaries(transaction, ring, stored.first)
            self.done = first <= self._frame or findings.nbytes < limit
            self._frame = max(self._frame, first)

    def _description(self, transaction: lmdb.Transaction) -> Description | None:
        number = self._number
        if not transaction.get(keys.head(number)) and number not in ring_numbers(transaction):
            return None  # deleted meanwhile
        try:
            description = read_description(transaction, number)
        except Damaged as damage:
            self._findings.problems.append(str(damage))
            return None
        ring = description.ring
        if self._original is None:
            self._original = ring
            self._findings.rings += 1
            channels = (keys.channel(number, place) for place in ring.catalog.numbers.values())
            for key in (keys.head(number), keys.extents(number), *channels):
                what = f"ring {ring.name!r}: its description"
                _check_copies(transaction, key, what, self._findings)
        return description if ring.id == self._original.id else None

    def _check_entries(self, transaction: lmdb.Transaction, ring: Ring, stored: Stored) -> None:
        frames = f"frames {stored.first} to {stored.end - 1}"
        for track in stored.outline.tracks:
            for name in track.names:
                key = keys.entry(
                    ring.number, ring.catalog.numbers[name], track.last_time, stored.end
                )
                what = f"ring {ring.name!r}: the index of channel {name!r} for {frames}"
                _check_copies(transaction, key, what, self._findings)

    def _check_summaries(self, transaction: lmdb.Transaction, ring: Ring, first: int) -> None:
        tree, below = Tree(ArchiveRecords(transaction), ring.number), keys.TIERS
        while (node := tree.node_from(first, below)) and node.first == first:
            below = node.tier
            try:
                list(tree.read(node).groups())
            except ChecksumError:
                self._findings.problems.append(
                    f"ring {ring.name!r}: a summary from frame {first} is damaged, which only"
                    " slows overviews; `rbnb archive rebuild` mends it"
                )
