"""Whether a retained message is a new reading.

A broker sends its retained messages again at each subscription, and they carry no date. One is news
only if it was published while we were away. So we must know what the broker retained when we left,
but a live message does not say whether it was retained too: MQTT 3.1.1 has no flag for that, and
that of MQTT 5 makes live messages look like the copies. The broker is therefore asked after each
change, by a `Lookout`.
"""

import hashlib
from collections import deque
from enum import Enum, auto

from rbnb.devices.mqtt.connection import Link
from rbnb.devices.mqtt.inbox import Message

_MAX_UNSURE = 32
# Brokers drop what overflows a session's queue, and their usual queues hold this many or more.
_SHORTEST_QUEUE = 100


class Verdict(Enum):
    OLD = auto()
    NEW = auto()
    DOUBTFUL = auto()


def digest_of(data: bytes) -> str:
    """It is the same in every run."""
    return hashlib.blake2b(data, digest_size=8).hexdigest()


class Retention:
    """What is known of one topic's retained message. Payloads are known by their digests."""

    def __init__(self, link: Link, outdated: str | None) -> None:
        """`outdated` is a retained payload that an earlier run has seen live messages follow."""
        self.last: str | None = None  # the latest reading
        self.kept = outdated  # what the broker retains, as far as is known
        self.is_outdated = outdated is not None
        # The link on which no copy with news can come any more.
        self.settled = None if link.resumed else link
        self._unsure = deque[str](maxlen=_MAX_UNSURE)  # live payloads that may be retained
        self._asked: tuple[str | None, int] = None, 0  # the last payload then, and `_count`
        self._count = 0  # of the payloads that have entered `_unsure`
        self._unexplained: str | None = None  # the last answer, if no known payload was that

    @property
    def is_unsure(self) -> bool:
        return bool(self._unsure)

    def note_live(self, digest: str) -> None:
        if not digest == self.last == self.kept:
            self._unsure.append(digest)
            self._count += 1
        self.last = digest

    def judge(self, message: Message, digest: str, *, is_held: bool, has_past: bool) -> Verdict:
        """For a copy that a subscription has brought.

        `is_held` says that it was the ring's newest reading when this run began, and `has_past`
        that the ring has older readings of the topic, and only arrival can date this one.
        """
        link = message.link
        # Had it been published while we were away, the session would have brought it as live.
        was_queued = link.resumed and message.packet is not None and link.live < _SHORTEST_QUEUE
        was_kept = digest == self.kept or (is_held and self.kept is None)
        if is_held and self.last is None:
            self.last = digest
        if digest == self.last or (was_kept and self.is_outdated):
            verdict = Verdict.OLD
        elif was_kept or digest in self._unsure:  # it may have stayed, or have come back
            verdict = Verdict.OLD if was_queued else Verdict.DOUBTFUL
        elif was_queued and has_past:  # a broker that has crashed goes back to what it last saved
            verdict = Verdict.DOUBTFUL
        else:
            verdict = Verdict.NEW
        if verdict is Verdict.NEW:
            self.last = digest
        self.kept, self.is_outdated, self.settled = digest, digest != self.last, link
        self._unsure.clear()
        return verdict

    def note_question(self) -> None:
        self._asked = self.last, self._count

    def note_answer(self, digest: str) -> None:
        """The answer comes over another link, so it can be ahead of the live messages."""
        if digest not in (self.kept, self._unexplained, *self._unsure):
            self._unexplained = digest
            return
        last, count = self._asked
        self.kept, self.is_outdated = digest, digest not in (last, self.last)
        self._unexplained = None
        while len(self._unsure) > self._count - count:
            self._unsure.popleft()
