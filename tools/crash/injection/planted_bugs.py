"""Bugs that `--plant` puts into the server or the sources, to show that the checks catch them.

Each function patches rbnb in the present process, and its docstring describes the bug. The bugs
touch only the run's rings, and none of those that the server keeps for itself.
"""

import os
import time
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from rbnb.client.source.sender.protocol import WriteProtocol
from rbnb.client.source.spool import spooler
from rbnb.client.source.spool.database import Spool
from rbnb.client.source.timing import clock
from rbnb.model.times import HOUR
from rbnb.server.handlers.follower import RingFollower
from rbnb.store import Append, Change, ChannelView, LocalStore, WriterState
from rbnb.store.archive.commit import Commit
from rbnb.store.compaction import consolidation
from rbnb.store.compaction.compactor import Compactor
from rbnb.store.ring.ring import Ring
from tools.crash.corrections import CORRECTED
from tools.crash.injection.patches import Hook, around
from tools.crash.workload import RINGS, ROAMING, SPOOLED, STEPPING, TIMELESS


def early_ack() -> None:
    """Frames are acknowledged while they still wait for a slow disk."""

    @around(LocalStore, "submit")
    def submit(method: Hook, store: LocalStore, change: Change) -> Any:
        done = method(store, change)
        if isinstance(change, Append) and change.name in RINGS:
            done = Future()
            done.set_result(None)
        return done

    @around(Commit, "put_block")
    def put_block(method: Hook, commit: Commit, ring: Ring, *args: Any, **kwargs: Any) -> None:
        if ring.name in RINGS:
            time.sleep(0.005)
        method(commit, ring, *args, **kwargs)


def forgotten_sequence() -> None:
    """A source that reconnects is taken for a new one, so what it resends is stored again."""

    # No check of the ring's name is needed: only a Write call gets here, and a Write call cannot
    # name one of the server's own rings.
    @around(WriterState, "opened_by")
    def opened_by(method: Hook, *args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs)._replace(sequence=None)


def hidden_loss() -> None:
    """A sink that was overrun is not told."""

    @around(RingFollower, "deliver")
    def deliver(method: Hook, *args: Any, **kwargs: Any) -> Any:
        delivery = method(*args, **kwargs)
        if delivery.source in RINGS:
            delivery.lost = 0
        return delivery


def greedy_resize() -> None:
    """A ring that shrinks drops one frame too many."""

    @around(Ring, "resized")
    def resized(method: Hook, ring: Ring, limits: Any, *args: Any, **kwargs: Any) -> Any:
        if ring.name in RINGS and 1 < limits.archive < ring.limits.archive:
            ring = method(ring, replace(limits, archive=limits.archive - 1), *args, **kwargs)
        return method(ring, limits, *args, **kwargs)


def torn_replace() -> None:
    """A replacing frame is committed after the span that hides the old samples, not with it."""

    @around(LocalStore, "submit")
    def submit(method: Hook, store: LocalStore, change: Change) -> Any:
        if isinstance(change, Append) and change.name == CORRECTED and change.block:
            with store.snapshot() as snapshot:
                ring = snapshot.rings[CORRECTED]
                resolved = change.resolved(ring, snapshot.view_of, store.sample_indexes)
            if resolved.hidden:
                span = replace(resolved, block=None, repeats=0, advance=None)
                method(store, replace(span, writer=change.expected)).exception()
        return method(store, change)


def lossy_copy() -> None:
    """Consolidation leaves hidden samples out of its sorted copies, so they are gone for good."""

    @around(consolidation, "read_selection")
    def read_selection(method: Hook, view: ChannelView, *args: Any) -> Any:
        (rest, samples), mask = method(view, *args), view.scope.mask
        if samples and mask and view.ring.name == CORRECTED:
            samples = samples.keep(mask.visible(samples.timing.times, samples.frames()))
        return rest, samples


def second_copy() -> None:
    """Compression keeps a snapshot open, so the pages of the raw blocks cannot be used again."""
    snapshots = ExitStack()

    @around(Compactor, "_compress_next")
    def compress_next(method: Hook, compactor: Compactor, *args: Any) -> Any:
        snapshots.enter_context(compactor._store.snapshot())
        return method(compactor, *args)


def late_mark() -> None:
    """A destination commits a mirror's frames first, and the mirror's progress mark separately."""

    @around(LocalStore, "submit")
    def submit(method: Hook, store: LocalStore, change: Change) -> Any:
        # Any other ring would pass over the frames that come again, as repeats.
        if isinstance(change, Append) and change.name == TIMELESS:
            old, new = WriterState.decode(change.expected), WriterState.decode(change.writer)
            if old.mirror:
                between = new._replace(mirror=old.mirror).encode()
                method(store, replace(change, writer=between)).exception()
                change = Append(change.name, between, change.writer)
        return method(store, change)


def open_fence() -> None:
    """A cluster stores the frames of an append that follows an old writer state."""
    from rbnb.cluster import batch  # it needs an extra

    @around(batch, "fence")
    def fence(method: Hook, change: Change, *args: Any) -> Any:
        return None if change.block and change.name in RINGS else method(change, *args)

    @around(Append, "apply")
    def apply(method: Hook, change: Append, ring: Ring, *args: Any) -> Any:
        if change.block and change.name in RINGS and change.expected != ring.writer:
            change = replace(change, expected=ring.writer, writer=ring.writer)
        return method(change, ring, *args)


def hollow_spool(ring: str) -> None:
    """A spool says that it has written frames, and has not."""

    @around(Spool, "write")
    def write(method: Hook, spool: Spool, rows: Any, *args: Any) -> None:
        method(spool, [row for row in rows if ring != SPOOLED], *args)


def late_spool(ring: str) -> None:
    """A spool waits for an ack for longer than it may."""
    if ring == ROAMING:
        spooler.ACK_WAIT_SECONDS = 2.5


def renamed_session(ring: str) -> None:
    """What an earlier process left in the spool is sent under a new session name.

    So the server does not recognise the frames that it already has.
    """

    @around(WriteProtocol, "opening")
    def opening(method: Hook, *args: Any) -> Any:
        request = method(*args)
        if ring == SPOOLED:  # any other ring would pass over the repeats
            request.open.session = f"{os.getpid()}-{request.open.session}"
        return request


def trusted_clock(ring: str) -> None:
    """A clock that is minutes off is taken to agree with the server's."""
    if ring == STEPPING:
        vars(clock)["TOLERANCE"] = HOUR


def held_clock(ring: str) -> None:
    """After a step back, stamps stand still until the clock has caught up."""
    if ring == STEPPING:
        vars(clock)["SLEW"] = 1


SERVER_BUGS = {
    "early-ack": early_ack,
    "forgotten-sequence": forgotten_sequence,
    "hidden-loss": hidden_loss,
    "greedy-resize": greedy_resize,
    "torn-replace": torn_replace,
    "lossy-copy": lossy_copy,
}
# Each is called in every source, with the name of its ring, and harms only one of them.
SOURCE_BUGS = {
    "hollow-spool": hollow_spool,
    "late-spool": late_spool,
    "renamed-session": renamed_session,
    "trusted-clock": trusted_clock,
    "held-clock": held_clock,
}
MIRROR_BUGS = {"late-mark": late_mark}
CLUSTER_BUGS = {"open-fence": open_fence}
UPGRADE_BUGS = {"second-copy": second_copy}
