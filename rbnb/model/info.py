"""The records that users get when they list sources, channels and plugin services."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from rbnb.model.times import format_time


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceInfo:
    """A description of a source and its ring, as listed by the server.

    Attributes
    ----------
    frames : range
        The numbers of the frames that the ring holds.
    bytes : int
        The size of their samples, which `max_bytes` limits.
    channels : int
        How many channels the source has.
    oldest, newest : numpy.datetime64 or None
        The times of the ring's samples, if it has any.
    cache, archive, max_bytes, max_age
        The ring's limits, with `max_age` in seconds. None is no limit.
    counts_times : bool
        Whether `max_bytes` counts the samples' times too, as the default one does.
    writer : str or None
        The network address of the connected source.
    sinks : int
        How many subscribers and monitors follow it.
    """

    name: str
    ring_id: str
    frames: range
    bytes: int
    channels: int
    oldest: np.datetime64 | None
    newest: np.datetime64 | None
    cache: int
    archive: int | Literal["all"]
    max_bytes: int | None
    max_age: float | None
    counts_times: bool = False
    writer: str | None
    sinks: int

    @property
    def connected(self) -> bool:
        return self.writer is not None


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelInfo:
    """A description of a channel, and of the samples that its ring holds.

    Attributes
    ----------
    name : str
        The full name.
    dtype, shape
        The type of one sample. None if the channel is registered but its type is not fixed yet.
    samples : int
        How many samples the ring holds.
    oldest, newest : numpy.datetime64 or None
        The times of the first and the last sample, if there are any.
    rate : float or None
        Samples a second, if the newest sample belongs to a run.
    computed : bool
        Whether a plugin computes it. `samples`, `oldest` and `newest` then describe its input.
    """

    name: str
    dtype: str | None
    shape: tuple[int, ...] | None
    unit: str | None
    description: str | None
    mime: str | None
    attributes: Mapping[str, Any]
    samples: int
    oldest: np.datetime64 | None
    newest: np.datetime64 | None
    rate: float | None
    computed: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerInfo:
    """A description of one worker that serves a plugin's context.

    Attributes
    ----------
    address : str
        ".BUS.WORKER", which `Sink.call` takes to reach just this one.
    peer : str
        Its network address.
    running, concurrency : int
        How many calls and reads it is working on, and how many it takes at once.
    answered : int
        How many it has finished since it connected.
    leaving : bool
        Whether it has been asked to stop, and is only finishing its current work.
    """

    address: str
    peer: str
    running: int
    concurrency: int
    answered: int
    leaving: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceInfo:
    """A description of a context (the name under which a plugin serves) and of its workers.

    Attributes
    ----------
    computes, takes_calls : bool
        Whether it computes channels, and whether it answers calls.
    description : str
        The first line of its handler's docstring.
    options : mapping
        For each option of its channels, its "type" and, unless it is required, its "default".
    waiting : int
        How many calls and reads wait for a free worker.
    """

    context: str
    computes: bool
    takes_calls: bool
    description: str
    options: Mapping[str, Mapping[str, Any]]
    workers: tuple[WorkerInfo, ...]
    waiting: int


def fields_of(info: SourceInfo | ChannelInfo | ServiceInfo) -> dict[str, Any]:
    """Return a record's fields as JSON values."""
    fields = {name: getattr(info, name) for name in info.__slots__}  # `asdict` would recurse
    if isinstance(info, ServiceInfo):
        fields["workers"] = [*map(asdict, info.workers)]
    for name in fields.keys() & {"oldest", "newest"}:
        fields[name] = None if fields[name] is None else format_time(fields[name])
    if isinstance(info, SourceInfo):
        fields |= {"frames": len(info.frames), "first_frame": info.frames.start}
    return fields
