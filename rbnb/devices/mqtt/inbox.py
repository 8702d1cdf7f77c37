"""A bounded queue that holds MQTT messages from their arrival until they are acknowledged.

When it is full, a message of QoS 0 is dropped and counted. One of QoS 1 is left with the broker, as
are all after it, and a new connection fetches them in order once there is room.
"""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from paho.mqtt.client import MQTTMessage

from rbnb.devices.mqtt.connection import BrokerConnection
from rbnb.devices.readings.tally import Tally

DROPPED = "messages dropped"  # a kind of problem, for the tally
MAX_BYTES = 64 << 20

_MESSAGE_OVERHEAD_BYTES = 400
_BATCH_MESSAGES = 2_000
_BATCH_BYTES = 4 << 20


@dataclass(slots=True)
class MqttMessage:
    """A received message, with the connection on which it must be acknowledged."""

    conn: BrokerConnection
    packet: int | None  # its id, if it is to be acknowledged
    topic: str
    payload: bytes
    arrival: int  # by the steady clock
    retained: bool
    subscriptions: frozenset[int]  # the ids of the subscriptions that it was delivered for
    redelivered: bool = False  # the broker has sent it before, to this or an earlier process
    already_queued: bool = False  # this process has already queued it once

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload) + _MESSAGE_OVERHEAD_BYTES


class MqttInbox:
    """Passes messages from paho's thread, which calls `put`, to the recorder's thread."""

    def __init__(self, now: Callable[[], int], tally: Tally) -> None:
        self._now = now
        self._tally = tally
        self._changed = threading.Condition()
        self.waiting = deque[MqttMessage]()
        self._size = 0  # includes messages that are taken but not yet acknowledged
        self._closed = False
        # The connection on which a message of QoS 1 found no room. All its later messages of QoS 1
        # are declined too, to keep their order.
        self._declined: BrokerConnection | None = None
        self._conn: BrokerConnection | None = None  # the connection of the latest message
        # A hash of each unacknowledged message, by packet id. The broker will send these again
        # after a reconnection.
        self._unacknowledged: dict[int, int] = {}

    def put(self, conn: BrokerConnection, given: MQTTMessage) -> None:
        """Queue a message. If there is no room, drop it (QoS 0) or leave it unacknowledged."""
        message = MqttMessage(
            conn,
            given.mid if given.qos else None,
            given.topic,
            bytes(given.payload),
            self._now(),
            given.retain,
            frozenset(getattr(given.properties, "SubscriptionIdentifier", ())),
            bool(given.dup),
        )
        with self._changed:
            if conn is not self._conn and not conn.resumed:
                self._unacknowledged.clear()
            self._conn = conn
            full = self._size > 0 and self._size + message.size > MAX_BYTES
            if self._closed or (given.qos and self._declined is conn):
                return
            if full and given.qos:
                self._declined = conn
                self._tally.report_once(
                    "full", "too much waits for rbnb, so the broker keeps the rest"
                )
            elif full:
                self._tally.count(DROPPED, f"dropped {given.topic}: too much waits for rbnb")
            else:
                if given.qos:
                    digest = hash((message.topic, message.payload))
                    message.already_queued = (
                        given.dup and self._unacknowledged.get(given.mid) == digest
                    )
                    self._unacknowledged[given.mid] = digest
                self._size += message.size
                self.waiting.append(message)
                self._changed.notify()

    def take(self, timeout: float) -> list[MqttMessage]:
        """Return the next batch of messages, waiting up to `timeout` for one.

        Once the queue is empty, a connection on which messages were declined is closed, so that the
        broker sends them again.
        """
        batch, size = list[MqttMessage](), 0
        with self._changed:
            if not self.waiting and self._declined:
                self._declined.reason = "rbnb hung up, to fetch what it had no room for"
                self._declined.client.disconnect()
                self._declined = None if self._declined.over.is_set() else self._declined
            self._changed.wait_for(lambda: self.waiting, timeout)
            while self.waiting and len(batch) < _BATCH_MESSAGES and size < _BATCH_BYTES:
                batch.append(self.waiting.popleft())
                size += batch[-1].size
        return batch

    def acknowledge(self, batch: list[MqttMessage]) -> None:
        """Free a stored batch's room, and acknowledge each message whose connection is open."""
        for message in batch:
            with self._changed:
                self._size -= message.size
                if message.packet is None or message.conn.over.is_set():
                    continue
                self._unacknowledged.pop(message.packet, None)
            message.conn.client.ack(message.packet, 1)

    def close(self) -> None:
        """Ignore all further messages."""
        with self._changed:
            self._closed = True
