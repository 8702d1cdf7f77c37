"""Several servers on one NATS JetStream, which holds each ring's log.

JetStream gives the entries of a log one order, and nothing else is asked of it. Whether an entry
counts follows from those before it, so every server that applies a log gets the same ring.
"""

from importlib.util import find_spec

from rbnb.model.errors import MissingExtra


def require_extra() -> None:
    if not find_spec("nats"):
        raise MissingExtra("a cluster", "cluster")
