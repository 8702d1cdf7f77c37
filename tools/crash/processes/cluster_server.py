"""Runs one server of a cluster, as `server` runs a single one. Arguments: `DATA NATS [BUG]`.

It purges its logs early, and takes one more command: `before-logging RING` makes it pause itself
just before it publishes that ring's next frames.
"""

import signal
import sys
from importlib import import_module
from typing import Any

from rbnb.cluster import batch, log_trimmer
from rbnb.cluster.replica import Replica
from rbnb.store import Change
from tools.crash import journal
from tools.crash.injection.crash_points import CrashHooks
from tools.crash.injection.patches import Hook, around
from tools.crash.injection.planted_bugs import CLUSTER_BUGS
from tools.crash.journal import Fenced, Reached
from tools.crash.plan import BEFORE_LOGGING
from tools.crash.processes.server import serve


class ClusterHooks(CrashHooks):
    """Adds the pause before logging, and records each stale append that is refused.

    A stale append is one that reaches the log after its source has moved to another server. A
    SIGSTOP from outside seldom causes one, because gRPC drops the append when its call dies.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pausing = ""  # at the next frames for this ring
        around(Replica, "write")(self._write)
        around(batch, "fence")(self._fence)

    def arm(self, point: str, detail: str, /) -> None:
        if point == BEFORE_LOGGING:
            self._pausing = detail
        else:
            super().arm(point, detail)

    def _write(self, method: Hook, writer: Replica, change: Change, *args: Any) -> Any:
        if change.block and change.name == self._pausing:
            self._pausing = ""
            journal.write(Reached(BEFORE_LOGGING))
            signal.raise_signal(signal.SIGSTOP)  # in this thread, so that it gets no further
        return method(writer, change, *args)

    def _fence(self, method: Hook, change: Change, *args: Any) -> Any:
        if (refusal := method(change, *args)) and change.block:
            journal.write(Fenced(change.name, change.now.wall))
        return refusal


def main(data: str, nats: str, bug: str = "") -> None:
    log_trimmer.MIN_BYTES, log_trimmer.PERIOD_SECONDS = 64 << 10, 0.25
    import_module("rbnb.cluster.service")
    if bug:
        CLUSTER_BUGS[bug]()
    serve(data, ClusterHooks(), "--cluster", nats, "--replicas", "3")


if __name__ == "__main__":
    main(*sys.argv[1:])
