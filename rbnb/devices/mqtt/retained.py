"""Whether a retained message is a new reading.

A broker sends its retained messages again at each subscription, and they carry no date. Nor does a
live message say whether it was retained too. So a copy that differs from the last reading may be an
older one, unless it differs from everything that the broker can have retained before.
"""

import hashlib
from enum import Enum, auto

from rbnb.devices.mqtt.connection import Link
from rbnb.devices.mqtt.inbox import Message

_MAX_SEEN = 32


class Verdict(Enum):
    OLD = auto()
    NEW = auto()
    DOUBTFUL = auto()


def digest_of(payload: bytes) -> bytes:
    return hashlib.blake2b(payload, digest_size=8).digest()


class Retention:
    """What this run has heard of one topic. Payloads are known by their digests."""

    def __init__(self) -> None:
        self.last: bytes | None = None  # the latest reading
        self.aside: bytes | None = None  # the copy that has been set aside since
        self._seen = set[bytes]()
        self._knows_retained = False  # the broker's last known retained payload is in `_seen`
        self._live_link: Link | None = None  # that of the last live message

    def note_live(self, message: Message, digest: bytes, *, has_past: bool) -> None:
        self._knows_retained |= not (has_past or self._seen)
        self._see(digest)
        self.last, self.aside, self._live_link = digest, None, message.link

    def judge(
        self, message: Message, digest: bytes, *, is_held: bool, has_past: bool, is_dated: bool
    ) -> Verdict:
        """For a copy that a subscription has brought.

        `is_held` says that an earlier run has kept it, `has_past` that the topic may have readings,
        and `is_dated` that it has its own time, which was compared with the ring's.
        """
        # The session would have brought a new message of QoS 1 as a live one. And a copy may be
        # older than the live messages that the session has just brought.
        link = message.link
        may_be_older = (link.resumed and message.packet is not None) or link is self._live_link
        is_unheard = self._knows_retained and digest not in self._seen and not may_be_older
        if is_held or digest in (self.last, self.aside) or (is_dated and digest in self._seen):
            verdict = Verdict.OLD
        elif is_dated or is_unheard or not (has_past or self._seen):
            verdict, self.last, self.aside = Verdict.NEW, digest, None
        else:
            verdict, self.aside = Verdict.DOUBTFUL, digest
        self._see(digest)
        self._knows_retained = True
        return verdict

    def _see(self, digest: bytes) -> None:
        if digest not in self._seen and len(self._seen) >= _MAX_SEEN:
            self._seen.clear()
            self._knows_retained = False
        self._seen.add(digest)
