"""`rbnb replay`: plays stored data at its original speed, to stdout or into another source."""

from __future__ import annotations

import math
import signal
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.lookups import channels_of, frames_of
from rbnb.cli.output import note, say, warn
from rbnb.cli.tail import print_frame
from rbnb.model.plurals import counted

if TYPE_CHECKING:
    from rbnb.client.replay.resumable_request import ResumableRequest
    from rbnb.model.window import Span

# A batch that is larger than this is written as one frame for each channel.
_FRAME_BYTES = 2 << 20
_START_SECONDS = 30  # the timeout for starting the replay


@click.command()
@click.argument("patterns", nargs=-1, required=True, metavar="PATTERN...")
@options.window
@click.option("--last", metavar="DURATION", help="This long, back from each channel's newest.")
@click.option("--aligned", is_flag=True, help="Count --last from the newest of all channels.")
@click.option("--speed", type=float, default=1.0, help="2 is twice as fast, and inf is unpaced.")
@click.option("--loop", is_flag=True, help="Repeat it until interrupted, with times that go on.")
@click.option("--to", "target", metavar="SOURCE", help="Write into this source, as if live.")
@click.option("--keep-times", is_flag=True, help="With --to, keep the original times and rates.")
@click.option("--json", "as_json", is_flag=True, help="Print each frame whole, as a line of JSON.")
@options.ring_sizes
@options.server
def replay(
    patterns: tuple[str, ...],
    start: Any,
    end: Any,
    duration: str | None,
    hidden: bool,
    last: str | None,
    aligned: bool,
    speed: float,
    loop: bool,
    target: str | None,
    keep_times: bool,
    as_json: bool,
    server: options.Endpoint,
    **ring: Any,
) -> None:
    """Play the past at its own pace. With no window, all that the rings hold."""
    from rbnb.client.replay.replay import ChunkSource, ReplayFetcher, to_speed
    from rbnb.client.replay.resumable_request import ResumableRequest, replay_window
    from rbnb.client.replay.retimer import Retimer
    from rbnb.client.replay.whole_instants import WholeInstants
    from rbnb.client.sink import warn_of_expiry
    from rbnb.model.names import writable_source_name
    from rbnb.model.patterns import Selection
    from rbnb.model.timing import to_rate

    selection, speed = Selection(patterns), to_speed(speed)
    if aligned and last is None:
        raise click.UsageError("--aligned goes with --last")
    if target is not None:
        target = writable_source_name(target)
        _check_target(target, selection.reaches, speed, loop, keep_times, as_json)
    elif keep_times or any(size is not None for size in ring.values()):
        raise click.UsageError("--keep-times and the ring's sizes go with --to")
    window = replay_window(start, end, duration, last, "aligned" if aligned else None, hidden)
    with ExitStack() as stack:
        sink = stack.enter_context(rbnb.Sink(server))
        request = ResumableRequest(server, selection, window)
        stack.callback(request.connection.close)
        request.fix_bounds()
        if not (request.spans or sink.channels(patterns)):
            raise click.ClickException(f"no channel matches {' or '.join(map(repr, patterns))}")
        # Maps the first sample's old time to its new one; `int` keeps it.
        place: Callable[[int], int] = int
        source, scale, first_frame = None, Fraction(1), 0
        if target is not None and request.spans:
            # Original times may be in the future, since a ring has accepted them before. A loop's
            # times keep rising, so they are still checked.
            ring["allow_future"] = keep_times and not loop
            names = _names_within(target, request.spans)
            if keep_times:
                spans = {f"{target}/{names[name]}": span for name, span in request.spans.items()}
                ring |= {"late": "merge", "backfill": _is_backfill(target, spans, server)}
            source = stack.enter_context(rbnb.Source(target, server, **ring))
            first_frame = frames_of(source.name, server).stop
            if not keep_times:
                place = _new_start_time(sink, request, source, names.values(), speed)
                if speed < math.inf:  # scale the times, and then play them in real time
                    scale, speed = to_rate(speed), 1
        chunks: ChunkSource = Retimer(request, place, scale, loop=loop)
        fetcher = ReplayFetcher(WholeInstants(chunks) if keep_times else chunks, speed)
        fetcher.start(_START_SECONDS)
        stream = stack.enter_context(rbnb.Stream(fetcher))
        if window.start is not None or last is not None:
            warn_of_expiry(sorted(request.truncated))
        signals, samples = _end_on_signals(stream), 0
        for frame in stream.batches() if source else stream:
            if source:
                _write(source, {names[name]: series for name, series in frame.items()})
            else:
                print_frame(frame, as_json, merged=True)
            samples += sum(map(len, frame.values()))
    if source and samples:
        repeats = f"; repeats passed over: {source.repeats:,}" * bool(source.repeats)
        say(f"Replayed {counted(samples, 'sample')} into {source.name}{repeats}.")
        if not loop and frames_of(source.name, server).start > first_frame:
            warn(
                f"{source.name} has dropped the start of the replay;"
                " --archive all --max-bytes inf keeps more"
            )
    elif not (samples or signals):
        note("The window has no samples.")
    if signals and not loop:  # a signal is the normal way to end a loop
        raise SystemExit(128 + signals[0])


def _check_target(
    target: str,
    is_read: Callable[[str], bool],
    speed: float,
    loop: bool,
    keep_times: bool,
    as_json: bool,
) -> None:
    """Refuse a --to that the replay itself reads, or options that do not go with --to."""
    from rbnb.client.replay.retimer import SPEEDS

    if is_read(target):
        raise click.ClickException(
            f"--to {target} would feed the replay with itself, since a pattern matches that source:"
            " name another, or spell out the sources to replay"
        )
    if as_json:
        raise click.UsageError("--json is for printing, and --to prints no frames")
    if speed == math.inf:
        if loop:
            raise click.UsageError("--loop with --speed inf would flood the ring of --to")
    elif not (keep_times or SPEEDS[0] <= speed <= SPEEDS[1]):
        raise click.UsageError("to move times, --speed must be from 0.000001 to 1000000, or inf")


def _names_within(target: str, channels: Collection[str]) -> dict[str, str]:
    """Map each channel to its name in the target: without its source, unless two would clash."""
    names = {name: name.partition("/")[2] for name in channels}
    if len(set(names.values())) == len(names):
        return names
    example = f"{target}/{next(iter(channels))}"
    note(f"Sources share a channel's name, so all keep their source's, as in {example}.")
    return {name: name for name in channels}


def _is_backfill(target: str, spans: Mapping[str, Span], server: options.Endpoint) -> bool:
    """Return whether a replay ends before the target's newest sample, or one channel's before its.

    As the ring's writer, it would then pass a unit of the past on to the next writer.
    """
    from rbnb.model.times import to_time

    end = max(span.high for span in spans.values())
    for info in channels_of(target, server) or ():
        high = spans[info.name].high if info.name in spans else end
        if info.newest is not None and high < to_time(info.newest):
            note(f"{target} has later samples, so this is a backfill, which monitors pass over.")
            return True
    return False


def _new_start_time(
    sink: rbnb.Sink,
    request: ResumableRequest,
    source: rbnb.Source,
    names: Collection[str],
    speed: float,
) -> Callable[[int], int]:
    """Return a function that gives the new time of the replay's first sample, from its old time.

    The first sample lands now or, at infinite speed, the last one does. No sample lands before
    those that the target already has.
    """
    from rbnb.model.times import MIN_TIME, format_time, to_time

    target = source.name
    wanted = {f"{target}/{name}" for name in names}
    ends = [info.newest for info in sink.channels(target) if info.name in wanted]
    taken = max((to_time(end) for end in ends if end is not None), default=MIN_TIME)
    if taken > to_time(source.now()):
        note(f"{target} has samples up to {format_time(taken)}, so the replay's go on from there.")
    end = max(span.high for span in request.spans.values())
    return lambda first: max(to_time(source.now()) - (end - first) * (speed == math.inf), taken + 1)


def _end_on_signals(stream: rbnb.Stream) -> list[int]:
    """Make the first signal end the replay between two frames, and a second one interrupt it.

    Returns the list to which the first signal's number is added.
    """
    received: list[int] = []

    def end(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)
        stream.close()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, end)
    return received


def _write(source: rbnb.Source, batch: dict[str, rbnb.Series]) -> None:
    """Flush the series as one frame or, if they are too large, as one frame each.

    A channel whose metadata changes goes on in a further frame, which brings the change.
    """
    from rbnb.client.request_answer import size_of
    from rbnb.model.series import by_version

    frames: dict[int, dict[str, rbnb.Series]] = {}
    for name, series in batch.items():
        for number, part in enumerate(by_version(series)):
            frames.setdefault(number, {})[name] = part
    for frame in frames.values():
        if size_of(frame.values()) <= _FRAME_BYTES:
            source.flush(frame)
        else:
            for name, series in frame.items():
                source.flush({name: series})
