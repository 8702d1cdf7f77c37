"""The fixture `pem`: a folder of certificates from `openssl`."""

import subprocess

import pytest

from tests.processes import need

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    need("openssl")
    folder = tmp_path_factory.mktemp("pem")

    def make(name, options="", secret="-nodes"):
        command = f"openssl req -x509 {NEW_KEY} {secret} -subj /CN={name} {options}"
        files = f"-keyout {name}.key -out {name}.pem"
        subprocess.run(f"{command} {files}".split(), cwd=folder, check=True, capture_output=True)

    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    make("ca")
    make("server", f"{signed} -addext subjectAltName=IP:127.0.0.1")
    make("misnamed", f"{signed} -addext subjectAltName=DNS:rbnb.example")
    make("client", signed)
    make("alone", "-addext subjectAltName=IP:127.0.0.1")
    make("locked", secret="-passout pass:words")
    return folder
