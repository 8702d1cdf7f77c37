"""The records of a server's status. `rbnb status --json` prints them, with the same names."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, slots=True, kw_only=True)
class RingStatus:
    """A ring's size and its rate of growth.

    Attributes
    ----------
    frames : int
        How many frames it holds.
    sample_bytes, time_bytes : int
        The size of their samples, which is `SourceInfo.bytes`, and that of their times. Both are
        before compression.
    disk_bytes, repeats, cache, archive, max_bytes, max_age
        As in `SourceInfo`.
    frames_per_second, bytes_per_second : float
        The rate at which it was written, over the last five seconds.
    holds_seconds : float or None
        How much time it will span at its limits. It is infinite if there is no limit, and None if
        there are too few samples to tell.
    """

    name: str
    frames: int
    sample_bytes: int
    time_bytes: int
    disk_bytes: int
    repeats: int
    frames_per_second: float
    bytes_per_second: float
    holds_seconds: float | None
    cache: int
    archive: int | Literal["all"]
    max_bytes: int | None
    max_age: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class MirrorStatus:
    """How far a mirror has got with one of its copies on this server.

    Attributes
    ----------
    ring, source : str
        The name of the copy, and that of its source at the origin.
    connected : bool
        Whether the mirror is connected. If not, the lag is as it last reported.
    lost, breaks : int
        How many frames the copy has missed, and how often the origin's ring was replaced.
    lag_frames, lag
        How many frames it has yet to copy, and the age of the oldest of them in seconds.
    """

    ring: str
    connected: bool
    source: str
    lost: int
    breaks: int
    lag_frames: int
    lag: float


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientStatus:
    """A connected source or stream.

    Attributes
    ----------
    role : str
        "source", "subscriber", "monitor" or "mirror".
    token_name : str
        Empty on a server with no tokens.
    since : numpy.datetime64
        When it connected.
    sources, source_count
        Up to ten of its sources, first those in which it is furthest behind, and how many it has.
    lag_frames, lag
        How many frames a stream has yet to take, and the age of the oldest of them in seconds.
    """

    role: str
    address: str
    token_name: str
    since: np.datetime64
    sources: tuple[str, ...]
    source_count: int
    lag_frames: int
    lag: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """The state of one server, with the rings and the clients that the token may read.

    Attributes
    ----------
    version : str
        The server's release of rbnb.
    file_bytes, used_bytes : int
        The size of the archive's file, and of the part of it that holds data.
    room_bytes : int
        The room for more frames, before they are refused.
    seconds_until_full : float or None
        When that room is used up at the present rates. None if the rings reach their limits first.
    default_max_bytes : int
        The `max_bytes` that a new ring with no size would get.
    cache_bytes, memory_bytes : int
        The memory that the caches use, and their budget.
    problems : tuple of str
        What needs a person's attention now.
    links : tuple of str
        A line for each of the server's mirrors and routes, and its cluster, that is healthy.
    """

    version: str
    started: np.datetime64
    file_bytes: int
    used_bytes: int
    room_bytes: int
    seconds_until_full: float | None
    default_max_bytes: int
    cache_bytes: int
    memory_bytes: int
    problems: tuple[str, ...]
    links: tuple[str, ...]
    rings: tuple[RingStatus, ...]
    mirrors: tuple[MirrorStatus, ...]
    clients: tuple[ClientStatus, ...]
