"""Renaming and dropping channels, and removing hidden spans. A ring logs these for its mirrors."""

from rbnb.store.key_values import MemoryKeyValues
from rbnb.store.layers.late_index import late_prefixes
from rbnb.store.ring.ring import ArchiveWriter, Correction, Ring

MAX_LOGGED = 1_000


def corrected(ring: Ring, kind: str, subject: str, new_name: str, disk: ArchiveWriter) -> Ring:
    """Apply a correction and log it. In a mirror's copy it may not fit, and then does nothing."""
    channels = ring.catalog.channels
    if kind == "unhide":
        # A mirror names the span by its id at the origin. A further mirror knows it by its id here.
        spans = ring.hidden.spans
        subject = next((span.id for span in spans if span.origin == subject), subject)
        ring = ring._replace(hidden=ring.hidden.keeping(s for s in spans if s.id != subject))
    elif kind == "rename" and subject in channels and new_name and new_name not in channels:
        ring = ring._replace(catalog=ring.catalog.renamed(subject, new_name))
    elif kind == "drop" and subject in channels:
        ring = _without_channel(ring, subject, disk)
    else:
        return ring
    entry = Correction(ring.next_correction, kind, subject, new_name)
    return ring._replace(corrections=(*ring.corrections[1 - MAX_LOGGED :], entry))


def _without_channel(ring: Ring, name: str, disk: ArchiveWriter) -> Ring:
    """Remove a channel with its indexes. Compression starts again, and removes its samples."""
    number, records, copies = ring.catalog.numbers[name], ring.records, 0
    if ring.archived:
        copies = ring.late_writer(disk, name).copy_bytes()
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
