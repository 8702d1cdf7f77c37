"""InfluxDB 1.x, for the size of its files alone."""

import socket
import urllib.parse
import urllib.request
from contextlib import contextmanager

import numpy as np

from benchmarks.systems.peer_server import running
from tests.processes import until

NAME = "InfluxDB"

# By default it would listen on every address, and report its use. It compacts at once here.
_CONFIG = """
reporting-enabled = false
reporting-disabled = true
bind-address = "127.0.0.1:{spare}"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
cache-snapshot-write-cold-duration = "2s"
compact-full-write-cold-duration = "2s"
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:{port}"
"""
_LINES = 5000  # in one request


@contextmanager
def serve(folder):
    def arguments(port):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            text = _CONFIG.format(folder=folder, port=port, spare=free.getsockname()[1])
        (folder / "influxdb.conf").write_text(text)
        return ["-config", folder / "influxdb.conf"]

    with running("influxd", arguments, package="influxdb") as port:
        yield port


def compacted_bytes(folder, columns, times):
    """Store a table in one shard, and return the size of its data once that is compacted.

    InfluxDB has no NaN, so those values are left out.
    """
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with serve(folder) as port:

        def post(path, body):
            opener.open(f"http://127.0.0.1:{port}/{path}", body.encode()).close()

        post("query", urllib.parse.urlencode({"q": "CREATE DATABASE d WITH SHARD DURATION 5000w"}))
        for start in range(0, len(times), _LINES):
            rows = slice(start, start + _LINES)
            fields = zip(
                *(_fields(name, each[rows]) for name, each in columns.items()), strict=True
            )
            stamps = times[rows].astype("M8[ns]").view(np.int64).tolist()
            lines = zip(fields, stamps, strict=True)
            post("write?db=d", "\n".join(f"m {','.join(filter(None, f))} {t}" for f, t in lines))

        def is_compacted():
            logs = [each for each in (folder / "wal").rglob("*.wal") if each.stat().st_size]
            return not logs and len([*(folder / "data").rglob("*.tsm*")]) == 1

        until(is_compacted, timeout=300)
        return sum(each.stat().st_size for each in (folder / "data").rglob("*.tsm"))


def _fields(name, values):
    suffix = "i" if values.dtype.kind == "i" else ""
    return [f"{name}={value}{suffix}" if value == value else "" for value in values.tolist()]
