"""A retained message is a reading only if it is news, over both versions of MQTT."""

import re
import threading
from contextlib import contextmanager, nullcontext

import pytest

from rbnb.cli import mqtt as command
from rbnb.devices.mqtt import connection
from tests.devices.mqtt.old_broker import OldBroker
from tests.devices.running import heard, stored
from tests.processes import until


class Door:
    """The topic `door`, and the ways in which its recording can be interrupted."""

    def __init__(self, broker, sink, monkeypatch):
        self._broker, self._sink, self._marks = broker, sink, 0
        self._may_connect = threading.Event()
        self._may_connect.set()
        run_connection = connection.BrokerSession._run_connection
        monkeypatch.setattr(
            connection.BrokerSession,
            "_run_connection",
            lambda *given: self._may_connect.wait() and run_connection(*given),
        )

    def publish(self, payload, *, retain=False, qos=0):
        self._broker.publish(("door", payload), retain=retain, qos=qos)

    def say(self, payload, **how):
        """Publish, and wait until it is stored."""
        self.publish(payload, **how)
        self.readings()

    def readings(self):
        """Those of the door, once all that the broker has sent so far is stored."""
        self._marks += 1
        self._broker.publish(("mark", self._marks))
        until(lambda: self._marks in stored(self._sink).get("mark", ()))
        return {name: each for name, each in stored(self._sink).items() if name != "mark"}

    @contextmanager
    def restart_of_broker(self, said, *, crash=False):
        """The block runs when the broker is back, and the command is not yet."""
        subscriptions = heard(said, "subscribed to")
        self._may_connect.clear()
        self._broker.kill() if crash else self._broker.stop()
        self._broker.start()
        yield
        self._may_connect.set()
        until(lambda: heard(said, "subscribed to") > subscriptions)


@pytest.fixture
def door(broker, sink, monkeypatch):
    return Door(broker, sink, monkeypatch)


@pytest.fixture(params=["5", "3.1.1"])
def front(request, broker):
    with nullcontext(broker) if request.param == "5" else OldBroker(broker) as front:
        yield front


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize("before_run", [True, False])
def test_a_retained_value_that_a_live_one_has_followed_is_set_aside_once(
    door, front, record, qos, before_run
):
    expected = {"door": ["open", "closed"], "door/unfit": ["open"]}
    if before_run:
        door.publish("open", retain=True, qos=qos)
    with record(front) as said:
        if not before_run:
            door.say("open", retain=True, qos=qos)
        door.say("closed", qos=qos)
        for _ in range(2):
            with door.restart_of_broker(said):
                pass
            assert door.readings() == expected
    assert "unfit values: 1" in said[-1]
    with record(front):
        assert door.readings() == expected


@pytest.mark.parametrize("form", ["{}", '{{"is": "{}"}}'])
def test_a_retained_value_that_may_have_come_back_is_set_aside_after_each_change(
    door, broker, record, form
):
    opened = form.format("open")
    door.publish(opened, retain=True)
    with record(broker):
        door.say(form.format("closed"))
    for times in 1, 2:
        door.publish(opened, retain=True)
        with record(broker) as said:
            assert door.readings()["door/unfit"] == [opened] * times
        assert "unfit values: 1" in said[-1]
        with record(broker):
            assert door.readings()["door/unfit"] == [opened] * times
            door.say(form.format("closed"))


def test_a_retained_value_that_changes_during_an_outage_is_kept(door, front, record):
    with record(front) as said:
        door.say("open", retain=True)
        with door.restart_of_broker(said):
            door.publish("closed", retain=True)
        assert door.readings() == {"door": ["open", "closed"]}
        with door.restart_of_broker(said):
            door.publish("open", retain=True)
        assert door.readings() == {"door": ["open", "closed"], "door/unfit": ["open"]}
    door.publish("ajar", retain=True, qos=1)
    with record(front):
        assert door.readings() == {"door": ["open", "closed", "ajar"], "door/unfit": ["open"]}


def test_a_retained_value_is_no_reading_after_those_that_the_session_kept(door, broker, record):
    with record(broker) as said:
        door.say("open", retain=True)
        with door.restart_of_broker(said):
            door.publish("ajar", retain=True)
            door.publish("closed", qos=1)
        assert door.readings() == {"door": ["open", "closed"], "door/unfit": ["ajar"]}


def test_a_retained_message_with_its_own_time_is_never_in_doubt(door, broker, record):
    def reading(number):
        return f'{{"ts": {1740830400 + number}, "v": {number}}}'

    door.publish(reading(1), retain=True)
    with record(broker) as said:
        door.say(reading(2))
        with door.restart_of_broker(said):
            pass
        assert door.readings() == {"door/v": [1, 2]}
    door.publish(reading(3), retain=True)
    with record(broker):
        assert door.readings() == {"door/v": [1, 2, 3]}
    door.publish(reading(0), retain=True)
    for _ in range(2):
        with record(broker) as said:
            assert door.readings() == {"door/v": [0, 1, 2, 3]}
    assert said[-1].endswith("repeats passed over: 1")


def test_a_retained_message_at_the_newest_time_is_a_repeat_and_no_tie(door, broker, record):
    with record(broker) as said:
        door.say('{"ts": 1740830400, "v": 1}', retain=True)
        door.say('{"ts": 1740830400, "v": 2}')
        for _ in range(2):
            with door.restart_of_broker(said):
                pass
            assert door.readings() == {"door/v": [1, 2]}


def test_one_connection_is_enough(broker, record, sink):
    """Some brokers end a login's first connection when it makes a second."""
    with record(broker):
        for number in range(1, 4):
            broker.publish(("n", number), retain=True)
            until(lambda number=number: broker.acknowledged == number)
    clients = re.findall(r"New client connected from \S+ as (\S+)", broker.log)
    assert sum(each.startswith("rbnb") for each in clients) == 1
    assert stored(sink) == {"n": [1, 2, 3]}


def test_a_value_that_may_be_old_or_new_is_set_aside(door, record, broker):
    door.publish("open", retain=True)
    with record(broker):
        door.readings()
    door.publish("closed", qos=1)
    door.publish("open", retain=True)
    with record(broker) as said:
        assert door.readings() == {"door": ["open", "closed"], "door/unfit": ["open"]}
    assert heard(said, "the retained message of door may be an old one")


def test_a_broker_that_crashes_brings_back_no_old_reading(door, record, broker):
    with record(broker) as said:
        door.say("open", retain=True, qos=1)
        door.readings()
        with door.restart_of_broker(said):  # which saves its state
            pass
        door.publish("closed", retain=True, qos=1)
        door.say("ajar", retain=True, qos=1)
        door.readings()
        with door.restart_of_broker(said, crash=True):
            pass
        assert door.readings()["door"] == ["open", "closed", "ajar"]


def test_a_run_that_cannot_read_the_ring_asks_for_no_old_messages(
    door, broker, record, monkeypatch
):
    monkeypatch.setattr(command, "_newest", lambda *_: None)
    monkeypatch.setattr(command.lookups, "channels_of", lambda *_: None)
    door.publish("open", retain=True)
    with record(broker) as said:
        door.readings()
        with door.restart_of_broker(said):
            door.publish("closed", retain=True)
        door.readings()
    with record(broker) as said:
        with door.restart_of_broker(said):
            pass
        assert door.readings() == {"door": ["open", "closed"]}
    with OldBroker(broker) as old, record(old):  # which sends them unasked
        assert door.readings() == {"door": ["open", "closed"], "door/unfit": ["closed"]}
