"""The server's log and metrics, as the sources `_log` and `_metrics`."""

import logging
import math

import numpy as np
import pytest

import rbnb
from rbnb.server.telemetry import log_buffer, own_sources
from rbnb.store import budget
from tests.processes import RBNB, run, until
from tools.administration import clear_ring, delete_ring, resize_ring


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(own_sources, "PERIOD_SECONDS", 0.05)


def lines(sink):
    log = sink.request("_log/*", last=math.inf)
    return list(zip(log["_log/level"].values, log["_log/message"].values, strict=True))


def test_the_log_is_a_source_that_outlives_a_restart(server, sink, caplog):
    caplog.set_level(logging.INFO, "rbnb.server")
    with rbnb.Source("lab", server) as source:
        source.flush({"x": 1})
    clear_ring(server, "lab")
    server.restart()
    stored = lines(sink)
    words = [message.split(" ")[-1] for _, message in stored]
    assert words[2:] == ["closed", "frames", "stopped", server.address.split(":")[1]]
    assert "ring 'lab' was cleared by 127.0.0.1:" in stored[3][1]
    assert stored[1:] == [(each.levelname.lower(), each.getMessage()) for each in caplog.records]


def test_the_log_says_who_is_let_in_and_why_a_writer_was_refused(server, sink, monkeypatch):
    monkeypatch.setattr(budget, "MAX_CHANNELS_IN_ALL", 1)
    with rbnb.Source("lab", server) as first:
        first.flush({"x": 1, "y": 2})
        with pytest.raises(rbnb.InvalidFrame):
            first.sync()
        first.flush({"x": 1})
        first.sync()
        with pytest.raises(rbnb.SourceBusy):
            rbnb.Source("lab", server, timeout=1)
    text = until(lambda: "closed" in (text := "\n".join(map(" ".join, lines(sink)))) and text)
    assert "started with no tokens, open to anyone, and no TLS" in text
    assert "warning refused source 'lab' from 127.0.0.1: a server can have 1 channels" in text
    assert "source 'lab' has another writer" in text


def test_two_servers_keep_their_logs_apart(server, sink):
    with rbnb.Server() as other:
        rbnb.Source("elsewhere", other).close()
    rbnb.Source("here", server).close()
    until(lambda: "'here'" in str(lines(sink)))
    assert "elsewhere" not in str(lines(sink))


def test_metrics_count_clients_and_traffic(sink, source):
    with sink.subscribe("_metrics/*") as stream:
        source.flush({"x": np.zeros(1000)})
        frame = next(each for each in stream if each["_metrics/frames_in"].values[0])
    found = {name.split("/")[1]: series.values[0] for name, series in frame.items()}
    assert (found["sources"], found["sinks"], found["rings_refused"]) == (1, 1, 0)
    assert found["bytes_in"] == pytest.approx(8000 * found["frames_in"])
    assert frame["_metrics/bytes_in"].unit == "B/s"


def test_sink_commands_work_on_them(server):
    assert (
        "started"
        in run([*RBNB, "tail", "_log", "--from", "oldest", "-n", 1], server.address).stdout
    )
    assert "_metrics/room" in run([*RBNB, "export", "_metrics"], server.address).stdout


def test_they_stay_out_of_wildcards_and_cannot_be_written(server, sink):
    assert sink.channels("**") == sink.channels("*/*") == []
    with pytest.raises(rbnb.InvalidArgument, match="source name"):
        rbnb.Source("_log", server)


def test_a_resize_holds_and_a_deleted_one_comes_back(server, sink):
    resize_ring(server, "_log", archive=7)
    server.restart()
    assert sink.sources("_log")[0].archive == 7
    delete_ring(server, "_log")
    until(lambda: sink.channels("_log/*") and "was deleted" in str(lines(sink)))


def test_a_flood_of_lines_is_bounded_and_counted():
    log = log_buffer.LogBuffer()
    for number in range(log_buffer.MAX_WAITING + 25):
        log.log.info("line %d", number)
        log.log.info("line %d", number)
    assert len(log.waiting()) == log_buffer.MAX_WAITING
    log.stored(log_buffer.MAX_WAITING)
    assert [line.message for line in log.waiting()] == ["25 lines found no room in this log"]
