"""Messages as readings. Each is acknowledged only after the ring has it, or the spool."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo
from functools import partial
from itertools import islice
from time import monotonic, sleep
from typing import Any

import numpy as np
from paho.mqtt.client import topic_matches_sub

import rbnb
from rbnb.devices.mqtt.broker import Broker
from rbnb.devices.mqtt.connection import Connection, Link
from rbnb.devices.mqtt.inbox import DROPPED, Inbox, Message
from rbnb.devices.mqtt.lookout import Lookout
from rbnb.devices.mqtt.receipts import Receipts
from rbnb.devices.mqtt.retained import Retention, Verdict, digest_of
from rbnb.devices.readings.fields import (
    Fields,
    Unreadable,
    json_fields,
    legal_name,
    spelled,
    to_text,
    to_value,
)
from rbnb.devices.readings.intake import LOOK_SECONDS, Intake
from rbnb.devices.readings.stamps import Stamps
from rbnb.devices.readings.tally import Tally
from rbnb.model.channel import MAX_CHANNELS

GOODBYE_SECONDS = 3.0

# The least time between two questions on a topic that has a retained message, and on any other.
ASK_SECONDS = 1.0, 60.0

_MAX_JSON_BYTES = 4 << 20
_TOPICS_PER_QUESTION = 100
# By then, a new link is taken to have brought its retained messages.
_SETTLING_SECONDS = 10.0
_LAST_QUESTIONS_SECONDS = 1.0
# Tells the next run of an outdated retained message, by the digests of its topic and payload.
_OUTDATED = "mqtt_outdated"


class _Topic:
    def __init__(self, topic: str, wanted: bool, stamps: Stamps, retention: Retention) -> None:
        self.key = digest_of(topic.encode())
        self.name = legal_name(topic)
        self.wanted = wanted
        self.stamps = stamps
        self.retention = retention
        self.subscriptions = frozenset[int]()  # that have brought its last live message
        self.channel: str | None = None  # one that it has written to
        self.asked = -math.inf  # when the lookout last asked about it


class Recorder:
    def __init__(
        self,
        intake: Intake,
        tally: Tally,
        filters: Sequence[str],
        newest: Mapping[str, Any] | None,
        receipts: Receipts,
        time_field: str | None = None,
        zone: tzinfo | None = None,
    ) -> None:
        """`newest` has the ring's last value of each channel, if the token may read them."""
        self._intake = intake
        self._tally = tally
        self._filters = filters
        self._newest = newest
        self._receipts = receipts
        self._new_stamps = partial(Stamps, tally, time_field, zone, lenient=True)
        self._topics: dict[str, _Topic] = {}
        self._changed: dict[str, Link] = {}  # the topics to ask about, and their last links
        # By the topic's key: the channel that has the attribute, and the payload's digest.
        self._outdated = {
            key: (channel, digest)
            for channel, text in intake.attribute(_OUTDATED).items()
            for key, _, digest in [str(text).partition(":")]
        }

    def run(self, broker: Broker, stopped: Callable[[], bool]) -> None:
        inbox = Inbox(self._intake.now, self._tally)
        connection = Connection(broker, self._filters, self._tally, inbox.put)
        lookout = Lookout(broker)
        batch: list[Message] = []
        try:
            while True:
                if ending := stopped() or connection.failure is not None:
                    inbox.close()
                if batch := inbox.take(0 if ending else LOOK_SECONDS):
                    self._receipts.expect(batch)
                    for message in batch:
                        self.store(message)
                        self._receipts.write()
                    self._sync(stopped)
                    inbox.acknowledge(batch)
                elif ending:
                    break
                self._consult(lookout)
            self._consult_last(lookout)
        finally:
            lookout.close()
            inbox.close()
            for message in (*batch, *inbox.waiting):
                if message.packet is None:
                    self._tally.count(DROPPED, f"dropped {message.topic}, which has QoS 0")
            connection.close()
        if connection.failure:
            raise connection.failure

    def store(self, message: Message) -> None:
        topic, digest = self._topic(message), digest_of(message.payload)
        message.link.live += not message.retained
        if message.repeat:
            return
        if not topic.wanted:
            self._tally.count(
                "messages left out",
                f"left out {message.topic}, which only an earlier run of this session asked for",
            )
            return
        if not message.retained and self._is_copy(topic, message, digest):
            return
        fields = self._fields(topic.name, message.payload)
        given = dict(fields)
        time = topic.stamps.take(fields, self._intake.date_of(message.arrival), f"{topic.name}/")
        if not fields:  # the time is all that it says
            fields, time = given, None
        verdict = Verdict.NEW
        if message.retained:
            verdict = self._judge(topic, message, digest, fields, time)
        else:
            topic.retention.note_live(digest)
            if topic.retention.is_unsure:
                self._changed[message.topic] = message.link
        if verdict is Verdict.DOUBTFUL:
            why = f"the retained message of {message.topic} may be an old one"
            self._set_aside(topic, message, why)
        elif verdict is Verdict.NEW and fields and self._receipts.may_be_stored(message, fields):
            why = f"the last run may have stored this message of {message.topic} already"
            self._set_aside(topic, message, why)
        elif verdict is Verdict.NEW and fields:
            self._intake.store(fields, message.arrival, time)
        elif verdict is Verdict.NEW:
            self._tally.count("messages with no value", f"{message.topic} sent no value")
        topic.channel = topic.channel or next(filter(self._intake.dtypes.get, fields), None)
        if message.retained:
            self._remember(topic)

    def _topic(self, message: Message) -> _Topic:
        name = message.topic
        if not (topic := self._topics.pop(name, None)):
            if len(self._topics) >= 2 * MAX_CHANNELS:
                del self._topics[oldest := next(iter(self._topics))]
                self._changed.pop(oldest, None)
            wanted = any(topic_matches_sub(_unshared(each), name) for each in self._filters)
            _, outdated = self._outdated.get(digest_of(name.encode()), ("", None))
            topic = _Topic(name, wanted, self._new_stamps(), Retention(message.link, outdated))
        self._topics[name] = topic
        return topic

    def _is_copy(self, topic: _Topic, message: Message, digest: str) -> bool:
        """A broker may send a live message once for each filter that matches, but not twice."""
        ids, before = message.subscriptions, topic.subscriptions
        is_copy = bool(digest == topic.retention.last and ids and before and not ids & before)
        topic.subscriptions = before | ids if is_copy else ids
        return is_copy

    def _judge(
        self, topic: _Topic, message: Message, digest: str, fields: Fields, time: int | None
    ) -> Verdict:
        retention, link = topic.retention, message.link
        topic.subscriptions = frozenset()
        has_past = time is None and any(name in self._intake.dtypes for name in fields)
        # A run that cannot read the ring does not know what the session's earlier runs have stored.
        is_blind = self._newest is None and link.resumed and link.is_first
        verdict = retention.judge(
            message, digest, is_held=self._is_held(fields, time), has_past=has_past
        )
        return Verdict.DOUBTFUL if is_blind and verdict is Verdict.NEW else verdict

    def _set_aside(self, topic: _Topic, message: Message, why: str) -> None:
        self._intake.keep_unfit(
            topic.name, to_text(message.payload) or message.payload, message.arrival, why
        )

    def _consult(self, lookout: Lookout, *, last: bool = False) -> None:
        """Take its answers, and ask about the topics that have changed since."""
        while lookout.answers:
            name, digest = lookout.answers.popleft()
            if topic := self._topics.get(name):
                topic.retention.note_answer(digest)
                self._remember(topic)
        if not (self._changed and lookout.is_ready()):
            return
        now, due = monotonic(), []
        for name, link in [*islice(self._changed.items(), _TOPICS_PER_QUESTION)]:
            del self._changed[name]
            topic = self._topics[name]
            if link.over.is_set():  # the answer might be news, which the next link is to bring
                continue
            is_settled = topic.retention.settled is link or now - link.began > _SETTLING_SECONDS
            pause = ASK_SECONDS[topic.retention.kept is None]
            if last or (is_settled and now - topic.asked >= pause):
                topic.asked = now
                topic.retention.note_question()
                due.append(name)
            else:
                self._changed[name] = link
        if due:
            lookout.ask(due)

    def _consult_last(self, lookout: Lookout) -> None:
        deadline = monotonic() + _LAST_QUESTIONS_SECONDS
        while (self._changed or not lookout.idle.is_set()) and monotonic() < deadline:
            self._consult(lookout, last=True)
            sleep(0.005)
        self._consult(lookout)

    def _remember(self, topic: _Topic) -> None:
        """The next run needs to be told only of a retained message that is not the newest."""
        digest = topic.retention.kept if topic.retention.is_outdated else None
        channel, before = self._outdated.get(topic.key, (topic.channel, None))
        if digest == before or channel is None or channel not in self._intake.room:
            return
        with suppress(rbnb.InvalidFrame):  # its metadata is full
            text = f"{topic.key}:{digest}" if digest else ""
            self._intake.source.register(channel, attributes={_OUTDATED: text})
        if digest:
            self._outdated[topic.key] = channel, digest
        else:
            del self._outdated[topic.key]

    def _fields(self, name: str, payload: bytes) -> Fields:
        dtype = self._intake.dtypes.get(name)
        if dtype == "blob" or (text := to_text(payload.removesuffix(b"\0"))) is None:
            return {name: payload} if payload else {}
        start = text.lstrip()[:1]
        # Of the words that start with "n", only null is JSON.
        like_json = start in ("{", "[", '"', "n") and len(payload) <= _MAX_JSON_BYTES
        if like_json and (fields := json_fields(text, name)) is not None:
            return fields
        value = to_value(text)
        return {name: text if dtype == "text" or isinstance(value, str) else value} if start else {}

    def _is_held(self, fields: Fields, time: int | None) -> bool:
        """Whether an earlier run has stored this retained message."""
        newest = self._newest or {}
        if time is not None:
            return time <= self._intake.newest(fields)
        for name, value in fields.items():
            try:
                fit = self._intake.fit(name, value)
            except Unreadable:
                fit = value
            if fit is None or newest.get(legal_name(f"{name}/unfit")) == spelled(value):
                continue
            if name not in newest or not _same(newest[name], fit):
                return False
        return True

    def _sync(self, stopped: Callable[[], bool]) -> None:
        """A full disk or a lost server is waited out, and the source says so."""
        deadline = monotonic() + GOODBYE_SECONDS
        while True:
            try:
                return self._intake.sync()
            except (rbnb.Unavailable, rbnb.StorageFull, rbnb.Denied, rbnb.Damaged) as error:
                if not stopped():
                    deadline = monotonic() + GOODBYE_SECONDS
                elif monotonic() > deadline:
                    kept = "the broker keeps the messages of QoS 1 for the next run"
                    raise type(error)(f"{error}; {kept}") from None
                if not isinstance(error, rbnb.Timeout):
                    sleep(LOOK_SECONDS)


def _unshared(topic_filter: str) -> str:
    return topic_filter.split("/", 2)[-1] if topic_filter.startswith("$share/") else topic_filter


def _same(held: Any, value: Any) -> bool:
    if isinstance(held, str | bytes) or isinstance(value, str | bytes):
        return type(held) is type(value) and bool(held == value)
    return np.array_equal(held, value, equal_nan=True)
