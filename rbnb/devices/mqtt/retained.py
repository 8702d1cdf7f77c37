"""Decides whether a retained MQTT message that has no time of its own is a new reading.

A broker keeps the last *retained* message of each topic, and sends it again, with no date, at each
subscription. A *live* message, which is forwarded as it is published, does not say whether the
broker retained it too. So a retained message that differs from the last reading may still be older
than that reading. It is surely new only if it differs from every payload that the broker may have
retained before.
"""

import hashlib
from enum import Enum, auto

from rbnb.devices.mqtt.connection import BrokerConnection
from rbnb.devices.mqtt.inbox import MqttMessage

_MAX_SEEN = 32  # payloads remembered for one topic


class Freshness(Enum):
    """Whether a message is already stored, is a new reading, or could be either."""

    OLD = auto()
    NEW = auto()
    UNCERTAIN = auto()


def digest_of(payload: bytes) -> bytes:
    return hashlib.blake2b(payload, digest_size=8).digest()


class TopicHistory:
    """The payloads that this process has received on one topic, remembered by their digests."""

    def __init__(self) -> None:
        self.last: bytes | None = None  # the latest reading
        self.aside: bytes | None = None  # a later retained message that was classified as uncertain
        self._seen = set[bytes]()
        self._knows_retained = False  # the broker's last known retained payload is in `_seen`
        # The connection that brought the last sure reading.
        self._live_conn: BrokerConnection | None = None

    def note_reading(self, message: MqttMessage, digest: bytes, *, has_past: bool) -> None:
        """Remember a message that is surely a reading: it is live, or has its own time."""
        self._knows_retained |= not (has_past or self._seen)
        self._see(digest)
        self.last, self.aside, self._live_conn = digest, None, message.conn

    def classify(
        self, message: MqttMessage, digest: bytes, *, is_in_ring: bool, has_past: bool
    ) -> Freshness:
        """Classify a retained message, and remember it.

        `is_in_ring` means that an earlier process has stored it, and `has_past` that the topic may
        have readings in the ring.
        """
        # A resumed session would have delivered a new message of QoS 1 as a live one. And a
        # retained message may be older than the live ones that this connection has just brought.
        conn = message.conn
        may_be_older = (conn.resumed and message.packet is not None) or conn is self._live_conn
        is_unheard = self._knows_retained and digest not in self._seen and not may_be_older
        if is_in_ring or digest in (self.last, self.aside):
            freshness = Freshness.OLD
        elif is_unheard or not (has_past or self._seen):
            freshness, self.last, self.aside = Freshness.NEW, digest, None
        else:
            freshness, self.aside = Freshness.UNCERTAIN, digest
        self._see(digest)
        self._knows_retained = True
        return freshness

    def _see(self, digest: bytes) -> None:
        if digest not in self._seen and len(self._seen) >= _MAX_SEEN:
            self._seen.clear()
            self._knows_retained = False
        self._seen.add(digest)
