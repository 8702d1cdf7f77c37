"""Frames whose acks were lost have their effect once, whatever has happened to their ring since."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

import rbnb
from tests.client.source.spools import send
from tests.client.stored import stored, values
from tests.processes import environment, until

# It runs each line of its input. Its spool is written only on demand, and so keeps acknowledged
# frames, as any spool does for a moment.
WRITER = """
import rbnb, sys
from rbnb.client.source.spool import spooler
spooler.POLL_SECONDS = 600
lab = rbnb.Source("lab", spool=sys.argv[1], backfill=sys.argv[2] == "True")
def spool():
    assert lab._waiter.spooler.commit(everything=True)
print(flush=True)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""
REPLACE = "lab.flush({'x': [1, 3]}, times=[1, 3], late='replace'); spool()"

either_writer = pytest.mark.parametrize("backfill", [False, True], ids=["leased", "backfill"])


@contextmanager
def killed_writer(relay, folder, backfill):
    """Give a function that runs a line in a writer's process, and kill that at the end."""

    def run(line):
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline()

    with subprocess.Popen(
        [sys.executable, "-c", WRITER, folder, str(backfill)],
        env=environment(relay.address),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout.readline()
            yield run
        finally:
            process.kill()
    relay.cut()


def merge(server, second, value):
    with rbnb.Source("lab", server, backfill=True) as other:
        other.flush({"x": value}, time=second)


def await_values(sink, expected):
    until(lambda: sink.channels("lab/x") and values(sink) == expected)


@either_writer
def test_a_spooled_replace_spares_what_another_writer_has_merged_since(
    server, relay, sink, admin, folder, backfill
):
    merge(server, 1, 9)
    with killed_writer(relay, folder, backfill) as run:
        relay.replies.clear()
        run(REPLACE)
        await_values(sink, [1, 3])
    merge(server, 2, 2)
    server.restart()
    send(server, folder, backfill=backfill)
    assert (values(sink), len(admin.hidden("lab"))) == ([1, 2, 3], 1)


@either_writer
def test_a_spooled_replace_spares_what_its_writer_has_merged_since(
    server, relay, sink, folder, backfill
):
    with killed_writer(relay, folder, backfill) as run:
        relay.replies.clear()
        run(REPLACE)
        relay.resume()
        run("lab.flush({'x': 2}, time=2, late='merge'); lab.sync()")
    send(server, folder, backfill=backfill)
    assert values(sink) == [1, 2, 3]


@either_writer
def test_a_spooled_replace_that_never_arrived_is_made(server, relay, sink, folder, backfill):
    merge(server, 2, 9)
    with killed_writer(relay, folder, backfill) as run:
        relay.cut(refuse=True)
        run(REPLACE)
    send(server, folder, backfill=backfill)
    assert values(sink) == [1, 3]


@either_writer
def test_spooled_replaces_keep_their_units(server, relay, sink, folder, backfill):
    with killed_writer(relay, folder, backfill) as run:
        relay.replies.clear()
        run("lab.register('x', unit='V'); lab.flush({'x': [7, 8, 9]}, times=[0, 1, 4])")
        run(f"lab.register('x', unit='mV'); {REPLACE}")
        relay.resume()
        run("lab.sync()")
    before = sink.channels("lab/x")[0].history
    send(server, folder, backfill=backfill)
    assert (values(sink), sink.channels("lab/x")[0].history) == ([7, 1, 3, 9], before)


def test_a_resent_replace_spares_what_another_writer_has_merged_since(server, relay, sink):
    with rbnb.Source("lab", relay, backfill=True, late="replace") as mender:
        relay.replies.clear()
        mender.flush({"x": [1, 3]}, times=[1, 3])
        await_values(sink, [1, 3])
        merge(server, 2, 2)
        relay.cut()
    assert values(sink) == [1, 2, 3]


@either_writer
@pytest.mark.parametrize("is_reopened", [False, True])
def test_frames_reach_one_ring_if_it_is_renamed_as_their_acks_are_lost(
    server, relay, sink, admin, backfill, is_reopened
):
    with rbnb.Source("lab", relay, backfill=backfill) as lab:
        lab.register("x", unit="V")
        relay.replies.clear()
        lab.flush({"x": 1}, time=1)
        await_values(sink, [1])
        admin.rename("lab", "rig")
        if is_reopened:
            rbnb.Source("rig", server).close()
        lab.flush({"x": 2}, time=2)
        relay.cut()
    assert (values(sink, "rig/x"), values(sink), stored(sink).unit) == ([1], [2], "V")


@either_writer
def test_spooled_frames_reach_one_ring_if_it_is_renamed_after_a_kill(
    server, relay, sink, admin, folder, backfill
):
    with killed_writer(relay, folder, backfill) as run:
        relay.replies.clear()
        run("lab.register('x', unit='V'); lab.flush({'x': 1}, time=1); spool()")
        await_values(sink, [1])
        relay.cut(refuse=True)
        run("lab.flush({'x': 2}, time=2); spool()")
    admin.rename("lab", "rig")
    admin.rename("rig", "old")
    server.restart()
    send(server, folder, backfill=backfill)
    assert (values(sink, "old/x"), values(sink), stored(sink).unit) == ([1], [2], "V")
