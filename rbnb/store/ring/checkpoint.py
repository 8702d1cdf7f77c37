"""Checkpoints: all that a ring knows at one moment, except for its frames.

A ring that is restored from one holds no frames. It counts the earlier ones as dropped, and treats
all later changes as the original does. A cluster's logs store checkpoints, so their keys are fixed.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged
from rbnb.model.limits import Limits
from rbnb.model.times import MIN_TIME
from rbnb.store.ring.arrival_clock import ArrivalClock
from rbnb.store.ring.cache import Cache
from rbnb.store.ring.catalog import Catalog, ChannelExtent, DroppedSamples
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.view import RingView


def checkpoint_of(view: RingView) -> dict[str, Any]:
    """Return a ring's state as JSON values. The metadata of its channels is not among them."""
    ring, dropped = view.ring, {**view.ring.catalog.dropped}
    for name, (samples, last_time, last_frame) in ring.catalog.extents.items():
        if samples:
            first = MIN_TIME
            with suppress(Damaged):
                first = view.channel(name).oldest_stored or 0
            since = min(dropped[name].first_time, first) if name in dropped else first
            dropped[name] = DroppedSamples(since, last_time, last_frame)
    return {
        "end": ring.end,
        **ring.clock.to_record(),
        "limits": asdict(ring.limits),
        "writer": ring.writer.decode(),
        "lasts": {name: extent[1:] for name, extent in ring.catalog.extents.items()},
        "dropped": dropped,
    }


def ring_from_checkpoint(
    name: str,
    number: int,
    ring_id: str,
    checkpoint: dict[str, Any],
    channels: Iterable[tuple[str, Channel]],
) -> Ring:
    """Build an empty ring that goes on from the result of `checkpoint_of`."""
    end = checkpoint["end"]
    extents = {each: ChannelExtent(0, *last) for each, last in checkpoint["lasts"].items()}
    dropped = {each: DroppedSamples(*span) for each, span in checkpoint["dropped"].items()}
    return Ring(
        name,
        number,
        Limits.from_record(checkpoint["limits"]),
        ring_id,
        floor=end,
        first=end,
        end=end,
        clock=ArrivalClock.from_record(checkpoint),
        writer=checkpoint["writer"].encode(),
        catalog=Catalog().described(channels)._replace(extents=extents, dropped=dropped),
        cache=Cache(end),
    )
