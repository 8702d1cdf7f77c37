"""Who may do what, for every RPC of the proto."""

import hmac
import logging
import math
import queue

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import rbnb
from rbnb.config.server import read_config
from rbnb.server.auth import authorization
from rbnb.server.auth.authentication import Authenticator, hash_token
from rbnb.server.rpc.listen_address import check_exposure
from rbnb.store.ring import corrections
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import resolve
from rbnb.wire.transport import METHODS
from tests.conftest import Restartable
from tests.processes import until
from tests.tokens import secret, tokens
from tools.administration import clear_ring, get_status

Code = grpc.StatusCode

CONFIG = tokens(
    root={"admin": ["*", "_*"]},
    read={"read": ["lab"]},
    write={"write": ["lab"]},
    admin={"admin": ["lab", "lab2"]},
    other={"admin": ["buoy-*"]},
    serve={"serve": ["lab"]},
    call={"call": ["lab"]},
    everywhere={"admin": ["*"]},
)

# For each RPC, the right that it needs on the source or context `lab`, and a first message.
CALLS = {
    "Write": ("write", pb.WriteRequest(open=pb.Open(source="lab", session="one"))),
    "Subscribe": ("read", pb.SubscribeRequest(patterns=["lab/*"], oldest=True)),
    "Monitor": ("read", pb.MonitorRequest(start=pb.MonitorStart(patterns=["lab/*"]))),
    "Request": ("read", pb.WindowRequest(patterns=["lab/x"])),
    "Overview": ("read", pb.OverviewRequest(window=pb.WindowRequest(patterns=["lab/x"]), points=9)),
    "ListSources": ("read", pb.ListSourcesRequest(patterns=["lab/**"])),
    "ListChannels": ("read", pb.ListChannelsRequest(patterns=["lab/**"])),
    "ResizeRing": ("admin", pb.ResizeRingRequest(source="lab", limits=pb.Limits(archive=1))),
    "PreviewResize": ("admin", pb.ResizeRingRequest(source="lab", limits=pb.Limits(archive=1))),
    "ClearRing": ("admin", pb.ClearRingRequest(source="lab")),
    "DeleteRing": ("admin", pb.DeleteRingRequest(source="lab")),
    "RenameRing": ("admin", pb.RenameRequest(source="lab", new_name="lab2")),
    "MoveCopy": (
        "write",
        pb.MoveCopyRequest(source="lab", mirror=pb.Mark(source="lab", lineage=["origin"])),
    ),
    "DescribeChannels": (
        "admin",
        pb.DescribeChannelsRequest(source="lab", channel=pb.Channel(name="x", unit="V")),
    ),
    "RenameChannel": ("admin", pb.RenameRequest(source="lab", channel="x", new_name="y")),
    "DropChannel": ("admin", pb.DropChannelRequest(source="lab", channel="x")),
    "Hide": ("admin", pb.HideRequest(source="lab", patterns=["x"], end=2**62)),
    "Unhide": ("admin", pb.UnhideRequest(source="lab", id="known")),
    "ListHidden": ("read", pb.ListHiddenRequest(patterns=["lab/**"])),
    "GetStatus": ("read", pb.StatusRequest()),
    "Call": ("call", pb.CallRequest(context="lab")),
    "CallAll": ("call", pb.CallRequest(context="lab")),
    "Serve": (
        "serve",
        pb.ServeRequest(offer=pb.Offer(context="lab", takes_calls=True, concurrency=1)),
    ),
    "ListServices": ("call", pb.ListServicesRequest()),
}
# Their rights are on tasks, and tests/jobs/test_rights.py has their cases.
OF_JOBS = {method.name for method in pb.DESCRIPTOR.services_by_name["Jobs"].methods}
RPCS = list(CALLS)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(
        corrections, "span_id", lambda ring_id, number: "other" if number else "known"
    )
    server = Restartable(tmp_path / "data", config=CONFIG)
    for name in ("lab", "buoy-1"):
        with rbnb.Source(name, server, token=secret("root")) as source:
            source.flush({"x": 1})
            source.flush({"x": 2})
    with rbnb.Admin(server, token=secret("root")) as admin:
        admin.hide("lab/x", 0, 1)
    yield server
    server.stop()


def sink_of(server, name):
    return rbnb.Sink(server, token=secret(name))


def attempt(channel, rpc, header):
    """The call's status, and the bytes of its first reply."""
    metadata = [] if header is None else [("authorization", header)]
    requests = queue.SimpleQueue()
    requests.put(b"" if rpc in OF_JOBS else CALLS[rpc][1].SerializeToString())
    start = channel.stream_stream(f"/{METHODS[rpc].containing_service.full_name}/{rpc}")
    call = start(iter(requests.get, None), metadata=metadata)
    try:
        return Code.OK, next(call, b"")
    except grpc.RpcError as failure:
        return failure.code(), b""
    finally:
        requests.put(None)
        call.cancel()


def is_untouched(server):
    with sink_of(server, "root") as sink:
        (info,), series = sink.sources("lab"), sink.request("lab/x", last="1h")["lab/x"]
    with rbnb.Admin(server, token=secret("root")) as admin:
        is_uncorrected = (len(series), series.unit, len(admin.hidden("lab"))) == (2, None, 1)
    return is_uncorrected and (info.frames, info.archive, info.writer) == (range(2), "all", None)


def test_every_rpc_has_a_rule_and_a_case_here():
    assert set(METHODS) == set(authorization.RULES) == set(CALLS) | OF_JOBS


def test_an_rpc_with_no_rule_is_not_served(server, channel, monkeypatch):
    monkeypatch.delitem(authorization.RULES, "ClearRing")
    server.restart()
    assert attempt(channel, "ClearRing", f"Bearer {secret('root')}") == (Code.UNIMPLEMENTED, b"")


@pytest.mark.parametrize("rpc", METHODS)
def test_a_call_without_a_known_token_is_refused(server, channel, rpc):
    good = secret("root")
    wrong = ["wrong", good[:-1], good.upper(), hash_token(good), "root", ""]
    for header in [None, good, f"Basic {good}", *(f"Bearer {each}".strip() for each in wrong)]:
        assert attempt(channel, rpc, header) == (Code.UNAUTHENTICATED, b""), header
    assert is_untouched(server)


@pytest.mark.parametrize("rpc", RPCS)
def test_a_call_needs_its_right_on_its_source(server, channel, rpc):
    for name in sorted({"other", "read", "write", "serve", "call"} - {CALLS[rpc][0]}):
        code, reply = attempt(channel, rpc, f"Bearer {secret(name)}")
        # These name no source, so they leave out those that the caller may not see.
        assert code == (
            Code.OK if rpc in ("GetStatus", "ListServices") else Code.PERMISSION_DENIED
        ), name
        assert b"lab" not in reply
    assert is_untouched(server)


@pytest.mark.parametrize("as_admin", [False, True])
@pytest.mark.parametrize("rpc", RPCS)
def test_a_call_with_its_right_is_served(channel, rpc, as_admin):
    name = "admin" if as_admin else CALLS[rpc][0]
    code, reply = attempt(channel, rpc, f"bearer {secret(name)}")
    if as_admin and rpc in ("Call", "CallAll", "Serve"):
        assert code == Code.PERMISSION_DENIED
    else:
        assert code == Code.OK
        assert b"lab" in reply or rpc in (
            "Write",
            "PreviewResize",
            "DeleteRing",
            "MoveCopy",
            "Serve",
            "ListServices",
        )


def test_reflection_needs_a_token_and_the_health_check_none(channel):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == health_pb2.HealthCheckResponse.SERVING
    reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
    asks = [reflection_pb2.ServerReflectionRequest(list_services="")]
    with pytest.raises(grpc.RpcError, match="needs a token"):
        list(reflect(iter(asks)))
    assert list(reflect(iter(asks), metadata=[("authorization", f"Bearer {secret('read')}")]))


@pytest.mark.parametrize("pattern", ["**", "*/x", "*/...", "?*/**"])
def test_wildcards_pass_over_what_a_token_may_not_read(server, pattern):
    with sink_of(server, "other") as sink:
        assert [each.name for each in sink.sources(pattern)] == ["buoy-1"]
        assert [each.name for each in sink.channels(pattern)] == ["buoy-1/x"]
        assert list(sink.request(pattern)) == ["buoy-1/x"]


@pytest.mark.parametrize("mode", ["subscribe", "monitor"])
def test_a_stream_passes_over_a_later_source_that_it_may_not_read(server, mode):
    with sink_of(server, "other") as sink, getattr(sink, mode)("*/y") as stream:
        for name in ("hidden", "lab", "buoy-2"):
            with rbnb.Source(name, server, token=secret("root")) as source:
                source.flush({"y": 1})
        assert stream.get(timeout=30).source == "buoy-2"
        assert stream.get(timeout=0) is None


def test_a_position_opens_no_source_that_the_token_may_not_read(server):
    with sink_of(server, "root") as sink, sink.subscribe("**", start="oldest") as stream:
        position = stream.position
    with sink_of(server, "other") as sink, sink.subscribe("**", after=position) as stream:
        assert [stream.get(timeout=30).source for _ in range(2)] == ["buoy-1"] * 2
        assert stream.get(timeout=0) is None


def test_a_refusal_does_not_say_whether_a_source_exists(server):
    with sink_of(server, "other") as sink:
        for name in ("lab", "nothing"):
            with pytest.raises(
                rbnb.Denied, match=f"^token 'other' has no read right on .*{name}'$"
            ):
                sink.request(f"{name}/x")


def test_near_names_are_offered_only_among_readable_sources(server):
    with rbnb.Source("buoy_2", server, token=secret("root")) as source:
        source.flush({"x": 1})
    with sink_of(server, "other") as sink, pytest.raises(rbnb.NotFound) as requested:
        sink.request("buoy-2/x")
    with pytest.raises(rbnb.NotFound) as cleared:
        clear_ring(resolve(server, secret("other")), "buoy-2")
    for caught in (requested, cleared):
        assert "buoy-1" in str(caught.value)
        assert "buoy_2" not in str(caught.value)


def test_without_a_token_the_health_service_reads_and_keeps_nothing(channel):
    silent = queue.SimpleQueue()
    check = channel.stream_unary("/grpc.health.v1.Health/Check")
    reply = health_pb2.HealthCheckResponse.FromString(check(iter(silent.get, None), timeout=30))
    silent.put(None)
    assert reply.status == health_pb2.HealthCheckResponse.SERVING
    watch, asked = health_pb2_grpc.HealthStub(channel).Watch, health_pb2.HealthCheckRequest()
    assert watch(asked, timeout=30).code() == Code.UNAUTHENTICATED
    known = [("authorization", f"Bearer {secret('root')}")]
    assert watch(asked, timeout=30, metadata=known).code() == Code.UNIMPLEMENTED


def test_the_status_names_no_problem_of_a_hidden_ring(server):
    store = server._server._hub.store
    store.refused, store.unopened = {"lab": "no room"}, {9: "ring 'old' is damaged"}
    seen = {
        name: len(get_status(resolve(server, secret(name))).problems)
        for name in ("root", "read", "other")
    }
    assert seen == {"root": 2, "read": 1, "other": 0}


@pytest.mark.parametrize("name", ["root", "everywhere"])
def test_a_token_is_compared_in_constant_time_with_every_hash(monkeypatch, name):
    compared, compare = [], hmac.compare_digest
    monkeypatch.setattr(hmac, "compare_digest", lambda a, b: compared.append(a) or compare(a, b))
    assert Authenticator(read_config(CONFIG).grants).identify(f"Bearer {secret(name)}").name == name
    assert compared == [each["hash"] for each in CONFIG["tokens"].values()]


def test_a_star_leaves_out_the_servers_own_sources(server):
    with sink_of(server, "everywhere") as sink, pytest.raises(rbnb.Denied, match="'_log'"):
        sink.request("_log/message")
    with sink_of(server, "everywhere") as sink:
        assert sink.sources("_*") == []


def test_the_status_shows_only_clients_of_readable_sources(server):
    with (
        rbnb.Source("lab", server, token=secret("write")),
        sink_of(server, "root") as sink,
        sink.subscribe("**"),
    ):
        seen = {
            name: {
                (each.role, *each.sources)
                for each in get_status(resolve(server, secret(name))).clients
            }
            for name in ("root", "other", "write")
        }
    assert seen["root"] == {("source", "lab"), ("subscriber", "buoy-1", "lab")}
    assert seen["other"] == {("subscriber", "buoy-1")}
    assert seen["write"] == {("source",)}


def test_clients_take_the_token_from_the_environment(server, monkeypatch):
    with pytest.raises(rbnb.Denied, match=r"needs a token.*\$RBNB_TOKEN"):
        rbnb.Source("lab", server)
    monkeypatch.setenv("RBNB_TOKEN", secret("admin") + "\n")
    with rbnb.Source("lab", server) as source, rbnb.Sink(server) as sink:
        source.flush({"x": 3})
        source.sync()
        assert sink.request("lab/x")["lab/x"].values.tolist() == [3]
    with pytest.raises(rbnb.Denied, match="does not know the token"):
        rbnb.Sink(server, token="given").subscribe("lab/x")


def test_no_token_is_logged_stored_or_repeated(server, caplog):
    caplog.set_level(logging.DEBUG)
    said = []
    for token in (secret("unknown"), secret("other"), secret("bad") + " é"):
        with pytest.raises(rbnb.Error) as caught:
            rbnb.Source("lab", server, token=token)
        said.append(str(caught.value))
    clear_ring(resolve(server, secret("admin")), "lab")
    with sink_of(server, "root") as sink, rbnb.Source("lab", server, token=secret("write")) as one:
        said += [repr(sink), repr(one), str(get_status(resolve(server, secret("root"))))]
    server.stop()
    assert "no valid token" in caplog.text
    assert "with token 'admin'" in caplog.text
    assert "s3cret" not in caplog.text + "".join(said)
    stored = (server.data / "data.mdb").read_bytes()
    assert b"no valid token" in stored
    assert b"s3cret" not in stored


def test_a_source_keeps_its_frames_while_its_token_is_withdrawn(tmp_path):
    config = tokens(root={"admin": ["*"]})
    with rbnb.Server(tmp_path, config=config) as first:
        source = rbnb.Source("lab", first, token=secret("root"))
    source.flush({"x": 1})
    with (
        rbnb.Server(tmp_path, listen=first.address, config=tokens(new={"admin": ["*"]})),
        pytest.warns(rbnb.DataWarning, match="queues its frames"),
        pytest.raises(rbnb.Denied, match="does not know the token"),
    ):
        source.sync(timeout=30)
    with rbnb.Server(tmp_path, listen=first.address, config=config), sink_of(first, "root") as sink:
        until(lambda: not source.pending)
        source.close()
        assert sink.request("lab/x", last=math.inf)["lab/x"].values.tolist() == [1]


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
def test_listening_beyond_loopback_needs_tokens_or_a_flag(host, tmp_path):
    """Nothing is bound here: the check comes first."""
    with pytest.raises(rbnb.InvalidArgument, match=r"no tokens.*--no-auth"):
        check_exposure(host, read_config(None))
    with pytest.raises(rbnb.InvalidArgument, match="no tokens"):
        rbnb.Server(tmp_path / "data", listen=f"{host}:0")
    assert not (tmp_path / "data").exists()
    assert "anyone" in check_exposure(host, read_config({"no_auth": True}))
    assert "unencrypted" in check_exposure(host, read_config(CONFIG))
    with_tls = CONFIG | {"tls": {"certificate": "a.pem", "key": "a.key"}}
    assert check_exposure(host, read_config(with_tls)) is None


def test_no_auth_does_not_switch_tokens_off():
    with pytest.raises(rbnb.InvalidArgument, match="contradicts the tokens"):
        rbnb.Server(config=CONFIG, no_auth=True)
