"""Every call gets one answer, or the reason why it has none."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from rbnb.client.calls import call_streams, calls
from rbnb.plugins import invocation
from rbnb.server.bus import scheduler
from rbnb.wire.bus import MAX_PAYLOAD_BYTES
from tests.plugins.handlers import Gate, double, echo
from tests.processes import environment, interrupt, until


def reason_for(call, *arguments, **options):
    with pytest.raises(rbnb.NoResponse) as refusal:
        call(*arguments, **options)
    return refusal.value.reason, str(refusal.value)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as threads:
        yield threads


def test_payloads_come_back_as_they_went(serve, sink):
    serve("rig.echo", on_call=echo)
    values = [None, False, 0, 2**70, 0.1, "", "é\0\ud800", [], {}, {"a": [1, {"b": None}]}]
    for payload in [*values, b"", b"\xff", bytes(MAX_PAYLOAD_BYTES), 1]:
        answer = sink.call("rig.echo", payload)
        assert (type(answer), answer) == (type(payload), payload)
    assert sink.call("rig.echo", {"x": np.arange(2), "y": np.True_}) == {"x": [0, 1], "y": True}


def test_a_channel_map_keeps_its_times_and_metadata(lab, serve, sink):
    serve("echo", on_call=echo)
    given = sink.request("lab/*", start=109.5, end=140)
    answer = sink.call("echo", given)
    assert isinstance(answer, rbnb.ChannelMap) and list(answer) == list(given)
    assert (answer["lab/temp"].unit, len(answer["lab/temp"])) == ("°C", 0)
    assert answer["lab/mic"].runs == given["lab/mic"].runs
    np.testing.assert_array_equal(answer["lab/mic"].values, given["lab/mic"].values, strict=True)

    frame, before = rbnb.ChannelMap(), lab.now()
    frame.put("door", "open")
    frame.put("wave", np.ones(100, "int16"), rate=10)
    door, wave = sink.call("echo", frame).values()
    assert door.values.tolist() == ["open"] and before <= door.times[0] <= lab.now()
    assert (wave.rate, door.times[0] - wave.times[0]) == (10, np.timedelta64(10, "s"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["echo", {1, 2}], "JSON has no set"),
        (["echo", float("nan")], "not JSON compliant"),
        (["echo", bytes(MAX_PAYLOAD_BYTES + 1)], "a payload can have 16,000,000 bytes"),
        (["echo", np.broadcast_to(0, 10**10)], "a payload can have 16,000,000 bytes"),
        (["a/b"], "context 'a/b' may not hold '/'"),
        (["rig.*"], "may not hold '*'"),
        ([None], "a context must be text"),
    ],
)
def test_a_bad_call_is_refused_before_it_is_sent(nowhere, arguments, message):
    with rbnb.Sink(nowhere) as sink, pytest.raises(rbnb.InvalidArgument) as refusal:
        sink.call(*arguments)
    assert message in str(refusal.value)


def test_an_address_reaches_one_worker_and_call_all_each(serve, sink):
    workers = [serve("rig", on_call=lambda call, n=n: 6 // n) for n in range(3)]
    addresses = [worker.address for worker in workers]
    assert all(re.fullmatch(r"\.\w+\.\w+", address) for address in addresses)
    assert len(set(addresses)) == 3 and len({each.split(".")[1] for each in addresses}) == 1
    assert [sink.call(addresses[2]) for _ in range(4)] == [3] * 4
    failed, *answers = map(sink.call_all("rig").pop, addresses)
    assert isinstance(failed, rbnb.PluginError) and answers == [6, 3]
    workers[2].close()
    assert reason_for(sink.call, addresses[2])[0] == "no worker"
    assert "this server's bus is" in reason_for(sink.call, ".other.1")[1]


def test_call_all_does_not_lose_answers_to_a_silent_worker(serve, sink):
    quick, slow = serve("rig", on_call=echo), serve("rig", on_call=Gate())
    answers = sink.call_all("rig", 5, timeout=2)
    assert (answers[quick.address], answers[slow.address].reason) == (5, "timeout")


def test_no_worker_is_said_at_once(serve, sink):
    for call in (sink.call, sink.call_all):
        assert reason_for(call, "rig", timeout=None) == ("no worker", "no worker serves 'rig'")
    plugin = serve("double", double)
    assert "takes no calls: those need on_call=" in reason_for(sink.call, "double")[1]
    assert reason_for(sink.call, plugin.address)[0] == "no worker"


def test_a_read_never_reaches_a_handler_of_calls(lab, serve, sink):
    serve("valve", on_call=(gate := Gate()))
    assert reason_for(sink.request, "valve/lab/temp")[0] == "no worker"
    assert gate.work_items == []


def test_a_worker_outlives_whatever_its_handler_does(lab, serve, sink, monkeypatch):
    logged = []
    monkeypatch.setattr(
        invocation.log, "error", lambda *text, exc_info: logged.append(type(exc_info))
    )

    def moody(job):
        mood = job.payload if isinstance(job, rbnb.Call) else job.input
        if mood == "fine":
            return None
        raise {
            "no": rbnb.NoResponse("it is locked"),
            "bug": ZeroDivisionError("é\ud800" + "x" * 10**6),
            "exit": SystemExit(3),
            "wrong": rbnb.InvalidArgument("open or shut"),
        }[mood]

    serve("rig", moody, on_call=moody)
    for ask in (lambda mood: sink.call("rig", mood), lambda mood: sink.request(f"rig/{mood}")):
        assert reason_for(ask, "no") == ("declined", "'rig' declined: it is locked")
        with pytest.raises(rbnb.PluginError, match=r"'rig' raised ZeroDivisionError: é\\ud800xx"):
            ask("bug")
        with pytest.raises(rbnb.PluginError, match="'rig' raised SystemExit: 3"):
            ask("exit")
        with pytest.raises(rbnb.InvalidArgument, match=r"^open or shut$"):
            ask("wrong")
        ask("fine")
    assert logged == [ZeroDivisionError, SystemExit] * 2


def test_a_call_that_has_run_does_not_pass_for_one_that_has_not(serve, sink):
    serve("outer", on_call=lambda call: sink.call("inner"))
    with pytest.raises(rbnb.PluginError, match="'outer' got no response: no worker serves 'inner'"):
        sink.call("outer")

    def declining(call):
        raise rbnb.NoResponse

    serve("inner", on_call=declining)
    with pytest.raises(rbnb.PluginError, match="'outer' got no response: 'inner' declined"):
        sink.call("outer")


def test_silence_is_no_response_and_cancels_the_work(serve, sink):
    plugin = serve("rig", gate := Gate(None), on_call=gate, patience=0.3)
    for ask, within in [
        (lambda: sink.call("rig", timeout=0.2), "within the timeout"),
        (lambda: sink.request("rig/x"), "for 0.3 s, which is its `patience`"),
    ]:
        with pytest.raises(rbnb.Timeout) as refusal:
            ask()
        assert str(refusal.value) == f"worker {plugin.address} of 'rig' did not answer {within}"
        assert refusal.value.reason == "timeout"
        until(lambda: not sink.services()[0].workers[0].running)  # which only a cancel brings about


def test_a_requests_own_timeout_is_no_response_too(serve, sink, monkeypatch):
    monkeypatch.setattr("rbnb.server.rpc.call._MOST_NOTICE_SECONDS", 1)
    serve("rig", gate := Gate(None), patience=None)
    assert reason_for(sink.request, "rig/x", timeout=4)[0] == "timeout"
    until(lambda: gate.work_items[0].cancelled)


def test_a_read_that_fetches_yields_or_waits_for_another_is_not_silent(lab, serve, sink):
    def thorough(request):
        for number in range(40):
            request.wait(0.1)
            if number < 20:
                series = request.fetch()
            else:
                yield None
        yield series

    serve("slow", thorough, patience=1.8)
    serve("double", double, patience=1)
    assert sink.request("double/slow/lab/temp")["double/slow/lab/temp"].values.tolist() == [18]


def test_a_call_that_times_out_in_the_queue_never_runs(serve, sink, threads):
    serve("rig", on_call=(gate := Gate()))
    first = threads.submit(sink.call, "rig")
    until(lambda: gate.work_items)
    _, text = reason_for(sink.call, "rig", timeout=0.1)
    assert text == "no worker of 'rig' became free within the timeout"
    gate.open()
    assert [first.result(), sink.call("rig"), len(gate.work_items)] == ["done", "done", 2]


def test_the_queue_is_bounded_and_in_order(serve, sink, threads, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 3)
    serve("rig", on_call=(gate := Gate()))
    for number in range(4):
        threads.submit(sink.call, "rig", number)
        until(lambda n=number: gate.work_items and sink.services()[0].waiting == n)
    assert reason_for(sink.call, "rig") == ("busy", "3 jobs wait for 'rig' already: add workers")
    gate.open()
    until(lambda: len(gate.work_items) == 4)
    assert [call.payload for call in gate.work_items] == [0, 1, 2, 3]


@pytest.mark.parametrize("warm", [False, True])
def test_closing_the_sink_cancels_its_call(serve, server, threads, warm):
    serve("echo", on_call=echo)
    serve("rig", on_call=(gate := Gate()))
    with rbnb.Sink(server) as sink:
        assert not warm or sink.call("echo", 1)
        answer = threads.submit(sink.call, "rig", timeout=None)
        until(lambda: gate.work_items)
    assert isinstance(answer.exception(), rbnb.Closed)
    until(lambda: gate.work_items[0].cancelled)


def test_ctrl_c_cancels_the_call_and_the_sink_goes_on(serve, server):
    serve("echo", on_call=echo)
    serve("rig", on_call=(gate := Gate()))
    program = """import rbnb
with rbnb.Sink() as sink:
    try:
        sink.call("echo"), sink.call("echo"), sink.call("rig")
    except KeyboardInterrupt:
        print(sink.call("echo", input()))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, env=environment(server.address), **pipes) as caller:
        until(lambda: gate.work_items)
        interrupt(caller)
        until(lambda: gate.work_items[0].cancelled)
        assert caller.communicate("still here\n")[0] == "still here\n"


def test_a_cancel_reaches_down_a_chain(serve, server, threads):
    serve("slow", gate := Gate(None))
    serve("double", double)
    with rbnb.Sink(server) as sink:
        threads.submit(sink.request, "double/slow/x")
        until(lambda: gate.work_items)
    until(lambda: gate.work_items[0].cancelled)


@pytest.mark.parametrize("warm", [False, True])
def test_a_silent_server_is_no_response_too(serve, relay, monkeypatch, warm):
    monkeypatch.setattr(calls, "_GRACE_SECONDS", 0)
    serve("echo", on_call=echo)
    with rbnb.Sink(relay) as sink:
        assert not warm or [sink.call("echo", 1), sink.call("echo", 2)] == [1, 2]
        relay.stall()
        assert "did not answer in time" in reason_for(sink.call, "echo", timeout=0.2)[1]


def test_an_idle_sink_keeps_no_thread_for_its_calls(serve, sink, threads, monkeypatch):
    monkeypatch.setattr(call_streams, "IDLE_SECONDS", 0.2)
    serve("echo", on_call=echo)
    before = set(threading.enumerate())
    assert [sink.call("echo", number) for number in range(20)] == [*range(20)]
    until(lambda: {each.name for each in {*threading.enumerate()} - before} == {"rbnb-handler"})
    assert list(threads.map(sink.call, ["echo"] * 200, range(200))) == [*range(200)]
