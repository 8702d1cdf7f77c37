"""`rbnb record`: records a sound input into a channel."""

from __future__ import annotations

import math
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

import rbnb
from rbnb.cli import lookups, options
from rbnb.cli.output import note, say, silence_sound_drivers, try_note
from rbnb.cli.signals import stop_signals
from rbnb.model.plurals import counted

if TYPE_CHECKING:
    from rbnb.devices.sound.recorder import SoundRecorder

_MAX_RATE = 10**7


@click.command()
@click.option("--to", required=True, metavar="CHANNEL", help="Where to store it, as lab/mic.")
@options.device
@click.option("--rate", type=float, metavar="HZ", help="Samples a second.  [default: the device's]")
@click.option(
    "--channels",
    type=click.IntRange(1),
    default=1,
    metavar="COUNT",
    help="How many of its inputs, as 2 for stereo.  [default: 1]",
)
@click.option(
    "--dtype",
    type=click.Choice(["int16", "int24", "int32", "float32"]),
    default="int16",
    help="The type of a sample.  [default: int16]",
)
@click.option("--duration", metavar="DURATION", help="Stop with this much sound, as 2.5 or 2h.")
@click.option(
    "--track-clock/--no-track-clock",
    default=True,
    help="Keep times near the clock, though the card drifts.  [default: on]",
)
@options.clock
@click.option(
    "--queue-bytes",
    default="256MiB",
    metavar="SIZE",
    help="Memory for sound while the server is away.  [default: 256MiB]",
)
@options.spool
@options.ring_sizes
@options.server
def record(
    to: str,
    device: str | None,
    rate: float | None,
    channels: int,
    dtype: Literal["int16", "int24", "int32", "float32"],
    duration: str | None,
    spool: Path | None,
    server: options.Endpoint,
    **settings: Any,
) -> None:
    """Record a sound input into a channel, until Ctrl-C or SIGTERM."""
    from rbnb.devices.sound.capture import Capture, CaptureFormat
    from rbnb.devices.sound.cards import choose, list_cards
    from rbnb.devices.sound.recorder import SoundRecorder, check_channel, seconds_kept
    from rbnb.model.names import writable_channel
    from rbnb.model.times import to_timeout

    channel = writable_channel(to)
    ring, _, name = channel.partition("/")
    if rate is not None and not 1 <= rate <= _MAX_RATE:
        raise click.UsageError(f"--rate {rate:g} is not between 1 and {_MAX_RATE:,}")
    seconds = to_timeout(duration, "--duration")
    silence_sound_drivers()
    cards = list_cards()
    card = choose(cards, device, "input")
    form = CaptureFormat(rate or card.rate, channels, dtype)
    wanted = None if math.isinf(seconds) else round(seconds * form.rate)
    if wanted == 0:
        raise click.UsageError(f"--duration {duration} is less than one sample")
    with ExitStack() as stack:
        with rbnb.Sink(server) as sink:
            if can_ask := lookups.can_ask(server, spool):
                check_channel(sink, channel, form, try_note)
            capture = stack.enter_context(closing(Capture(card, cards, form, try_note)))
            settings |= {"on_full": "raise", "spool": spool, "wait": spool is None}
            source = stack.enter_context(rbnb.Source(ring, server, **settings))
            if can_ask and (kept := seconds_kept(sink, ring, form)) < seconds:
                try_note(
                    f"ring {ring!r} keeps only the newest {_rough_duration(kept)} of this sound;"
                    " --archive, --max-bytes and --max-age set its limits"
                )
        recorder = SoundRecorder(capture, source, name, try_note, wanted)
        stopped = stop_signals()
        note(f"Recording {card.name!r} to {channel}: {form}. Ctrl-C stops.")
        recorder.run(stopped)
        if spool is None:  # with a spool, the next `rbnb record` sends what is left
            recorder.await_server(stopped)
    say(*_summary(recorder, channel, form.rate))


def _summary(recorder: SoundRecorder, channel: str, rate: float) -> list[str]:
    """Return the closing report: how much was recorded, its levels, and any gaps."""
    if not recorder.samples:
        return [f"Recorded nothing to {channel}."]
    what = f"{counted(recorder.samples, 'sample')} ({recorder.samples / rate:,.2f} s)"
    lines = [f"Recorded {what} to {channel}, from {recorder.began}.", str(recorder.meter)]
    if gaps := recorder.gaps:
        causes = ", ".join(f"{count:,} since {cause}" for cause, count in gaps.items())
        lost = f"{counted(gaps.total(), 'gap')} of {recorder.lost_seconds:,.2f} s in all"
        lines.append(f"It has {lost}: {causes}.")
    if recorder.gap_cause:
        lines.append(f"Its end is missing, since {recorder.gap_cause}.")
    return lines


def _rough_duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds:,.1f} s"
