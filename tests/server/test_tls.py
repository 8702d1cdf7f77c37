"""Encrypted links, with certificates from `openssl`."""

import json
import ssl

import pytest
from websockets.sync.client import connect

import rbnb
from tests.processes import RBNB, ServerProcess, run
from tests.web.requests import Client


def serve(pem, name="server", **more):
    files = {"certificate": pem / f"{name}.pem", "key": pem / f"{name}.key"}
    return rbnb.Server(config={"tls": files | more})


def round_trip(server, **options):
    with rbnb.Sink(server, **options) as sink, sink.subscribe("lab/x") as stream:
        with rbnb.Source("lab", server, **options) as source:
            source.flush({"x": 7})
        assert stream.get(timeout=30)["lab/x"].values.tolist() == [7]
        assert sink.request("lab/x")["lab/x"].values.tolist() == [7]


def refusal(server, tls):
    with pytest.raises(rbnb.Unavailable) as caught, rbnb.Sink(server, tls=tls) as sink:
        sink.sources()
    with pytest.raises(rbnb.Unavailable):
        rbnb.Source("lab", server, tls=tls)
    return str(caught.value)


@pytest.mark.parametrize(("name", "trusted"), [("server", "ca"), ("alone", "alone")])
def test_data_crosses_an_encrypted_link(pem, name, trusted):
    with serve(pem, name) as server:
        round_trip(server, tls=pem / f"{trusted}.pem")


def test_a_client_without_tls_is_told_to_use_it(pem):
    with serve(pem) as server:
        assert "may need TLS" in refusal(server, None)


def test_a_client_with_tls_never_falls_back(pem, server):
    assert "not use TLS" in refusal(server, pem / "ca.pem")


def test_a_server_that_no_trusted_authority_vouches_for_is_refused(pem):
    with serve(pem) as server:
        for tls in (True, pem / "alone.pem"):
            assert "not from an authority" in refusal(server, tls)


def test_a_certificate_for_another_host_is_refused(pem):
    with serve(pem, "misnamed") as server:
        assert "not for that name" in refusal(server, pem / "ca.pem")


def test_a_server_can_demand_client_certificates(pem):
    ca = pem / "ca.pem"
    with serve(pem, client_ca=ca) as server:
        for tls in (ca, rbnb.TLS(ca, pem / "alone.pem", pem / "alone.key")):
            assert "client certificate" in refusal(server, tls)
        round_trip(server, tls=rbnb.TLS(ca, pem / "client.pem", pem / "client.key"))


def test_commands_take_tls_from_a_config_file_and_the_environment(pem, tmp_path, monkeypatch):
    config = pem / "rbnb.toml"
    config.write_text('[tls]\ncertificate = "server.pem"\nkey = "server.key"\nclient_ca = "ca.pem"')
    monkeypatch.setenv("RBNB_TLS_CERTIFICATE", str(pem / "client.pem"))
    monkeypatch.setenv("RBNB_TLS_KEY", str(pem / "client.key"))
    with ServerProcess(tmp_path, "--config", config) as server:
        refused = run([*RBNB, "status"], server.address)
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
        assert "_metrics" in run([*RBNB, "status", "--tls", pem / "ca.pem"], server.address).stdout
        monkeypatch.setenv("RBNB_TLS", str(pem / "ca.pem"))
        round_trip(server.address)


@pytest.mark.parametrize(
    ("certificate", "key", "cause"),
    [
        ("missing.pem", "server.key", r"cannot read .*missing\.pem"),
        ("server.key", "server.pem", r"server\.key is not a certificate"),
        ("server.pem", "client.key", r"client\.key is not the PEM key of"),
        ("locked.pem", "locked.key", "has a passphrase"),
        ("weak.pem", "weak.key", r"weak\.pem has a key or a signature that is too weak"),
        *(
            (f"{kind}.pem", f"{kind}.key", f"gRPC cannot use the key of .*{kind}.* none of RSA")
            for kind in ("ed25519", "ed448", "P-521", "secp256k1", "rsa-pss")
        ),
    ],
)
def test_a_wrong_file_is_named_at_once(pem, nowhere, certificate, key, cause):
    with pytest.raises(rbnb.InvalidArgument, match=cause):
        rbnb.Server(config={"tls": {"certificate": pem / certificate, "key": pem / key}})
    with pytest.raises(rbnb.InvalidArgument, match=cause):
        rbnb.Sink(nowhere, tls=rbnb.TLS(None, pem / certificate, pem / key))


@pytest.mark.parametrize(
    ("name", "authority"),
    [("rsa", "rsa"), ("P-384", "P-384"), ("by-ed25519", "ed25519"), ("by-P-521", "P-521")],
)
def test_the_keys_that_are_accepted_work_at_both_ends(pem, name, authority):
    ca = pem / f"{authority}.pem"
    with serve(pem, name, client_ca=ca) as server:
        round_trip(server, tls=rbnb.TLS(ca, pem / f"{name}.pem", pem / f"{name}.key"))


@pytest.mark.parametrize("kind", ["ed448", "secp256k1", "rsa-pss"])
def test_an_authority_that_grpc_cannot_check_is_named_at_once(pem, nowhere, tmp_path, kind):
    def joined(*names):
        path = tmp_path / "joined.pem"
        path.write_text("".join((pem / f"{name}.pem").read_text() for name in names))
        return path

    ca = pem / f"{kind}.pem"
    with pytest.raises(rbnb.InvalidArgument, match=f"the key of the authority .*{kind}"):
        serve(pem, client_ca=ca)
    with pytest.raises(rbnb.InvalidArgument, match=f"the key of the authority .*{kind}"):
        rbnb.Sink(nowhere, tls=ca)
    with pytest.raises(rbnb.InvalidArgument, match=r"an authority in .*joined\.pem"):
        serve(pem, f"by-{kind}", certificate=joined(f"by-{kind}", kind))
    with serve(pem) as server:
        round_trip(server, tls=joined(kind, "ca"))


def test_http_has_the_same_certificates(pem):
    files = {"certificate": pem / "server.pem", "key": pem / "server.key"}
    with rbnb.Server(
        http="127.0.0.1:0", config={"tls": files | {"client_ca": pem / "ca.pem"}}
    ) as server:
        assert server.url.startswith("https://127.0.0.1:")
        context = ssl.create_default_context(cafile=pem / "ca.pem")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the authority is home-made
        for client in (
            Client(server.url.replace("https", "http")),
            Client(server.url, tls=context),
        ):
            with pytest.raises(OSError):
                client.get("/healthz")
        context.load_cert_chain(pem / "client.pem", pem / "client.key")
        assert Client(server.url, tls=context).post("/api/data/lab", {"x": 7}).status == 200
        address = server.url.replace("https", "wss") + "api/subscribe?channel=lab/x&start=oldest"
        with connect(address, ssl=context, proxy=None) as socket:
            socket.recv(30)
            assert json.loads(socket.recv(30))["rows"][0]["lab/x"] == 7
