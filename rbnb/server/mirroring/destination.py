"""The rules for opening a ring at a mirror's destination.

They decide who may write a mirror's copy, which rings a mirror may write, and which limits it may
raise. A ring is a copy if its writer's state has a mark, which names the origin's ring and says how
far it has been copied.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from itertools import chain

from rbnb.model.errors import InvalidArgument, SourceBusy, with_hint
from rbnb.model.limits import FORMER_DEFAULTS, UNLIMITED, LimitsRequest
from rbnb.store import Ring, WriterState
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import decode_limits_request

MAX_MARK_BYTES = 2 << 10
SIZES = ("archive", "max_bytes", "max_age")  # the limits that bound how much a ring holds


def checked_mark(mark: pb.Mark) -> pb.Mark:
    if not (mark.source and mark.lineage) or mark.ByteSize() > MAX_MARK_BYTES:
        raise InvalidArgument(
            f"a mirror's mark needs a source and a lineage, in at most {MAX_MARK_BYTES:,} bytes"
        )
    return mark


def mark_of(ring: Ring | None) -> pb.Mark | None:
    """Return the mirror's mark of a ring, or None if the ring is not a copy."""
    return decode_mark(WriterState.decode(ring.writer)) if ring and ring.is_copy else None


def decode_mark(state: WriterState) -> pb.Mark | None:
    return pb.Mark.FromString(b64decode(state.mirror)) if state.mirror else None


def encode_mark(mark: pb.Mark) -> str:
    """Return a mark as the text that a writer state holds."""
    return b64encode(mark.SerializeToString()).decode()


def is_same_ring(mark: pb.Mark, other: pb.Mark) -> bool:
    """Whether two marks name the same ring of the same origin, under whatever name."""
    return (mark.ring_id, mark.lineage[-1:]) == (other.ring_id, other.lineage[-1:])


def has_same_channels(stored: pb.Mark, mark: pb.Mark) -> bool:
    """Whether two marks of one ring are from mirrors that select the same channels in it."""
    if stored.selection and mark.selection:
        return stored.selection == mark.selection
    # An older mark has only a digest that includes the source's name.
    return stored.source != mark.source or stored.channels == mark.channels


def may_hold_other_data(ring: Ring, mark: pb.Mark, *, append: bool) -> bool:
    """Whether a copy from before rbnb had corrections may hold frames that are not its origin's.

    The store did not yet keep track of that. `append` is the option of the present mirror.
    """
    is_old = not mark.HasField("correction_cursor")
    return is_old and (append or mark.breaks > 0 or ring.end > mark.next_frame)


def check_opening(request: pb.Open, source: str, ring: Ring | None, server_id: str) -> None:
    """Refuse an opening that would mix a mirror's copy with other data, or close a loop."""
    mark = mark_of(ring)
    if not request.HasField("mirror"):
        returning = ring and WriterState.decode(ring.writer).session == request.session
        if mark and not (request.takeover or returning):
            raise with_hint(
                SourceBusy(f"source {source!r} is a mirror's copy of {mark.source!r}"),
                ": close that mirror for good and pass takeover=True, or use another name",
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
    hint = ": choose a prefix, or let the mirror append to it"
    if not mark or not (
        is_same_ring(mark, origin)
        or (mark.source, mark.lineage[-1]) == (origin.source, origin.lineage[-1])
    ):
        raise InvalidArgument(f"ring {source!r} already holds other data at the destination{hint}")
    if not has_same_channels(mark, origin):
        cause = f"ring {source!r} is a copy of other channels of {mark.source!r}"
        raise InvalidArgument(cause + hint)


def requested_limits(request: pb.Open, ring: Ring | None) -> LimitsRequest:
    """Return the limits to ask the store for when this request opens the ring.

    A mirror raises a copy's limits along with its origin's, but never lowers them, and leaves alone
    those that a user has lowered.
    """
    requested = decode_limits_request(request.limits)
    if ring is None:
        return requested
    inherited = decode_limits_request(request.mirror.limits).given()
    given = {name: value for name, value in requested.given().items() if name not in inherited}
    counts_times = given.pop("counts_times", False)  # turning this on could drop frames
    if ring.id == request.ring_id:  # a reconnection must not undo a resize
        given = {}
    raised = {
        name: value
        for name, value in inherited.items()
        if value > getattr(ring.limits, name) and _follows_origin(ring, name)
    }
    present = {name: getattr(ring.limits, name) for name in inherited}
    if not _is_bounded_like(present | raised, inherited):
        # The copy must stay bounded. If it has a limit of bytes, only that one has to stay finite.
        # Otherwise, none of its limits becomes unlimited.
        kept = ("max_bytes",) if present["max_bytes"] < UNLIMITED else SIZES
        raised = {
            name: value for name, value in raised.items() if value < UNLIMITED or name not in kept
        }
    if raised and ring.archived:
        # The other limits are given too, since an unlimited `archive` alone would lift them.
        given = present | raised | given
        given["counts_times"] = counts_times and ring.limits.counts_times
    return LimitsRequest(**given)


def _is_bounded_like(copy: Mapping[str, int], origin: Mapping[str, int]) -> bool:
    """Whether the copy shares a kind of limit with the origin, or the origin has none.

    Any limit of bytes protects the disk. A limit of frames or age does so only if it is no higher
    than the origin's, since the size of the additional frames is unknown.
    """
    limited = [name for name in SIZES if origin.get(name, UNLIMITED) < UNLIMITED]
    return not limited or any(
        copy[name] < UNLIMITED if name == "max_bytes" else copy[name] <= origin[name]
        for name in limited
    )


def _follows_origin(ring: Ring, limit: str) -> bool:
    """Whether a limit rises with the origin's. It does unless a user has set it lower."""
    mark, value = mark_of(ring), getattr(ring.limits, limit)
    if mark and mark.HasField("limits"):
        return bool(value >= getattr(mark.limits, limit))
    return limit in ring.limits.defaults or (bool(mark) and value == FORMER_DEFAULTS.get(limit))


def is_known_mirror(request: pb.Open, rings: Mapping[str, Ring]) -> bool:
    """Whether this mirror has copied any ring here.

    The ring that it opens is checked first. The others are skipped if the mirror has
    `asked_before`.
    """
    others = () if request.asked_before else rings.values()
    asked, candidates = request.mirror, chain([rings.get(request.source)], others)
    return any(
        (mark.mirror, mark.lineage[-1:]) == (asked.mirror, asked.lineage[-1:])
        for mark in filter(None, map(mark_of, candidates))
    )


def may_take_over(request: pb.Open, ring: Ring | None) -> bool:
    """Whether an opening may take the lease from the present writer.

    A mirror displaces only another mirror of the very same ring, such as itself before a restart.
    """
    if not (request.takeover and request.HasField("mirror")):
        return request.takeover
    mark = mark_of(ring)
    return mark is not None and mark.ring_id == request.mirror.ring_id
