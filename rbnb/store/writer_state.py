"""Which session writes a ring, and how far it has got.

The writer state is committed together with the frames. So after any crash, a source that reconnects
learns exactly which of its frames are stored, and none is lost or stored twice. For the
same reason, a ring keeps the `Sequences` of the sessions that do not have its lease.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

# For each session that has written a ring without its lease, or has lost it to a rename, and has
# not closed: its id, and its number for its next frame. The latest to write is last.
Sequences: TypeAlias = tuple[tuple[str, int], ...]
_MAX_SEQUENCES = 32  # a cluster's logs depend on this number


class Displaced(NamedTuple):
    """A session that lost its ring before it had closed, and may still have frames to resend."""

    session: str
    sequence: int | None
    taken_over: bool


class WriterState(NamedTuple):
    """A ring's present session, and the number of the next frame that is expected from it."""

    session: str = ""
    sequence: int | None = None  # the session's number for its next frame, once it has sent one
    revision: int = 0  # grows with every commit, so that no two states are equal
    closed: bool = True
    ring_id: str = ""  # the ring's id at the last append, which differs after a restore from backup
    mirror: str = ""  # for a mirror's copy: its origin and progress, as a `Mark` in base64
    displaced: tuple[Displaced, ...] = ()  # oldest first

    @classmethod
    def decode(cls, data: bytes) -> "WriterState":
        fields = json.loads(data) if data else {}
        displaced = tuple(Displaced(*each) for each in fields.pop("displaced", ()))
        return cls(**fields, displaced=displaced)

    def encode(self) -> bytes:
        """Return the state as JSON.

        A cluster's logs compare these bytes, so a given state must always encode the same.
        """
        before, after = _unchanging_json(self.session, *self[3:])
        sequence = "null" if self.sequence is None else self.sequence
        return f'{before}, "sequence": {sequence}, "revision": {self.revision}, {after}'.encode()

    def may_return(self, session: str) -> bool:
        """Return whether a session that has written this ring can go on where it stopped."""
        returning = (each.session for each in self.displaced if not each.taken_over)
        return session == self.session or session in returning

    def appended(self, sequence: int, ring_id: str, mirror: str | None) -> "WriterState":
        """Return the state after an append. `mirror` is the new value of the field of that name."""
        revision, mirror = self.revision + 1, mirror or ""
        return WriterState(self.session, sequence, revision, False, ring_id, mirror, self.displaced)

    def sequence_of(self, session: str) -> int | None:
        """Return the number of a session's next frame, or None if the ring does not know it."""
        known = [*self.displaced, Displaced(self.session, self.sequence, False)]
        return next((each.sequence for each in known if each.session == session), None)

    def opened_by(self, claim: "Claim") -> "WriterState":
        """Return the state after an opening. A session that comes back gets its sequence again."""
        known = [*self.displaced, Displaced(self.session, self.sequence, False)]
        others = [
            each._replace(taken_over=each.taken_over or claim.takeover)
            for each in (self.displaced if self.closed else known)
            if each.session != claim.session
        ]
        return self._replace(
            session=claim.session,
            sequence=self.sequence_of(claim.session),
            revision=self.revision + 1,
            closed=claim.closed,
            displaced=tuple(others[max(len(others) - claim.remembers, 0) :]),
        )


class Advance(NamedTuple):
    """How an append moves a session's entry in a ring's `Sequences`."""

    session: str
    first: int
    end: int | None  # None as the session closes

    def is_stale(self, sequences: Sequences) -> bool:
        """Return whether another connection of the session has stored some of these frames."""
        return dict(sequences).get(self.session, 0) > self.first

    def applied(self, sequences: Sequences) -> Sequences:
        others = tuple(each for each in sequences if each[0] != self.session)
        own = () if self.end is None else ((self.session, self.end),)
        return (others + own)[-_MAX_SEQUENCES:]


@lru_cache(maxsize=4096)
def _unchanging_json(
    session: str, closed: bool, ring_id: str, mirror: str, displaced: tuple[Displaced, ...]
) -> tuple[str, str]:
    """Return the text of a state before and after the two numbers that each append changes."""
    optional = {"mirror": mirror, "displaced": displaced}
    rest = {"closed": closed, "ring_id": ring_id} | {k: v for k, v in optional.items() if v}
    return json.dumps({"session": session})[:-1], json.dumps(rest)[1:]


@dataclass(frozen=True, slots=True)
class Claim:
    """A session's request to become a ring's writer.

    Call it with the ring's encoded writer state to get the state after the opening.
    """

    session: str
    after: str  # the session that had the ring when the lease was given
    closed: bool  # store the session as closed from the start, as is done for writes over HTTP
    takeover: bool = False  # if so, the sessions that it displaces may not return
    # How many displaced sessions to keep. The default must stay 0: a claim that was logged without
    # this field kept none, and the appends after it in the log name the state that it made.
    remembers: int = 0

    def __call__(self, old: bytes) -> bytes:
        return WriterState.decode(old).opened_by(self).encode()
