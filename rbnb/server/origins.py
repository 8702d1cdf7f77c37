"""Who may write a ring that is a mirror's copy, and which rings a mirror may write."""

from collections.abc import Mapping
from itertools import chain

from rbnb.model.errors import InvalidArgument, SourceBusy
from rbnb.server.leases import WriterState
from rbnb.store.ring import Ring
from rbnb.wire import rbnb_pb2 as pb

MAX_MARK_BYTES = 2 << 10


def checked_mark(mark: pb.Mark) -> pb.Mark:
    if not (mark.source and mark.lineage) or mark.ByteSize() > MAX_MARK_BYTES:
        raise InvalidArgument(
            f"a mirror's mark needs a source and a lineage, in at most {MAX_MARK_BYTES:,} bytes"
        )
    return mark


def mark_of(ring: Ring | None) -> pb.Mark | None:
    may_have_one = ring and b'"mirror"' in ring.writer  # a mirror asks this of every ring
    return WriterState.decode(ring.writer).mark if ring and may_have_one else None


def check_opening(request: pb.Open, source: str, ring: Ring | None, server_id: str) -> None:
    mark = mark_of(ring)
    if not request.HasField("mirror"):
        returning = ring and WriterState.decode(ring.writer).session == request.session
        if mark and not (request.takeover or returning):
            raise SourceBusy(
                f"source {source!r} is a mirror's copy of {mark.source!r}:"
                " close that mirror for good and pass takeover=True, or use another name"
            )
        return
    origin = checked_mark(request.mirror)
    if server_id in origin.lineage:
        raise InvalidArgument(
            f"a loop of mirrors: {origin.source!r} came from the server that it would go to;"
            " leave it out of the pattern"
        )
    if ring is None or ring.first == ring.end or request.append:
        return
    if mark is None or (mark.source, mark.lineage[-1]) != (origin.source, origin.lineage[-1]):
        raise InvalidArgument(
            f"ring {source!r} already holds other data at the destination:"
            " choose a prefix, or let the mirror append to it"
        )
    if mark.channels != origin.channels:
        raise InvalidArgument(
            f"ring {source!r} is a copy of other channels of {mark.source!r}:"
            " choose a prefix, or let the mirror append to it"
        )


def is_known(request: pb.Open, rings: Mapping[str, Ring]) -> bool:
    """Whether this mirror has copied any ring. Mostly the one that it opens tells."""
    asked, candidates = request.mirror, chain([rings.get(request.source)], rings.values())
    return any(
        (mark.mirror, mark.lineage[-1:]) == (asked.mirror, asked.lineage[-1:])
        for mark in filter(None, map(mark_of, candidates))
    )


def may_take_over(request: pb.Open, ring: Ring | None) -> bool:
    """A mirror displaces only another of the very same ring, such as itself before a restart."""
    if not (request.takeover and request.HasField("mirror")):
        return request.takeover
    mark = mark_of(ring)
    return mark is not None and mark.ring_id == request.mirror.ring_id
