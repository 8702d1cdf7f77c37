"""What a source knows of its channels, and what it has yet to tell the server of them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rbnb.client.source.groups import Group
from rbnb.client.source.slots import Slot
from rbnb.model.channel import Channel, check_channel_count
from rbnb.model.errors import InvalidFrame
from rbnb.model.names import channel_name
from rbnb.model.samples import to_column
from rbnb.model.series import Series, channel_of

_UNKNOWN = Channel()


class Channels:
    """What a frame would change is staged, and committed only if the frame is accepted."""

    def __init__(self) -> None:
        self.slots: dict[str, Slot] = {}
        # Changes that the server has yet to be told, and all that it was ever to be told.
        self.unsent: dict[str, Channel] = {}
        self.registered: dict[str, Channel] = {}
        self.staged: dict[str, tuple[Channel, Slot]] = {}
        self._staged_changes: dict[str, Channel] = {}
        self._known: dict[str, Channel] = {}

    def get(self, name: str) -> Channel:
        return self._known.get(name, _UNKNOWN)

    def register(self, name: str, change: Channel) -> None:
        try:
            self._stage(name, self.get(name).updated(name, change))
            self._staged_changes[name] = change
            self.commit()
        finally:
            self.roll_back()

    def find(self, keys: tuple[Any, ...], values: Any, many: bool) -> list[Slot]:
        """The slots of a part's channels. The first samples of a channel fix its type."""
        slots: list[Any] = [*map(self.slots.get, keys)]
        for place, slot in enumerate(slots):
            if slot is None or not slot.is_typed or self.staged:
                value = values[:, place] if type(values) is np.ndarray else values[place]
                single = value[0] if type(values) is np.ndarray and not many else value
                slots[place] = self._typed(channel_name(keys[place]), single, many)
        check_once_each(slots)
        return slots

    def stage_series(self, keys: tuple[Any, ...], series: Sequence[Series]) -> list[Any]:
        """Takes on their metadata, and returns their values."""
        for name, each in zip(map(channel_name, keys), series, strict=True):
            change, known = channel_of(each), self.get(name)
            if len(each):  # its samples may be converted like any others
                change = replace(change, dtype=None, shape=None)
            if not _is_part_of(change, known):
                self._stage(name, known.updated(name, change))
                self._staged_changes[name] = change
        return [each.values for each in series]

    def commit(self) -> None:
        check_channel_count(len(self.slots) + len(self.staged.keys() - self.slots.keys()))
        for name, (channel, slot) in self.staged.items():
            self._known[name], self.slots[name] = channel, slot
        for name, change in self._staged_changes.items():
            for told in (self.unsent, self.registered):
                told[name] = told.get(name, _UNKNOWN).updated(name, change)
        self.roll_back()

    def roll_back(self) -> None:
        self.staged, self._staged_changes = {}, {}

    def adopt(self, channels: Mapping[str, Channel]) -> list[Slot]:
        """The ring's types prevail. Returns the slots that were made for other types."""
        replaced = []
        for name, channel in channels.items():
            if own := self._known.get(name):
                typed = own if channel.dtype is None else replace(own, dtype=None)
                typed = typed if channel.shape is None else replace(typed, shape=None)
                with suppress(InvalidFrame):  # the server will refuse the change too, and say why
                    channel = channel.updated(name, typed)
            slot = self._slot_for(name, channel)
            if (old := self.slots.get(name)) and old is not slot:
                replaced.append(old)
            self._known[name], self.slots[name] = channel, slot
        return replaced

    def _typed(self, name: str, value: Any, many: bool) -> Slot:
        channel, slot = self.staged.get(name) or (self.get(name), self.slots.get(name))
        if slot and slot.is_typed:
            return slot
        if (column := to_column(name, value, channel, many=many)) is not None:
            channel = channel.updated(name, Channel(*column.type))
        return self._stage(name, channel)

    def _stage(self, name: str, channel: Channel) -> Slot:
        self.staged[name] = channel, (slot := self._slot_for(name, channel))
        return slot

    def _slot_for(self, name: str, channel: Channel) -> Slot:
        old, typed = self.slots.get(name), channel.dtype is not None and channel.shape is not None
        if old and (old.is_typed, old.kind) == (typed, channel.type):
            return old
        return Slot(name, channel.type if typed else None, old.group if old else Group())


def check_once_each(slots: Iterable[Slot]) -> None:
    names = [slot.name for slot in slots]
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise InvalidFrame(f"channel {twice!r} is given twice in one frame")


def _is_part_of(change: Channel, known: Channel) -> bool:
    """Whether the change would leave the channel as it is."""
    fields = "dtype", "shape", "unit", "description", "mime"
    return change.attributes.items() <= known.attributes.items() and all(
        getattr(change, field) in (None, getattr(known, field)) for field in fields
    )
