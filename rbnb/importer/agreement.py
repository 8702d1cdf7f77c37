"""Whether files that reach into each other's time have the same rows there."""

import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from rbnb.importer.survey import Selection, Survey
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import format_time

_Windows = dict[str, tuple[int, int]]


def check_agreement(surveys: Mapping[Path, Survey], read: Callable[[Path], Selection]) -> None:
    """Takes the files in the order in which they are to be stored."""
    furthest: dict[str, Path] = {}
    for path, survey in surveys.items():
        shared: dict[Path, _Windows] = {}
        for name, content in survey.filled.items():
            earlier = furthest.setdefault(name, path)
            before = surveys[earlier].contents[name]
            # The last row is left out, since it may have been caught half written.
            end = min(before.last_time, content.last_time + 1)
            if earlier != path and content.first_time < end:
                shared.setdefault(earlier, {})[name] = content.first_time, end
            if content.last_time >= before.last_time:
                furthest[name] = path
        for earlier, windows in shared.items():
            ours, theirs = (_checksums(read(each), windows) for each in (path, earlier))
            for name in (name for name in windows if ours[name] != theirs[name]):
                span = " and ".join(map(format_time, windows[name]))
                raise InvalidArgument(
                    f"{path} and {earlier} differ in {name!r} between {span}, and a ring"
                    " takes nothing into its past: import each into a source of its own"
                )


def _checksums(selection: Selection, windows: _Windows) -> dict[str, tuple[int, int]]:
    """Of the times and of the values, whatever frames they come in."""
    sums = dict.fromkeys(windows, (0, 0))
    for frame in selection.frames():
        for name in windows.keys() & frame.keys():
            times = frame[name].times.view(np.int64)
            inside = slice(*times.searchsorted(windows[name]))
            values = frame[name].values[inside]
            data = (
                "".join(map(repr, values)).encode() if values.dtype == object else values.tobytes()
            )
            sums[name] = (
                zlib.crc32(times[inside].tobytes(), sums[name][0]),
                zlib.crc32(data, sums[name][1]),
            )
    return sums
