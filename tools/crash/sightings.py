"""Checks what one sink saw against the ledgers."""

from collections.abc import Iterator, Mapping
from functools import cache

from tools.crash.frames import content, digest
from tools.crash.journal import Joined, Listed, Lost, Record, Seen
from tools.crash.ledger import Ledger
from tools.crash.rings import SHAPES


def check_frames(
    sink: str, journal: list[Record], ledgers: Mapping[str, Ledger], *, partial: bool = False
) -> Iterator[str]:
    """Each frame is the one that belongs at its place. With `partial`, it may lack channels."""
    for seen in journal:
        if isinstance(seen, Seen) and (fault := _misfit(seen, ledgers[seen.ring], partial)):
            name = f"{seen.incarnation}:{seen.number}"
            yield f"{fault}: {sink} saw {name} as frame {seen.frame} of {seen.ring!r}"


def _misfit(seen: Seen, ledger: Ledger, partial: bool) -> str | None:
    occupant = ledger.occupant(seen.frame)
    if occupant is None:
        return "a frame vanished"
    if seen.incarnation is not None and seen.number is not None:
        name = seen.incarnation, seen.number
        place = seen.frame if name == occupant else ledger.place(*name)
        if place is None:
            return "a frame vanished"
        if place < seen.frame:
            return "frames were stored twice, or out of order"
        if place > seen.frame:
            return "frames were left out, or stored out of order"
    if seen.digest != _expected(seen.ring, *occupant, seen.channels if partial else None):
        return "a frame is not whole"
    return None


@cache
def _expected(ring: str, incarnation: int, number: int, channels: str | None) -> int:
    frame = content(ring, incarnation, number)
    names = frame if channels is None else channels.split()
    return digest({name: frame[name] for name in names if name in frame})


def check_order(
    sink: str, journal: list[Record], ends: Mapping[str, int], *, skips: bool = False
) -> Iterator[str]:
    """Every frame up to the ends came once, or was counted. With `skips`, counting is enough."""
    due = dict.fromkeys(ends, 0)
    history = dict(due)  # frames before these may pass with no count
    for record in journal:
        match record:
            case Joined():
                due, history = dict.fromkeys(ends, 0), record.ends
            case Listed():
                due[record.ring] = record.first
            case Lost(frames=None) | Seen(skipped=None):
                yield f"a ring was replaced: {sink} was told so of {record.ring!r}"
            case Lost(ring=ring, frames=int(count)):
                due[ring] += count
                if due[ring] > record.first:
                    yield f"a loss was needless: {sink} lost frame {due[ring] - 1} of {ring!r}"
            case Seen(ring=ring, frame=frame, skipped=int(skipped)):
                where, gap = f"frame {frame} of {ring!r}", frame - due[ring]
                before = f"before {where}"
                if gap < 0:
                    yield f"a frame came twice, or after being called lost: {sink} saw {where}"
                elif gap > skipped and frame - skipped > history[ring]:
                    yield f"a loss was hidden: {sink} was told of {skipped}, not {gap}, {before}"
                elif gap < skipped:
                    yield f"a loss was overstated: {sink} missed {gap}, not {skipped}, {before}"
                elif skipped and not skips and SHAPES[ring].archive == "all":
                    yield f"a loss was needless: {sink} lost {skipped} {before}"
                due[ring] = frame + 1
    for ring, end in ends.items():
        if due[ring] < end:
            yield f"frames never came: {sink} got to {due[ring]} of the {end} of {ring!r}"
