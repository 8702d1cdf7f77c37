"""Changing a channel's metadata for a period of time, which gives it a history."""

from bisect import bisect_right
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from rbnb.model.channel import MAX_VERSIONS, MIXED_UNIT, MQTT_NOTE, Channel
from rbnb.model.times import MAX_TIME, MIN_TIME

_Versions: TypeAlias = list[tuple[int, Channel]]


class Period(NamedTuple):
    """The times from `low` to `high`, for which a change of metadata holds."""

    low: int = MIN_TIME
    high: int = MAX_TIME


ALWAYS = Period()
NEVER = Period(MAX_TIME, MIN_TIME)  # such a change only fills in what is unset


def described(name: str, channel: Channel, change: Channel, period: Period) -> Channel:
    """Apply a change within a period. At all other times, it fills in the fields that are unset.

    If the change has a history, each of its versions applies to its own part of the period.
    """
    typed = channel.updated(name, Channel(change.dtype, change.shape))
    versions = typed.versions
    if MQTT_NOTE in change.attributes:
        note = Channel(attributes={MQTT_NOTE: change.attributes[MQTT_NOTE]})
        versions = _changed(name, versions, note.versions, ALWAYS)
    return typed.with_versions(_limited(_changed(name, versions, change.versions, period)))


def _changed(name: str, versions: _Versions, changes: _Versions, period: Period) -> _Versions:
    """Split the versions where the change or its period begins or ends, and change each part.

    Neighbours that come out equal are joined.
    """
    edges = {until for until, _ in (*versions, *changes)}
    edges.update((period.low, period.high + 1) if period.low <= period.high else ())
    result: _Versions = []
    start = MIN_TIME
    for end in sorted(edge for edge in edges if MIN_TIME < edge <= MAX_TIME + 1):
        version, change = _version_at(versions, start), _version_at(changes, start)
        if period.low <= start <= period.high:
            new = version if version == change else version.updated(name, change)
        else:
            new = version if _has_fields_of(version, change) else change.updated(name, version)
        if result and result[-1][1] == new:
            result.pop()
        result.append((end, new))
        start = end
    return result


def _version_at(versions: _Versions, time: int) -> Channel:
    return versions[bisect_right(versions, time, key=itemgetter(0))][1]


def _has_fields_of(version: Channel, change: Channel) -> bool:
    texts = ((getattr(version, f), getattr(change, f)) for f in ("unit", "description", "mime"))
    has_texts = all(own is not None or new is None for own, new in texts)
    return has_texts and change.attributes.keys() <= version.attributes.keys()


def _limited(versions: _Versions) -> _Versions:
    """Keep the number of versions bounded, by joining the oldest two that have the same unit.

    The result has only the attributes on which both agree. If every version has a new unit, the
    two that last the shortest get the unit "mixed", which is at least not wrong.
    """
    while len(versions) > MAX_VERSIONS:
        pairs = range(len(versions) - 2)  # the newest version stays as it is
        starts = [MIN_TIME, *(until for until, _ in versions)]
        shortest = min(pairs, key=lambda i: starts[i + 2] - starts[i])
        at = next((i for i in pairs if versions[i][1].unit == versions[i + 1][1].unit), shortest)
        (_, older), (until, newer) = versions[at : at + 2]
        unit = newer.unit if older.unit == newer.unit else MIXED_UNIT
        shared = {
            key: value if older.attributes.get(key) == value else None
            for key, value in newer.attributes.items()
        }
        versions[at : at + 2] = [(until, replace(newer, unit=unit, attributes=shared))]
    return versions
