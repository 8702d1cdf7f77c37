"""Recording from a real broker, while either side comes and goes."""

import json
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from rbnb.devices.mqtt import connection, inbox, recorder
from rbnb.model.channel import MAX_CHANNELS
from tests.devices.mqtt.mosquitto import Mosquitto
from tests.devices.mqtt.old_broker import OldBroker
from tests.devices.running import Running, heard, stored
from tests.processes import ServerProcess, need, until


def numbers(start, stop):
    return [("n", str(number)) for number in range(start, stop)]


def test_topics_and_fields_become_channels(broker, record, sink):
    messages = [
        ("shed/temp", "20"),
        ("shed/temp", "20.5\r\n"),
        ("shed/temp", "offline"),
        ("shed/door", "open"),
        ("shed/node", '{"hum": 40, "wifi": {"up": true}, "xy": [1, 2], "none": null}'),
        ("shed/node", '{"hum": 40.5, "new": "x"}'),
        ("shed/camera", b"\xff\xd8\0"),
        ("/odd*", "1"),
        ("shed/empty", ""),
        ("shed/temp", "null"),
        ("shed/door", "null"),
    ]
    with record(broker) as said:
        broker.publish(*messages)
        until(lambda: broker.acknowledged == len(messages))
    assert stored(sink) == {
        "shed/temp": [20, 20.5],
        "shed/temp/unfit": ["offline"],
        "shed/door": ["open"],
        "shed/node/hum": [40, 40.5],
        "shed/node/wifi/up": [True],
        "shed/node/xy": [[1, 2]],
        "shed/node/new": ["x"],
        "shed/camera": [b"\xff\xd8\0"],
        "_/odd%2A": [1],
    }
    assert said[-1] == (
        "rbnb: stored 7 messages in 8 channels of lab; unfit values: 1; messages with no value: 3"
    )


def test_a_time_in_a_message_is_used_only_if_it_is_sure(broker, record, sink):
    with record(broker) as said:
        broker.publish(
            ("epoch", '{"ts": 1740830400500, "v": 1}'),
            ("local", '{"Time": "2025-03-01T12:00:00", "v": 1}'),
            ("unset", '{"time": "1970-01-01T00:00:09Z", "v": 1}'),
        )
        until(lambda: broker.acknowledged == 3)
    window = sink.request("lab/**")
    assert window["lab/epoch/v"].times[0] == np.datetime64("2025-03-01T12:00:00.5")
    assert {*stored(sink)} == {"epoch/v", "local/Time", "local/v", "unset/time", "unset/v"}
    assert heard(said, "has no zone (--timezone gives one)")


@pytest.mark.usefixtures("short_lease")
def test_nothing_is_acknowledged_until_it_is_stored(broker, server, sink, tmp_path, record):
    arguments = ["mqtt", "--broker", broker.address, "--topic", "#", "--source", "lab"]
    with Running(tmp_path, server.address, *arguments) as first:
        first.wait_for("subscribed to")
        server.stop()
        broker.publish(*numbers(0, 50))
        first.wait_for("queues its frames")
        until(lambda: broker.log.count("Sending PUBLISH to") == 50)
    assert broker.acknowledged == 0

    broker.publish(*numbers(50, 60))
    server.start()
    with record(broker) as said:
        until(lambda: broker.acknowledged == 60)
    assert stored(sink) == {"n": [*range(60)]}
    assert heard(said, "what it kept is stamped now")


@pytest.mark.usefixtures("short_lease")
def test_no_message_is_lost_if_server_and_command_are_killed(
    broker, record, server, sink, tmp_path
):
    arguments = ["mqtt", "--broker", broker.address, "--topic", "#", "--source", "lab"]
    server.stop()
    with (
        ServerProcess(server.data) as doomed,
        Running(tmp_path, doomed.address, *arguments, "--client-id", "logger") as first,
        ThreadPoolExecutor(1) as pool,
    ):
        first.wait_for("subscribed to")
        flow = pool.submit(broker.publish, *numbers(0, 800))
        until(lambda: broker.acknowledged >= 50)
        doomed.kill()
        first.process.kill()
        flow.result()
    until(lambda: re.search("(Client|error on client) logger", broker.log))  # it has gone
    acknowledged = broker.acknowledged
    broker.publish(*numbers(800, 810))

    server.start()
    before = stored(sink)["n"]
    assert before == [*range(len(before))] and len(before) >= acknowledged
    with record(broker, "--client-id", "logger"):
        until(lambda: broker.acknowledged >= 810)
    after = stored(sink)
    aside = [*map(int, after.get("n/unfit", []))]
    assert after["n"] == [*range(810)] and aside == before[acknowledged:]


@pytest.mark.parametrize("can_list", [True, False])
def test_what_was_stored_and_not_acknowledged_is_no_second_reading(
    broker, record, sink, monkeypatch, can_list
):
    """The broker and the ring are left as by a kill just before the acknowledgements."""
    if not can_list:
        monkeypatch.setattr("rbnb.cli.lookups.channels_of", lambda *_: None)
        monkeypatch.setattr("rbnb.cli.mqtt._newest", lambda *_: None)
    with monkeypatch.context() as patch, record(broker):
        patch.setattr(inbox.MqttInbox, "acknowledge", lambda *_: None)
        broker.publish(("door", "open"), ("door", "shut"))
        until(lambda: stored(sink) == {"door": ["open", "shut"]})
    broker.publish(("door", "shut"))
    with record(broker) as said:
        until(lambda: broker.acknowledged == 3)
    assert stored(sink) == {"door": ["open", "shut", "shut"], "door/unfit": ["open", "shut"]}
    assert heard(said, "may have stored this message of door")


def dated(*seconds, since=1740830400):
    return [("n", json.dumps({"ts": since + each, "v": each})) for each in seconds]


def test_a_backlog_in_any_order_is_stored_at_its_own_times(broker, record, sink):
    since = int(time.time()) - 60
    with record(broker) as said:
        broker.publish(*dated(5, 5, 3000, 6, 2, 1, 2, 7200, 7, since=since))
        until(lambda: broker.acknowledged == 9)
    kept = stored(sink)
    assert kept["n/v"] == [1, 2, 5, 5, 6, 7, 3000] and len(kept["n/v/unfit"]) == 1
    assert said[-1].endswith("repeats passed over: 1; unfit values: 1")


@pytest.mark.parametrize("can_list", [True, False])
def test_a_redelivery_with_its_own_time_is_a_repeat(broker, record, sink, monkeypatch, can_list):
    if not can_list:
        monkeypatch.setattr("rbnb.cli.lookups.channels_of", lambda *_: None)
        monkeypatch.setattr("rbnb.cli.mqtt._newest", lambda *_: None)
    with monkeypatch.context() as patch, record(broker):
        patch.setattr(inbox.MqttInbox, "acknowledge", lambda *_: None)
        broker.publish(*dated(1, 2))
        until(lambda: stored(sink) == {"n/v": [1, 2]})
    broker.publish(*dated(3))
    with record(broker) as said:
        until(lambda: broker.acknowledged == 3)
    assert stored(sink) == {"n/v": [1, 2, 3]} and said[-1].endswith("repeats passed over: 2")
    assert sink.channels("lab")[0].attributes == {}


def test_repeats_do_not_make_a_stored_message_pass_for_a_new_one(broker, record, sink, monkeypatch):
    with monkeypatch.context() as patch, record(broker):
        broker.publish(*dated(2, 1, 1, 1))
        until(lambda: broker.acknowledged == 4)
        patch.setattr(inbox.MqttInbox, "acknowledge", lambda *_: None)
        broker.publish(("door", "open"))
        until(lambda: "door" in stored(sink))
    with record(broker):
        until(lambda: broker.acknowledged == 5)
    assert stored(sink) == {"n/v": [1, 2], "door": ["open"], "door/unfit": ["open"]}


def test_the_note_of_packets_gives_its_channel_no_history(broker, record, sink):
    with record(broker):
        for number in range(1, 4):
            broker.publish(("n", number))
            until(lambda number=number: broker.acknowledged == number)
    (info,) = sink.channels("lab")
    assert info.attributes["mqtt_packets"].startswith("1-3;") and not info.history


def test_a_run_that_dies_within_a_batch_leaves_each_reading_once(broker, record, sink, monkeypatch):
    store, take = recorder.MqttRecorder.store, inbox.MqttInbox.take

    def take_all_four(self, timeout):
        until(lambda: len(self.waiting) == 4)
        return take(self, timeout)

    def store_two(self, message):
        if message.packet > 2:
            until(lambda: stored(sink) == {"pulse": [1, 1]})
            raise MemoryError
        store(self, message)

    with monkeypatch.context() as patch:
        patch.setattr(inbox.MqttInbox, "take", take_all_four)
        patch.setattr(recorder.MqttRecorder, "store", store_two)
        with pytest.raises(MemoryError), record(broker):
            broker.publish(*[("pulse", "1")] * 4)
    with record(broker):
        until(lambda: broker.acknowledged == 4)
    assert stored(sink) == {"pulse": [1] * 4, "pulse/unfit": ["1"] * 2}


@pytest.mark.usefixtures("short_lease")
def test_a_redelivery_that_was_never_stored_is_a_reading_though_its_value_repeats(
    broker, record, server, sink, tmp_path
):
    arguments = ["mqtt", "--broker", broker.address, "--topic", "#", "--source", "lab"]
    with Running(tmp_path, server.address, *arguments) as killed:
        killed.wait_for("subscribed to")
        broker.publish(*[("pulse", "1")] * 3)
        until(lambda: broker.acknowledged == 3)
        server.stop()
        broker.publish(*[("pulse", "1")] * 3)
        until(lambda: broker.log.count("Sending PUBLISH to") == 6)
    server.start()
    with record(broker):
        until(lambda: broker.acknowledged == 6)
    assert broker.log.count("(d1, q1") == 3 and stored(sink) == {"pulse": [1] * 6}


def test_a_second_command_may_not_share_a_session(broker, record, sink, tmp_path):
    words = ["mqtt", "--broker", f"localhost:{broker.port}", "--topic", "#", "--source", "lab"]
    with record(broker) as said, rbnb.Server(tmp_path / "other", listen="127.0.0.1:0") as other:
        with Running(tmp_path, other.address, *words) as second:
            second.wait_for("give this one a --client-id of its own")
            assert second.process.wait(30) == 1
        broker.publish(*numbers(0, 3))
        until(lambda: broker.acknowledged == 3)
    assert stored(sink) == {"n": [0, 1, 2]} and not heard(said, "lost the broker")


def test_a_burst_waits_here_and_not_in_the_short_queue_of_the_broker(
    record, server, sink, tmp_path
):
    with (
        Mosquitto(tmp_path, "allow_anonymous true", "max_queued_messages 10") as broker,
        record(broker),
    ):
        server.stop()
        broker.publish(*numbers(0, 300))
        server.start()
        until(lambda: broker.acknowledged == 300)
    assert stored(sink) == {"n": [*range(300)]}


def test_a_broker_that_lacks_mqtt_5_keeps_the_session_too(broker, record, sink):
    with OldBroker(broker) as old:
        with record(old):
            broker.publish(*numbers(0, 3))
            until(lambda: broker.acknowledged == 3)
        broker.publish(*numbers(3, 6))
        with record(old):
            until(lambda: broker.acknowledged == 6)
    assert old.refused == 2 and stored(sink) == {"n": [*range(6)]}


def test_each_message_is_stored_once_though_both_sides_restart(broker, record, server, sink):
    with record(broker) as said:
        server.stop()
        broker.publish(*numbers(0, 30))
        until(lambda: broker.log.count("Sending PUBLISH to") == 30)
        broker.stop()
        broker.start()
        until(lambda: heard(said, "subscribed to") == 2)
        broker.publish(*numbers(30, 40))
        assert broker.acknowledged == 0
        server.start()
        until(lambda: broker.acknowledged >= 40)
    assert stored(sink) == {"n": [*range(40)]}


@pytest.mark.usefixtures("short_lease")
def test_stopping_without_a_server_leaves_the_messages(broker, record, server, sink, monkeypatch):
    monkeypatch.setattr(recorder, "SHUTDOWN_SECONDS", 0)
    taken = threading.Event()
    store = recorder.MqttRecorder.store
    monkeypatch.setattr(recorder.MqttRecorder, "store", lambda *given: (store(*given), taken.set()))
    with pytest.raises(rbnb.Unavailable, match="the broker keeps the messages"), record(broker):
        server.stop()
        broker.publish(*numbers(0, 1))
        until(taken.is_set)
    server.start()
    with record(broker):
        until(lambda: broker.acknowledged == 1)
    assert stored(sink) == {"n": [0]}


def test_a_broker_that_forgets_is_reported_and_subscribed_to_again(broker, record, sink):
    with record(broker) as said:
        broker.stop()
        broker.database.unlink()
        broker.start()
        until(lambda: heard(said, "subscribed to") == 2)
        broker.publish(("n", "1"))
        until(lambda: broker.acknowledged)
    assert heard(said, "has forgotten this session") and stored(sink) == {"n": [1]}


def test_a_full_inbox_leaves_qos_1_with_the_broker_and_counts_qos_0(
    broker, record, server, sink, monkeypatch
):
    monkeypatch.setattr(inbox, "MAX_BYTES", 4_500)
    with record(broker, status=1) as said:
        server.stop()
        broker.publish(*numbers(0, 25))
        until(lambda: heard(said, "the broker keeps the rest"))
        broker.publish(("hasty", "1"), qos=0)
        until(lambda: heard(said, "dropped hasty"))
        server.start()
        until(lambda: broker.acknowledged >= 25)
    assert stored(sink) == {"n": [*range(25)]}
    assert "messages dropped: 1" in said[-1]


def test_a_retained_message_is_stored_once_and_a_repeated_value_each_time(broker, record, sink):
    broker.publish(("kept", '{"v": 7}'), retain=True)
    for run in 1, 2:
        with record(broker):
            broker.publish(("same", "1"), ("same", "1"))
            until(lambda run=run: broker.acknowledged == 3 * run)
    assert stored(sink) == {"kept/v": [7], "same": [1] * 4}


def test_topics_past_the_limit_of_channels_are_kept_in_unfit(broker, record, sink):
    wide = json.dumps({f"c{number}": number for number in range(MAX_CHANNELS + 1)})
    with record(broker):
        broker.publish(("node", wide), ("late", "1"), ("camera", b"\xffAB"), ("node", '{"c0": 5}'))
        until(lambda: broker.acknowledged == 4)
    window = sink.request(["lab/unfit", "lab/node/c0"], last="1h")
    assert window["lab/node/c0"].values.tolist() == [0, 5]
    assert window["lab/unfit"].values.tolist() == [
        "node/c9999 9999",
        "node/c10000 10000",
        "late 1",
        r"camera b'\xffAB'",
    ]


def test_a_burst_of_topics_past_the_servers_limit_is_kept_in_unfit(
    broker, record, server, sink, monkeypatch
):
    monkeypatch.setattr("rbnb.store.budget.MAX_CHANNELS_IN_ALL", 2)
    with rbnb.Source("lab", server) as source:
        source.register("unfit", dtype="text", shape=())
    with record(broker):
        broker.publish(*((f"t{number % 40}", number) for number in range(120)))
        until(lambda: broker.acknowledged == 120)
    kept = stored(sink)
    assert kept.keys() == {"t0", "unfit"} and kept["t0"] == [0, 40, 80]
    assert [int(text.split()[-1]) for text in kept["unfit"]] == [n for n in range(120) if n % 40]


def test_filters_that_overlap_store_once_and_old_ones_nothing(broker, record, sink):
    with record(broker, topic="old"):
        pass
    with record(broker, "--topic", "+/b", topic="a/#") as said:
        broker.publish(("a/b", "1"), ("a/b", "1"), ("old", "1"))
        until(lambda: heard(said, "left out old"))
    assert stored(sink) == {"a/b": [1, 1]}


def test_a_login_and_a_certificate_over_tls(cli, record, sink, tmp_path):
    need("openssl")
    need("mosquitto_passwd")
    for line in (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
        " -out cert.pem -subj /CN=broker -addext subjectAltName=IP:127.0.0.1",
        "mosquitto_passwd -c -b passwords logger secret",
    ):
        subprocess.run(line.split(), check=True, capture_output=True, cwd=tmp_path)
    files = {"certfile": "cert.pem", "keyfile": "key.pem", "password_file": "passwords"}
    files["cafile"] = "cert.pem"  # one certificate serves both sides
    with Mosquitto(
        tmp_path,
        "require_certificate true",
        *(f"{key} {tmp_path / name}" for key, name in files.items()),
    ) as broker:
        start = ["mqtt", "--broker", broker.address, "--topic", "#", "--source", "lab"]
        ours = ["--broker-certificate", "cert.pem", "--broker-key", "key.pem"]
        login = ["--broker-tls", "cert.pem", *ours, "--user", "logger", "--password"]
        assert "is not trusted" in cli(*start, "--broker-tls", "on").err
        assert "refused the login" in cli(*start, *login, "wrong").error
        with record(broker, *login, "secret", topic="$SYS/broker/version"):
            version = until(lambda: stored(sink).get("$SYS/broker/version"))
    assert version[0].startswith("mosquitto")


def test_a_broker_that_never_answers_is_given_up(cli, nowhere, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_CONNECT_SECONDS", 0)
    error = cli("mqtt", "--broker", nowhere, "--topic", "#", "--source", "lab").error
    assert error.startswith(f"cannot reach the broker at {nowhere}")


def test_a_mistake_is_named(cli, nowhere):
    for arguments, message in [
        (["--topic", "a/#/b"], "is not a topic filter"),
        (["--password", "x"], "needs --user too"),
        (["--broker", f"me:secret@{nowhere}"], "give the login with --user"),
        (["--broker-tls", "absent.pem"], "cannot use absent.pem"),
    ]:
        error = cli(
            "mqtt", "--broker", nowhere, "--topic", "#", "--source", "lab", *arguments
        ).error
        assert message in error and "secret" not in error


def test_an_epoch_number_far_ahead_is_unfit_and_a_stop_is_quiet(broker, server, sink, tmp_path):
    arguments = ["mqtt", "--broker", broker.address, "--topic", "#", "--source", "lab"]
    with Running(tmp_path, server.address, *arguments) as running:
        running.wait_for("subscribed to")
        broker.publish(("t", '{"ts":1740830400,"v":2}'), ("t", '{"ts":4070908800,"v":1}'))
        until(lambda: broker.acknowledged == 2)
        assert running.stop() == 0 and "not connected" not in running.said
    assert stored(sink) == {"t/v": [2], "t/v/unfit": ["2099-01-01T00:00:00Z 1"]}
