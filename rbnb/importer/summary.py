"""Words the report that an import prints: a line for each channel, and the notes on its files."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from rbnb.importer.survey import ChannelSurvey, Survey
from rbnb.model.times import format_time

_SHOWN_CHARACTERS = 60


def channel_lines(survey: Survey, source: str, *, values: bool = False) -> Iterator[str]:
    """Yield a line on each channel's samples, type and times, and optionally its first values."""
    for name, content in survey.filled.items():
        channel = content.channel
        unit = f", in {channel.unit}" if channel.unit else ""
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


def _first_values(content: ChannelSurvey) -> str:
    if content.channel.dtype == "blob":
        texts = [f"{len(each):,} bytes" for each in content.first_values]
    else:
        texts = [repr(each) for each in content.first_values.tolist()]
    text = ", ".join(texts)
    more = content.samples > len(texts) or len(text) > _SHOWN_CHARACTERS
    return text[:_SHOWN_CHARACTERS] + " ..." * more
