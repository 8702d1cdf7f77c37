"""Hiding and unhiding samples, and renaming and dropping channels.

A ring logs these for its mirrors, except for hiding, which they learn of from the spans themselves.
"""

from collections.abc import Iterable
from operator import attrgetter

from rbnb.model.channel import Channel
from rbnb.store.key_values import MemoryKeyValues
from rbnb.store.layers.late_index import late_prefixes
from rbnb.store.ring.hidden import HiddenRange, StoredSpan, span_id
from rbnb.store.ring.ring import ArchiveWriter, Correction, Ring
from rbnb.system.clocks import ClockReading

MAX_LOGGED = 1_000


def new_spans(ring: Ring, ranges: Iterable[HiddenRange], now: ClockReading) -> list[StoredSpan]:
    """Return the spans that would hide these ranges, whose `before` counts from the ring's end."""
    spans, numbers = list[StoredSpan](), ring.catalog.numbers
    for each in sorted(ranges, key=attrgetter("before")):
        names, low, high, before, reason, origin, created = each
        if channels := tuple(numbers[name] for name in names if name in numbers):
            number = ring.hidden.next_number + len(spans)
            place = channels, low, high, ring.end + before
            notes = reason, origin, created or now.wall
            spans.append(StoredSpan(number, span_id(ring.id, number), *place, *notes))
    return spans


def hiding(ring: Ring, ranges: Iterable[HiddenRange], now: ClockReading) -> Ring:
    """Return the ring with the spans that hide these ranges."""
    spans = new_spans(ring, ranges, now)
    return ring._replace(hidden=ring.hidden.adding(spans, ring.first)) if spans else ring


def corrected(ring: Ring, kind: str, subject: str, new_name: str, disk: ArchiveWriter) -> Ring:
    """Apply a correction that fits the ring, and log it."""
    if kind == "unhide":
        spans = (span for span in ring.hidden.spans if span.id != subject)
        ring = ring._replace(hidden=ring.hidden.keeping(spans))
    elif kind == "rename":
        ring = ring._replace(catalog=ring.catalog.renamed(subject, new_name))
    else:
        ring = _without_channel(ring, subject, disk)
    return _logged(ring, Correction(ring.next_correction, kind, subject, new_name))


def telling_copies_to_keep(ring: Ring, name: str, low: int, high: int) -> Ring:
    """Tell mirrors to keep the metadata of these times, for one channel or, given "", for all."""
    return _logged(ring, Correction(ring.next_correction, "keep", name, "", low, high))


def _logged(ring: Ring, entry: Correction) -> Ring:
    return ring._replace(corrections=(*ring.corrections[1 - MAX_LOGGED :], entry))


def corrected_copy(
    ring: Ring, correction: Correction, first_held: int, disk: ArchiveWriter
) -> tuple[Ring, str]:
    """Repeat an origin's correction in a mirror's copy. Also return a warning if it does not fit.

    Foreign samples stand in its way unless their frames lie before `first_held`.
    """
    (_, kind, subject, new_name, low, high), catalog = correction, ring.catalog
    if kind == "unhide":
        # This is logged even with no such span, so that a cluster's servers all count alike.
        return corrected(ring, kind, ring.hidden.id_of_copy(subject), "", disk), ""
    if kind == "keep":
        ring = ring._replace(catalog=catalog.keeping_metadata(subject, low, high))
        return telling_copies_to_keep(ring, subject, low, high), ""
    if subject not in catalog.channels:
        return ring, ""
    if catalog.provenance_of(subject).foreign_frame >= first_held:
        cause = "it holds samples that are not from the origin's present ring"
    elif kind == "rename" and new_name in catalog.channels:
        cause = "a channel of that name exists"
    else:
        return corrected(ring, kind, subject, new_name, disk), ""
    action = f"renamed to {new_name!r}" if kind == "rename" else "dropped"
    channel = f"{ring.name}/{subject}"
    return ring, f"channel {channel!r} was {action} at its origin, but not in the copy: {cause}"


def kept_units(before: Ring, ring: Ring, described: Iterable[tuple[str, Channel]]) -> str:
    """Return a warning if an origin's new description has a unit that its copy has not taken."""
    for name, origin in described:
        record, channel = ring.catalog.provenance_of(name), ring.catalog.channels[name]
        is_new = record.digest != before.catalog.provenance_of(name).digest
        for times in record.kept if is_new else ():
            own, theirs = channel.during(*times).units, origin.during(*times).units
            if theirs and own != theirs:
                return (
                    f"channel {f'{ring.name}/{name}'!r} of the copy keeps {_listed(own)} for older"
                    f" samples, where its origin has {_listed(theirs)}; if that is wrong, describe"
                    " it at the destination"
                )
    return ""


def _listed(units: list[str]) -> str:
    return " and ".join(map(repr, units))


def _without_channel(ring: Ring, name: str, disk: ArchiveWriter) -> Ring:
    """Remove a channel with its indexes. Compression starts again, and removes its samples."""
    number, records = ring.catalog.numbers[name], ring.records
    copies = ring.indexes(disk if ring.archived else records).late(name).copy_bytes()
    if ring.archived:
        disk.erase_channel(ring, name)
    else:
        records = MemoryKeyValues(records)
        records.delete_prefixes(late_prefixes(ring.number, number))
    return ring._replace(
        catalog=ring.catalog.renamed(name, ""),
        records=records,
        hidden=ring.hidden.keeping(
            span for span in ring.hidden.spans if span.channels != (number,)
        ),
        compressed_end=0,
        saved_bytes=ring.saved_bytes + copies,
    )
