"""Serving and calling need rights of their own, and a plugin reads with its sender's."""

import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

import rbnb
from rbnb.wire import rbnb_pb2 as pb
from tests.conftest import Restartable
from tests.plugins.handlers import double, echo
from tests.plugins.raw_worker import RawWorker
from tests.processes import until
from tests.tokens import secret, tokens

CONFIG = tokens(
    root={"admin": ["*", "_*"]},
    worker={"serve": ["*"]},
    insider={"serve": ["*"], "read": ["*"]},
    student={"read": ["lab", "double", "leak", "raw"]},
    plain={"read": ["lab"]},
    operator={"call": ["rig.*"], "read": ["lab"]},
)


@pytest.fixture
def server(tmp_path):
    server = Restartable(tmp_path / "data", config=CONFIG)
    for name in ("lab", "vault"):
        with rbnb.Source(name, server, token=secret("root")) as source:
            source.flush({"x": 21}, time=12345)
    yield server
    server.stop()


@pytest.fixture
def sink_of(server):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(rbnb.Sink(server, token=secret(name)))


def test_no_other_right_gives_that_to_serve_or_to_call(serve, sink_of):
    for name in ("root", "operator"):
        with pytest.raises(rbnb.Denied, match=r"has no serve right on context 'rig\.valve'"):
            serve("rig.valve", on_call=echo, token=secret(name))
    plugin = serve("rig.valve", on_call=echo, token=secret("worker"))
    for sink in map(sink_of, ("root", "worker")):
        for ask, target in [(sink.call, plugin.address), (sink.call_all, "rig.valve")]:
            with pytest.raises(rbnb.Denied, match=r"has no call right on context 'rig\.valve'"):
                ask(target)


def test_each_call_on_a_stream_is_judged(serve, sink_of):
    serve("rig.valve", on_call=echo, token=secret("worker"))
    furnace, sink = serve("furnace", on_call=echo, token=secret("worker")), sink_of("operator")
    for target in ("furnace", furnace.address, "nobody"):
        assert [sink.call("rig.valve", number) for number in range(3)] == [0, 1, 2]
        with pytest.raises(rbnb.Denied):
            sink.call(target)


def test_the_server_stamps_the_sender(serve, sink_of):
    senders = []

    def note(job):
        senders.append(job.sender)

    serve("rig.valve", on_call=note, token=secret("worker"))
    serve("leak", note, token=secret("worker"))
    serve("double", double, token=secret("worker"))
    sink_of("operator").call("rig.valve", {"sender": "root"})
    student = sink_of("student")
    student.request("leak/x"), student.request("double/leak/x")
    assert [sender.name for sender in senders] == ["operator", "student", "student"]
    assert senders[1] == senders[2] and senders[0].peer.startswith("127.0.0.1:")


def test_fetch_has_the_senders_rights_and_not_the_workers(serve, sink_of):
    serve("double", double, token=secret("worker"))
    serve("leak", lambda request: request.fetch("vault/x"), token=secret("insider"))
    serve("rig.peek", on_call=lambda call: call.fetch(call.payload), token=secret("insider"))
    student, operator = sink_of("student"), sink_of("operator")
    assert student.request("double/lab/x")["double/lab/x"].values.tolist() == [42]
    assert list(student.request("double/*/x")) == ["double/lab/x"]
    assert [info.name for info in student.channels("double/**")] == ["double/lab/x"]
    for name in ("double/vault/x", "double/vault/none", "leak/lab/x", "double/leak/lab/x"):
        for ask in (student.request, student.overview, student.channels):
            with pytest.raises(rbnb.Denied, match="'student' has no read right on source 'vault'"):
                ask(name)
    assert sink_of("root").request("leak/x")["leak/x"].values.tolist() == [21]
    assert operator.call("rig.peek", "lab/x")["lab/x"].values.tolist() == [21]
    with pytest.raises(rbnb.Denied):
        operator.call("rig.peek", "vault/x")


def test_a_computed_channel_needs_the_right_to_read_its_plugin(serve, sink_of):
    serve("double", double, token=secret("worker"))
    serve("rig.valve", on_call=echo, token=secret("worker"))
    with pytest.raises(rbnb.Denied, match="no read right on source 'double'"):
        sink_of("plain").request("double/lab/x")
    seen = {name: sink_of(name).services() for name in ("plain", "student", "operator", "worker")}
    assert [[info.context for info in each] for each in seen.values()] == [
        *([], ["double"], ["rig.valve"], ["double", "rig.valve"])
    ]


def test_a_ticket_is_good_only_for_its_worker_while_its_job_lasts(server, sink_of):
    def header(name):
        return "authorization", f"Bearer {secret(name)}"

    def is_let_in(name, ticket, rpc="Request", request=pb.WindowRequest):
        metadata = [header(name), ("rbnb-job", ticket)]
        try:
            return bool(list(getattr(worker.rings, rpc)(request(patterns=["lab/x"]), 30, metadata)))
        except grpc.RpcError as refusal:
            assert refusal.code() == grpc.StatusCode.PERMISSION_DENIED
            return False

    with RawWorker(server, [header("worker")]) as worker, ThreadPoolExecutor(1) as threads:
        next(worker.replies)
        answer, job = threads.submit(sink_of("student").request, "raw/vault/x"), worker.next_job()
        assert job.read.start != 12345 * 10**9  # not even the time of what it may not read
        assert is_let_in("worker", job.ticket)
        assert not is_let_in("operator", job.ticket)
        assert not is_let_in("worker", f"{job.id}.{'0' * 32}")
        assert not is_let_in("worker", job.ticket, "ListChannels", pb.ListChannelsRequest)
        requests, metadata = queue.SimpleQueue(), [header("worker"), ("rbnb-job", job.ticket)]
        start = worker.channel.stream_stream("/rbnb.v1.Rings/Request")
        early = start(iter(requests.get, None), 30, metadata)
        until(lambda: any(call.work_item for call in [*server._server._service.calls.values()]))
        worker.send(result=pb.Result(job=job.id, failure=pb.Failure()))
        assert isinstance(answer.exception(), rbnb.PluginError)
        assert not is_let_in("worker", job.ticket)
        requests.put(pb.WindowRequest(patterns=["lab/x"]).SerializeToString())
        requests.put(None)
        assert early.code() == grpc.StatusCode.PERMISSION_DENIED
