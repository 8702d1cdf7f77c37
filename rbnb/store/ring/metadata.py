"""Changing a channel's metadata for a period of time, which gives it a history."""

from bisect import bisect_right
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from rbnb.model.channel import MAX_VERSIONS, Channel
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
    versions, start = typed.versions, MIN_TIME
    for until, version in change.versions:
        part = Period(max(period.low, start), min(period.high, until - 1))
        versions, start = _changed(name, versions, version, part), until
    return typed.with_versions(_limited(versions))


def _changed(name: str, versions: _Versions, change: Channel, period: Period) -> _Versions:
    """Split the versions at the period's edges, change each part, and join those that are equal."""
    # All versions have the same fields. If those include the change's, none needs filling in, and
    # the versions before the period are skipped: a writer may change an attribute at every frame.
    is_filled = _has_fields_of(versions[0][1], change)
    result = versions[: bisect_right(versions, period.low, key=itemgetter(0)) if is_filled else 0]
    start = result[-1][0] if result else MIN_TIME
    edges = (period.low, period.high + 1) if period.low <= period.high else ()
    for until, version in versions[len(result) :]:
        for end in (*(edge for edge in edges if start < edge < until), until):
            if period.low <= start <= period.high:
                new = version if version == change else version.updated(name, change)
            else:
                new = version if _has_fields_of(version, change) else change.updated(name, version)
            if result and result[-1][1] == new:
                result.pop()
            result.append((end, new))
            start = end
    return result


def _has_fields_of(version: Channel, change: Channel) -> bool:
    texts = ((getattr(version, f), getattr(change, f)) for f in ("unit", "description", "mime"))
    has_texts = all(own is not None or new is None for own, new in texts)
    return has_texts and change.attributes.keys() <= version.attributes.keys()


def _limited(versions: _Versions) -> _Versions:
    """Keep the number of versions bounded, by joining the oldest two that have the same unit.

    The result has only the attributes on which both agree. If every version has a new unit, the
    oldest two get the unit "mixed", which is at least not wrong.
    """
    while len(versions) > MAX_VERSIONS:
        pairs = range(len(versions) - 2)  # the newest version stays as it is
        at = next((i for i in pairs if versions[i][1].unit == versions[i + 1][1].unit), 0)
        (_, older), (until, newer) = versions[at : at + 2]
        unit = newer.unit if older.unit == newer.unit else "mixed"
        shared = {
            key: value if older.attributes.get(key) == value else None
            for key, value in newer.attributes.items()
        }
        versions[at : at + 2] = [(until, replace(newer, unit=unit, attributes=shared))]
    return versions
