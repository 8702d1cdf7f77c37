"""Checks and adds up a recording's frames before they are stored, and reports the totals."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rbnb.formats.recording import Recording
from rbnb.model.channel import Channel, check_frame_size
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME, format_time
from rbnb.model.timing import going_back

Frame = Mapping[str, Series]

_SHOWN_CHARACTERS = 60


@dataclass(slots=True)
class ChannelSurvey:
    """The type, the number of samples, and the first and last time of one channel."""

    channel: Channel
    samples: int = 0
    first_time: int = MAX_TIME
    last_time: int = MIN_TIME
    first_values: Any = ()  # up to three, to show the user
    units: list[str] = field(default_factory=list)  # several, if files differ
    starts: list[int] = field(default_factory=list)  # its first time in each frame of one file
    splits_ties: bool = False  # whether a frame starts at the time at which the last one ends


@dataclass(slots=True)
class Survey:
    """The totals of the frames to be stored, overall and for each channel."""

    contents: dict[str, ChannelSurvey] = field(default_factory=dict)
    frames: int = 0
    nbytes: int = 0  # the size of the values
    time_bytes: int = 0  # the size of their times

    @classmethod
    def of(cls, frames: Iterable[Frame]) -> "Survey":
        """Read all frames, and refuse one that is too large or whose times go back."""
        survey = cls()
        for frame in frames:
            size = sum(survey._add(name, series) for name, series in frame.items())
            check_frame_size(size)
            survey.frames += any(map(len, frame.values()))
            survey.nbytes += size
            timings = (timing_of(series) for series in frame.values() if len(series))
            # Channels with the same times share them.
            shared = {(each.count, each.first, each.last): each.nbytes for each in timings}
            survey.time_bytes += sum(shared.values())
        return survey

    @property
    def filled(self) -> dict[str, ChannelSurvey]:
        """The channels that have samples."""
        return {name: each for name, each in self.contents.items() if each.samples}

    @property
    def samples(self) -> int:
        return sum(each.samples for each in self.contents.values())

    @property
    def first_time(self) -> int:
        return min((each.first_time for each in self.filled.values()), default=0)

    @property
    def last_time(self) -> int:
        return max((each.last_time for each in self.filled.values()), default=0)

    def moved(self, shift: int) -> "Survey":
        """Return this survey with its times shifted."""
        contents = {
            name: replace(
                each,
                first_time=each.first_time + shift,
                last_time=each.last_time + shift,
                starts=[time + shift for time in each.starts],
            )
            for name, each in self.filled.items()
        }
        return replace(self, contents=self.contents | contents)

    def only(self, names: Iterable[str]) -> "Survey":
        """Return this survey with only some of its channels. The sizes stay those of all."""
        return replace(self, contents={name: self.contents[name] for name in names})

    def extend(self, later: "Survey") -> None:
        """Add the survey of another file, whose channels must have the same types."""
        self.frames += later.frames
        self.nbytes += later.nbytes
        self.time_bytes += later.time_bytes
        for name, added in later.contents.items():
            content = self.contents.get(name)
            if content is None or not content.samples:
                self.contents[name] = replace(added)
            elif added.samples:
                content.channel = content.channel.updated(name, added.channel)
                content.samples += added.samples
                content.first_time = min(content.first_time, added.first_time)
                content.last_time = max(content.last_time, added.last_time)
                content.units = [*dict.fromkeys(content.units + added.units)]

    def _add(self, name: str, series: Series) -> int:
        """Check and count a series, and return the size of its samples in bytes."""
        content = self.contents.setdefault(name, ChannelSurvey(channel_of(series)))
        if not len(series):
            return 0
        timing = timing_of(series)
        timing.check(name)
        if timing.first < content.last_time:
            raise going_back(name, timing.first, content.last_time)
        if not content.samples:
            content.channel, content.first_time = channel_of(series), timing.first
            content.first_values = series.values[:3].copy()
            content.units = series.units
        content.starts.append(timing.first)
        content.splits_ties |= timing.first == content.last_time
        content.samples += len(series)
        content.last_time = timing.last
        return size_of(series)


def size_of(series: Series) -> int:
    """Return the size of a series' samples in bytes."""
    if series.dtype == "text":
        return len("".join(series.values).encode())
    return sum(map(len, series.values)) if series.dtype == "blob" else series.values.nbytes


def moved_frames(recording: Recording, shift: int) -> Iterator[Frame]:
    """Yield a recording's frames, with their times shifted."""
    for frame in recording.frames():
        yield {name: _moved(each, shift) for name, each in frame.items()} if shift else frame


def _moved(series: Series, shift: int) -> Series:
    return Series(series.name, channel_of(series), timing_of(series).shifted(shift), series.values)


def channel_lines(survey: Survey, source: str, *, values: bool = False) -> Iterator[str]:
    """Yield a line on each channel's samples, type and times, and optionally its first values."""
    for name, content in survey.filled.items():
        channel = content.channel
        unit = f", in {' then '.join(content.units)}" if content.units else ""
        times = f"{format_time(content.first_time)} to {format_time(content.last_time)}"
        line = f"{source}{'/' * bool(source)}{name}: {content.samples:,} x {channel.type}"
        yield f"{line}, {times}{unit}" + (f": {_first_values(content)}" if values else "")


def note_key(note: str) -> str:
    """Return a key that is equal for notes which differ only in their numbers."""
    return re.sub(r"\d[\d,]*", "0", note)


def notes_on_files(notes: Mapping[Path, list[str]]) -> Iterator[str]:
    """Yield each distinct note once, with the first file that has it and a count of the others."""
    found: dict[str, list[tuple[Path, str]]] = {}
    for path, texts in notes.items():
        for text in texts:
            found.setdefault(note_key(text), []).append((path, text))
    for (path, text), *others in found.values():
        yield f"{path}{f' (and {len(others):,} more)' * bool(others)}: {text}"


def shown_value(series: Series, index: int | np.intp) -> str:
    """Return one sample's value as short text, for a message."""
    value = series.values[index]
    if series.dtype == "blob":
        return f"a blob of {len(value):,} bytes"
    text = repr(value) if series.dtype == "text" else " ".join(str(value).split())
    return text[:_SHOWN_CHARACTERS] + " ..." * (len(text) > _SHOWN_CHARACTERS)


def _shown_numbers(value: Any) -> str:
    """Format a number or an array with the digits of its own type, and not those of a float64."""
    if not np.ndim(value):
        return str(value)
    return f"[{', '.join(map(_shown_numbers, value[:_SHOWN_CHARACTERS]))}]"


def _first_values(content: ChannelSurvey) -> str:
    if content.channel.dtype == "blob":
        texts = [f"{len(each):,} bytes" for each in content.first_values]
    elif content.channel.dtype == "text":
        texts = [repr(each) for each in content.first_values.tolist()]
    else:
        texts = [_shown_numbers(each) for each in content.first_values]
    text = ", ".join(texts)
    more = content.samples > len(texts) or len(text) > _SHOWN_CHARACTERS
    return text[:_SHOWN_CHARACTERS] + " ..." * more
