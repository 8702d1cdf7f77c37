"""What a file that is to be imported looks like, whatever its format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from rbnb.model.channel import Channel


class Samples(NamedTuple):
    """One channel's part of a frame, in the terms of `ChannelMap.put`."""

    values: Any
    time: Any = None
    times: Any = None
    rate: Any = None


@dataclass(frozen=True, slots=True)
class Content:
    """What a file has of one channel."""

    channel: Channel
    samples: int
    first_time: int
    last_time: int


class Recording(Protocol):
    """A file that has been checked, so that a bad one is refused before anything is stored."""

    @property
    def contents(self) -> Mapping[str, Content]: ...

    @property
    def notes(self) -> list[str]:
        """What was assumed in reading it, for the user."""

    def frames(self) -> Iterator[Mapping[str, Samples]]: ...
