"""Workers come and go while they are in use."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from rbnb.server.handlers import serve as serve_handler
from rbnb.wire import transport
from tests.plugins.handlers import Gate, double, echo, scale
from tests.processes import until

WHOLE = {"reference": "oldest", "duration": math.inf}


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as threads:
        yield threads


def workers(sink):
    return [worker for info in sink.services() for worker in info.workers]


def test_work_goes_to_whoever_is_free(serve, sink, threads):
    busy = serve("rig", on_call=(gate := Gate()))
    held = threads.submit(sink.call, "rig")
    until(lambda: gate.work_items)
    free = serve("rig", on_call=echo)
    assert [sink.call("rig", number) for number in range(5)] == [*range(5)]
    loads = [(each.address, each.running, each.answered) for each in workers(sink)]
    assert loads == [(busy.address, 1, 0), (free.address, 0, 5)]
    gate.open()
    assert held.result() == "done"


def test_a_new_worker_takes_what_waits(serve, sink, threads):
    serve("rig", on_call=(gate := Gate()), concurrency=2)
    answers = [threads.submit(sink.call, "rig", "new") for _ in range(3)]
    until(lambda: len(gate.work_items) == 2 and sink.services()[0].waiting == 1)
    serve("rig", on_call=echo)
    until(lambda: any(answer.done() for answer in answers))
    gate.open()
    assert sorted(answer.result() for answer in answers) == ["done", "done", "new"]


def test_a_stopped_worker_finishes_what_it_holds(serve, sink, threads):
    old = serve("rig", on_call=(gate := Gate("old")))
    held = threads.submit(sink.call, "rig")
    until(lambda: gate.work_items)
    serve("rig", on_call=lambda call: "new")
    closing = threads.submit(old.close)
    until(lambda: workers(sink)[0].leaving)
    assert [*sink.call_all("rig").values()] == ["new"] and not closing.done()
    gate.open()
    assert (held.result(), closing.result(), len(workers(sink))) == ("old", None, 1)


def test_the_last_worker_also_finishes_what_waits(serve, sink, threads):
    plugin = serve("rig", on_call=(gate := Gate()))
    answers = [threads.submit(sink.call, "rig") for _ in range(3)]
    until(lambda: sink.services()[0].waiting == 2)
    threads.submit(plugin.close)
    until(lambda: workers(sink)[0].leaving)
    with pytest.raises(rbnb.NoResponse, match="no worker serves"):
        sink.call("rig")
    gate.open()
    assert [answer.result() for answer in answers] == ["done"] * 3


def test_a_handler_can_stop_its_own_plugin(serve, sink):
    plugin = serve("rig", on_call=lambda call: plugin.close() or "bye")
    assert sink.call("rig") == "bye"
    plugin.serve_forever()
    assert sink.services() == []


def test_a_call_whose_worker_dies_is_not_repeated(serve, sink, threads):
    doomed = serve("rig", on_call=(gate := Gate()))
    answer = threads.submit(sink.call, "rig", timeout=None)
    until(lambda: gate.work_items)
    address, spare = doomed.address, Gate()
    serve("rig", on_call=spare)
    doomed.close(0)
    assert answer.exception().reason == "died" and address in str(answer.exception())
    assert spare.work_items == [] and until(lambda: gate.work_items[0].cancelled)


def test_what_waits_for_the_last_worker_is_told_when_that_dies(serve, sink, relay, threads):
    serve("rig", on_call=(gate := Gate()), server=relay)
    answers = [threads.submit(sink.call, "rig", timeout=None) for _ in range(2)]
    until(lambda: gate.work_items and sink.services()[0].waiting)
    relay.cut(refuse=True)
    assert sorted(answer.exception().reason for answer in answers) == ["died", "no worker"]


def halting(halted, parts):
    def handler(request):
        for number, piece in enumerate(scale(request)):
            if number == parts:
                halted.set()
                request.wait()
            yield piece

    return handler


@pytest.mark.parametrize("parts", [0, 5])
def test_a_read_goes_on_where_its_worker_died(lab, serve, sink, threads, small_parts, parts):
    doomed = serve("double", halting(halted := threading.Event(), parts))
    answer = threads.submit(sink.request, "double/lab/mic", last=40)
    assert halted.wait(30)
    lab.flush({"mic": np.zeros(3000, "int32")}, rate=1000)  # the window stays where it was
    lab.sync()
    serve("double", double)
    doomed.close(0)
    series = answer.result()["double/lab/mic"]
    assert np.array_equal(series.values, 2 * np.arange(10_000, 50_000)) and len(series.runs) == 1


@pytest.mark.parametrize(
    "other", [lambda s: (s.times[9:], 2 * s.values[9:]), lambda s: s, lambda s: None]
)
def test_answers_that_differ_are_not_spliced(lab, serve, sink, threads, small_parts, other):
    doomed = serve("double", halting(halted := threading.Event(), 5))
    answer = threads.submit(sink.request, "double/lab/mic", **WHOLE)
    assert halted.wait(30)
    serve("double", lambda request: other(request.fetch()))
    doomed.close(0)
    assert isinstance(answer.exception(), rbnb.Overrun)
    assert "the next has other samples" in str(answer.exception())


@pytest.mark.parametrize(
    ("crew", "text"), [(1, "before it had answered"), (5, "4 workers in turn")]
)
def test_a_read_does_not_kill_worker_after_worker(serve, sink, threads, crew, text):
    def start():
        plugin = serve("rig", lambda request: threads.submit(plugin.close, 0) and request.wait())

    for _ in range(crew):
        start()
    with pytest.raises(rbnb.NoResponse, match=text) as refusal:
        sink.request("rig/x")
    assert refusal.value.reason == "died" and len(workers(sink)) == crew // 5


def test_a_stalled_sink_does_not_keep_a_worker_from_leaving(serve, sink, monkeypatch):
    monkeypatch.setattr(serve_handler, "LINGER_SECONDS", 0.1)

    def long(request):
        return ((np.full(100_000, each), np.full(100_000, each)) for each in range(40))

    old = serve("long", long)
    chunks = sink.request_chunks("long/x", start=0, end=99)
    serve("long", long)
    old.close()
    values = np.concatenate([chunk["long/x"].values for chunk in chunks])
    assert np.array_equal(values, np.arange(40).repeat(100_000))


def test_a_worker_whose_link_goes_silent_counts_as_dead(lab, serve, sink, relay, monkeypatch):
    monkeypatch.setattr(transport, "WORKER_SILENCE_SECONDS", 3)
    serve("double", double, server=relay)
    alive = serve("double", double).address
    relay.go_silent()
    assert sink.request("double/lab/temp")["double/lab/temp"].values.tolist() == [18]
    assert [worker.address for worker in workers(sink)] == [alive]


def test_workers_come_back_after_a_restart(doubled, server, serve, sink, caplog):
    plugin = serve("echo", on_call=echo)
    assert [sink.call("echo", 1), sink.call("echo", 2)] == [1, 2]
    before = plugin.address
    server.stop()
    until(lambda: not plugin.connected and not doubled.connected)
    with pytest.raises(rbnb.Unavailable):
        sink.call("echo")
    server.start()
    until(lambda: plugin.connected and doubled.connected)
    assert plugin.address.split(".")[1] != before.split(".")[1]
    assert sink.call("echo", 3) == 3
    assert sink.request("double/lab/temp")["double/lab/temp"].values.tolist() == [18]
    assert caplog.text.count("plugin 'echo' is off the bus") == 1


def test_services_are_listed_by_pattern(serve, sink):
    serve("rig.valve", on_call=echo, concurrency=3)
    serve("rig.pump", double, on_call=echo)
    serve("scale", scale)
    assert [info.context for info in sink.services()] == ["rig.pump", "rig.valve", "scale"]
    pump, valve = sink.services("rig.*")
    assert (pump.computes, pump.takes_calls, valve.computes) == (True, True, False)
    assert valve.workers[0].concurrency == 3 and valve.workers[0].peer.startswith("127.0.0.1:")
    assert sink.services("rig") == []


async def asynchronous(request):
    pass


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["x"], {}, "needs a handler, or on_call="),
        (["x", "double"], {}, "a handler must be a function"),
        (["x", asynchronous], {}, "cannot be `async`"),
        (["x"], {"on_call": lambda: 1}, "needs a first parameter"),
        ([".x", double], {}, "may not start with '.'"),
        (["a=b", double], {}, "may not hold '='"),
        (["x", double], {"concurrency": 0}, "concurrency 0 is not from 1"),
        (["x", double], {"patience": 0}, "patience must be above 0"),
    ],
)
def test_a_bad_plugin_is_refused(arguments, options, message):
    with pytest.raises(rbnb.InvalidArgument, match=message):
        rbnb.Plugin(*arguments, **options)


def test_a_plugin_needs_its_server_at_first(nowhere):
    with pytest.raises(rbnb.Unavailable, match=nowhere):
        rbnb.Plugin("double", double)
