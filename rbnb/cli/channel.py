"""`rbnb channel describe`, `rename`, `drop`, `hide`, `unhide` and `hidden`."""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.lookups import check_exact_names, find_source
from rbnb.cli.output import confirm, note, print_json, print_table, say
from rbnb.model.names import a_few, not_found, source_of
from rbnb.model.plurals import counted
from rbnb.model.time_arguments import moment

if TYPE_CHECKING:
    import numpy as np

_CHANNELS_SHOWN = 3  # for each hidden span
_COUNT_SECONDS = 10


@click.group()
def channel() -> None:
    """Correct channels: describe, rename or drop them, or hide samples."""


@channel.command()
@click.argument("pattern")
@click.option("--unit", help="The unit, as kN.")
@click.option("--description", metavar="TEXT", help="What it measures.")
@click.option("--mime", metavar="TYPE", help="The MIME type of its blobs.")
@click.option(
    "--attribute", "texts", multiple=True, metavar="NAME=TEXT", help="Set one. May be repeated."
)
@click.option("--attributes", metavar="JSON", help="Set several, of any type, from an object.")
@click.option("--since", type=moment, metavar="TIME", help="Only for the samples from then on.")
@options.as_json
@options.server
def describe(
    pattern: str,
    texts: tuple[str, ...],
    attributes: str | None,
    since: Any,
    as_json: bool,
    server: options.Endpoint,
    **change: Any,
) -> None:
    """Correct the metadata of channels, or with no change show it, with its history."""
    from rbnb.model.info import fields_of

    change["attributes"] = (
        _attributes(attributes) | dict(options.pairs("--attribute", texts)) or None
    )
    if any(each is not None for each in change.values()):
        with rbnb.Admin(server) as admin:
            admin.describe(pattern, since=since, **change)
    elif since is not None:
        raise click.UsageError("--since needs a change, such as --unit")
    with rbnb.Sink(server) as sink:
        check_exact_names(sink, [pattern])
        found = sink.channels(pattern)
    if as_json:
        print_json([*map(fields_of, found)], indent=2)
    elif found:
        header = ["CHANNEL", "SINCE", "UNIT", "DESCRIPTION", "MIME", "ATTRIBUTES"]
        print_table(header, [row for info in found for row in _metadata_rows(info)])
    else:
        note("Nothing matches.")


@channel.command()
@click.argument("old", metavar="CHANNEL")
@click.argument("new")
@options.server
def rename(old: str, new: str, server: options.Endpoint) -> None:
    """Give a channel another name within its source, as in: lab/tmep lab/temp."""
    if "/" not in old:
        raise click.UsageError(f"{old!r} is no channel: for a source, use `rbnb ring rename`")
    with rbnb.Admin(server) as admin:
        admin.rename(old, new)
    say(f"Renamed channel {old!r} to {new!r}.")
    _mention_writer(server, old)


@channel.command()
@click.argument("name", metavar="CHANNEL")
@options.yes
@options.server
def drop(name: str, yes: bool, server: options.Endpoint) -> None:
    """Remove a channel with all its samples, for good."""
    from rbnb.client.admin_requests import dropping

    if "/" not in name:
        raise click.UsageError(f"{name!r} is no channel: for a source, use `rbnb ring delete`")
    dropping(name)  # refuses a bad name before the question
    if not yes:
        with rbnb.Sink(server) as sink:
            if not (found := sink.channels(name)):
                known = sink.channels(find_source(sink, source_of(name)).name)
                raise not_found("channel", name, [info.name for info in known])
        samples = counted(found[0].samples, "sample")
        confirm(f"Drop channel {name!r}, and lose its {samples} for good?", f"channel {name!r}")
    with rbnb.Admin(server) as admin:
        admin.drop(name)
    say(f"Dropped channel {name!r}.")
    _mention_writer(server, name)


@channel.command()
@click.argument("patterns", nargs=-1, required=True, metavar="PATTERN...")
@options.start_and_end
@options.duration
@click.option("--reason", default="", metavar="TEXT", help="Why, for whoever lists the span.")
@options.server
def hide(patterns: tuple[str, ...], reason: str, server: options.Endpoint, **window: Any) -> None:
    """Leave the samples in a span of time out of every window. `unhide` undoes it."""
    from rbnb.client.admin_requests import hiding

    start, end = _bounds(server, patterns, **window)
    hiding(patterns, start, end, reason)  # refuses bad arguments before the count
    count, is_exact = _count_visible(server, patterns, start=start, end=end, duration=None)
    with rbnb.Admin(server) as admin:
        span = admin.hide(patterns, start, end, reason)
    say(f"Hid {'at least ' * (not is_exact)}{counted(count, 'sample')} of {_describe_span(span)}.")
    if is_exact and not count:
        say("If you expected some, check the times and their zone.")
    say(f"To undo it: rbnb channel unhide {span.id}")


@channel.command()
@click.argument("span_id", metavar="ID")
@options.server
def unhide(span_id: str, server: options.Endpoint) -> None:
    """Undo a hidden span. `hidden` lists the ids."""
    from rbnb.model.info import REPLACED

    with rbnb.Admin(server) as admin:
        span = admin.unhide(span_id)
    say(f"Undid the hiding of {_describe_span(span)}.")
    if span.reason == REPLACED:
        say("The values that replaced these samples stay, so both now show side by side.")


@channel.command()
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@options.as_json
@options.server
def hidden(patterns: tuple[str, ...], as_json: bool, server: options.Endpoint) -> None:
    """List the hidden spans: by source, and then oldest first."""
    from rbnb.model.info import fields_of

    with rbnb.Admin(server) as admin, rbnb.Sink(server) as sink:
        check_exact_names(sink, patterns)
        spans = admin.hidden(patterns or "**")
    if as_json:
        print_json([*map(fields_of, spans)], indent=2)
    elif spans:
        header = ["ID", "START", "END", "CREATED", "CHANNELS", "REASON"]
        print_table(header, [*map(_span_row, spans)])
    else:
        note("Nothing is hidden.")


def _attributes(text: str | None) -> dict[str, Any]:
    try:
        given = json.loads("{}" if text is None else text)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise click.UsageError("""--attributes takes a JSON object, such as '{"gain": 2.5}'""")
    return given


def _metadata_rows(info: rbnb.ChannelInfo) -> list[list[str]]:
    """Return a table row for each version of a channel's metadata."""
    versions: Sequence[rbnb.ChannelVersion | rbnb.ChannelInfo] = info.history or [info]
    return [
        [
            info.name,
            _time(getattr(each, "since", None)),
            *(text or "-" for text in (each.unit, each.description, each.mime)),
            json.dumps(each.attributes, ensure_ascii=False) if each.attributes else "-",
        ]
        for each in versions
    ]


def _mention_writer(server: options.Endpoint, name: str) -> None:
    """Say that a connected writer will bring back a channel that was renamed or dropped."""
    with rbnb.Sink(server) as sink:
        for writer in filter(None, (info.writer for info in sink.sources(source_of(name)))):
            say(
                f"The source's writer, at {writer}, will start {name!r} anew unless you change it"
                " there too."
            )


def _bounds(
    server: options.Endpoint, patterns: Sequence[str], start: Any, end: Any, duration: str | None
) -> tuple[np.datetime64 | None, np.datetime64 | None]:
    """Return the start and the end that a window's options mean, as in `rbnb export`."""
    from rbnb.model.times import FOREVER, MAX_TIME, MIN_TIME, as_datetime64
    from rbnb.model.window import Window

    if start is None and end is None:
        if duration is None:
            raise click.UsageError("give --start, --end or --duration")
        with rbnb.Sink(server) as sink:
            check_exact_names(sink, patterns)
            times = [info.oldest for info in sink.channels(patterns)]
        if (start := min((each for each in times if each is not None), default=None)) is None:
            raise click.ClickException("there is no oldest sample for --duration to count from")
    window = Window.parse(start=start, end=end, duration=duration)
    assert window.start is not None
    stop = window.end
    if stop is None:
        is_open = duration is None or window.duration == FOREVER
        stop = MAX_TIME if is_open else min(window.start + window.duration, MAX_TIME)
    return (
        as_datetime64(window.start) if window.start > MIN_TIME else None,
        as_datetime64(stop) if stop < MAX_TIME else None,
    )


def _count_visible(
    server: options.Endpoint, patterns: Sequence[str], **window: Any
) -> tuple[int, bool]:
    """Count the samples in a window, for a few seconds at most. Say also whether that was all.

    They are read, since an overview would leave NaN out of its counts.
    """
    options.complete_window(window)
    count = 0
    with (
        suppress(rbnb.Error),  # such as damage, which must not prevent the hiding
        warnings.catch_warnings(action="ignore", category=rbnb.DataWarning),
        rbnb.Sink(server) as sink,
    ):
        chunks = sink.request_chunks(patterns, **window, timeout=_COUNT_SECONDS)
        for chunk in chunks:
            count += sum(map(len, chunk.values()))
        return count, True
    return count, False


def _describe_span(span: rbnb.HiddenSpan) -> str:
    """Name a span's channels and its times."""
    names = span.channels
    text = a_few(names) if len(names) <= _CHANNELS_SHOWN else counted(len(names), "channel")
    text += "" if span.start is None else f" from {_time(span.start)}"
    return text + ("" if span.end is None else f" up to {_time(span.end)}")


def _span_row(span: rbnb.HiddenSpan) -> list[str]:
    more = len(span.channels) - _CHANNELS_SHOWN
    names = ", ".join(span.channels[:_CHANNELS_SHOWN]) + (f" and {more:,} more" * (more > 0))
    created = _time(span.created.astype("M8[s]"))
    return [span.id, _time(span.start), _time(span.end), created, names, span.reason or "-"]


def _time(time: np.datetime64 | None) -> str:
    from rbnb.model.times import format_time

    return "-" if time is None else format_time(time)
