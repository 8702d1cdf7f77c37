"""Which frames a ring must hold, worked out from its limits and checked against each listing.

A ring's oldest frame is the greatest that `end - limit` has ever been. A resize whose reply is lost
leaves its client unsure of the end at which it took effect, so that end comes from the server's
journal. Nothing else does.
"""

from collections.abc import Iterator
from itertools import groupby

from tools.crash.evidence import AUDIT, SERVER, Evidence
from tools.crash.journal import Listed, Resized, Resizing
from tools.crash.plan import RESIZER
from tools.crash.rings import RESIZED, SHAPES


def check_retention(evidence: Evidence) -> Iterator[str]:
    applied = [resize.new for resize in _resizes(evidence)]
    asked = [each.archive for each in evidence.journals.get(RESIZER, []) if type(each) is Resized]
    if applied != asked:
        yield f"resizes were lost or repeated: {len(asked)} acknowledged, {len(applied)} applied"
        return
    for listed, first, _ in _expectations(evidence):
        if listed.first != first:
            fault = "dropped too much" if listed.first > first else "kept too much"
            yield (
                f"a ring {fault}: with its end at {listed.end}, {listed.ring!r} starts at frame"
                f" {listed.first}, not {first}"
            )


def shrinks_caught(evidence: Evidence) -> int:
    """Listings between a shrink and the next frame, after which a small excess no longer shows."""
    return sum(caught for _, _, caught in _expectations(evidence))


def _resizes(evidence: Evidence) -> list[Resizing]:
    """An attempt that was not committed is followed by another between the same limits."""
    attempts = [each for each in evidence.journals.get(SERVER, []) if isinstance(each, Resizing)]
    return [list(same)[-1] for _, same in groupby(attempts, lambda each: (each.old, each.new))]


def _expectations(evidence: Evidence) -> Iterator[tuple[Listed, int, bool]]:
    """Each listing, the frame at which it must start, and whether a shrink has just set that."""
    limits = {ring: shape.archive for ring, shape in SHAPES.items()}
    firsts = dict.fromkeys(SHAPES, 0)
    resizes, shrunk_at = iter(_resizes(evidence)), None

    def trim(ring: str, end: int) -> int:
        if (limit := limits[ring]) != "all":
            firsts[ring] = max(firsts[ring], end - limit)
        return firsts[ring]

    for record in [*evidence.journals.get(RESIZER, []), *evidence.journals.get(AUDIT, [])]:
        if isinstance(record, Resized) and (resize := next(resizes, None)):
            before = trim(RESIZED, resize.end)
            limits[RESIZED] = record.archive
            # A ring of one frame cannot drop too much, since the newest always stays.
            dropped = trim(RESIZED, resize.end) > before and record.archive > 1
            shrunk_at = resize.end if dropped else None
        elif isinstance(record, Listed):
            caught = (record.ring, record.end) == (RESIZED, shrunk_at)
            shrunk_at = None
            yield record, trim(record.ring, record.end), caught
