"""Fixtures for TLS tests. `pem` is a folder of certificates and keys, made with `openssl`."""

import ssl
import subprocess

import pytest

from tests.processes import need

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
# Each kind has a self-signed certificate of its name, and has signed the P-256 one `by-KIND`.
KEYS = {
    **{name: f"ec -pkeyopt ec_paramgen_curve:{name}" for name in ("P-384", "P-521", "secp256k1")},
    **{name: name for name in ("ed25519", "ed448")},
    "rsa": "rsa:2048",
    "rsa-pss": "rsa-pss -pkeyopt rsa_keygen_bits:2048",
    "weak": "rsa:512",
}


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    need("openssl")
    folder = tmp_path_factory.mktemp("pem")

    def make(name, options="", secret="-nodes", key=NEW_KEY):
        command = f"openssl req -x509 {key} {secret} -subj /CN={name} {options}"
        files = f"-keyout {name}.key -out {name}.pem"
        subprocess.run(f"{command} {files}".split(), cwd=folder, check=True, capture_output=True)

    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    make("ca")
    make("server", f"{signed} -addext subjectAltName=IP:127.0.0.1")
    make("misnamed", f"{signed} -addext subjectAltName=DNS:rbnb.example")
    make("client", signed)
    make("alone", "-addext subjectAltName=IP:127.0.0.1")
    make("locked", secret="-passout pass:words")
    for kind, key in KEYS.items():
        named = "-addext subjectAltName=IP:127.0.0.1"
        make(kind, named, key=f"-newkey {key}")
        make(f"by-{kind}", f"{signed.replace('ca.', f'{kind}.')} {named}")
    return folder


@pytest.fixture
def strict_python(monkeypatch):
    """Check certificates as Python does from 3.13 on."""
    create = ssl.create_default_context

    def create_strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
