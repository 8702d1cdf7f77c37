"""Looking inside the servers of a cluster, and holding up what they write to their logs."""

import asyncio
import threading
from contextlib import contextmanager

import rbnb
from rbnb import server_lifecycle
from rbnb.cluster.entries import LogEntry
from rbnb.cluster.log import StreamLog


def store_of(server):
    embedded = server if isinstance(server, rbnb.Server) else server._server
    return embedded._hub.store


def log_of(server, name="lab"):
    store = store_of(server)
    return StreamLog(store.nats, store.directory.ids[name])


def log_state(server, name="lab"):
    return server_lifecycle._run(log_of(server, name).info())["state"]


def replica_of(server, name="lab"):
    """Bring a replica up to date, and return all of it that every server must have alike."""
    store = store_of(server)
    server_lifecycle._run(store.refresh(name.__eq__))
    with store.snapshot() as snapshot:
        ring, view = snapshot.rings[name], snapshot.view(name)
        catalog, frames = ring.catalog, {}
        for number in range(ring.first, ring.end):
            block = view.read(number, number + 1, 1 << 30, frozenset(catalog.channels))
            samples = {
                each: (track.timing.to_array().tolist(), column.pick(row, each).to_bytes())
                for each, (track, column, row) in _places(block)
            }
            frames[number] = 0 if block.flags is None else int(block.flags[0]), samples
    names = {number: name for name, number in catalog.numbers.items()}
    spans = [
        span._replace(channels={names[each] for each in span.channels if each in names})
        for span in ring.hidden.spans
    ]
    return {
        "frames": frames,
        "channels": dict(catalog.channels),
        "extents": {name: extent[1:] for name, extent in catalog.extents.items()},
        "late": dict(catalog.late),
        "live": dict(catalog.live),
        "spans": [span for span in spans if span.channels],
        "next_span": ring.hidden.next_number,
        "annotations": {name: at for name, at in ring.annotations.items() if name != "tag"},
        **{
            field: getattr(ring, field)
            for field in ("id", "end", "writer", "corrections", "former_names", "repeats")
        },
    }


def _places(block):
    for track in block.tracks:
        for column in track.columns:
            for row, name in enumerate(column.names):
                yield name, (track, column, row)


@contextmanager
def holding(server, monkeypatch):
    """Keep a server's next entries with frames from the log, until this context ends.

    It gives a list, which gets the heads of all that server's entries with frames.
    """
    append, nats, heads, released = StreamLog.append, store_of(server).nats, [], threading.Event()
    in_order = asyncio.Lock()

    async def held_up(log, tag, data, *arguments, **options):
        entry = LogEntry.decode(data) if data.startswith(b'{"kind": "append"') else None
        if log.nats is nats and entry and (entry.block or "repeats" in entry.head):
            heads.append(entry.head)
            async with in_order:
                await asyncio.to_thread(released.wait)
        return await append(log, tag, data, *arguments, **options)

    monkeypatch.setattr(StreamLog, "append", held_up)
    try:
        yield heads
    finally:
        released.set()
