"""Consolidating a channel's late layers, so that reading has few to merge.

A step takes a fragment of an upper layer, and with it the fragments below that it overlaps. It
sorts their samples into new copies, which then fit in a lower layer. As in a log-structured merge
tree, a lower layer is joined only if it adds at most `ratio` times as many fragments as have been
taken. So each sample is copied a logarithmic number of times, in whatever order it arrived.

Fragments that are sorted and overlap nothing, as those of a logger's card, are never copied.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from rbnb.model.errors import Damaged
from rbnb.model.timing import Run
from rbnb.store.archive.disk_space import Purpose
from rbnb.store.changes.change import Change, ChangeContext, Demand
from rbnb.store.damage import ChecksumError
from rbnb.store.key_values import MemoryKeyValues
from rbnb.store.layers.late_index import START, LateEntry, LateIndex
from rbnb.store.layers.samples import FramedSamples, Key
from rbnb.store.layers.sorted_copy import pack_copy
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.ring.ring import SEAL_BYTES, Ring
from rbnb.store.summary.summary import combine, pack_summary
from rbnb.store.summary.tree import start_of_family

# The ratios while late frames are arriving, and once they have stopped.
BUSY_RATIO, QUIET_RATIO = 4, 64
# A step stops taking fragments at either of these.
STEP_BYTES, STEP_SAMPLES = 32 << 20, 1 << 21
# A narrow window must read a whole copy, and a wide one pays for each copy that it opens.
COPY_BYTES = 2 * SEAL_BYTES
_MAX_SEEDS = 256  # fragments from which one step tries to start
_MAX_PARENTS = 64  # that one step makes
_MAX_COLLECTED = 1024  # entries that one step looks at


class Position(NamedTuple):
    """How far a pass has got. It goes through the layers from the top, and each from its start."""

    layer: int = 2**32
    key: Key = START


class MergeSet(NamedTuple):
    """The fragments that one step merges. The first is the *seed*, from which it has started."""

    entries: list[LateEntry]
    # If the lowest layer has further fragments that overlap: the key before which copies fit there.
    cut: Key | None = None


def select(
    index: LateIndex, position: Position, ratio: int
) -> tuple[MergeSet | None, Position | None]:
    """Find the next fragments worth merging. Also return the next position, or None at the end."""
    layers = index.layers()
    for layer in reversed([each for each in layers if 0 < each <= position.layer]):
        lower = [each for each in reversed(range(layer)) if each in layers or not each]
        seeds = index.forward(layer, position.key if layer == position.layer else START)
        for count, seed in enumerate(seeds):
            if count == _MAX_SEEDS:
                return None, Position(layer, seed.first)
            if selection := _descend(index, seed, lower, ratio):
                key = selection.cut or seed.after
                return selection, Position(layer, key)
    return None, None


def _descend(index: LateIndex, seed: LateEntry, lower: list[int], ratio: int) -> MergeSet | None:
    """Gather what a fragment overlaps in the lower layers. Return None if it stays as it is."""
    taken, has_descended = [seed], False
    for layer in lower:
        first, last = min(each.first for each in taken), max(each.last for each in taken)
        most = ratio * len(taken)
        below = [*islice(index.overlapping(layer, first, last), most + 1)]
        if len(below) > most or (below and has_descended and _is_full(taken)):
            break
        for count, entry in enumerate(below):
            if count and _is_full(taken):
                return MergeSet(taken, entry.first)
            taken.append(entry)
        has_descended = True
    return MergeSet(taken) if has_descended or not seed.is_sorted else None


def _is_full(entries: Sequence[LateEntry]) -> bool:
    size, samples = sum(each.nbytes for each in entries), sum(each.samples for each in entries)
    return size >= STEP_BYTES or samples >= STEP_SAMPLES


def read_selection(
    view: ChannelView, selection: MergeSet
) -> tuple[list[LateEntry], FramedSamples | None]:
    """Return the fragments to replace, and their samples that have not expired, hidden ones too.

    The samples are not sorted. A damaged fragment stays as it is, so that reading it still fails.
    If the others then gain nothing by being copied, there are none to replace.
    """
    entries, parts, seed = list[LateEntry](), list[FramedSamples](), selection.entries[0]
    for entry in selection.entries:
        with suppress(Damaged):
            if entry.last_frame >= view.ring.first:
                samples = view.late_fragment(entry).read(view.ring.first, view.ring.end)
                parts += [samples] if samples else []
            entries.append(entry)
    if seed not in entries or (entries == [seed] and seed.is_sorted):
        return [], None
    return entries, FramedSamples.join(parts) if parts else None


class NewFragment(NamedTuple):
    entry: LateEntry
    summary: bytes
    copy: bytes


class NewParent(NamedTuple):
    entry: LateEntry
    summary: bytes
    children: list[LateEntry]


def sorted_copies(
    index: LateIndex, samples: FramedSamples, cut: Key | None, *, compressed: bool
) -> Iterator[NewFragment]:
    """Sort samples into copies of about equal size. This needs no snapshot."""
    order, frames = samples.order(), samples.frames()
    whole = samples.take(order)
    sections = sorted({0, whole.count_before(cut) if cut else 0, len(whole)})
    for start, stop in pairwise(sections):
        count = round(samples.nbytes * (stop - start) / len(whole) / COPY_BYTES) or 1
        places = (start + (stop - start) * part // count for part in range(count))
        # Samples with the same key stay together, so that they keep their order.
        bounds = sorted({whole.count_before(whole.key(place)) for place in places} | {stop})
        for low, high in pairwise(bounds):
            part = stored = whole.slice(low, high)
            if _run_samples(whole) < _run_samples(samples):
                # Runs that overlap stay whole, in order of arrival. If one of them is hidden, the
                # other still has its rate.
                indices = np.sort(order[low:high])
                stored = samples.take(indices[frames[indices].argsort(kind="stable")])
            entry = LateEntry.of(part)._replace(nbytes=stored.nbytes)
            copy = pack_copy(index.copy_key(entry), stored, compressed=compressed)
            summary = index.packed_summary(entry, part)
            yield NewFragment(entry._replace(copy_bytes=len(copy)), summary, copy)


def _run_samples(samples: FramedSamples) -> int:
    return sum([each.count for each in samples.timing.segments if isinstance(each, Run)])


def parents(index: LateIndex, position: Position) -> tuple[list[NewParent], Position | None]:
    """Summarize groups of entries that lack a parent. Also return the next position, or None.

    A pass adds one tier. It needs a snapshot, but reads only summaries.
    """
    found, count = list[NewParent](), 0
    for layer in reversed([each for each in index.layers() if each <= position.layer]):
        group: list[LateEntry] = []
        for entry in index.outline(layer, position.key if layer == position.layer else START):
            group.append(entry)
            if start := start_of_family([each.tier for each in group]):
                found += filter(None, [_parent(index, group[start:])])
                group = []
                if (count := count + 1) == _MAX_PARENTS:
                    return found, Position(layer, entry.after)
    return found, None


def _parent(index: LateIndex, children: list[LateEntry]) -> NewParent | None:
    summaries = [*filter(None, map(index.summary, children))]
    if len(summaries) < len(children):
        return None
    entry = LateEntry.parent_of(children)
    try:
        groups = combine(([*each.groups()] for each in summaries), entry.tier)
    except ChecksumError:
        return None
    size = sum(each.sample_bytes for each in summaries)
    return NewParent(entry, pack_summary(index.summary_key(entry), size, groups), children)


def expired(view: ChannelView, position: Position) -> tuple[list[LateEntry], Position | None]:
    """Find fragments whose frames have all expired. Also return the next position, or None."""
    index, found, count = view.late_index, list[LateEntry](), 0
    for layer in reversed([each for each in index.layers() if each <= position.layer]):
        for entry in index.forward(layer, position.key if layer == position.layer else START):
            if (count := count + 1) > _MAX_COLLECTED:
                return found, Position(layer, entry.first)
            found += [entry] if entry.last_frame < view.ring.first else []
    return found, None


@dataclass(frozen=True)
class Consolidate(Change):
    """Replace some fragments of a channel's late layers, move them down, or give them parents."""

    ring_id: str
    channel: str
    number: int  # of the channel, in case another channel has taken its name meanwhile
    removed: Sequence[LateEntry] = ()
    added: Sequence[NewFragment] = ()
    moved: Sequence[LateEntry] = ()
    parents: Sequence[NewParent] = ()

    @property
    def purpose(self) -> Purpose:
        return Purpose.WRAPPING

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring | None:
        if not ring or ring.id != self.ring_id:
            return ring
        if ring.catalog.numbers.get(self.channel) != self.number:
            return ring
        records = ring.records if ring.archived else MemoryKeyValues(ring.records)
        index = ring.indexes(context.commit if ring.archived else records).late(self.channel)
        if not all(map(index.holds, [*self.removed, *self.moved])):
            return ring
        growth = sum(len(each.copy) for each in self.added)
        growth -= sum(each.copy_bytes for each in self.removed)
        if growth > 0 and ring.archived:
            context.reserve(self.name, Demand(growth))
        elif growth > 0:
            context.budget.check_copies(growth, context.rings)
        for entry in self.removed:
            index.remove(entry)
        for entry in self.moved:
            index.move_down(entry)
        for fragment in self.added:
            index.add(*fragment)
        for entry, summary, children in self.parents:
            if [*index.children(entry)] == children:
                index.put(entry, summary)
        return ring._replace(records=records, saved_bytes=ring.saved_bytes - growth)
