"""A cluster's logs keep opening, and give what they gave. Never change one that has been released.

Each file has the messages of a cluster's streams, each as the end of its subject and its bytes in
base64. Version 2 goes on from version 1, so its logs hold messages of both.
"""

import json
import logging
import math
import secrets
from base64 import b64decode
from functools import partial
from pathlib import Path

import rbnb
from rbnb import server_lifecycle
from rbnb.cluster.jetstream import JetStream
from rbnb.cluster.log import VERSION, StreamLog
from rbnb.config.server import read_config
from tests.clocks import S
from tests.oracle import samples_of

LOGS = Path(__file__).with_name("logs")


def cluster_with(version, nats):
    """Put the logs of a version into a new cluster, and return the config of its servers."""
    config = {"cluster": {"nats": nats.urls, "name": secrets.token_hex(4), "replicas": 1}}

    async def publish():
        link = JetStream(read_config(config).cluster, logging.getLogger(__name__))
        await link.connect()
        for key, stream in json.loads((LOGS / f"v{version}.json").read_text()).items():
            await (log := StreamLog(link, key)).create("")
            for message in ["entry "] * stream["purged"] + stream["messages"]:
                kind, _, data = message.partition(" ")
                subject = f"{link.name}.log.{key}.{kind}"
                await link.retrying(partial(link.request, subject, b64decode(data), 10))
            if stream["purged"]:
                await log.purge(stream["purged"])
        await link.close()

    server_lifecycle._run(publish())
    return config


def everything(server, **options):
    with rbnb.Sink(server) as sink:
        window = sink.request("**", last=math.inf, **options)
    return {
        name: ([(time // S, value) for time, value in samples_of(each)], each.units, each.truncated)
        for name, each in window.items()
    }


def test_the_current_version_has_its_logs():
    assert (LOGS / f"v{VERSION}.json").exists()


def test_version_1(nats):
    """Its writer changed a unit, which held for all time, and went back in time, which was void."""
    expected = {
        "lab/x": ([(1, 1), (2, 2), (2, 2), (5, 5), (6, 6), (7, 7)], ["kN"], False),
        "lab/note": ([(6, "loaded")], [], False),
        "rig/y": ([(2, 2), (3, 3), (4, 4)], ["m"], True),
        "rig/early": ([], [], True),
    }
    config = cluster_with(1, nats)
    with rbnb.Server(config=config) as first, rbnb.Server(config=config) as second:
        assert everything(first) == expected
        with rbnb.Sink(first) as sink:
            listed = [(each.name, each.frames, each.archive) for each in sink.sources()]
        assert listed == [("lab", range(6), 1_000_000), ("rig", range(2, 5), 3)]
        with rbnb.Source("lab", first, backfill=True) as card:
            card.flush({"x": [2, 3]}, times=[2, 3])
        expected["lab/x"][0].insert(3, (3, 3))
        assert everything(second) == expected


def test_version_2(nats):
    """It has entries that others have overtaken, every correction, renames and a checkpoint."""
    load = [(1, 1), (2, 2), (2, 2), (3, 3), (4, 40), (5, 50), (6, 6), (8, 8), (9, 90), (11, 110)]
    load += [(12, 12), (13, 13)]
    hidden = [(4, 4), (5, 5), (6, 6), (7, 7), (9, 9), (10, 10)]
    with rbnb.Server(config=cluster_with(2, nats)) as server, rbnb.Admin(server) as admin:
        assert everything(server) == {
            "site/load": (load, ["kN", "N", "MN"], False),
            "lab/x": ([(0, 0)], [], False),
            "bench/z": ([(4, 4), (10, 10)], ["cm", "mm"], True),
            "bench/early": ([], [], True),
        }
        assert everything(server, hidden=True)["site/load"][0] == sorted(load + hidden)
        assert [(each.id, each.reason) for each in admin.hidden()] == [
            ("aa638ec3e28e", "replaced"),
            ("8d1ce14aa9c7", "replaced"),
            ("554f3dd34230", "iced"),
            ("665415ffa0a8", "replaced"),
        ]
        with rbnb.Sink(server) as sink:
            listed = [(each.name, each.frames, each.repeats) for each in sink.sources()]
        assert listed == [
            ("bench", range(8, 10), 1),
            ("lab", range(1, 2), 0),
            ("site", range(16), 1),
        ]
        logged = {
            name: [each.kind for each in ring.corrections]
            for name, ring in server._hub.rings.items()
        }
        assert (logged["bench"], logged["lab"]) == (["rename", "keep"], ["keep"])
