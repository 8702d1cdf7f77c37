"""`SessionMetadata`: for which samples the metadata that a writer sends is to hold."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.store import NEVER, Period, Ring

_Changes: TypeAlias = Sequence[tuple[str, Channel]]


class SessionMetadata:
    """What one Write call must remember of its channels' metadata.

    A leased writer's changes hold from now on. Those of a leaseless one only fill in what is unset,
    and are otherwise `declared` with each append, to hold for the stretch that it writes.
    """

    def __init__(self, ring: Ring, *, leaseless: bool) -> None:
        self.declared: Mapping[str, Channel] = {}
        self._leaseless = leaseless
        self._catalog, self._corrections = ring.catalog, ring.corrections
        # The metadata of channels that were renamed or dropped. The writer does not know of that,
        # and will not describe them again.
        self._former: dict[str, Channel] = {}
        # All metadata that this call has sent. `_catalog` lacks that of the latest appends.
        self._given: dict[str, Channel] = {}
        self._checked: set[str] = set()  # by `old_names`

    def changes(
        self, given: _Changes, block: Block | None, ring: Ring | None
    ) -> tuple[_Changes, Sequence[Period | None]]:
        """Return the changes that an append is to make, and their periods."""
        if ring:
            self._follow(ring)
        if not (given or self._former):
            return (), ()
        for name, change in given:
            if change.metadata != Channel():
                self._given[name] = self._given.get(name, Channel()).updated(name, change.metadata)
        if self._leaseless:
            self.declared = dict(self._given)
        names = [name for name in (block.places if block else ()) if name in self._former]
        restored = [(name, self._former.pop(name)) for name in names]
        periods = [NEVER if self._leaseless else None] * len(given) + [NEVER] * len(restored)
        return [*given, *restored], periods

    def old_names(self, block: Block | None, ring: Ring | None) -> list[str]:
        """Return a warning, once, for each new channel that has the former name of another."""
        if not (block and ring and ring.corrections):
            return []
        new = block.places.keys() - ring.catalog.extents.keys() - self._checked
        self._checked |= new
        log = ring.corrections if new else ()
        renames = {each.subject: each.new_name for each in log if each.kind == "rename"}
        return [
            f"channel {f'{ring.name}/{name}'!r} was renamed to {renames[name]!r}, so these samples"
            " start a new channel of the old name"
            for name in sorted(new & renames.keys())
        ]

    def _follow(self, ring: Ring) -> None:
        if ring.corrections is not self._corrections:
            before, numbers = self._catalog, ring.catalog.numbers
            gone = (name for name, number in before.numbers.items() if numbers.get(name) != number)
            self._former |= {name: before.channels[name].metadata for name in gone}
            for name, given in self._given.items():
                if name in self._former or name not in before.numbers:
                    self._former[name] = self._former.get(name, given).updated(name, given)
        self._catalog, self._corrections = ring.catalog, ring.corrections
