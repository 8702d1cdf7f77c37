"""The tables of a server's config about jobs: how long they are kept, and its triggers."""

import math
from collections.abc import Mapping
from datetime import UTC
from types import MappingProxyType
from typing import Any, NamedTuple

from rbnb.config.cron import Cron
from rbnb.config.toml import NewTable, Table, named_tables, near_keys, whole
from rbnb.model.errors import InvalidArgument
from rbnb.model.jobs import check_order_size, task_name, to_metadata
from rbnb.model.names import source_of, with_channels
from rbnb.model.patterns import Selection
from rbnb.model.time_arguments import to_zone
from rbnb.model.times import DAY, FOREVER, SECOND, to_duration

PATIENCE = 60 * SECOND
EVENT_SOURCE = "{source}"
# The metadata that a trigger gives by itself.
OWN_KEYS = ("trigger", "time", "source", "channel", "value")

_COMMON = ("task", "channels", "metadata", "patience")
_OF_EVENTS = ("on", "watch", "before", "after")
_OF_KINDS = {
    "cron": ("cron", "timezone"),
    "threshold": (*_OF_EVENTS, "above", "below", "holdoff"),
    "sample": (*_OF_EVENTS, "holdoff"),
    "silence": (*_OF_EVENTS, "for"),
    "connect": _OF_EVENTS,
    "leave": _OF_EVENTS,
}
_EVENTS = [*_OF_KINDS][1:]
_PARTICULAR = [*dict.fromkeys(key for keys in _OF_KINDS.values() for key in keys)]
KEYS = {
    "jobs": ("keep", "max_age", "agent_timeout"),
    "triggers.NAME": (*_COMMON, *_PARTICULAR),
}
_MAX_SPAN = 3650 * DAY


class TriggerConfig(NamedTuple):
    name: str
    kind: str
    tasks: tuple[str, ...]
    patience: int = PATIENCE
    channels: tuple[str, ...] | None = None
    metadata: Mapping[str, str] = MappingProxyType({})
    cron: Cron | None = None
    watch: tuple[str, ...] = ()
    before: int = 0
    after: int = 0
    holdoff: int = 0
    above: float | None = None
    below: float | None = None
    silence: int = 0


class JobsConfig(NamedTuple):
    keep: int = 10_000
    max_age: int = 30 * DAY
    agent_timeout: int = 15 * SECOND
    triggers: tuple[TriggerConfig, ...] = ()


def read_jobs(top: Table, new: NewTable) -> JobsConfig:
    given = new(top.get("jobs", dict) or {}, "jobs", KEYS["jobs"]).given(
        keep=(int, whole(1, 100_000)),
        max_age=(object, lambda value: _at_least(value, SECOND, FOREVER)),
        agent_timeout=(object, lambda value: _at_least(value, SECOND // 2, DAY)),
    )
    tables = named_tables(top, "triggers", KEYS["triggers.NAME"], new)
    return JobsConfig(**given, triggers=tuple(_trigger(*each) for each in tables))


def _trigger(name: str, table: Table) -> TriggerConfig:
    kind = table.get("on", str, _event) or "cron"
    if kind == "cron" and table.get("cron", object) is None:
        raise InvalidArgument(
            f"triggers.{name} needs `cron`, or `on` with one of {', '.join(_EVENTS)}"
        )
    for key in _PARTICULAR:
        if key not in _OF_KINDS[kind] and table.get(key, object) is not None:
            what = "`cron`" if kind == "cron" else f'on = "{kind}"'
            raise InvalidArgument(f"triggers.{name}.{key} does not go with {what}")
    given = table.given(
        channels=(object, lambda value: _channels(value, kind)),
        metadata=(dict, _metadata),
        **dict.fromkeys(("before", "after", "holdoff", "patience"), (object, _span)),
        **dict.fromkeys(("above", "below"), (object, _level)),
    )
    if kind == "cron":
        zone = table.get("timezone", str, to_zone) or UTC
        given["cron"] = table.require(
            "cron", str, lambda line: Cron.parse(line, zone, seconds=True)
        )
    else:
        given["watch"] = table.require("watch", object, lambda value: _watched(value, kind))
    if kind == "silence":
        given["silence"] = table.require(
            "for", object, lambda value: _at_least(value, SECOND // 10)
        )
    if kind == "threshold":
        _check_levels(name, given)
        given.setdefault("holdoff", given.get("after", 0))
    config = TriggerConfig(name, kind, table.require("task", object, _tasks), **given)
    texts = [*(config.channels or config.watch), *config.metadata, *config.metadata.values()]
    try:
        check_order_size(sum(len(text.encode()) for text in texts))
    except InvalidArgument as error:
        raise InvalidArgument(f"triggers.{name}: {error}") from None
    return config


def _event(text: str) -> str:
    if text not in _EVENTS:
        hint = near_keys(text, _EVENTS, "the events")
        raise InvalidArgument(f"{text!r} is no event; {hint}")
    return text


def _texts(value: object) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list) and texts and all(isinstance(each, str) for each in texts)):
        raise InvalidArgument("it must be text in quotes, or a list of such")
    return texts


def _tasks(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(task_name, _texts(value))))


def _channels(value: object, kind: str) -> tuple[str, ...]:
    texts = Selection(map(with_channels, _texts(value))).texts
    if kind == "cron" and EVENT_SOURCE in map(source_of, texts):
        raise InvalidArgument(f"only an event has a {EVENT_SOURCE}")
    for text in texts:
        if EVENT_SOURCE in text.removeprefix(f"{EVENT_SOURCE}/"):
            raise InvalidArgument(f"{text!r} can have {EVENT_SOURCE} only as a whole source's name")
    return tuple(texts)


def _watched(value: object, kind: str) -> tuple[str, ...]:
    texts = _texts(value)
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


def _span(value: object) -> int:
    return _at_least(value, 0)


def _at_least(value: object, least: int, most: int = _MAX_SPAN) -> int:
    length = to_duration(value, "the value")
    if not least <= length <= most:
        bound = f"under {least / SECOND:g} s" if length < least else f"over {most // DAY} d"
        raise InvalidArgument(f"{value!r} is {bound}")
    return length


def _level(value: object) -> float:
    if type(value) not in (int, float) or not math.isfinite(level := float(value)):  # type: ignore[arg-type]
        raise InvalidArgument("it must be a number, in the channel's unit and without quotes")
    return level


def _check_levels(name: str, given: Mapping[str, Any]) -> None:
    if "above" not in given and "below" not in given:
        raise InvalidArgument(f"triggers.{name} needs `above`, `below` or both")
    if given.get("below", -math.inf) > given.get("above", math.inf):
        raise InvalidArgument(
            f"triggers.{name}: every value is above {given['above']:g} or below {given['below']:g}"
        )
