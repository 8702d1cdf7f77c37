"""The main loop of `rbnb mqtt`, which stores messages as readings.

A message is acknowledged only once the ring or the spool has it. One with its own time can be
stored twice without harm. One without, which may already be stored, is *set aside*: it goes to its
topic's `unfit` channel, and not to the topic's own.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from time import monotonic, sleep
from typing import Any

import numpy as np
from paho.mqtt.client import topic_matches_sub

import rbnb
from rbnb.devices.mqtt.broker import Broker
from rbnb.devices.mqtt.connection import BrokerSession
from rbnb.devices.mqtt.inbox import DROPPED, MqttInbox, MqttMessage
from rbnb.devices.mqtt.redelivery import RedeliveryLog
from rbnb.devices.mqtt.retained import Freshness, TopicHistory, digest_of
from rbnb.devices.readings.fields import (
    Fields,
    Unreadable,
    json_fields,
    legal_name,
    to_text,
    to_value,
)
from rbnb.devices.readings.tally import Tally
from rbnb.devices.readings.time_field import TimeFieldReader
from rbnb.devices.readings.writer import POLL_SECONDS, SERVER_ERRORS, ReadingWriter, unfit_channel
from rbnb.model.channel import MAX_CHANNELS

SHUTDOWN_SECONDS = 3.0  # how long to wait for the server after being told to stop

_MAX_JSON_BYTES = 4 << 20


@dataclass(slots=True)
class _Topic:
    """What the recorder remembers about one topic."""

    name: str  # as a legal channel name
    wanted: bool  # one of this process's filters matches it
    time_reader: TimeFieldReader
    history: TopicHistory = field(default_factory=TopicHistory)
    subscriptions: frozenset[int] = frozenset()  # the ids that delivered its last live message
    packet: int | None = None  # the id of its last message


@dataclass(eq=False)
class MqttRecorder:
    """Takes batches of messages from a broker, stores those that are new, and acknowledges them."""

    writer: ReadingWriter
    tally: Tally
    filters: Sequence[str]
    newest: Mapping[str, Any] | None  # the ring's last value of each channel, if they are known
    redeliveries: RedeliveryLog
    time_field: str | None
    zone: tzinfo | None
    _topics: dict[str, _Topic] = field(default_factory=dict, init=False)

    def run(self, broker: Broker, stopped: Callable[[], bool]) -> None:
        """Record until `stopped` is true or the session fails, and then store what has arrived."""
        inbox = MqttInbox(self.writer.now, self.tally)
        session = BrokerSession(
            broker, self.filters, self.tally, inbox.put, knows_ring=self.newest is not None
        )
        batch: list[MqttMessage] = []
        try:
            while True:
                if ending := stopped() or session.failure is not None:
                    inbox.close()
                if batch := inbox.take(0 if ending else POLL_SECONDS):
                    self.redeliveries.expect(batch)
                    for message in batch:
                        self.store(message)
                    self._sync(stopped)
                    inbox.acknowledge(batch)
                elif ending:
                    break
        finally:
            inbox.close()
            for message in (*batch, *inbox.waiting):
                if message.packet is None:
                    self.tally.count(DROPPED, f"dropped {message.topic}, which has QoS 0")
            session.close()
        if session.failure:
            raise session.failure

    def store(self, message: MqttMessage) -> None:
        """Store a message as a reading, set it aside if it may be old, or skip a duplicate."""
        topic, digest = self._topic(message), digest_of(message.payload)
        if message.already_queued:
            return
        if not topic.wanted:
            self.tally.count(
                "messages left out",
                f"left out {message.topic}, which only an earlier run of this session asked for",
            )
            return
        if not message.retained and self._is_duplicate(topic, message, digest):
            return
        fields = self._fields(topic.name, message.payload)
        given = dict(fields)
        time = topic.time_reader.take(
            fields, self.writer.date_of(message.arrival), f"{topic.name}/"
        )
        if not fields:  # the time is its only field, so store that as a value
            fields, time = given, None
        is_resent = message.retained or (message.redelivered and message.packet == topic.packet)
        topic.packet = message.packet
        freshness = self._freshness(topic, message, digest, fields, time)
        if freshness is Freshness.UNCERTAIN:
            why = f"the retained message of {message.topic} may be an old one"
            self._set_aside(topic, message, why)
        elif freshness is Freshness.OLD:
            return
        elif not fields:
            self.tally.count("messages with no value", f"{message.topic} sent no value")
        elif time is not None:
            self.writer.store(fields, message.arrival, time, is_resent=is_resent)
        elif self.redeliveries.may_be_stored(message, fields):
            why = f"the last run may have stored this message of {message.topic} already"
            self._set_aside(topic, message, why)
        else:
            with self.redeliveries.noted():
                self.writer.store(fields, message.arrival)

    def _topic(self, message: MqttMessage) -> _Topic:
        """Return the state of a message's topic. The least recently used is evicted if needed."""
        name = message.topic
        if not (topic := self._topics.pop(name, None)):
            if len(self._topics) >= 2 * MAX_CHANNELS:
                del self._topics[next(iter(self._topics))]
            wanted = any(topic_matches_sub(_unshared(each), name) for each in self.filters)
            time_reader = TimeFieldReader(self.tally, self.time_field, self.zone, lenient=True)
            topic = _Topic(legal_name(name), wanted, time_reader)
        self._topics[name] = topic
        return topic

    def _is_duplicate(self, topic: _Topic, message: MqttMessage, digest: bytes) -> bool:
        """Whether this is the last live message again, delivered for another filter that matches.

        A broker may send a message once for each matching filter, but not twice for the same one.
        """
        ids, before = message.subscriptions, topic.subscriptions
        is_duplicate = bool(digest == topic.history.last and ids and before and not ids & before)
        topic.subscriptions = before | ids if is_duplicate else ids
        return is_duplicate

    def _freshness(
        self, topic: _Topic, message: MqttMessage, digest: bytes, fields: Fields, time: int | None
    ) -> Freshness:
        """Decide whether a message is to be stored. Only a retained one may not be."""
        history = topic.history
        has_past = message.conn.unknown_past or any(name in self.writer.dtypes for name in fields)
        if message.retained:
            topic.subscriptions = frozenset()
        if message.retained and (time is None or digest == history.last):
            # The ring's values are those from before this process started.
            is_first = not (history.last or history.aside)
            is_in_ring = is_first and self._is_in_ring(topic, message, fields)
            return history.classify(message, digest, is_in_ring=is_in_ring, has_past=has_past)
        history.note_reading(message, digest, has_past=has_past)
        return Freshness.NEW

    def _set_aside(self, topic: _Topic, message: MqttMessage, why: str) -> None:
        """Keep a message's payload in the topic's `unfit` channel, and not as a reading."""
        self.writer.keep_unfit(
            topic.name, to_text(message.payload) or message.payload, message.arrival, why
        )

    def _fields(self, name: str, payload: bytes) -> Fields:
        """Parse a payload as JSON, a single value or a blob, with fields named after the topic."""
        dtype = self.writer.dtypes.get(name)
        if dtype == "blob" or (text := to_text(payload.removesuffix(b"\0"))) is None:
            return {name: payload} if payload else {}
        start = text.lstrip()[:1]
        # Of the words that start with "n", only null is JSON.
        like_json = start in ("{", "[", '"', "n") and len(payload) <= _MAX_JSON_BYTES
        if like_json and (fields := json_fields(text, name)) is not None:
            return fields
        value = to_value(text)
        return {name: text if dtype == "text" or isinstance(value, str) else value} if start else {}

    def _is_in_ring(self, topic: _Topic, message: MqttMessage, fields: Fields) -> bool:
        """Whether this retained message is the last that an earlier process stored or set aside."""
        if self._is_last_unfit(topic.name, to_text(message.payload) or message.payload, fields):
            return True
        newest = self.newest or {}
        for name, value in fields.items():
            try:
                fit = self.writer.fit(name, value)
            except Unreadable:
                fit = value
            if fit is None or self._is_last_unfit(name, value, [name]):
                continue
            if name not in newest or not _same(newest[name], fit):
                return False
        return True

    def _is_last_unfit(self, name: str, value: Any, channels: Iterable[str]) -> bool:
        """Whether this is the ring's last unfit value, and the channels have no later sample."""
        place, kept = unfit_channel(name, value)
        is_last = _same((self.newest or {}).get(place), kept)
        return is_last and self.writer.newest([place]) >= self.writer.newest(channels)

    def _sync(self, stopped: Callable[[], bool]) -> None:
        """Wait until the frames are stored or spooled, however long a full disk or an outage lasts.

        The source reports the trouble itself. Once `stopped` is true, this gives up after a few
        seconds.
        """
        deadline = monotonic() + SHUTDOWN_SECONDS
        while True:
            try:
                return self.writer.sync()
            except SERVER_ERRORS as error:
                if not stopped():
                    deadline = monotonic() + SHUTDOWN_SECONDS
                elif monotonic() > deadline:
                    kept = "the broker keeps the messages of QoS 1 for the next run"
                    raise type(error)(f"{error}; {kept}") from None
                if not isinstance(error, rbnb.Timeout):
                    sleep(POLL_SECONDS)


def _unshared(topic_filter: str) -> str:
    """Remove the `$share/GROUP/` prefix of a shared subscription from a filter."""
    return topic_filter.split("/", 2)[-1] if topic_filter.startswith("$share/") else topic_filter


def _same(held: Any, value: Any) -> bool:
    if isinstance(held, str | bytes) or isinstance(value, str | bytes):
        return type(held) is type(value) and bool(held == value)
    return np.array_equal(held, value, equal_nan=True)
