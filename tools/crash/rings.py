"""The rings of a run. Each has one source."""

from typing import Literal, NamedTuple


class Shape(NamedTuple):
    archive: int | Literal["all"]
    cache: int
    blob_bytes: int  # at most
    clocked: bool = True
    lump_every: int = 0  # so many frames, one is over 1 MiB
    bursts: tuple[int, ...] = (1, 1, 1, 2, 5, 15)  # how many frames its source flushes at once
    spooled: bool = False
    stamped: bool = False  # its source gives no times, and has a wall clock that steps


KEPT, WRAPPING, RESIZED, TIMELESS = "kept", "wrapping", "resized", "timeless"
SPOOLED, STEPPING, ROAMING = "spooled", "stepping", "roaming"
LUMPY = "lumpy"

# It keeps all, so that the audit finds every frame and every stamp. It gets few frames, since each
# costs every sink some CPU. Given times stand still, so that nothing hides a frame that came twice.
_QUIET = Shape("all", cache=20, blob_bytes=2_000, clocked=False, bursts=(1, 1, 1, 2))

# Those of a run with one server.
RINGS = {
    KEPT: Shape("all", cache=20, blob_bytes=8_000),
    # Large frames, so that a slow sink's read-ahead fills, and the server has to hold back.
    WRAPPING: Shape(150, cache=10, blob_bytes=120_000),
    RESIZED: Shape(100, cache=30, blob_bytes=8_000),
    # Its clock stands still. Elsewhere a frame that came twice would be refused for going back in
    # time; here only the sequence number keeps it out.
    TIMELESS: Shape("all", cache=1_000, blob_bytes=200, clocked=False),
    SPOOLED: _QUIET._replace(spooled=True),
    STEPPING: _QUIET._replace(stamped=True),
    ROAMING: _QUIET._replace(spooled=True, stamped=True),
}
WITH_SPOOL = [ring for ring, shape in RINGS.items() if shape.spooled]
WITH_STAMPS = [ring for ring, shape in RINGS.items() if shape.stamped]
SHAPES = RINGS | {
    # A lump takes several messages of NATS, and the ring always holds one.
    LUMPY: Shape(150, cache=10, blob_bytes=8_000, lump_every=140),
}
