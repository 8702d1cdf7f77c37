"""Questions that several commands ask the server before or after their real work."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import rbnb
from rbnb.cli import options
from rbnb.model.names import not_found
from rbnb.model.patterns import Pattern

_PROBE_SECONDS = 2
_OPEN_SECONDS = 30


def check_exact_names(sink: rbnb.Sink, patterns: Sequence[str]) -> None:
    """Raise `NotFound` for any pattern that is an exact name and does not exist.

    Otherwise a misspelt name would go unnoticed as long as another pattern matches.
    """
    for pattern in map(Pattern, patterns):
        if pattern.exact and "/" in pattern.text and not sink.channels(pattern.text):
            sink.request(pattern.text)  # raises the server's error, unless a plugin computes it
        elif pattern.exact and "/" not in pattern.text:
            find_source(sink, pattern.text)


def find_source(sink: rbnb.Sink, name: str) -> rbnb.SourceInfo:
    """Return the source with this name, or raise `NotFound` with a hint at similar names."""
    if found := sink.sources(name):
        return found[0]
    raise not_found("source", name, [info.name for info in sink.sources()])


def can_ask(server: options.Endpoint, spool: Path | None) -> bool:
    """Return whether to ask the server what a ring holds.

    This is False only if there is a spool and the server cannot be reached. A command with a spool
    must then start without the answers.
    """
    if spool is None:
        return True
    with suppress(rbnb.Unavailable):
        with suppress(rbnb.Denied), rbnb.Sink(server) as sink:
            sink.sources("_log", timeout=_PROBE_SECONDS)
        return True
    return False


def channels_of(source: str, server: options.Endpoint) -> list[rbnb.ChannelInfo] | None:
    """Return a source's channels, or None if the token may not read them."""
    with suppress(rbnb.Denied), rbnb.Sink(server) as sink:
        return sink.channels(f"{source}/**")
    return None


def newest_times(writer: rbnb.Source, server: options.Endpoint) -> dict[str, int] | None:
    """Return the newest time of each channel of a writer's ring, or None if it cannot be asked.

    This takes only the right to write, since the server tells them to any session that it opens. A
    backfill's session that sends nothing changes nothing, once the writer has made the ring.
    """
    from rbnb.client.connection import Connection
    from rbnb.wire import rbnb_pb2 as pb

    deadline = time.monotonic() + _PROBE_SECONDS
    while not writer.connected:  # one with a spool starts offline
        if time.monotonic() > deadline:
            return None
        time.sleep(0.01)
    opening = pb.WriteRequest(
        open=pb.Open(source=writer.name, session=secrets.token_hex(16), backfill=True)
    )
    with (
        suppress(rbnb.Error),
        Connection(server, routing_source=writer.name) as connection,
        connection.stream("Write", iter([opening]), _OPEN_SECONDS) as replies,
    ):
        for reply in replies:
            return dict(reply.opened.last_times)
    return None


def frames_of(source: str, server: options.Endpoint) -> range:
    """Return the numbers of the frames in a source's ring, or an empty range on an error."""
    with suppress(rbnb.Error), rbnb.Sink(server) as sink:  # the token may lack the read right
        for info in sink.sources(source, timeout=_PROBE_SECONDS):
            return info.frames
    return range(0)
