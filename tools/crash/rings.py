"""The rings of a run. Each has one source."""

from typing import Literal, NamedTuple


class Shape(NamedTuple):
    archive: int | Literal["all"]
    cache: int
    blob_bytes: int  # at most
    clocked: bool = True
    lump_every: int = 0  # so many frames, one is over 1 MiB


KEPT, WRAPPING, RESIZED, TIMELESS = "kept", "wrapping", "resized", "timeless"
LUMPY = "lumpy"

# Those of a run with one server.
RINGS = {
    KEPT: Shape("all", cache=20, blob_bytes=8_000),
    # Large frames, so that a slow sink's read-ahead fills, and the server has to hold back.
    WRAPPING: Shape(150, cache=10, blob_bytes=120_000),
    RESIZED: Shape(100, cache=30, blob_bytes=8_000),
    # Its clock stands still. Elsewhere a frame that came twice would be refused for going back in
    # time; here only the sequence number keeps it out.
    TIMELESS: Shape("all", cache=1_000, blob_bytes=200, clocked=False),
}
SHAPES = RINGS | {
    # A lump takes several messages of NATS, and the ring always holds one.
    LUMPY: Shape(150, cache=10, blob_bytes=8_000, lump_every=140),
}
