"""Builds the frames of the source `_jobs`: one for each change of state or piece of output."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbnb.model.block import Block, Track
from rbnb.model.channel import SampleType
from rbnb.model.column import Column, Numbers, Strings
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.limits import LimitsRequest
from rbnb.model.timing import Timing
from rbnb.store import Ring

SOURCE = "_jobs"
LIMITS = LimitsRequest(cache=100, archive=1_000_000, max_bytes=64 << 20)

# Besides `id` and `task`, a frame has the channels of one of these groups.
_GROUPS = (("state", "reason"), ("output",))


class JobEvent(NamedTuple):
    """One frame of `_jobs`, whose fields are its channels. It has either a state or output."""

    id: int
    task: str
    state: str = ""
    reason: str = ""
    output: str = ""


def block_of(events: Sequence[JobEvent], ring: Ring) -> Block:
    """Pack events into a block. Each gets its own time, so an exported table has a row for each."""
    first = max([time.time_ns(), *(last + 1 for last in ring.catalog.last_times().values())])

    def track(indices: Sequence[int], *columns: Column) -> Track:
        frames = np.array(indices, np.int64)
        return Track(FrameLayout(frames, range(len(frames) + 1)), Timing([first + frames]), columns)

    def texts(indices: Sequence[int], name: str) -> Strings:
        samples = [getattr(events[index], name).encode() for index in indices]
        return Strings.of(name, SampleType("text"), samples)

    everywhere = range(len(events))
    ids = Numbers(("id",), SampleType("int64"), np.array([[each.id for each in events]], "<i8"))
    tracks = [track(everywhere, ids, texts(everywhere, "task"))]
    for names in _GROUPS:
        if indices := [index for index in everywhere if getattr(events[index], names[0])]:
            tracks.append(track(indices, *(texts(indices, name) for name in names)))
    return Block(0, len(events), tracks)
