"""Write sessions, and the correction of the stamps that were made before a session was opened.

Each source has a session of its own. With a spool, it first finishes the sessions that earlier
sources left there. Each session keeps its own id and frame numbers, so that the server can tell
which frames it has already stored.

Stamps that are made before the server's time is known are provisional. When their session is first
opened, `settle` finds the shift that makes them true times.
"""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from rbnb.client.source.timing.clock import NOTABLE, SourceClock, wall_offset
from rbnb.model.channel import Channel
from rbnb.model.clocks import RELEASED, TOLERANCE
from rbnb.model.times import MIN_TIME, SECOND, format_time
from rbnb.system.clocks import boot_id, is_synchronised, steady_ns


@dataclass(slots=True)
class Timescale:
    """What is known of the clock that made a session's provisional stamps. A spool stores it."""

    boot: str  # identifies the boot of the machine
    offset: int | None  # a stamp minus the steady clock; None if the stamps are the wall clock's
    began: int  # the stamp when the session began
    # `note` sets these three: the current stamp, the wall clock minus that stamp, and whether the
    # system says that its clock is synchronised.
    latest: int = MIN_TIME
    wall_error: int = 0
    synchronised: bool | None = None

    @classmethod
    def of(cls, clock: SourceClock) -> "Timescale":
        offset = None if clock.choice == "local" else clock.provisional_offset
        return cls(boot_id(), offset, clock.now())

    def note(self, clock: SourceClock) -> None:
        """Record the current state of the clocks, for a source that reads the spool later."""
        self.latest, self.synchronised = clock.now(), is_synchronised()
        self.wall_error = 0 if self.offset is None else wall_offset() - self.offset


@dataclass(slots=True, eq=False)
class WriteSession:
    """The frames of one `Source` object, which the server knows by `id` across connections."""

    timescale: Timescale
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    # The sum of its changes to channels that the server has acknowledged. The others are queued.
    registered: dict[str, Channel] = field(default_factory=dict)
    # Each channel's first provisional stamp.
    first_stamps: dict[str, int] = field(default_factory=dict)
    shift: int | None = None  # from provisional stamps to true times, once it is settled
    limits: bytes = b""  # the `Limits` message with which it opens its ring


def settle(
    sessions: Sequence[WriteSession],
    clock: SourceClock,
    last_times: Mapping[str, int],
    warn: Callable[[str], object],
) -> int:
    """Set and return the `shift` of `sessions[0]`, which has just been opened.

    The last of the `sessions` is the running source's own. `last_times` are the ring's newest.
    """
    session, stamps = sessions[0], sessions[0].first_stamps
    shift = _exact_shift(session, sessions[-1], clock)
    if shift is None:  # if each of its channels would go back in time, the clock was slow
        least = [last_times[name] + 1 - at for name, at in stamps.items() if name in last_times]
        floor = min(least, default=None) if len(least) == len(stamps) else None
        shift = _guessed_shift(sessions, clock, floor, warn) if stamps else 0
    session.shift = shift
    return shift


def _exact_shift(session: WriteSession, own: WriteSession, clock: SourceClock) -> int | None:
    """Return a session's shift, or None if the machine has rebooted since its stamps were made."""
    scale = session.timescale
    if session.shift is not None or scale.offset is None:
        return session.shift or 0
    same_boot = session is own or (scale.boot and scale.boot == own.timescale.boot)
    return clock.true_offset() - scale.offset if same_boot else None


def _guessed_shift(
    sessions: Sequence[WriteSession],
    clock: SourceClock,
    least: int | None,
    warn: Callable[[str], object],
) -> int:
    """Estimate the shift of `sessions[0]`, whose stamps were made before a reboot.

    The only evidence left is the wall clock of that time, the order of the sessions, and `least`,
    the shift that the ring's last times call for. It warns if the result is doubtful.
    """
    scale, own = sessions[0].timescale, sessions[-1]
    # The session ended before the next one began, which sets an upper limit on its shift.
    end = steady_ns() + clock.true_offset()
    for later in reversed(sessions[1:]):
        exact, its = _exact_shift(later, own, clock), later.timescale
        end = end - (its.latest - its.began) if exact is None else min(end, its.began + exact)
    most = end - scale.latest
    shift, error = scale.wall_error, clock.true_offset() - wall_offset()
    # If the wall clock has not gone back since then, assume that it had the same error as now.
    if not scale.synchronised and steady_ns() + wall_offset() > scale.latest + shift:
        shift += error
    guess = shift if scale.began + shift > RELEASED and shift <= most + SECOND else most
    # A clock that is a little behind the server's is believed, so the two limits may cross.
    if least is not None and least <= most + TOLERANCE and not scale.synchronised:
        guess = max(guess, min(least, most))
    if abs(guess - scale.wall_error) > NOTABLE or scale.synchronised is False:
        warn(
            "the spool has frames that were stamped before this machine was restarted, by a clock"
            " that was wrong or unsynchronised; they keep their spacing, but that they begin at"
            f" {format_time(min(sessions[0].first_stamps.values()) + guess)} is a guess"
        )
    return guess
