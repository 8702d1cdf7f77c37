"""Subscribe and Monitor on WebSockets."""

import json

import numpy as np
import pytest
from websockets import InvalidStatus

import rbnb
from tests.processes import until
from tests.web.requests import strictly
from tools.administration import get_status


def receive(socket):
    return strictly(socket.recv(30))


def values(socket, name, count):
    """The next so many values, and the messages that had them."""
    found, messages = [], []
    while len(found) < count:
        messages.append(receive(socket))
        found += [row[name] for row in messages[-1]["rows"]]
    return found, messages


def test_a_subscription_has_every_frame_once_and_resumes_after_a_restart(web, server, source, sink):
    source.flush({"x": -1})
    source.sync()
    with web.socket("/api/subscribe?channel=lab/x") as socket:
        assert receive(socket)["rows"] == []
        for number in range(500):
            source.flush({"x": number, "other": 0})
        found, messages = values(socket, "lab/x", 500)
        assert found == list(range(500))
        assert {(each["source"], each["skipped"]) for each in messages} == {("lab", 0)}
        assert [each.role for each in get_status(server).clients].count("subscriber") == 1
    until(lambda: sink.sources("lab")[0].sinks == 0)
    server.restart()
    source.flush({"x": 500})
    position = messages[-1]["position"]
    with web.socket(f"/api/subscribe?channel=lab/x&after={position}") as socket:
        assert values(socket, "lab/x", 1)[0] == [500]
    with sink.subscribe("lab/x", after=position) as stream:
        assert stream.get(timeout=30)["lab/x"].values.tolist() == [500]


def test_a_large_frame_comes_in_parts_of_which_the_last_has_the_position(web, source):
    source.flush({"mic": np.arange(30_000, dtype="i4")}, rate=48_000)
    with web.socket("/api/subscribe?channel=lab/**&start=oldest") as socket:
        found, (_, *parts, last) = values(socket, "lab/mic", 30_000)
    assert found == list(range(30_000))
    assert {each["position"] for each in parts} == {None} and last["position"]


def test_frames_that_the_ring_has_dropped_are_counted(web, server):
    with rbnb.Source("lab", server, archive=2, cache=2) as source:
        with web.socket("/api/subscribe?channel=lab/x") as socket:
            position = receive(socket)["position"]
        for number in range(5):
            source.flush({"x": number}, time=number)
    with web.socket(f"/api/subscribe?channel=lab/x&after={position}") as socket:
        found, messages = values(socket, "lab/x", 2)
        assert (found, messages[1]["skipped"]) == ([3, 4], 3)
    with web.socket("/api/subscribe?channel=lab/x&start=1") as socket:
        assert receive(socket)["truncated"] == ["lab/x"]
    with web.socket("/api/subscribe?channel=lab/x&start=3.5") as socket:
        assert values(socket, "lab/x", 1)[0] == [4]


def test_a_monitor_starts_with_the_newest_and_goes_on(web, source):
    for number in range(3):
        source.flush({"x": number})
    source.sync()
    with web.socket("/api/monitor?channel=lab/x") as socket:
        assert values(socket, "lab/x", 1)[0] == [2]
        source.flush({"x": 3})
        assert values(socket, "lab/x", 1)[0] == [3]


def test_a_paced_monitor_skips_to_the_newest_when_it_asks(web, source):
    with web.socket("/api/monitor?channel=lab/x&paced=true&max_lag=0") as socket:
        receive(socket)
        for turn in range(2):
            for number in range(10):
                source.flush({"x": 10 * turn + number})
                source.sync()
            socket.send("")
            message = receive(socket)
            assert ([row["lab/x"] for row in message["rows"]], message["skipped"]) == (
                [10 * turn + 9],
                9,
            )


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("subscribe", "channel: "),
        ("subscribe?channel=lab/", "has an empty level"),
        ("subscribe?channel=a/b&start=soon", "start: "),
        ("subscribe?channel=a/b&after=x", "is not a stream's position"),
        ("monitor?channel=a/b&max_lag=-1", "max_lag: "),
        ("monitor?channel=a/b&start=now", "'start' is not an argument"),
    ],
)
def test_a_bad_argument_fails_the_handshake(web, path, words):
    with pytest.raises(InvalidStatus) as refused, web.socket(f"/api/{path}"):
        pass
    assert refused.value.response.status_code == 400
    assert words in json.loads(refused.value.response.body)["error"]


def test_a_message_says_whether_its_rows_are_late(web, server):
    for backfill, times in (False, [5, 3]), (True, [9]):
        with rbnb.Source("lab", server, late="merge", backfill=backfill) as source:
            for time in times:
                source.flush({"x": time}, time=time)
    with web.socket("/api/subscribe?channel=lab&start=oldest") as socket:
        found, (*_, live, filled) = values(socket, "lab/x", 3)
    assert found == [3, 5, 9]
    assert [(each["late"], each["backfill"]) for each in (live, filled)] == [
        *((True, False), (False, True))
    ]
