"""A retained message is a reading only if it is news, over both versions of MQTT."""

import threading
from contextlib import contextmanager, nullcontext

import pytest

from rbnb.cli import mqtt as command
from rbnb.devices.mqtt import connection, recording
from rbnb.devices.mqtt.retained import Retention
from tests.devices.mqtt.old_broker import OldBroker
from tests.devices.running import heard, stored
from tests.processes import until


class Door:
    """The topic `door`, and the ways in which its recording can be interrupted."""

    def __init__(self, broker, sink, monkeypatch):
        self._broker, self._sink, self._marks = broker, sink, 0
        self._answers = []
        self._may_connect = threading.Event()
        self._may_connect.set()
        note_answer, converse = Retention.note_answer, connection.Connection._converse
        monkeypatch.setattr(recording, "ASK_SECONDS", (0, 0))
        monkeypatch.setattr(recording, "_SETTLING_SECONDS", 0.5)
        monkeypatch.setattr(
            Retention, "note_answer", lambda *given: self._answers.append(note_answer(*given))
        )
        monkeypatch.setattr(
            connection.Connection,
            "_converse",
            lambda *given: self._may_connect.wait() and converse(*given),
        )

    def publish(self, payload, *, retain=False, qos=0):
        self._broker.publish(("door", payload), retain=retain, qos=qos)

    def say(self, payload, **how):
        """Publish, and wait until the command has heard what the broker then retains."""
        answers = len(self._answers)
        self.publish(payload, **how)
        until(lambda: len(self._answers) > answers)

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
def test_a_retained_value_that_a_live_one_has_followed_is_not_stored_again(
    door, front, record, qos
):
    door.publish("open", retain=True, qos=qos)
    with record(front) as said:
        door.say("closed", qos=qos)
        with door.restart_of_broker(said):
            pass
        assert door.readings() == {"door": ["open", "closed"]}
    with record(front):
        assert door.readings() == {"door": ["open", "closed"]}
    door.publish("ajar", retain=True, qos=qos)
    with record(front):
        assert door.readings() == {"door": ["open", "closed", "ajar"]}
    door.publish("open", retain=True, qos=qos)
    with record(front):
        assert door.readings() == {"door": ["open", "closed", "ajar", "open"]}


def test_a_retained_value_that_changes_back_during_an_outage_is_stored(door, front, record):
    with record(front) as said:
        door.say("open", retain=True)
        door.say("closed", retain=True)
        with door.restart_of_broker(said):
            door.publish("open", retain=True)
        assert door.readings() == {"door": ["open", "closed", "open"]}
    door.publish("closed", retain=True)
    with record(front):
        assert door.readings() == {"door": ["open", "closed", "open", "closed"]}


def test_a_run_that_is_stopped_at_once_still_tells_the_next(door, front, record, monkeypatch):
    monkeypatch.setattr(recording, "ASK_SECONDS", (3600, 3600))
    monkeypatch.setattr(recording, "_LAST_QUESTIONS_SECONDS", 30)
    with record(front):
        door.say("ajar", retain=True)
        door.publish("open", retain=True)
        door.publish("closed")
        door.readings()
    with record(front):
        assert door.readings() == {"door": ["ajar", "open", "closed"]}


def test_a_retained_value_is_not_stored_after_those_that_the_session_kept(door, front, record):
    door.publish("open", retain=True, qos=1)
    with record(front):
        door.readings()
    door.publish("closed", qos=1)
    with record(front):
        assert door.readings() == {"door": ["open", "closed"]}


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


def test_a_run_that_cannot_read_the_ring_neither_repeats_nor_drops(
    door, front, record, monkeypatch
):
    monkeypatch.setattr(command, "_newest", lambda *_: None)
    door.publish("open", retain=True)
    for _ in range(2):
        with record(front):
            readings = door.readings()
    assert readings == {"door": ["open"], "door/unfit": ["open"]}
