"""`Fragment` and `Layer`: where a channel's samples are found by time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from rbnb.model.timing import Timing
from rbnb.store.layers.samples import FramedSamples, Key


class Fragment(NamedTuple):
    """Some of a channel's samples that are stored together, and have not been read yet.

    It can be used only as long as the snapshot that it came from.
    """

    first_time: int
    last_time: int
    first_frame: int  # no sample is of an earlier frame
    last_frame: int
    # Returns the samples of the frames from one number up to another. Those of a late fragment may
    # need sorting.
    read: Callable[[int, int], FramedSamples | None]
    # Returns the times of all the samples, which is quicker than reading them.
    read_timing: Callable[[], Timing]


class Layer(Protocol):
    """Fragments that follow each other in the order of their samples' keys."""

    def forward(self, key: Key) -> Iterator[Fragment]:
        """Yield the fragments from the first that reaches this key."""

    def backward(self, time: int) -> Iterator[Fragment]:
        """Yield the fragments that begin at or before this time, the latest first."""


class LoneFragment(NamedTuple):
    """A `Layer` of one fragment."""

    fragment: Fragment

    def forward(self, key: Key) -> Iterator[Fragment]:
        if self.fragment.last_time >= key[0]:
            yield self.fragment

    def backward(self, time: int) -> Iterator[Fragment]:
        if self.fragment.first_time <= time:
            yield self.fragment
