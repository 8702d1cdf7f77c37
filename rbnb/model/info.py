"""The records that users get when they list sources, channels, hidden spans and plugins."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Literal

import numpy as np

from rbnb.model.times import format_time

REPLACED = "replaced"  # the reason of a hidden span whose samples a writer has replaced


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceInfo:
    """A description of a source and its ring, as listed by the server.

    Attributes
    ----------
    frames : range
        The numbers of the frames that the ring holds.
    bytes : int
        The size of their samples, before compression and without their times. `max_bytes` limits
        this.
    disk_bytes : int
        About what the ring takes in the archive: after compression, and with its times, its index
        and its summaries. It is 0 for a ring in memory only.
    repeats : int
        How many samples the ring has passed over, because it held them already.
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
    disk_bytes: int = field(default=0, compare=False)  # it changes in the background
    repeats: int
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
class ResizePreview:
    """What a resize would drop.

    Attributes
    ----------
    frames : int
        How many of the ring's oldest frames.
    until : numpy.datetime64 or None
        The time of the last sample in the last of those frames.
    """

    frames: int
    until: np.datetime64 | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelVersion:
    """The metadata of a channel's samples in `[since, until)`.

    A channel's first version has no `since`, and its last has no `until`.
    """

    since: np.datetime64 | None
    until: np.datetime64 | None
    unit: str | None
    description: str | None
    mime: str | None
    attributes: Mapping[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelInfo:
    """A description of a channel, and of the samples that its ring holds.

    Attributes
    ----------
    name : str
        The full name.
    dtype, shape
        The type of one sample. None if the channel is registered but its type is not fixed yet.
    unit, description, mime, attributes
        The newest metadata.
    units : list of str
        The different units that it has had, oldest first.
    history : tuple of ChannelVersion
        Every version of its metadata, oldest first. It is empty if there has been only one.
    samples : int
        How many samples the ring holds, hidden ones included.
    oldest, newest : numpy.datetime64 or None
        The times of the first and the last sample that is not hidden, if there are any.
    rate : float or None
        Samples a second, if the newest sample belongs to a run.
    computed : bool
        Whether a plugin computes it. `samples`, `oldest` and `newest` then describe its input.
    corrected : bool
        Whether it holds late or hidden samples, so that a window may differ from its frames.
    revision : int
        It changes with late samples, backfills, hiding and unhiding, so a window that you keep may
        be out of date. It has no order, and may also change when the server restarts.
    """

    name: str
    dtype: str | None
    shape: tuple[int, ...] | None
    unit: str | None
    description: str | None
    mime: str | None
    attributes: Mapping[str, Any]
    units: list[str]
    history: tuple[ChannelVersion, ...]
    samples: int
    oldest: np.datetime64 | None
    newest: np.datetime64 | None
    rate: float | None
    computed: bool = False
    corrected: bool = False
    revision: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class HiddenSpan:
    """Samples that are left out of every window, until `Admin.unhide` undoes that.

    Attributes
    ----------
    id : str
        What `Admin.unhide` takes.
    channels : tuple of str
        Their full names, which are all of one source.
    start, end : numpy.datetime64 or None
        It hides what the channels held in `[start, end)` when it was created. None is an open side.
    reason : str
        The note that was given, or "replaced" if a writer has replaced the samples.
    """

    id: str
    channels: tuple[str, ...]
    start: np.datetime64 | None
    end: np.datetime64 | None
    reason: str
    created: np.datetime64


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


def fields_of(record: Any) -> dict[str, Any]:
    """Return the fields of a record, from here or from `status`, as JSON values."""
    fields = {name: _for_json(getattr(record, name)) for name in record.__slots__}
    if isinstance(record, SourceInfo):
        fields |= {"frames": len(record.frames), "first_frame": record.frames.start}
    return fields


def _for_json(value: Any) -> Any:
    """Convert one field. A mapping holds JSON values already, and is not searched."""
    if isinstance(value, tuple):
        return [*map(_for_json, value)]
    if isinstance(value, np.datetime64):
        return format_time(value)
    if isinstance(value, float) and math.isinf(value):
        return None
    return fields_of(value) if is_dataclass(value) else value
