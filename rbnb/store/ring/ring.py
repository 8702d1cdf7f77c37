"""`Ring`: the frames that one source keeps. This is where frames are added, sealed and trimmed.

- A `Ring` is a value. Each change returns a new one and tells the archive what to write. So readers
  need no lock, and a commit that fails leaves nothing to undo.
- Frame numbers only grow, and `floor <= first <= end`. The ring holds exactly the frames from
  `first` up to `end`. A block is deleted only when all its frames have expired, so the oldest block
  starts at `floor`.
- Every block of an archived ring is on disk. The newest are in the cache too, and the tail always
  is.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from rbnb.model.block import Block
from rbnb.model.errors import Damaged
from rbnb.model.limits import UNLIMITED, Limits, format_size
from rbnb.model.timing import Timing
from rbnb.store.key_values import MemoryKeyValues, WritableKeyValues
from rbnb.store.ring.arrival_clock import ArrivalClock
from rbnb.store.ring.cache import Cache
from rbnb.store.ring.catalog import Catalog
from rbnb.store.ring.dropped import TimeRange, ranges_of
from rbnb.store.ring.hidden import HiddenSpans
from rbnb.store.ring.indexes import IndexWriter
from rbnb.store.ring.stored_block import (
    BlockHeader,
    StoredBlock,
    counted_bytes,
    summarize_block,
)
from rbnb.store.ring.stored_form import to_stored
from rbnb.store.summary.tree import SummaryTreeWriter
from rbnb.store.writer_state import Advance, Sequences, WriterState
from rbnb.system.clocks import ClockReading

# The tail (a ring's newest, small blocks) is merged into one sealed block at this size. The size is
# larger for a ring with many channels, since each channel of a sealed block costs an index entry.
SEAL_BYTES = 256 << 10
SEAL_BYTES_PER_CHANNEL = 8 << 10
MAX_SEAL_BYTES = 8 << 20
SUMMARY_PARTS = 16  # summaries take about a sixteenth of the raw size of their blocks
MAX_TAIL_BLOCKS = 32  # beyond this, some of the tail's blocks are merged without being sealed


class ArchiveWriter(WritableKeyValues, Protocol):
    """What a ring needs of the open commit. `Commit` provides it."""

    warnings: list[str]

    def put_block(self, ring: "Ring", stored: StoredBlock, *, sealed: bool) -> None: ...
    def delete_block(self, ring: "Ring", first: int) -> None: ...
    def delete_index(self, ring: "Ring", header: BlockHeader) -> None: ...
    def erase(self, ring: "Ring") -> None: ...
    def erase_channel(self, ring: "Ring", name: str) -> None: ...
    def erase_frames(self, ring: "Ring") -> None: ...
    def oldest_header(self, ring: "Ring") -> BlockHeader: ...
    def oldest_timing(self, ring: "Ring", column: str) -> Timing: ...
    def saved_bytes(self, ring: "Ring", first: int) -> int: ...
    def stored_from(self, ring: "Ring", first: int) -> Iterator[StoredBlock]: ...


def new_ring_id() -> str:
    return secrets.token_hex(8)


class Correction(NamedTuple):
    """An entry of a ring's log of corrections, from which its mirrors learn of them."""

    number: int
    kind: str  # "rename", "drop", "unhide" or "keep"
    subject: str  # the channel's former name, or the id of the span
    new_name: str = ""
    # A "keep" tells copies to keep their metadata for these times, since the ring's own need no
    # longer fit the samples that it has dropped there. With no subject, it concerns all channels.
    low: int = 0
    high: int = 0


class Ring(NamedTuple):
    """One source's frames, channels and limits, as of one commit."""

    name: str
    number: int  # its prefix in the archive's keys
    limits: Limits
    id: str
    floor: int = 0
    first: int = 0
    end: int = 0
    sample_bytes: int = 0  # of the samples from `first` up to `end`
    expired_bytes: int = 0  # of the samples from `floor` up to `first`
    sealed_time_bytes: int = 0  # what its sealed blocks take besides their samples
    received_bytes: int = 0  # of samples, since the server started
    has_wrapped: bool = False  # a limit has dropped frames since it was last resized or cleared
    clock: ArrivalClock = ArrivalClock()
    writer: bytes = b""  # an encoded `WriterState`, committed with the frames
    sequences: Sequences = ()  # of its other sessions, likewise
    catalog: Catalog = Catalog()
    cache: Cache = Cache(0)
    # Its summaries and its late layers, if it has no archive.
    records: MemoryKeyValues = MemoryKeyValues()
    hidden: HiddenSpans = HiddenSpans()
    corrections: tuple[Correction, ...] = ()  # the latest ones
    former_names: tuple[str, ...] = ()  # the latest ones
    repeats: int = 0  # how many samples it has passed over
    compressed_end: int = 0  # the blocks before this frame are as small as they will get
    saved_bytes: int = 0  # by compression, less what its sorted copies take
    # Further JSON fields for its head record in the archive, which the store does not interpret.
    # After a restart it has only those in `ring_records._ANNOTATIONS`.
    annotations: Mapping[str, Any] = MappingProxyType({})
    # The header of its oldest block, kept so that trimming need not read it from disk each time.
    oldest: BlockHeader | None = None

    @property
    def archived(self) -> bool:
        return self.limits.archive > 0

    @property
    def revision(self) -> int:
        """A number that rises whenever it hides samples, or logs a correction."""
        return self.hidden.next_number + self.next_correction

    @property
    def is_copy(self) -> bool:
        """Whether its writer state has a mirror's mark. This is quicker than decoding the state."""
        return b', "mirror": "' in self.writer

    def sequence_of(self, session: str) -> int:
        """Return the number of a session's next frame, or 0 if the ring does not know it."""
        leased = WriterState.decode(self.writer).sequence_of(session)
        return max(leased or 0, dict(self.sequences).get(session, 0))

    def without_writer(self) -> "Ring":
        """Return the ring after a rename, when the next writer need not wait for the present one.

        That one goes on under the old name, and may yet ask which of its frames are stored here.
        """
        state, sequences = WriterState.decode(self.writer), self.sequences
        if state.closed:
            return self
        if state.sequence and not state.mirror:
            sequences = Advance(state.session, 0, state.sequence).applied(sequences)
        return self._replace(writer=state._replace(closed=True).encode(), sequences=sequences)

    @property
    def is_unused(self) -> bool:
        """Whether it has only been opened, and has had no frame, no channel and no mark."""
        return not (self.end or self.catalog.channels or self.is_copy)

    @property
    def footprint(self) -> int:
        """About how much memory it takes, apart from its sorted copies."""
        if not self.records.nbytes:
            return self.cache.footprint
        return self.cache.footprint + self.records.nbytes - self.copies_in_memory

    @property
    def copies_in_memory(self) -> int:
        return 0 if self.archived else -self.saved_bytes

    @property
    def tail_first(self) -> int:
        """The first frame that is not in a sealed block."""
        return self.cache.tail[0].first if self.cache.tail else self.end

    @property
    def next_correction(self) -> int:
        return self.corrections[-1].number + 1 if self.corrections else 0

    @property
    def seal_bytes(self) -> int:
        """The size at which its tail is sealed."""
        wide = min(SEAL_BYTES_PER_CHANNEL * len(self.catalog.channels), MAX_SEAL_BYTES)
        return max(SEAL_BYTES, wide)

    @property
    def time_bytes(self) -> int:
        """The bytes that its blocks take besides their samples, mostly for their times."""
        return self.sealed_time_bytes + sum([stored.time_bytes for stored in self.cache.tail])

    @property
    def disk_bytes(self) -> int:
        """About what it takes in the archive."""
        raw = self.sample_bytes + self.expired_bytes + self.time_bytes
        return max(raw + raw // SUMMARY_PARTS - self.saved_bytes, 0) if self.archived else 0

    @property
    def limited_bytes(self) -> int:
        """Its size, as the limit `max_bytes` counts it."""
        return self.sample_bytes + (self.time_bytes if self.limits.counts_times else 0)

    def wraps(self, block: Block) -> bool:
        """Return whether the ring is at a limit, so that adding this block drops about as much."""
        limits = self.limits
        size = block.nbytes if limits.counts_times else block.sample_bytes
        return (
            self.has_wrapped
            or self.end - self.first >= limits.frames
            or self.limited_bytes + min(size, self.sample_bytes) > limits.max_bytes
        )

    def age(self, arrival: int, now: ClockReading) -> int:
        """Return how many nanoseconds ago the frame with this arrival time came."""
        return self.clock.advanced(now, self.limits.max_age).age_of(arrival)

    def appended(
        self,
        block: Block,
        writer: bytes,
        now: ClockReading,
        disk: ArchiveWriter,
    ) -> "Ring":
        """Add frames, in any order of time, set the writer state, and trim the ring.

        The catalog checks the frames' types. Every refusal comes before the first write.
        """
        catalog = self.catalog.typed(block)
        block = to_stored(block.renumbered(self.end), catalog)
        size = counted_bytes(block)
        ring = self._replace(
            catalog=catalog.with_block(block),
            end=block.end,
            sample_bytes=self.sample_bytes + size,
            received_bytes=self.received_bytes + size,
            clock=self.clock.advanced(now, self.limits.max_age),
            writer=writer,
        )
        arrivals = np.array([ring.clock.arrival], np.int64).repeat(block.count)
        stored = StoredBlock(block, arrivals, self.cache.last_before(len(self.cache.tail)))
        return ring._added(stored, disk)._trimmed(disk)

    def aged(self, now: ClockReading, disk: ArchiveWriter) -> "Ring":
        """Return the ring without the frames that are too old as of `now`."""
        ring = self._replace(clock=self.clock.advanced(now, self.limits.max_age))._trimmed(disk)
        return ring._replace(clock=self.clock) if ring.first > self.first else self

    def resized(self, limits: Limits, disk: ArchiveWriter) -> "Ring":
        """Return the ring with new limits, which may move it into the archive or out of it."""
        if self.archived and not limits.archive:
            # Trim first, so that only what stays is loaded. The store erases the rest.
            ring = self.resized(replace(limits, archive=limits.cache), disk)
            cache = Cache.of(ring.end, disk.stored_from(ring, ring.floor), sealed=True)
            # The samples are counted anew, since compression may have removed dropped channels.
            size = sum(counted_bytes(stored.block.slice(ring.first)) for stored in cache)
            ring = ring._replace(
                limits=limits, cache=cache, sample_bytes=size, sealed_time_bytes=0, saved_bytes=0
            )
            return ring._with_sealed(cache.sealed)
        ring = self._replace(limits=limits)
        if limits.archive and not self.archived:
            for stored in ring.cache:
                disk.put_block(ring, stored, sealed=stored.first < ring.tail_first)
            ring = ring._replace(records=MemoryKeyValues(), compressed_end=0, saved_bytes=0)
        return ring._trimmed(disk)._replace(has_wrapped=self.has_wrapped and limits == self.limits)

    def first_kept(self, limits: Limits, headers: Iterable[BlockHeader]) -> int:
        """Return the first frame that these limits would leave, given the headers of all blocks."""
        ring = self._replace(limits=limits)
        excess = ring.limited_bytes - limits.max_bytes
        for header in headers:
            first = ring._first_kept_of(header, excess)
            if first < header.end:
                return first
            excess -= header.bytes_between(ring.first, first)
            excess -= header.time_bytes if limits.counts_times else 0
            ring = ring._replace(first=first)
        return ring.first

    def cleared(self, disk: ArchiveWriter) -> "Ring":
        """Return the ring with no frames. Frame numbers go on from where they were."""
        ring = self._replace(records=MemoryKeyValues(), saved_bytes=0)
        while ring.floor < ring.end:
            ring = ring._without(ring._oldest_header(disk), {}, disk)
        if self.archived:  # also delete any records that damage has hidden from the loop above
            disk.erase_frames(self)
        return ring._replace(
            first=ring.end,
            sample_bytes=0,
            sealed_time_bytes=0,
            has_wrapped=False,
            catalog=ring.catalog.restarted(),
            hidden=ring.hidden.keeping(()),
        )

    def rewritten(self, change: Callable[[Block], Block], disk: ArchiveWriter) -> "Ring":
        """Return the ring with `change` applied to each block.

        Frames keep their numbers and arrivals. The whole ring passes through memory, and no sink
        learns of the change.
        """
        blocks = list(disk.stored_from(self, self.floor) if self.archived else self.cache)
        if self.archived:
            disk.erase(self)
        ring = self._replace(
            floor=self.first,
            sample_bytes=0,
            expired_bytes=0,
            sealed_time_bytes=0,
            catalog=self.catalog.restarted(),
            cache=Cache(self.first),
            records=MemoryKeyValues(),
            compressed_end=0,
            saved_bytes=0,
            oldest=None,
        )
        for stored in blocks:
            block = change(stored.block.slice(self.first))
            ring = ring._replace(
                catalog=ring.catalog.with_block(block),
                end=block.end,
                sample_bytes=ring.sample_bytes + counted_bytes(block),
            )._added(StoredBlock(block, stored.arrivals[-block.count :]), disk)
        return ring._trimmed(disk)

    def sealed(self, disk: ArchiveWriter) -> "Ring":
        """Return the ring with no tail."""
        return self._sealed(None, disk) if self.cache.tail else self

    def indexes(self, records: WritableKeyValues) -> IndexWriter:
        return IndexWriter(records, self.name, self.number, self.catalog)

    def evicted(self, disk: ArchiveWriter) -> "Ring":
        """Free memory by dropping the sealed blocks from the cache.

        If the cache has none, its tail is sealed first, and then dropped.
        """
        ring = self if self.cache.sealed else self.sealed(disk)
        return ring._replace(cache=ring.cache.since(self.end, keep_tail=True))

    def _added(self, stored: StoredBlock, disk: ArchiveWriter) -> "Ring":
        """Add a block to the tail, and merge or seal the tail if it has grown enough.

        Merging makes slowly arriving data end up as compact as bulk data.
        """
        ring, tail, seal_bytes = self, self.cache.tail, self.seal_bytes
        if tail and stored.nbytes >= seal_bytes:  # a large block is sealed alone, uncopied
            ring, tail = ring._sealed(None, disk), ()
        if stored.nbytes + sum(map(attrgetter("nbytes"), tail)) >= seal_bytes:
            return ring._sealed(stored, disk)
        keep = len(tail) if len(tail) < MAX_TAIL_BLOCKS else _start_of_merge(tail)
        merged = ring._merged(keep, stored, disk, sealed=False)
        return ring._replace(cache=ring.cache.with_tail(keep, merged))

    def _sealed(self, new: StoredBlock | None, disk: ArchiveWriter) -> "Ring":
        """Merge the tail, and the new block if there is one, into a sealed block."""
        merged = self._merged(0, new, disk, sealed=True)
        return self._replace(cache=self.cache.with_sealed(merged))._with_sealed([merged])

    def _with_sealed(self, sealed: Sequence[StoredBlock]) -> "Ring":
        """Count newly sealed blocks, and index them if the ring is in memory.

        The commit indexes those of an archived ring, as it writes them.
        """
        time_bytes = self.sealed_time_bytes + sum([stored.time_bytes for stored in sealed])
        records = self.records
        if not self.archived:
            records = MemoryKeyValues(records)
            for stored in sealed:
                self.indexes(records).add_block(stored, summarize_block(stored.block))
        return self._replace(records=records, sealed_time_bytes=time_bytes)

    def _merged(
        self, keep: int, new: StoredBlock | None, disk: ArchiveWriter, *, sealed: bool
    ) -> StoredBlock:
        """Merge the new block with the tail, except for the tail's first `keep` blocks."""
        old = self.cache.tail[keep:]
        merged = StoredBlock.merge([*old, new] if new else old, self.cache.last_before(keep))
        if self.archived:
            for stored in old:
                disk.delete_block(self, stored.first)
            disk.put_block(self, merged, sealed=sealed)
        return merged

    def _trimmed(self, disk: ArchiveWriter) -> "Ring":
        """Drop the oldest frames until the ring is within its limits on frames, bytes and age."""
        ring, limits = self, self.limits
        while ring.first < ring.end:
            too_many = ring.end - ring.first > limits.frames
            excess = ring.limited_bytes - limits.max_bytes
            if not too_many and excess <= 0 and limits.max_age == UNLIMITED:
                break
            oldest = ring._oldest_header(disk)
            first = ring._first_kept_of(oldest, excess)
            if first > ring.first and ring.limits.defaults:
                ring = ring._warned(disk, archive=too_many, max_bytes=excess > 0)
            freed = oldest.bytes_between(ring.first, first)
            ring = ring._replace(
                first=first,
                sample_bytes=max(ring.sample_bytes - freed, 0),  # inexact after damage
                expired_bytes=ring.expired_bytes + freed,
                has_wrapped=ring.has_wrapped or first > ring.first,
                oldest=oldest if oldest.first < ring.cache.first else None,
            )
            if first < oldest.end:
                break
            ring = ring._without(oldest, ring._late_ranges(oldest, disk), disk)
        if ring.hidden.spans:
            ring = ring._replace(hidden=ring.hidden.since(ring.first))
        cache = ring.cache.since(ring.end - limits.cache, keep_tail=True)
        return ring if cache is ring.cache else ring._replace(cache=cache)

    def _first_kept_of(self, oldest: BlockHeader, excess: int) -> int:
        """Return the oldest block's first frame that the limits keep, or else the block's end.

        `excess` is by how many bytes the ring is too large. The newest frame is always kept.
        """
        limits, first = self.limits, max(self.first, self.end - self.limits.frames)
        if excess > 0:
            first = max(first, oldest.end_that_frees(self.first, excess))
        if limits.max_age != UNLIMITED:
            first = max(first, oldest.first_since(self.clock.arrival_before(limits.max_age)))
        return min(first, oldest.end, self.end - 1)

    def _oldest_header(self, disk: ArchiveWriter) -> BlockHeader:
        if self.floor >= self.cache.first:
            return next(iter(self.cache)).header
        return self.oldest or disk.oldest_header(self)

    def _late_ranges(self, oldest: BlockHeader, disk: ArchiveWriter) -> dict[int, list[TimeRange]]:
        """Read the times of those tracks of the oldest block whose channels have had late samples.

        Such samples may be held in the gaps between these times, where nothing is being dropped.
        """
        catalog, ranges = self.catalog, {}
        for place, track in enumerate(oldest.tracks if catalog.late else ()):
            if column := next((n for n in track.names if catalog.name_of(n) in catalog.late), None):
                with suppress(Damaged):
                    if self.floor >= self.cache.first:
                        ranges[place] = ranges_of(next(iter(self.cache)).timing(column))
                    else:
                        ranges[place] = ranges_of(disk.oldest_timing(self, column))
        return ranges

    def _without(
        self, oldest: BlockHeader, ranges: Mapping[int, list[TimeRange]], disk: ArchiveWriter
    ) -> "Ring":
        """Delete the oldest block, with its index entries and its summaries."""
        records, is_sealed, saved = self.records, oldest.first < self.tail_first, 0
        if self.archived:
            if self.saved_bytes and is_sealed:
                known = oldest.saved_bytes
                saved = disk.saved_bytes(self, oldest.first) if known is None else known
            disk.delete_block(self, oldest.first)
            if is_sealed:
                disk.delete_index(self, oldest)
        elif records.nbytes:
            records = MemoryKeyValues(records)
            SummaryTreeWriter(records, self.number).drop_before(oldest.end)
        return self._replace(
            records=records,
            floor=oldest.end,
            first=max(self.first, oldest.end),
            expired_bytes=0,
            sealed_time_bytes=max(self.sealed_time_bytes - oldest.time_bytes * is_sealed, 0),
            saved_bytes=self.saved_bytes - saved,
            catalog=self.catalog.without(oldest.tracks, ranges),
            cache=self.cache.since(oldest.end, keep_tail=False),
            oldest=None,
        )

    def _warned(self, disk: ArchiveWriter, **reached: bool) -> "Ring":
        """Warn of each default limit the first time that it drops frames.

        `reached` says, by name, which limits are dropping frames now. These are removed from
        `limits.defaults`, so that they warn only once.
        """
        limits = self.limits
        for name in filter(reached.get, limits.defaults):
            frames, size = f"{limits.archive:,} frames", format_size(limits.max_bytes)
            disk.warnings.append(
                f"ring {self.name!r} has reached its default limit of"
                f" {frames if name == 'archive' else size}, and now drops its oldest frames;"
                " `rbnb ring resize` raises the limit"
            )
        not_reached = tuple(name for name in limits.defaults if not reached[name])
        return self._replace(limits=replace(limits, defaults=not_reached))


def _start_of_merge(tail: Sequence[StoredBlock]) -> int:
    """Return the index from which a tail with too many blocks is merged.

    A block is merged only if that at least doubles its size, so each frame is copied few times.
    """
    start = len(tail) - max(MAX_TAIL_BLOCKS // 4, 1)
    size = sum(stored.nbytes for stored in tail[start:])
    while start > 0 and tail[start - 1].nbytes <= size:
        start -= 1
        size += tail[start].nbytes
    return start
