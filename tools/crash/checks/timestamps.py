"""Checks the times that a source gave its samples against the true times of their flushes."""

import math
from collections.abc import Iterator
from itertools import groupby

from rbnb.model.times import SECOND
from tools.crash.checks.history import RingHistory
from tools.crash.injection.clocks import BEHIND, ERRORS
from tools.crash.journal import Record, Seen, Stamped

# How far a stamp may be from the true time. A source's estimate of the server's time can be off by
# a reply's delay, and a stalled connection delays a reply by up to a second. The rest allows for a
# busy machine.
_SLACK = 3 * SECOND
# Over this long, stamps must advance by at least half as much as the true time.
_SPACING_INTERVAL = SECOND // 4


def check_stamps(history: RingHistory, audit: list[Record]) -> Iterator[str]:
    """Check that a ring's timestamps increase, are near the true time, and keep their spacing."""
    flushes = {
        (writer.incarnation, each.number): each
        for writer in history.writers
        for each in writer.stamped
    }
    guessed = guessed_incarnations(history)
    lasts: dict[str, tuple[int, int]] = {}  # a stamp and its incarnation
    marks: dict[tuple[int, str], tuple[int, int]] = {}  # a stamp and the true time after it
    for seen in audit:
        if not (isinstance(seen, Seen) and seen.ring == history.ring and seen.stamps):
            continue
        if seen.incarnation is None or seen.number is None:
            continue  # it is not whole, which another check reports
        flush = flushes.get((seen.incarnation, seen.number))
        for channel, stamp in seen.stamps.items():
            what = f"{channel!r} in frame {seen.frame} of {seen.ring!r}"
            last, incarnation = lasts.get(channel, (-math.inf, seen.incarnation))
            # A new process may believe a clock that is behind, and its samples are then late.
            if stamp <= last + (ERRORS[BEHIND] - _SLACK) * (incarnation != seen.incarnation):
                yield f"stamps piled up or went back: {what} is no later than the one before"
            lasts[channel] = stamp, seen.incarnation
            if flush is None:  # the source was killed before it could write that down
                continue
            if seen.incarnation not in guessed and (error := _stamp_error(stamp, flush)):
                off = f"{error / SECOND:+,.1f} s off, with the clock {flush.setting}"
                yield f"a stamp is not the true time: {what} is {off}"
            key = seen.incarnation, channel
            mark, then = marks.setdefault(key, (stamp, flush.after))
            if (passed := flush.before - then) >= _SPACING_INTERVAL:
                marks[key] = stamp, flush.after
                if stamp - mark < passed // 2 and not (stamp > mark and _is_exact(stamp, flush)):
                    moved = f"{(stamp - mark) / SECOND:.3f} s in {passed / SECOND:.3f} s"
                    yield f"stamps lost their spacing: up to {what}, they advanced {moved}"


def _is_exact(stamp: int, flush: Stamped) -> bool:
    """Return True if the stamp shows the clock's time at the flush.

    Such a stamp may be closer than usual to the one before. That happens when the stamps were ahead
    of the clock, and the clock has just caught up with them.
    """
    lags = 0, ERRORS[BEHIND]
    return any(flush.before - _SPACING_INTERVAL // 5 <= stamp - lag <= flush.after for lag in lags)


def _stamp_error(stamp: int, flush: Stamped) -> int:
    """Return the stamp's error in nanoseconds, or 0 if the error is within what is allowed."""
    # A clock within a minute of the server's is believed. Frames from before the first connection
    # take the setting that the clock has then, which may be any.
    lag = ERRORS[BEHIND] if flush.setting == BEHIND or not flush.settled else 0
    is_true = flush.before + lag - _SLACK <= stamp <= flush.after + _SLACK
    return 0 if is_true else stamp - flush.before


def guessed_incarnations(history: RingHistory) -> set[int]:
    """Return the incarnations whose machine may have rebooted before a server was reached.

    Their true times cannot be recovered. Their stamps must still keep their spacing, and lie
    between those of their neighbours, give or take a clock that is behind.
    """
    guessed, boot = set(), None
    for writer in reversed(history.writers):
        if writer.acknowledged:
            boot = writer.boot
        elif boot not in (None, writer.boot):
            guessed.add(writer.incarnation)
    return guessed


def steps(history: RingHistory) -> Iterator[str]:
    """Yield each setting to which the wall clock stepped, if the step tested the source.

    A step counts if the source had reached the server before it, and then made at least two frames
    at the new setting that were acknowledged or spooled.
    """
    for writer in history.writers:
        safe = max(writer.acknowledged, writer.spooled)
        settings = (each.setting for each in writer.stamped if each.settled and each.number < safe)
        stays = [(setting, len([*frames])) for setting, frames in groupby(settings)]
        yield from (setting for setting, count in stays[1:] if count > 1)
