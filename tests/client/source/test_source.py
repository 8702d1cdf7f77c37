"""A source's queue, its link and its claim on the ring."""

import math
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from rbnb.client.source import closer
from rbnb.client.source.queue import outbox
from rbnb.client.source.sender import send_policy
from rbnb.wire import rbnb_pb2
from tests.client.stored import values
from tests.processes import ServerProcess, environment, run, until
from tools.administration import clear_ring


def frames(sink):
    return len(sink.sources("lab")[0].frames)


def test_a_missing_server_says_how_to_start_one(nowhere):
    with pytest.raises(rbnb.Unavailable, match=f"{nowhere}: start one with `rbnb serve`"):
        rbnb.Source("lab", nowhere)


@pytest.mark.parametrize("server", ["alone"], indirect=True)
def test_a_server_of_an_earlier_release_is_named_as_the_cause(server, monkeypatch):
    opened = rbnb_pb2.Opened
    monkeypatch.setattr(rbnb_pb2, "Opened", lambda arrival, **fields: opened(**fields))
    with pytest.raises(rbnb.Unavailable, match="earlier release than this client: upgrade it"):
        rbnb.Source("lab", server)


def test_the_address_comes_from_the_environment(server, sink, monkeypatch):
    monkeypatch.setenv("RBNB_SERVER", server.address)
    with rbnb.Source("lab") as source:
        source.flush({"x": 1})
    assert values(sink) == [1]


def test_frames_whose_acks_were_lost_are_stored_once(relay, sink):
    with rbnb.Source("lab", relay) as source:
        for number in range(5):
            relay.replies.clear()
            source.flush({"x": number})
            until(lambda: frames(sink) == number + 1)  # noqa: B023
            assert source.pending == 1
            relay.cut()
            source.sync()
    assert values(sink) == [0, 1, 2, 3, 4]


def test_each_frame_is_stored_once_across_kills(tmp_path):
    with ServerProcess(tmp_path) as server, rbnb.Sink(server) as sink:
        with rbnb.Source("lab", server) as source:
            for number in range(30_000):
                source.flush({"x": number})
                if number % 10_000 == 9_000:
                    server.kill()
                    server.start()
                    until(lambda: source.connected)
        assert values(sink) == list(range(30_000))


@pytest.mark.parametrize("archive", [0, 10_000])
def test_steady_frames_share_acks_and_are_stored_once_across_a_cut(
    relay, sink, archive, monkeypatch
):
    monkeypatch.setattr(send_policy, "DEFER_SECONDS", 60)
    with rbnb.Source("lab", relay, archive=archive, cache=10_000) as source:
        for number in range(5000):
            source.flush({"x": number})
            until(lambda: frames(sink) > number)  # noqa: B023
            if len(source._protocol._in_flight) > 3:
                break
        assert source.pending > 3
        relay.cut()
        source.flush({"x": number + 1})
    assert values(sink) == list(range(number + 2))


def test_a_deferred_ack_is_asked_for_when_no_frame_follows(source, monkeypatch):
    monkeypatch.setattr(send_policy, "DEFER_SECONDS", 60)  # for choosing to defer, not for asking

    def defers():
        source.flush({"x": 1})
        until(lambda: not source.pending or source._protocol._policy.deferred_since)
        time.sleep(0.01)  # a steady pace, slower than the acks
        return source._protocol._policy.deferred_since

    until(defers)
    until(lambda: not source.pending)


def test_starting_offline(server, sink):
    server.stop()
    with rbnb.Source("lab", server, wait=False) as source:
        source.register("x", unit="V")
        source.flush({"x": 1}, time=5)
        source.flush({"x": 2}, time=4e9, allow_future=True)
        assert (source.connected, source.pending) == (False, 2)
        server.start()
    assert (values(sink), sink.channels()[0].unit) == ([1, 2], "V")


def test_a_fault_in_packing_is_raised_and_not_retried_for_ever(source, monkeypatch):
    monkeypatch.setattr(outbox, "to_block", lambda *_: 1 / 0)
    source.flush({"x": 1})
    with pytest.raises(rbnb.Error, match=r"ZeroDivisionError.*1 frame was not"):
        source.sync()


@pytest.mark.parametrize("server", ["alone"], indirect=True)  # a cluster does not lose it
def test_a_memory_ring_is_made_again_after_a_restart(server, sink):
    with rbnb.Source("lab", server, archive=0, cache=5) as first:
        first.flush({"x": 0})
    with rbnb.Source("lab", server) as source:
        source.register("x", unit="V")
        source.sync()
        (before,) = sink.sources()
        server.restart()
        source.flush({"x": 1})
    (after,) = sink.sources()
    assert after.ring_id != before.ring_id
    assert (after.archive, after.cache, values(sink), sink.channels()[0].unit) == (0, 5, [1], "V")


@pytest.fixture
def offline(server):
    """Makes a source with a small queue, whose server is down until `server.start()`."""
    server.stop()
    return lambda **options: rbnb.Source("lab", server, wait=False, queue_bytes=10_000, **options)


def fill(source, error, **options):
    with pytest.raises(error, match="queue"):
        for number in range(1000):
            source.flush({"x": number}, **options)
    return number


def test_a_full_queue_blocks(server, sink, offline):
    with offline() as source, ThreadPoolExecutor() as pool:
        count = fill(source, rbnb.Timeout, timeout=0.01)
        blocked = pool.submit(source.flush, {"x": count})
        failures = until(lambda: blocked.running() and source._protocol.failures)
        until(lambda: source._protocol.failures > failures + 1)
        waiting = np.datetime64(time.time_ns(), "ns")
        server.start()
        blocked.result()
    assert values(sink) == list(range(count + 1))
    assert sink.channels()[0].newest < waiting  # stamped at the call, not when there was room


def test_a_full_queue_raises(server, sink, offline):
    with offline(on_full="raise") as source:
        count = fill(source, rbnb.QueueFull)
        frame = rbnb.ChannelMap()
        for _ in range(2):  # a map that found no room can be used again
            frame.put("x", 0)
            with pytest.raises(rbnb.QueueFull):
                source.flush(frame)
        server.start()
    assert values(sink) == list(range(count))


def test_a_full_queue_drops_the_oldest_and_leaves_a_gap(server, sink):
    with rbnb.Source("lab", server, queue_bytes=10_000, on_full="drop") as source:
        source.flush({"x": [0, 1]}, rate=1, time=0)
        source.sync()
        server.stop()
        until(lambda: not source.connected)
        for number in range(2, 200, 2):
            source.flush({"x": [number, number + 1]}, rate=1)
        server.start()
    series = sink.request("lab/x", last=math.inf)["lab/x"]
    assert 0 < source.dropped < 99
    assert series.values.tolist() == [0, 1, *range(2 + 2 * source.dropped, 200)]
    assert series.times.astype("M8[s]").astype(int).tolist() == series.values.tolist()
    assert series.gaps == [2]


def test_sync_times_out_and_close_gives_up_with_a_count(offline, monkeypatch):
    monkeypatch.setattr(closer, "_NO_PROGRESS_SECONDS", 0.1)
    source = offline()
    source.flush({"x": 1})
    with pytest.raises(TimeoutError, match="1 frame was not acknowledged"):
        source.sync(timeout=0.01)
    with pytest.raises(rbnb.Unavailable, match="could not close") as caught:
        source.close()
    assert caught.value.unacknowledged == 1
    with pytest.raises(rbnb.Closed):
        source.flush({"x": 1})


def test_close_from_another_thread_ends_blocked_calls(offline):
    source = offline()
    fill(source, rbnb.Timeout, timeout=0)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(source.flush, {"x": 0}), pool.submit(source.sync)]
        with pytest.raises(rbnb.Timeout):
            source.close(timeout=0.05)
        assert [type(call.exception()) for call in calls] == [rbnb.Closed] * 2


def test_every_close_that_waited_reports_the_frames_that_were_given_up(offline):
    source = offline()
    source.flush({"x": 1})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(source.close, timeout=2)
        until(lambda: "closed" in repr(source))
        with pytest.raises(rbnb.Timeout, match="1 frame was not"):
            source.close()
        assert first.exception().unacknowledged == 1
    source.close()


@pytest.mark.parametrize("server", ["alone"], indirect=True)  # it takes 25 s, all in the client
def test_a_link_that_has_gone_silent_is_replaced_before_close_gives_up(relay, sink):
    with rbnb.Source("lab", relay) as source:
        relay.go_silent()
        source.flush({"x": 1})
    assert values(sink) == [1]


def test_threads_share_a_source(source, sink):
    def write(name):
        for number in range(2000):
            source.flush({name: number, "shared": number})
        source.sync()
        return values(sink, f"lab/{name}")

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(write, "abc")) == [list(range(2000))] * 3
    assert len(values(sink, "lab/shared")) == 6000


def test_exit_sends_the_queue(server, sink):
    program = "import rbnb; s = rbnb.Source('lab'); [s.flush({'x': n}) for n in range(5000)]"
    result = run([sys.executable, "-c", program], server.address)
    assert (result.returncode, result.stderr) == (0, "")
    assert values(sink) == list(range(5000))


FORKING = """
import multiprocessing, rbnb, threading

def write():
    source = rbnb.Source("lab")

    def after_the_main_thread():
        threading.main_thread().join()
        for number in range(1000):
            source.flush({"x": number})

    threading.Thread(target=after_the_main_thread).start()

child = multiprocessing.get_context("fork").Process(target=write)
child.start()
child.join()

inherited = rbnb.Source("parent")
child = multiprocessing.get_context("fork").Process(target=inherited.flush, args=[{"x": 1}])
child.start()
child.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_a_forked_child_sends_its_own_queue_and_cannot_use_its_parents(server, sink):
    result = run([sys.executable, "-c", FORKING], server.address)
    assert values(sink) == list(range(1000))
    assert "source 'parent' belongs to the parent process" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process")
@pytest.mark.parametrize(
    "call",
    [
        "rbnb.Sink().subscribe('lab/x').get()",
        "rbnb.Sink().request('lab/x', wait=1000)",
        "rbnb.Source('lab')",
    ],
)
def test_ctrl_c_ends_a_blocking_call(server, source, call):
    program = (
        "import rbnb, signal; rbnb.Sink, rbnb.Source;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"print(flush=True); {call}"
    )
    child = subprocess.Popen(
        [sys.executable, "-c", program],
        env=environment(server.address),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    child.stdout.readline()
    hub, service = server._server._hub, server._server._service
    until(lambda: hub.watchers or len(service.calls) > 1)
    child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=30)[1].strip().endswith("KeyboardInterrupt")


def test_a_second_writer_is_refused_while_the_first_lives(short_lease, server, source, sink):
    with pytest.raises(rbnb.SourceBusy, match=r"'lab' has another writer, at 127\.0\.0\.1:"):
        rbnb.Source("lab", server)
    source.flush({"x": 1})
    source.sync()
    assert values(sink) == [1]


def test_a_closed_source_frees_its_ring_at_once(server, source):
    source.close()
    for _ in range(2):
        with rbnb.Source("lab", server, timeout=5) as again:
            assert again.connected
        server.restart()


def test_a_session_keeps_its_lease_over_a_restart(server, relay):
    with rbnb.Source("lab", relay):
        relay.cut(refuse=True)
        server.restart()
        with pytest.raises(rbnb.SourceBusy, match="may still reconnect"):
            rbnb.Source("lab", server, timeout=2)


def test_a_full_memory_budget_queues_until_there_is_room():
    with rbnb.Server(memory="1MB") as server, rbnb.Sink(server) as sink:
        with rbnb.Source("hog", server, archive=0) as hog:
            hog.flush({"x": np.zeros(100_000)})
        with rbnb.Source("lab", server, archive=0) as source:
            source.flush({"x": np.ones(50_000)})
            with (
                pytest.warns(rbnb.DataWarning, match="queues its frames"),
                pytest.raises(rbnb.StorageFull, match="memory budget of 976"),
            ):
                source.sync()
            source.flush({"x": np.ones(50_000)})
            assert (source.pending, frames(sink)) == (2, 0)
            clear_ring(server, "hog")
        assert frames(sink) == 2
