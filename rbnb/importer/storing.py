"""A plan, carried out."""

from collections.abc import Callable
from dataclasses import asdict

import rbnb
from rbnb.importer.plan import Plan
from rbnb.model.errors import Error


def store(
    plan: Plan, writer: rbnb.Source, sink: rbnb.Sink, progress: Callable[[int], object]
) -> list[str]:
    """Returns a note if the ring has dropped older frames for it."""
    before = sink.sources(writer.name)[0].frames
    for name, content in plan.survey.contents.items():
        writer.register(name, **asdict(content.channel))
    for frame in plan.selection.frames():
        writer.flush({name: series for name, series in frame.items() if len(series)})
        progress(sum(map(len, frame.values())))
    writer.sync()
    held = sink.sources(writer.name)[0].frames
    if held.start > before.stop:  # by a limit on age, which no plan foresees
        raise Error(
            f"ring {writer.name!r} is too small, and has kept only {len(held):,} of the file's"
            f" {held.stop - before.stop:,} frames: clear it, and import with --archive all"
        )
    if dropped := held.start - before.start:
        return [
            f"The ring is full, and has dropped its oldest frames to make room: {dropped:,}."
            " --archive all keeps everything."
        ]
    return []
