"""Asks a broker what it retains for some topics, by subscribing to them for a moment.

It has a link of its own, with no session, so that it can neither double nor delay a message that is
to be stored. A broker that refuses this link just gives no answers.
"""

import secrets
import threading
from collections import deque
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from rbnb.devices.mqtt.broker import Broker
from rbnb.devices.mqtt.retained import digest_of

_MAX_ANSWERS = 20_000
_RETRY_SECONDS = 1, 30


class Lookout:
    def __init__(self, broker: Broker) -> None:
        self.answers = deque[tuple[str, str]](maxlen=_MAX_ANSWERS)  # topics, with their digests
        self.idle = threading.Event()  # the last question has been dealt with
        self.idle.set()
        self._broker = broker
        self._client: paho.Client | None = None
        self._topics: list[str] = []

    def is_ready(self) -> bool:
        """Whether it can take a question. The first call begins to connect."""
        self._client = self._client or self._connect()
        return self._client.is_connected() and self.idle.is_set()

    def ask(self, topics: list[str]) -> None:
        """A topic with no retained message gets no answer."""
        assert self._client
        self._topics = topics
        self.idle.clear()
        if self._client.subscribe([(each, 0) for each in topics])[0] != paho.MQTT_ERR_SUCCESS:
            self.idle.set()

    def close(self) -> None:
        if self._client:
            self._client.disconnect()
            self._client.loop_stop()

    def _connect(self) -> paho.Client:
        broker = self._broker
        client = paho.Client(CallbackAPIVersion.VERSION2, f"rbnb{secrets.token_hex(9)}")
        if broker.user is not None:
            client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.on_message = self._on_message
        client.on_subscribe = lambda client, *_: client.unsubscribe(self._topics)
        client.on_unsubscribe = client.on_disconnect = lambda *_: self.idle.set()
        client.reconnect_delay_set(*_RETRY_SECONDS)
        client.connect_async(broker.host.strip("[]"), broker.port)
        client.loop_start()
        return client

    def _on_message(self, client: paho.Client, _: Any, message: paho.MQTTMessage) -> None:
        if message.retain:
            self.answers.append((message.topic, digest_of(bytes(message.payload))))
