"""The types and metadata of a source's channels, and the changes that the user makes to them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rbnb.client.source.frames.encoders import Encoder, check_brings_no_times
from rbnb.client.source.frames.groups import ChannelGroup
from rbnb.model.channel import SHARED_UNFIT, Channel, check_channel_count
from rbnb.model.errors import InvalidFrame, with_hint
from rbnb.model.names import channel_name
from rbnb.model.samples import to_column
from rbnb.model.series import Series, channel_of

_UNKNOWN = Channel()
_METADATA = "unit", "description", "mime"


class Channels:
    """A source's catalog of its channels.

    The changes that a frame would make are staged, and are committed only if the whole frame is
    accepted.
    """

    def __init__(self) -> None:
        # An encoder for each channel that has a type. Queued frames refer to this same dict, so no
        # entry in it is ever replaced.
        self.encoders: dict[str, Encoder] = {}
        # The sum of all changes that the user has made, and those that are yet to be queued.
        self.given: dict[str, Channel] = {}
        self.unqueued: dict[str, Channel] = {}
        # The channels as they will be after `commit`, and the changes that the server must be sent.
        self.staged: dict[str, Channel] = {}
        self._staged_changes: dict[str, Channel] = {}
        self._known: dict[str, Channel] = {}
        self._natives: dict[str, type | None] = {}  # each encoder's `native`

    def __len__(self) -> int:
        return len(self._known)

    def get(self, name: str) -> Channel:
        return self._known.get(name, _UNKNOWN)

    def new_group(self, keys: tuple[Any, ...], values: Any, many: bool) -> ChannelGroup:
        """Make a group of these channels. The first samples of a new channel stage its type."""
        try:
            return ChannelGroup(keys, keys, [*map(self._natives.__getitem__, keys)], self.encoders)
        except KeyError:
            names = tuple(map(channel_name, keys))
        check_once_each(names)
        encoders = {}
        for place, name in enumerate(names):
            if type(values) is np.ndarray:
                value = values[:, place] if many else values[0, place]
            else:
                value = values[place]
            encoders[name] = self.encoders.get(name) or self._first_encoder(name, value, many)
        return ChannelGroup(keys, names, [each.native for each in encoders.values()], encoders)

    def stage_series(self, keys: tuple[Any, ...], series: Sequence[Series]) -> tuple[Any, ...]:
        """Stage the metadata of each `Series`, and return their values.

        It is compared with what this source has said, and not with the ring's present metadata,
        which need not hold at the times of these samples.
        """
        for name, each in zip(map(channel_name, keys), series, strict=True):
            change, known = _describe(name, each), self.given.get(name, _UNKNOWN)
            # The type of a Series with samples is left out, since its samples may be converted to
            # the channel's type, like any other values.
            fields = _METADATA if len(each) else ("dtype", "shape", *_METADATA)
            is_known = change.attributes.items() <= known.attributes.items() and all(
                getattr(change, field) in (None, getattr(known, field)) for field in fields
            )
            if not is_known:
                change = replace(change, dtype=None, shape=None) if len(each) else change
                self.stage_change(name, change)
        return tuple([each.values for each in series])

    def stage_change(self, name: str, change: Channel) -> None:
        self.staged[name] = self.get(name).updated(name, change)
        self._staged_changes[name] = change

    def commit(self) -> list[str]:
        """Apply the staged changes, or raise if there would be too many channels.

        Returns the channels of which the user has said something new.
        """
        check_channel_count(
            len(self._known) + sum(name not in self._known for name in self.staged),
            with_unfit=SHARED_UNFIT in self._known or SHARED_UNFIT in self.staged,
        )
        for name, channel in self.staged.items():
            self._set(name, channel)
        before = {name: self.given.get(name, _UNKNOWN) for name in self._staged_changes}
        add_changes(self.given, self._staged_changes.items())
        add_changes(self.unqueued, self._staged_changes.items())
        self.roll_back()
        return [name for name, channel in before.items() if self.given[name] != channel]

    def roll_back(self) -> None:
        self.staged, self._staged_changes = {}, {}

    def adopt(self, channels: Mapping[str, Channel]) -> list[str]:
        """Take over the channels that the ring has, whose types override the source's own.

        Returns the names of the channels for which the source had assumed another type.
        """
        retyped, self.encoders = [], dict(self.encoders)
        for name, channel in channels.items():
            if own := self._known.get(name):
                change = own if channel.dtype is None else replace(own, dtype=None)
                change = change if channel.shape is None else replace(change, shape=None)
                with suppress(InvalidFrame):  # the server will refuse the change too, and say why
                    channel = channel.updated(name, change)
            if name in self.encoders and not channel.has_type(self.encoders[name].kind):
                del self.encoders[name], self._natives[name]
                retyped.append(name)
            self._set(name, channel)
        return retyped

    def _set(self, name: str, channel: Channel) -> None:
        self._known[name] = channel
        if name not in self.encoders and channel.dtype is not None and channel.shape is not None:
            self.encoders[name] = encoder = Encoder(name, channel.type)
            self._natives[name] = encoder.native

    def _first_encoder(self, name: str, value: Any, many: bool) -> Encoder:
        """Stage a new channel's type from its first value, and return an encoder for it.

        If the value has no sample, the type stays open, and any encoder will do for this frame.
        """
        check_brings_no_times(type(value))
        channel = self.staged.get(name) or self.get(name)
        if (column := to_column(name, value, channel, many=many)) is not None:
            channel = channel.updated(name, Channel(*column.type))
        self.staged[name] = channel
        return Encoder(name, channel.type)


def add_changes(channels: dict[str, Channel], changes: Iterable[tuple[str, Channel]]) -> None:
    """Apply changes that have passed their checks to a dict of channels, or of earlier changes."""
    for name, change in changes:
        if old := channels.get(name):
            fields = {key: getattr(change, key) for key in ("dtype", "shape", *_METADATA)}
            given = {key: value for key, value in fields.items() if value is not None}
            change = replace(old, **given, attributes={**old.attributes, **change.attributes})
        channels[name] = change


def _describe(name: str, series: Series) -> Channel:
    """Return the type of a `Series` and the metadata of its last sample, with no history."""
    if not (channel := channel_of(series)).history:
        return channel
    if len(series) and len(units := channel.units) > 1:
        cause = f"channel {name!r}: its Series changes unit, from {units[0]!r} to {units[1]!r}"
        hint = "; request and flush the samples of each unit by themselves"
        raise with_hint(InvalidFrame(cause), hint)
    return replace(channel, history=())


def check_once_each(names: Collection[str]) -> None:
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise InvalidFrame(f"channel {twice!r} is given twice in one frame")
