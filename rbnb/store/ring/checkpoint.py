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
from rbnb.store.ring.catalog import Catalog, ChannelExtent
from rbnb.store.ring.dropped import DroppedSamples
from rbnb.store.ring.hidden import HiddenSpans
from rbnb.store.ring.ring import Correction, Ring
from rbnb.store.ring.view import RingView


def checkpoint_of(view: RingView) -> dict[str, Any]:
    """Return a ring's state as JSON values. The metadata of its channels is not among them.

    Nor are its hidden spans, since a ring that is restored has none of their frames.
    """
    ring, catalog = view.ring, view.ring.catalog
    dropped = {**catalog.dropped}
    for name, (samples, last_time, last_frame) in catalog.extents.items():
        if samples:
            first = MIN_TIME
            with suppress(Damaged):
                first = view.channel(name).oldest_stored or 0
            before = dropped.get(name, DroppedSamples())
            if name in catalog.late:
                dropped[name] = before.adding([(min(first, last_time), last_time)], last_frame)
            else:
                dropped[name] = before.widened(first, last_time, last_frame)
    return {
        "end": ring.end,
        **ring.clock.to_record(),
        "limits": asdict(ring.limits),
        "writer": ring.writer.decode(),
        "sequences": ring.sequences,
        "lasts": {name: extent[1:] for name, extent in catalog.extents.items()},
        "dropped": dropped,
        "late": {**catalog.late},
        "live": {**catalog.live},
        "provenance": {**catalog.provenance},
        "spans": ring.hidden.next_number,
        "corrections": ring.corrections,
        "repeats": ring.repeats,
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
    catalog = Catalog.of((each, each, channel) for each, channel in channels).with_saved(checkpoint)
    extents = {each: ChannelExtent(0, *last) for each, last in checkpoint["lasts"].items()}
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
        sequences=tuple(map(tuple, checkpoint.get("sequences", ()))),
        catalog=catalog._replace(extents=extents),
        cache=Cache(end),
        hidden=HiddenSpans((), checkpoint.get("spans", 0)),
        corrections=tuple(Correction(*each) for each in checkpoint.get("corrections", ())),
        repeats=checkpoint.get("repeats", 0),
    )
