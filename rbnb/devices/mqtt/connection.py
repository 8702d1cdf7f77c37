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
_UNACKNOWLEDGED = 60_000


@dataclass(eq=False, slots=True)
class BrokerConnection:
    """One attempt to connect to the broker, and its state until it ends."""

    client: paho.Client
    answered: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)
    accepted: bool = False
    resumed: bool = False  # the broker still had the session
    unknown_past: bool = False  # earlier runs had the session, but what they stored cannot be read
    refusal: ReasonCode | None = None
    reason: str = ""  # why it ended
    # Subscriptions not yet granted, by packet id.
    filters: dict[int, str] = field(default_factory=dict)


class BrokerSession:
    """Connects, subscribes and reconnects on its own thread, and passes messages to `receive`.

    If it gives up, it sets `failure`. It does so only before its first subscription has succeeded.
    """

    def __init__(
        self,
        broker: Broker,
        filters: Sequence[str],
        tally: Tally,
        receive: Callable[[BrokerConnection, paho.MQTTMessage], None],
        *,
        knows_ring: bool,
    ) -> None:
        """`knows_ring` says that retained messages can be compared with the ring's values."""
        self.failure: Error | None = None
        self._broker = broker
        self._filters = filters
        self._tally = tally
        self._receive = receive
        self._unknown_past = False if knows_ring else None  # if None, the first connection decides
        self._protocol = paho.MQTTv5
        self._ever_subscribed = False
        self._conn: BrokerConnection | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="rbnb-mqtt", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Disconnect, after sending the acknowledgements that are queued."""
        self._closing.set()
        if conn := self._conn:
            conn.client.disconnect()
            conn.over.wait(_ANSWER_SECONDS if conn.accepted else 0)

    def _run(self) -> None:
        backoff = Backoff(RETRY_SECONDS, _MAX_RETRY_SECONDS, factor=1.5)
        began, delay, reported = monotonic(), backoff.next_delay(), ""
        while not (self._closing.is_set() or self.failure):
            tried = monotonic()
            conn = self._conn = self._new_connection()
            self._run_connection(conn)
            if self._closing.is_set() or self.failure:
                return
            if conn.accepted:
                self._tally.count("losses of the broker", f"lost {self._broker}: {conn.reason}")
                reported = ""
                if monotonic() - tried > delay:  # a connection that ends at once is no success
                    backoff.reset()
                    delay = backoff.next_delay()
            elif self._try_older_protocol(conn):
                continue
            elif not self._ever_subscribed and conn.refusal is not None and _is_final(conn.refusal):
                self.failure = Denied(conn.reason)
            elif not self._ever_subscribed and monotonic() - began > FIRST_CONNECT_SECONDS:
                self.failure = Unavailable(conn.reason)
            elif reported != conn.reason:
                self._tally.report(f"{(reported := conn.reason)}; trying again")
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
        broker = self._broker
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
        client.on_message = lambda client, conn, message: self._receive(conn, message)
        return conn

    def _run_connection(self, conn: BrokerConnection) -> None:
        """Connect, and block until the connection ends. The cause is left in its `reason`."""
        broker, client, session = self._broker, conn.client, dict[str, Any]()
        if self._protocol == paho.MQTTv5:
            asked = _properties(
                PacketTypes.CONNECT,
                SessionExpiryInterval=_NEVER_EXPIRES,
                ReceiveMaximum=_UNACKNOWLEDGED,
            )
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
            conn.reason = f"{broker} does not answer in MQTT" + (
                "; it may want a certificate" if broker.tls else "; it may need --broker-tls"
            )

    def _on_connect(
        self, _: Any, conn: BrokerConnection, flags: Any, reason: ReasonCode, offered: Any
    ) -> None:
        conn.accepted, conn.resumed = not reason.is_failure, flags.session_present
        conn.refusal = reason if reason.is_failure else None
        conn.answered.set()
        if reason.is_failure:
            return
        if self._unknown_past is None:
            self._unknown_past = conn.resumed
        conn.unknown_past = self._unknown_past
        if self._ever_subscribed and not conn.resumed:
            self._tally.count(
                "sessions lost",
                f"{self._broker} has forgotten this session, so what it was sent meanwhile is lost",
            )
        for each in self._filters:
            if self._protocol == paho.MQTTv5:
                # Subscription ids distinguish the duplicates that overlapping filters cause from a
                # value that was really sent twice.
                asked = _properties(PacketTypes.SUBSCRIBE)
                if getattr(offered, "SubscriptionIdentifierAvailable", True):
                    asked.SubscriptionIdentifier = zlib.crc32(each.encode()) % (2**28 - 1) + 1
                # With 1, retained messages come only for a filter that is new to the session.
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
            text = f"{self._broker} refused the subscription to {each!r}: {str(reason).lower()}"
            if self._ever_subscribed:
                self._tally.count("subscriptions refused", text)
            else:
                self.failure = Denied(text)
        elif reason.value == 0:
            self._tally.report_once(
                each, f"{self._broker} gives {each!r} only QoS 0, so its messages can be lost"
            )
        if not (conn.filters or self.failure):
            self._ever_subscribed = True
            self._tally.report(
                f"subscribed to {', '.join(self._filters)} at {self._broker.host}:"
                f"{self._broker.port}, in {'the' if conn.resumed else 'a new'} session"
                f" of {self._broker.client_id}"
                + "; what it kept is stamped now, unless it has its own time"
                * conn.resumed
            )

    def _on_disconnect(
        self, _: Any, conn: BrokerConnection, flags: Any, reason: ReasonCode, __: Any
    ) -> None:
        said = flags.is_disconnect_packet_from_server or reason == "Keep alive timeout"
        conn.reason = conn.reason or (
            str(reason).lower() if said else "it has stopped, or another client has the same id"
        )
        conn.over.set()
        conn.answered.set()


def _is_final(refusal: ReasonCode) -> bool:
    """Whether a broker's refusal is permanent, so that a retry cannot help."""
    return str(refusal) not in ("Server unavailable", "Server busy", "Connection rate exceeded")


def _properties(packet: int, **values: int) -> Any:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties
