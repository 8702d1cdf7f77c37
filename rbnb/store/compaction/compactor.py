"""`Compactor`: the thread that compresses blocks and consolidates late layers.

It visits the rings that commits have changed, one step of each in turn. Compression gives way to
the server's other work, and catches up when that lets up. Consolidation does not, since a backlog
of it slows both reading and the writing of further late frames.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import monotonic, process_time, thread_time

from rbnb.model.errors import Damaged, Error
from rbnb.store.changes.change import Change
from rbnb.store.compaction import consolidation
from rbnb.store.compaction.compression import Seal, compressed, read_backlog
from rbnb.store.compaction.consolidation import Consolidate, Position
from rbnb.store.interface import Store
from rbnb.store.late.index_cache import IndexCache
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.ring.ring import Ring
from rbnb.store.snapshot import Snapshot

PERIOD_SECONDS = 0.1  # between two looks at the rings that have changed
# The newest data is read the most, and in a small ring is soon dropped. So it stays raw this long.
FRESH_SECONDS = 5.0
QUIET_SECONDS = 0.5  # with no new late frames for this long, the layers are merged more fully
RETRY_SECONDS = 60.0  # after a step has failed, as for lack of room
# Compression gets all of a core while the rest of the process is idle, and this share of one while
# the rest uses half a core or more.
_LEAST_SHARE = 0.05
# Expired fragments are deleted whenever a ring has dropped a further 1/16 of its frames.
_COLLECTED_PARTS = 16

# Takes a ring's name, a channel and a position. Returns a change to make, and the next position.
_Step = Callable[[str, str, Position], tuple[Change | None, Position | None]]


@dataclass
class _Progress:
    """What the compactor remembers of one ring. It is lost at a restart, which costs one pass."""

    aged: int = 0  # the blocks before this frame are old enough to compress
    ageing: int = 0  # and those before this frame will be at the time `due`
    due: float = 0
    sorted_end: int = 0  # consolidation has seen the blocks before this frame
    sorted_at: float = 0  # when it last saw new ones
    is_unfinished: bool = False  # whether the fuller merge, for a quiet ring, is still to be done
    collected: int = 0  # the ring's floor when its expired fragments were last deleted
    # For each kind of work that has failed, when it may be tried again.
    resting_until: dict[object, float] = field(default_factory=dict)


class Compactor:
    """Compacts the rings of a store. With `compress` false, it only consolidates."""

    def __init__(
        self, store: Store, sample_indexes: IndexCache, log: logging.Logger, *, compress: bool
    ) -> None:
        self._store, self._sample_indexes, self._log, self._compress = (
            store,
            sample_indexes,
            log,
            compress,
        )
        self._changed: set[str] = set(store.rings)
        self._progress: dict[str, _Progress] = {}  # by ring id
        self._lock = threading.Lock()  # guards `_changed`
        self._working = threading.Lock()  # held during each step
        self._woken, self._closed = threading.Event(), threading.Event()
        self._load = monotonic(), 0.0  # when the load was last measured, and the CPU time by then
        self._compressing = 0.0  # the seconds spent on that since the last pause
        self._compress_from = 0.0  # when that pause ends
        self._thread = threading.Thread(target=self._run, name="rbnb-compactor", daemon=True)
        self._woken.set()
        self._thread.start()

    def notice(self, names: Iterable[str]) -> None:
        """Note rings that a commit has changed."""
        with self._lock:
            self._changed.update(names)
        if not self._woken.is_set():
            self._woken.set()

    def close(self) -> None:
        self._closed.set()
        self._woken.set()
        self._thread.join()

    def catch_up(self, *, seal: bool = False) -> None:
        """Do all the work that there is now, in the caller's thread. `seal` includes the tails."""
        with self._working:
            for name in self._store.rings:
                if seal:
                    self._store.submit(Seal(name)).result()
                for _ in self._collect(name, 0):
                    pass
                # Merging can leave room for more, so go on until a pass finds nothing to do.
                while any([*self._finish(name)]):
                    pass
                while self._compress and self._compress_next(name, 2**63):
                    pass

    def _run(self) -> None:
        passes: dict[str, Iterator[object]] = {}
        while passes or (self._woken.wait() and not self._closed.wait(PERIOD_SECONDS)):
            self._woken.clear()
            if self._closed.is_set():  # `close` may have set `_woken` just before it was cleared
                return
            with self._lock:
                changed, self._changed = (
                    self._changed - passes.keys(),
                    self._changed & passes.keys(),
                )
            passes |= {name: self._pass(name) for name in filter(self._may_have_work, changed)}
            for name, steps in [*passes.items()]:
                with self._working:
                    if next(steps, self) is self:
                        del passes[name]
                # A long pause holds up only compression, and not the other work.
                self._compress_from = max(
                    self._compress_from, monotonic() + (pause := self._pause())
                )
                if self._closed.wait(min(pause, PERIOD_SECONDS)):
                    return
            if self._changed:
                self._woken.set()
            self._sample_indexes.trim()
            if len(self._progress) > 2 * len(self._store.rings):
                ids = {ring.id for ring in self._store.rings.values()}
                self._progress = {id: each for id, each in self._progress.items() if id in ids}

    def _may_have_work(self, name: str) -> bool:
        ring = self._store.rings.get(name)
        return ring is not None and (bool(ring.catalog.late) or self._has_backlog(ring, ring.end))

    def _has_backlog(self, ring: Ring, end: int) -> bool:
        """Return whether a sealed block before the frame `end` is yet to be compressed."""
        done = max(ring.compressed_end, ring.floor)
        return self._compress and ring.archived and done < min(end, ring.tail_first)

    def _pause(self) -> float:
        """Return how long to rest, so that compression takes only its share of the time."""
        now, others = monotonic(), process_time() - thread_time()
        (then, before), seconds, self._compressing = self._load, self._compressing, 0
        if not seconds and now < then + 1:
            return 0
        self._load, load = (now, others), (others - before) / max(now - then, 1e-3)
        return min(seconds * (1 / max(1 - 2 * load, _LEAST_SHARE) - 1), 5)

    def _pass(self, name: str) -> Iterator[object]:
        """Do what a ring needs now, and yield after each step. If more falls due, come back.

        The two kinds of work fail separately: compression may free the room that copies lack.
        """
        if not (ring := self._store.rings.get(name)):
            return
        progress = self._progress.setdefault(ring.id, _Progress())
        for work in self._work_on_layers, self._work_on_blocks:
            if monotonic() >= progress.resting_until.get(work, 0):
                try:
                    yield from work(ring, progress)
                    continue
                except Error as error:
                    self._log.debug("ring %r is compacted later: %s", name, error)
                except Exception:
                    self._log.exception("compacting ring %r failed", name)
                progress.resting_until[work] = monotonic() + RETRY_SECONDS
            self.notice([name])

    def _work_on_blocks(self, ring: Ring, progress: _Progress) -> Iterator[object]:
        name, now, sealed = ring.name, monotonic(), ring.tail_first
        if progress.due <= now:
            progress.aged = progress.ageing
            if progress.ageing < sealed:
                progress.ageing, progress.due = sealed, now + FRESH_SECONDS
        if self._has_backlog(ring, sealed):
            self.notice([name])
        # Only a few steps, so that new late frames are not kept waiting.
        for _ in range(8 if self._has_backlog(ring, progress.aged) else 0):
            if monotonic() < self._compress_from or not self._compress_next(name, progress.aged):
                return
            yield None

    def _work_on_layers(self, ring: Ring, progress: _Progress) -> Iterator[object]:
        if not ring.catalog.late:
            return
        name, sealed, since = ring.name, ring.tail_first, progress.sorted_end
        if (ring.floor - progress.collected) * _COLLECTED_PARTS > ring.end - ring.first:
            yield from self._collect(name, progress.collected)
            # The pass finds channels by name, so it may have missed one that was renamed meanwhile.
            if (after := self._store.rings.get(name)) and after.corrections is ring.corrections:
                progress.collected = ring.floor
        if since < sealed and max(ring.catalog.late.values()) >= since:
            yield from self._consolidate(name, since, consolidation.BUSY_RATIO)
            progress.sorted_end, progress.sorted_at = sealed, monotonic()
            progress.is_unfinished = True
        elif progress.is_unfinished and monotonic() >= progress.sorted_at + QUIET_SECONDS:
            has_changed = False
            for step_has_changed in self._finish(name):
                has_changed |= step_has_changed
                yield step_has_changed
            progress.is_unfinished = has_changed  # merging can leave room for more
        if progress.is_unfinished:
            self.notice([name])

    # The generators below stay suspended while other rings have their turn. They leave snapshots to
    # plain functions, since a finished transaction keeps its slot for as long as it is referenced.

    def _compress_next(self, name: str, frame: int) -> bool:
        began = monotonic()
        with self._store.snapshot() as snapshot:
            ring = snapshot.rings.get(name)
            backlog = read_backlog(snapshot, ring, frame) if ring and ring.archived else None
        if backlog:
            change = compressed(backlog)
            self._compressing += monotonic() - began
            self._store.submit(change).result()
        return backlog is not None

    def _consolidate(self, name: str, since: int, ratio: int) -> Iterator[bool]:
        return self._each_step(name, since, partial(self._merge_next, ratio))

    def _finish(self, name: str) -> Iterator[bool]:
        """Make one pass of the work that waits until no more late frames arrive."""
        yield from self._consolidate(name, 0, consolidation.QUIET_RATIO)
        yield from self._each_step(name, 0, self._parents_next)

    def _collect(self, name: str, since: int) -> Iterator[bool]:
        return self._each_step(name, since, self._collect_next)

    def _each_step(self, name: str, since: int, step: _Step) -> Iterator[bool]:
        """Make one pass over the channels that have late frames from `since` on.

        After each step, yield whether it has changed anything.
        """
        ring = self._store.rings.get(name)
        late = ring.catalog.late if ring else {}
        del ring  # with its cache
        for channel in (each for each, frame in late.items() if frame >= since):
            position: Position | None = Position()
            while position:
                try:
                    change, position = step(name, channel, position)
                except Damaged:  # this channel's index, as those who read it are told
                    break
                has_changed = change is not None
                if change:
                    self._store.submit(change).result()
                del change
                yield has_changed

    def _merge_next(
        self, ratio: int, name: str, channel: str, position: Position
    ) -> tuple[Change | None, Position | None]:
        with self._store.snapshot() as snapshot:
            if not (view := _view(snapshot, name, channel)):
                return None, None
            index = view.late_index
            make = partial(Consolidate, name, view.ring.id, channel, view.number)
            selection, following = consolidation.select(index, position, ratio)
            if selection is None:
                return None, following
            if len(selection.entries) == 1 and selection.entries[0].is_sorted:
                return make(moved=selection.entries), following
            entries, samples = consolidation.read_selection(view, selection)
        if not entries:
            return None, following
        copies = (
            consolidation.sorted_copies(index, samples, selection.cut, compressed=self._compress)
            if samples
            else ()
        )
        return make(entries, [*copies]), following

    def _parents_next(
        self, name: str, channel: str, position: Position
    ) -> tuple[Change | None, Position | None]:
        with self._store.snapshot() as snapshot:
            if not (view := _view(snapshot, name, channel)):
                return None, None
            parents, following = consolidation.parents(view.late_index, position)
        change = Consolidate(name, view.ring.id, channel, view.number, parents=parents)
        return change if parents else None, following

    def _collect_next(
        self, name: str, channel: str, position: Position
    ) -> tuple[Change | None, Position | None]:
        with self._store.snapshot() as snapshot:
            if not (view := _view(snapshot, name, channel)):
                return None, None
            entries, following = consolidation.expired(view, position)
        change = Consolidate(name, view.ring.id, channel, view.number, entries)
        return change if entries else None, following


def _view(snapshot: Snapshot, name: str, channel: str) -> ChannelView | None:
    ring = snapshot.rings.get(name)
    return (
        snapshot.view(name).channel(channel) if ring and channel in ring.catalog.channels else None
    )
