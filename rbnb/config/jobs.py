"""Declares the tables of the server's config for jobs: [jobs] and [triggers.NAME]."""

import math
from collections.abc import Collection
from datetime import UTC, tzinfo
from itertools import chain
from typing import Annotated, Any

from msgspec import field

from rbnb.config.cron import Cron
from rbnb.config.schema import (
    BadSetting,
    Parsed,
    TomlTable,
    in_range,
    to_texts,
)
from rbnb.config.toml import near_keys
from rbnb.model.errors import InvalidArgument
from rbnb.model.jobs import check_order_size, task_name, to_metadata
from rbnb.model.names import source_of, with_channels
from rbnb.model.patterns import Selection
from rbnb.model.time_arguments import to_zone
from rbnb.model.times import DAY, FOREVER, SECOND, to_duration

PATIENCE = 60 * SECOND  # by default, how long a job waits for a channel that does not advance
EVENT_SOURCE = "{source}"  # in a trigger's `channels`, this stands for the event's source
# The metadata keys that a trigger sets itself.
OWN_KEYS = ("trigger", "time", "source", "channel", "value")

# The keys that only some kinds of trigger have. Every kind but "cron" is called an event.
_EVENT_KEYS = ("on", "watch", "before", "after")
_KEYS_OF_KIND = {
    "cron": ("cron", "timezone"),
    "threshold": (*_EVENT_KEYS, "above", "below", "holdoff"),
    "sample": (*_EVENT_KEYS, "holdoff"),
    "silence": (*_EVENT_KEYS, "for"),
    "connect": _EVENT_KEYS,
    "leave": _EVENT_KEYS,
}
_EVENTS = [*_KEYS_OF_KIND][1:]
_MAX_DURATION = 3650 * DAY


def _event(text: str) -> str:
    if text not in _EVENTS:
        hint = near_keys(text, _EVENTS, "the events")
        raise InvalidArgument(f"{text!r} is no event; {hint}")
    return text


def _tasks(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(task_name, to_texts(value))))


def _channels(value: object, kind: str) -> tuple[str, ...]:
    """Parse the channels of a trigger's jobs, where `{source}` stands for the event's source."""
    texts = Selection(map(with_channels, to_texts(value))).texts
    if kind == "cron" and EVENT_SOURCE in map(source_of, texts):
        raise InvalidArgument(f"only an event has a {EVENT_SOURCE}")
    for text in texts:
        if EVENT_SOURCE in text.removeprefix(f"{EVENT_SOURCE}/"):
            raise InvalidArgument(f"{text!r} can have {EVENT_SOURCE} only as a whole source's name")
    return tuple(texts)


def _watched(value: object, kind: str) -> tuple[str, ...]:
    """Parse the channels or sources in which a trigger looks for events."""
    texts = to_texts(value)
    for text in texts:
        if ":" in source_of(text):
            raise InvalidArgument(f"{text!r} is behind a route: watch it there, or mirror it")
        if kind in ("connect", "leave") and "/" in text:
            raise InvalidArgument(f"it is a source that can {kind}: write {source_of(text)!r}")
    selection = Selection(map(with_channels, texts))
    if own := next(filter(selection.reaches, ("_jobs", "_log")), None):
        raise InvalidArgument(f"it may not reach {own}, where one job could cause the next")
    return tuple(selection.texts)


def _metadata(values: dict[str, Any]) -> dict[str, str]:
    metadata = to_metadata(values)
    if taken := [key for key in metadata if key.lower() in OWN_KEYS]:
        raise InvalidArgument(f"a trigger sets {taken[0]!r} itself")
    return metadata


def _level(value: object) -> float:
    if type(value) not in (int, float) or not math.isfinite(level := float(value)):  # type: ignore[arg-type]
        raise InvalidArgument("it must be a number, in the channel's unit and without quotes")
    return level


def _duration(least: int, most: int = _MAX_DURATION) -> Parsed:
    """Return the annotation for a field that is a duration from `least` to `most` nanoseconds."""

    def parse(value: object) -> int:
        length = to_duration(value, "the value")
        if not least <= length <= most:
            bound = f"under {least / SECOND:g} s" if length < least else f"over {most // DAY} d"
            raise InvalidArgument(f"{value!r} is {bound}")
        return length

    return Parsed(Any, parse)


def _cron(line: str, zone: tzinfo) -> Cron:
    return Cron.parse(line, zone, seconds=True)


class JobsConfig(TomlTable):
    """The table [jobs]. Durations are in nanoseconds."""

    keep: Annotated[int, in_range(1, 100_000)] = 10_000
    max_age: Annotated[int, _duration(SECOND, FOREVER)] = 30 * DAY
    agent_timeout: Annotated[int, _duration(SECOND // 2, DAY)] = 15 * SECOND


class TriggerConfig(TomlTable, kw_only=True):
    """A table [triggers.NAME]. Once loaded, it also has a `name`. Durations are in nanoseconds."""

    tasks: Annotated[tuple[str, ...], Parsed(Any, _tasks)] = field(name="task")
    kind: Annotated[str, Parsed(str, _event)] = field(default="cron", name="on")
    channels: Annotated[tuple[str, ...] | None, Parsed(Any, _channels, "kind")] = None
    metadata: Annotated[dict[str, str], Parsed(dict, _metadata)] = field(default_factory=dict)
    patience: Annotated[int, _duration(0)] = PATIENCE
    timezone: Annotated[tzinfo, Parsed(str, to_zone)] = UTC
    cron: Annotated[Cron | None, Parsed(str, _cron, "timezone")] = None
    watch: Annotated[tuple[str, ...], Parsed(Any, _watched, "kind")] = ()
    before: Annotated[int, _duration(0)] = 0
    after: Annotated[int, _duration(0)] = 0
    above: Annotated[float | None, Parsed(Any, _level)] = None
    below: Annotated[float | None, Parsed(Any, _level)] = None
    holdoff: Annotated[int, _duration(0)] = 0  # for a threshold, the default is `after`
    silence: Annotated[int, _duration(SECOND // 10)] = field(default=0, name="for")

    def finish(self, name: str, given: Collection[str]) -> None:
        """Check that the keys suit this kind of trigger, and that its jobs are not too large."""
        self.name, own_keys = name, _KEYS_OF_KIND[self.kind]
        if self.kind == "cron" and self.cron is None:
            raise BadSetting(f" needs `cron`, or `on` with one of {', '.join(_EVENTS)}")
        for key in chain(*_KEYS_OF_KIND.values()):
            if key in given and key not in own_keys:
                what = "`cron`" if self.kind == "cron" else f'on = "{self.kind}"'
                raise BadSetting(f".{key} does not go with {what}")
        for key in ("watch", "for"):
            if key in own_keys and key not in given:
                raise BadSetting(f".{key} is missing")
        if self.kind == "threshold":
            if self.above is None and self.below is None:
                raise BadSetting(" needs `above`, `below` or both")
            if self.above is not None and self.below is not None and self.below > self.above:
                raise InvalidArgument(
                    f"every value is above {self.above:g} or below {self.below:g}"
                )
            if "holdoff" not in given:
                self.holdoff = self.after
        texts = [*(self.channels or self.watch), *self.metadata, *self.metadata.values()]
        check_order_size(sum(len(text.encode()) for text in texts))
