"""Checks the times that a source gave its samples against the true times of their flushes."""

from collections.abc import Iterator
from itertools import groupby

from rbnb.model.times import SECOND
from tools.crash.clocks import BEHIND, ERRORS
from tools.crash.journal import Record, Seen, Stamped
from tools.crash.ledger import Ledger

# A source knows the server's time only as well as a reply was quick, and a stall holds one for up
# to a second. The rest is for a busy machine.
_SLACK = 3 * SECOND
# Over this long, stamps must advance by at least half as much as the true time.
_STRETCH = SECOND // 4


def check_stamps(ledger: Ledger, audit: list[Record]) -> Iterator[str]:
    truths = {
        (stint.incarnation, each.number): each for stint in ledger.stints for each in stint.stamped
    }
    guessed = guessed_incarnations(ledger)
    lasts: dict[str, int] = {}
    marks: dict[tuple[int, str], tuple[int, int]] = {}  # a stamp and the true time after it
    for seen in audit:
        if not (isinstance(seen, Seen) and seen.ring == ledger.ring and seen.stamps):
            continue
        assert seen.incarnation is not None and seen.number is not None
        truth = truths.get((seen.incarnation, seen.number))
        for channel, stamp in seen.stamps.items():
            what = f"{channel!r} in frame {seen.frame} of {seen.ring!r}"
            if channel in lasts and stamp <= lasts[channel]:
                yield f"stamps piled up or went back: {what} is no later than the one before"
            lasts[channel] = stamp
            if truth is None:  # the source was killed before it could write that down
                continue
            if seen.incarnation not in guessed and (error := _excess(stamp, truth)):
                off = f"{error / SECOND:+,.1f} s off, with the clock {truth.setting}"
                yield f"a stamp is not the true time: {what} is {off}"
            key = seen.incarnation, channel
            mark, then = marks.setdefault(key, (stamp, truth.after))
            if (passed := truth.before - then) >= _STRETCH:
                marks[key] = stamp, truth.after
                if stamp - mark < passed // 2 and not (stamp > mark and _is_exact(stamp, truth)):
                    moved = f"{(stamp - mark) / SECOND:.3f} s in {passed / SECOND:.3f} s"
                    yield f"stamps lost their spacing: up to {what}, they advanced {moved}"


def _is_exact(stamp: int, truth: Stamped) -> bool:
    """Stamps that were ahead take a shorter step when the clock passes them."""
    lags = 0, ERRORS[BEHIND]
    return any(truth.before - _STRETCH // 5 <= stamp - lag <= truth.after for lag in lags)


def _excess(stamp: int, truth: Stamped) -> int:
    """The stamp's error, if that is more than is allowed."""
    # A clock within a minute of the server's is believed. Frames from before the first connection
    # take the setting that the clock has then, which may be any.
    lag = ERRORS[BEHIND] if truth.setting == BEHIND or not truth.settled else 0
    is_true = truth.before + lag - _SLACK <= stamp <= truth.after + _SLACK
    return 0 if is_true else stamp - truth.before


def guessed_incarnations(ledger: Ledger) -> set[int]:
    """Those whose machine may have started again before a server was reached.

    Nothing can tell their true times. Their stamps must still keep their spacing, and lie between
    those of their neighbours.
    """
    guessed, boot = set(), None
    for stint in reversed(ledger.stints):
        if stint.acknowledged:
            boot = stint.boot
        elif boot not in (None, stint.boot):
            guessed.add(stint.incarnation)
    return guessed


def steps(ledger: Ledger) -> Iterator[str]:
    """The settings to which a settled clock stepped, and at which it made several safe frames."""
    for stint in ledger.stints:
        safe = max(stint.acknowledged, stint.spooled)
        settings = (each.setting for each in stint.stamped if each.settled and each.number < safe)
        stays = [(setting, len([*frames])) for setting, frames in groupby(settings)]
        yield from (setting for setting, count in stays[1:] if count > 1)
