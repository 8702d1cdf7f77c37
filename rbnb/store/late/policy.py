"""`LatePolicy`: how a writer wants its late frames resolved."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

from rbnb.model.block import Block, Track
from rbnb.model.channel import Channel
from rbnb.store.ring.catalog import Catalog


class LateMode(Enum):
    """What an append does with samples that are not later than their channel's newest."""

    KEEP = auto()  # passes over the repeats that are earlier than the newest
    MERGE = auto()  # passes over all repeats
    REPLACE = auto()
    # For a mirror. Its origin has resolved the frames already, but the copy may hold samples that
    # the origin does not. So this is like KEEP, except that a replacement is stored whole, and that
    # a hidden sample has no repeats: the copy must show what the origin shows.
    COPY = auto()


class LatePolicy(NamedTuple):
    """How a writer wants its frames resolved."""

    mode: LateMode = LateMode.KEEP
    # The metadata that a leaseless session has given. It holds for the stretches that it writes.
    # A mirror gives its origin's, with the history, which only late frames need.
    declared: Mapping[str, Channel] = MappingProxyType({})
    leaseless: bool = False

    @property
    def is_strict(self) -> bool:
        """Whether a sample at its channel's newest time must be resolved too."""
        return self.mode in (LateMode.MERGE, LateMode.REPLACE)

    def is_needless(self, block: Block, catalog: Catalog) -> bool:
        """Return whether resolving would leave this block as it is."""
        strictly = self.compares_newest(block.tracks, catalog)
        may_relabel = bool(self.declared) and self.mode is not LateMode.COPY
        return not may_relabel and catalog.is_in_order(block, strictly=strictly)

    def compares_newest(self, tracks: Iterable[Track], catalog: Catalog) -> bool:
        """Return whether a sample of these tracks at its channel's newest time may be a repeat."""
        if self.mode is LateMode.COPY:  # as when a restored backup is copied over the same data
            return any(catalog.ends_foreign(name) for track in tracks for name in track.names)
        return self.is_strict
