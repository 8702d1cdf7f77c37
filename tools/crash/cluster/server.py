"""A cluster's server, as in `tools.crash.server`, with the arguments `DATA NATS [PLANT]`.

It purges its logs early, and takes one more order: `before-logging RING`.
"""

import signal
import sys
from importlib import import_module
from typing import Any

from rbnb.cluster import entries, log_trimmer
from rbnb.cluster.entries import Entry
from rbnb.cluster.replica import Replica
from tools.crash import journal
from tools.crash.cluster.plan import BEFORE_LOGGING
from tools.crash.hooks import Hook, around
from tools.crash.journal import Fenced, Trapped
from tools.crash.plants import CLUSTER_PLANTS
from tools.crash.server import serve
from tools.crash.traps import Traps


class ClusterTraps(Traps):
    """A pause from outside seldom leaves a stale append: gRPC drops it with its dead call."""

    def __init__(self) -> None:
        super().__init__()
        self._pausing = ""  # at the next frames for this ring
        around(Replica, "write")(self._write)
        around(entries, "_fence")(self._fence)

    def arm(self, moment: str, detail: str, /) -> None:
        if moment == BEFORE_LOGGING:
            self._pausing = detail
        else:
            super().arm(moment, detail)

    def _write(self, method: Hook, replica: Replica, entry: Entry, *args: Any, **kw: Any) -> Any:
        if entry.block and replica.name == self._pausing:
            self._pausing = ""
            journal.write(Trapped(BEFORE_LOGGING))
            signal.raise_signal(signal.SIGSTOP)  # in this thread, so that it gets no further
        return method(replica, entry, *args, **kw)

    def _fence(self, method: Hook, entry: Entry, name: str, *args: Any) -> Any:
        if (refusal := method(entry, name, *args)) and entry.block:
            journal.write(Fenced(name, entry.head["now"]))
        return refusal


def main(data: str, nats: str, plant: str = "") -> None:
    log_trimmer.MIN_BYTES, log_trimmer.PERIOD_SECONDS = 64 << 10, 0.25
    import_module("rbnb.cluster.service")
    if plant:
        CLUSTER_PLANTS[plant]()
    serve(data, ClusterTraps(), "--cluster", nats, "--replicas", "3")


if __name__ == "__main__":
    main(*sys.argv[1:])
