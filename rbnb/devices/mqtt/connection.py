"""Keeps a persistent session with an MQTT broker, across lost connections and restarts.

- Each connection has its own paho client, and a message is acknowledged on the connection that
  brought it. On a later one, its packet id may belong to another message.
- Nothing here waits for the rbnb server, so keep-alive goes on while that is down.
"""

import ssl
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from rbnb.devices.mqtt.broker import Broker
from rbnb.devices.readings.tally import Tally
from rbnb.model.errors import Denied, Error, Unavailable
from rbnb.system.backoff import Backoff

# A broker that has never answered is given up, since its address may be mistyped.
FIRST_CONNECT_SECONDS = 10.0
RETRY_SECONDS = 0.5

_KEEPALIVE_SECONDS = 30
_MAX_RETRY_SECONDS = 4.0
_ANSWER_SECONDS = 5.0
_NEVER_EXPIRES = 0xFFFFFFFF
# How many messages the broker may send before any is acknowledged. It is high, since brokers queue
# only a few more, and drop the rest.
_MAX_UNACKNOWLEDGED = 60_000
# Refusals after which a retry may succeed.
_TEMPORARY = ("Server unavailable", "Server busy", "Connection rate exceeded")


@dataclass(eq=False, slots=True)
class BrokerConnection:
    """One attempt to connect to the broker, and its state until it ends."""

    client: paho.Client
    # Set when the broker replies or hangs up.
    answered: threading.Event = field(default_factory=threading.Event)
    # Set when the connection has ended.
    over: threading.Event = field(default_factory=threading.Event)
    accepted: bool = False
    resumed: bool = False  # the broker still had the session
    # An earlier process used this session, and what it stored in the ring cannot be read.
    unknown_past: bool = False
    refusal: ReasonCode | None = None
    reason: str = ""  # why it ended
    # Subscriptions not yet granted, by packet id.
    filters: dict[int, str] = field(default_factory=dict)


@dataclass(eq=False)
class BrokerSession:
    """Connects, subscribes and reconnects on its own thread, and passes messages to `receive`.

    If it gives up, it sets `failure`. It does so only before its first subscription has succeeded.
    """

    broker: Broker
    filters: Sequence[str]
    tally: Tally
    receive: Callable[[BrokerConnection, paho.MQTTMessage], None]
    knows_ring: bool  # the ring's last values are known, to compare retained messages with

    def __post_init__(self) -> None:
        self.failure: Error | None = None
        # As in `BrokerConnection`. If it is None, the first connection decides.
        self._unknown_past = False if self.knows_ring else None
        self._protocol = paho.MQTTv5
        self._ever_subscribed = False
        self._conn: BrokerConnection | None = None
        self._closing = threading.Event()
        threading.Thread(target=self._run, name="rbnb-mqtt", daemon=True).start()

    def close(self) -> None:
        """Disconnect, after sending the acknowledgements that are queued."""
        self._closing.set()
        if conn := self._conn:
            conn.client.disconnect()
            conn.over.wait(_ANSWER_SECONDS if conn.accepted else 0)

    def _run(self) -> None:
        """Connect again and again, with growing delays, until the session is closed or fails."""
        backoff = Backoff(RETRY_SECONDS, _MAX_RETRY_SECONDS, factor=1.5)
        began, delay, reported = monotonic(), backoff.next_delay(), ""
        while not (self._closing.is_set() or self.failure):
            tried = monotonic()
            conn = self._conn = self._new_connection()
            self._run_connection(conn)
            if self._closing.is_set() or self.failure:
                return
            if conn.accepted:
                self.tally.count("losses of the broker", f"lost {self.broker}: {conn.reason}")
                reported = ""
                if monotonic() - tried > delay:  # a connection that ends at once is no success
                    backoff.reset()
                    delay = backoff.next_delay()
            elif self._try_older_protocol(conn):
                continue
            elif not self._ever_subscribed and conn.refusal not in (None, *_TEMPORARY):
                self.failure = Denied(conn.reason)
            elif not self._ever_subscribed and monotonic() - began > FIRST_CONNECT_SECONDS:
                self.failure = Unavailable(conn.reason)
            elif reported != conn.reason:
                self.tally.report(f"{(reported := conn.reason)}; trying again")
            self._closing.wait(delay)
            delay = backoff.next_delay() if self._ever_subscribed else delay

    def _try_older_protocol(self, conn: BrokerConnection) -> bool:
        """Choose the protocol for the next try, and return whether that is a fallback to 3.1.1.

        A broker that lacks MQTT 5 says so, or hangs up. After a try with 3.1.1, the next uses 5
        again.
        """
        unknown = conn.answered.is_set() and conn.refusal in (None, "Unsupported protocol version")
        older = unknown and self._protocol == paho.MQTTv5
        self._protocol = paho.MQTTv311 if older else paho.MQTTv5
        return older

    def _new_connection(self) -> BrokerConnection:
        broker = self.broker
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            broker.client_id,
            clean_session=None if self._protocol == paho.MQTTv5 else False,
            protocol=self._protocol,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.user_data_set(conn := BrokerConnection(client))
        if broker.user is not None:
            client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        client.on_message = lambda client, conn, message: self.receive(conn, message)
        return conn

    def _run_connection(self, conn: BrokerConnection) -> None:
        """Connect, and block until the connection ends. The cause is left in its `reason`."""
        broker, client, session = self.broker, conn.client, dict[str, Any]()
        if self._protocol == paho.MQTTv5:
            asked: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            asked.SessionExpiryInterval = _NEVER_EXPIRES
            asked.ReceiveMaximum = _MAX_UNACKNOWLEDGED
            session = {"clean_start": False, "properties": asked}
        try:
            client.connect(broker.host.strip("[]"), broker.port, _KEEPALIVE_SECONDS, **session)
        except (OSError, UnicodeError) as error:
            conn.reason = f"cannot reach {broker}: {getattr(error, 'strerror', None) or error}"
            if isinstance(error, ssl.SSLCertVerificationError) and not self._ever_subscribed:
                self.failure = Denied(f"{broker} is not trusted: {error.verify_message}")
            return
        client.loop_start()
        if conn.answered.wait(_ANSWER_SECONDS) and conn.accepted:
            # paho's thread ends with no callback if it cannot parse what it is sent.
            while not conn.over.wait(1) and client._thread:
                pass
        client.disconnect()
        client.loop_stop()
        if conn.refusal is not None:
            conn.reason = f"{broker} refused the login: {str(conn.refusal).lower()}"
            conn.reason += "; give --user and --password" * (broker.user is None)
        elif not conn.accepted:
            advice = "it may want a certificate" if broker.tls else "it may need --broker-tls"
            conn.reason = f"{broker} does not answer in MQTT; {advice}"

    def _on_connect(
        self, _: Any, conn: BrokerConnection, flags: Any, reason: ReasonCode, offered: Any
    ) -> None:
        """Note the broker's answer, and if it accepted the connection, subscribe to each filter."""
        conn.accepted, conn.resumed = not reason.is_failure, flags.session_present
        conn.refusal = reason if reason.is_failure else None
        conn.answered.set()
        if reason.is_failure:
            return
        if self._unknown_past is None:
            self._unknown_past = conn.resumed
        conn.unknown_past = self._unknown_past
        if self._ever_subscribed and not conn.resumed:
            self.tally.count(
                "sessions lost",
                f"{self.broker} has forgotten this session, so what it was sent meanwhile is lost",
            )
        for each in self.filters:
            if self._protocol == paho.MQTTv5:
                # Subscription ids distinguish the duplicates that overlapping filters cause from a
                # value that was really sent twice.
                asked: Any = Properties(PacketTypes.SUBSCRIBE)  # type: ignore[no-untyped-call]
                if getattr(offered, "SubscriptionIdentifierAvailable", True):
                    # The id is a hash of the filter, within the range that MQTT allows.
                    asked.SubscriptionIdentifier = zlib.crc32(each.encode()) % (2**28 - 1) + 1
                # With `retainHandling=1`, the broker sends retained messages only for a filter that
                # is new to the session.
                options = SubscribeOptions(qos=1, retainHandling=int(conn.unknown_past))
                _, packet = conn.client.subscribe(each, options=options, properties=asked)
            else:
                _, packet = conn.client.subscribe(each, qos=1)
            conn.filters[packet or 0] = each

    def _on_subscribe(
        self, _: Any, conn: BrokerConnection, packet: int, reasons: list[ReasonCode], __: Any
    ) -> None:
        each, reason = conn.filters.pop(packet), reasons[0]
        if reason.is_failure:
            text = f"{self.broker} refused the subscription to {each!r}: {str(reason).lower()}"
            if self._ever_subscribed:
                self.tally.count("subscriptions refused", text)
            else:
                self.failure = Denied(text)
        elif reason.value == 0:
            self.tally.report_once(
                each, f"{self.broker} gives {each!r} only QoS 0, so its messages can be lost"
            )
        if not (conn.filters or self.failure):
            self._ever_subscribed = True
            kept = "; what it kept is stamped now, unless it has its own time" * conn.resumed
            self.tally.report(
                f"subscribed to {', '.join(self.filters)} at {self.broker.host}:"
                f"{self.broker.port}, in {'the' if conn.resumed else 'a new'} session"
                f" of {self.broker.client_id}{kept}"
            )

    def _on_disconnect(
        self, _: Any, conn: BrokerConnection, flags: Any, reason: ReasonCode, __: Any
    ) -> None:
        said = flags.is_disconnect_packet_from_server or reason == "Keep alive timeout"
        why = str(reason).lower() if said else "it has stopped, or another client has the same id"
        conn.reason = conn.reason or why
        conn.over.set()
        conn.answered.set()
