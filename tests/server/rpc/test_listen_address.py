"""Wildcard addresses, in a network namespace that has only loopback."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.processes import run

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
PROGRAM = """
import socket, sys
import rbnb

def answers(ip, port):
    try:
        socket.create_connection((ip, port)).close()
    except ConnectionRefusedError:
        return False
    return True

for listen in sys.argv[1:]:
    with rbnb.Server(listen=listen, http=listen.rpartition(":")[0] + ":0", no_auth=True) as server:
        for where in (server.address, server.url):
            port = int(where.rstrip("/").rpartition(":")[2])
            print(*(ip for ip in ("127.0.0.1", "127.0.0.2", "::1") if answers(ip, port)))
"""


def test_the_wildcard_of_ipv4_opens_no_ipv6(nowhere):
    ipv6 = [sys.executable, "-c", "import socket as s; s.socket(s.AF_INET6).bind(('::1', 0))"]
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, *ipv6]).returncode:
        assert not os.environ.get("CI"), "CI must be able to make a network namespace"
        pytest.skip("it needs `unshare` and `ip` to make a network namespace with IPv6")
    # The second start on one port finds the closed connections of the first still there.
    listens = "0.0.0.0:0", "[::]:4000", "0.0.0.0:4000"
    result = run([*ISOLATED, sys.executable, "-c", PROGRAM, *listens], nowhere)
    ipv4 = "127.0.0.1 127.0.0.2"
    assert result.stdout.splitlines() == [ipv4, ipv4, f"{ipv4} ::1", "::1", ipv4, ipv4], (
        result.stderr
    )
