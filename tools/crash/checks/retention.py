"""Checks that each ring held exactly the frames that its limits demand, in every listing.

A ring's `end` is the number of its next frame. The number of its oldest frame must be the greatest
value that `end - limit` has ever had. If the reply to a resize is lost, the client cannot know what
`end` was when the resize took effect, so that value is taken from the server's journal. Everything
else is observed from outside.
"""

from collections.abc import Iterator
from itertools import groupby

from tools.crash.journal import Listed, Resized, Resizing
from tools.crash.observations import AUDIT, SERVER, Observations
from tools.crash.plan import RESIZER
from tools.crash.workload import RESIZED, SPECS


def check_retention(observed: Observations) -> Iterator[str]:
    applied = [resize.new for resize in _resizes(observed)]
    asked = [each.archive for each in observed.journals.get(RESIZER, []) if type(each) is Resized]
    if applied != asked:
        yield f"resizes were lost or repeated: {len(asked)} acknowledged, {len(applied)} applied"
        return
    for listed, first, _ in _expectations(observed):
        if listed.first != first:
            fault = "dropped too much" if listed.first > first else "kept too much"
            yield (
                f"a ring {fault}: with its end at {listed.end}, {listed.ring!r} starts at frame"
                f" {listed.first}, not {first}"
            )


def shrinks_caught(observed: Observations) -> int:
    """Count the listings that were made between a shrink and the ring's next frame.

    Only these show that a shrink dropped a frame too many, since the next frame hides that.
    """
    return sum(caught for _, _, caught in _expectations(observed))


def _resizes(observed: Observations) -> list[Resizing]:
    """Return the resizes that the server committed.

    An attempt that was not committed is followed by another between the same limits.
    """
    attempts = [each for each in observed.journals.get(SERVER, []) if isinstance(each, Resizing)]
    return [list(same)[-1] for _, same in groupby(attempts, lambda each: (each.old, each.new))]


def _expectations(observed: Observations) -> Iterator[tuple[Listed, int, bool]]:
    """Yield each listing, the frame at which it must start, and whether a shrink just set that."""
    limits = {ring: spec.archive for ring, spec in SPECS.items()}
    firsts = dict.fromkeys(SPECS, 0)
    resizes, shrunk_at = iter(_resizes(observed)), None

    def trim(ring: str, end: int) -> int:
        if (limit := limits[ring]) != "all":
            firsts[ring] = max(firsts[ring], end - limit)
        return firsts[ring]

    for record in [*observed.journals.get(RESIZER, []), *observed.journals.get(AUDIT, [])]:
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
