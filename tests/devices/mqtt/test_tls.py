"""The certificates of a link to a broker."""

import socket
import ssl

import pytest

import rbnb
from rbnb.devices.mqtt.broker import to_broker
from tests.devices.mqtt.mosquitto import Mosquitto


def test_a_home_made_authority_is_trusted_and_still_checked(pem, tmp_path, strict_python):
    files = f"certfile {pem / 'server.pem'}", f"keyfile {pem / 'server.key'}"
    with Mosquitto(tmp_path, *files) as mosquitto:

        def shake_hands(trust, name):
            broker = to_broker("lab", mosquitto.address, trust=str(pem / trust))
            with socket.create_connection((broker.host, broker.port)) as link:
                broker.tls.wrap_socket(link, server_hostname=name).close()

        shake_hands("ca.pem", "127.0.0.1")
        for trust, name in [("alone.pem", "127.0.0.1"), ("ca.pem", "other.example")]:
            with pytest.raises(ssl.SSLCertVerificationError):
                shake_hands(trust, name)


def test_a_key_with_a_passphrase_is_refused_and_not_asked_for(pem, nowhere):
    with pytest.raises(rbnb.InvalidArgument, match=r"locked\.key has a passphrase"):
        to_broker("lab", nowhere, certificate=str(pem / "locked.pem"), key=str(pem / "locked.key"))
