"""`rbnb record`, `rbnb devices` and `rbnb play`."""

from __future__ import annotations

import logging
import math
import os
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

import rbnb
from rbnb.cli import options, source_options
from rbnb.cli.look import check_exact_names
from rbnb.cli.output import note, print_json, print_table, printable
from rbnb.model.plurals import counted
from rbnb.model.time_arguments import moment

if TYPE_CHECKING:
    from rbnb.devices.sound.recorder import SoundRecorder
    from rbnb.wire.endpoint import Endpoint

_MAX_RATE = 10**7

_device = click.option(
    "--device",
    metavar="NUMBER|NAME",
    help="One that `rbnb devices` lists. Part of its name will do.  [default: the system's]",
)


@click.command()
@options.as_json
def devices(as_json: bool) -> None:
    """List this machine's sound devices."""
    from rbnb.devices.sound.cards import list_cards

    cards = list_cards()
    if as_json:
        print_json([asdict(card) for card in cards], indent=2)
    elif not cards:
        note("There is no sound device: none is plugged in, or all are in use.")
    else:
        rows = [
            [
                *map(str, (card.number, card.name, card.system, card.inputs, card.outputs)),
                f"{card.rate:.10g} Hz",
                ", ".join(["input"] * card.default_input + ["output"] * card.default_output),
            ]
            for card in cards
        ]
        print_table(["NUMBER", "NAME", "SYSTEM", "INPUTS", "OUTPUTS", "RATE", "DEFAULT"], rows)


@click.command()
@click.option("--to", required=True, metavar="CHANNEL", help="Where to store it, as lab/mic.")
@_device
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
    server: Endpoint,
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
    _hush_drivers()
    cards = list_cards()
    card = choose(cards, device, "input")
    form = CaptureFormat(rate or card.rate, channels, dtype)
    wanted = None if math.isinf(seconds) else round(seconds * form.rate)
    if wanted == 0:
        raise click.UsageError(f"--duration {duration} is less than one sample")
    with ExitStack() as stack:
        with rbnb.Sink(server) as sink:
            if asks := source_options.can_ask(server, spool):
                check_channel(sink, channel, form, _say)
            capture = stack.enter_context(Capture(card, cards, form, _say))
            settings |= {"on_full": "raise", "spool": spool, "wait": spool is None}
            source = stack.enter_context(rbnb.Source(ring, server, **settings))
            if asks and (kept := seconds_kept(sink, ring, form)) < seconds:
                _say(
                    f"ring {ring!r} keeps only the newest {_rough(kept)} of this sound;"
                    " --archive, --max-bytes and --max-age set its limits"
                )
        recorder, stopped = (
            SoundRecorder(capture, source, name, _say, wanted),
            source_options.stop_signals(),
        )
        note(f"Recording {card.name!r} to {channel}: {form}. Ctrl-C stops.")
        recorder.run(stopped)
        if spool is None:  # with a spool, the next run sends what is left
            recorder.await_server(stopped)
    for line in _summary(recorder, channel, form.rate):
        click.echo(printable(line))


@click.command()
@click.argument("channel")
@_device
@click.option("--start", type=moment, metavar="TIME", help="The window's first moment.")
@click.option("--end", type=moment, metavar="TIME", help="The moment after its last.")
@click.option("--duration", metavar="DURATION", help="Its length, as 2.5, 500ms or 2h.")
@click.option("--last", metavar="DURATION", help="This long, back from the newest sample.")
@click.option("--gain", type=float, default=1, metavar="FACTOR", help="Multiply samples by this.")
@options.server
def play(channel: str, device: str | None, gain: float, server: Endpoint, **window: Any) -> None:
    """Play a window of a channel on a sound output. With no window, play it live."""
    from rbnb.devices.sound.cards import choose, list_cards
    from rbnb.devices.sound.player import MAX_LAG_SECONDS, Player, check_playable

    if not math.isfinite(gain):
        raise click.UsageError(f"--gain {gain} is not a factor")
    given = {name for name, value in window.items() if value is not None}
    if given == {"start"}:
        window["duration"] = math.inf
    if given == {"duration"}:
        window["reference"] = "oldest"
    _hush_drivers()
    with rbnb.Sink(server) as sink:
        info = _one_channel(sink, channel)
        check_playable(info)
        card = choose(list_cards(), device, "output")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        with Player(card, gain, _say) as player, suppress(KeyboardInterrupt):
            if given:
                player.play_window(
                    each[info.name] for each in sink.request_chunks(info.name, **window)
                )
                if not player.seconds:
                    raise click.ClickException(f"the window has no samples of {info.name!r}")
            else:
                frames = sink.monitor(info.name, max_lag=MAX_LAG_SECONDS)
                note(f"Playing {info.name} on {card.name!r} as it arrives. Ctrl-C stops.")
                player.play_live(frames, info.newest)
    gaps = f", with {counted(player.gaps, 'gap')}" * bool(player.gaps)
    skips = f", and skipped {counted(player.skipped, 'frame')}" * bool(player.skipped)
    click.echo(printable(f"Played {player.seconds:,.2f} s of {info.name}{gaps}{skips}."))


def _one_channel(sink: rbnb.Sink, pattern: str) -> rbnb.ChannelInfo:
    check_exact_names(sink, (pattern,))
    found = sink.channels(options.patterns([pattern]))
    if len(found) != 1:
        names = ", ".join(repr(info.name) for info in found[:5]) + ", …" * (len(found) > 5)
        matches = f"{counted(len(found), 'channel')}{': ' * bool(found)}{names}"
        raise click.ClickException(f"play takes one channel, and {pattern!r} matches {matches}")
    return found[0]


def _summary(recorder: SoundRecorder, channel: str, rate: float) -> list[str]:
    if not recorder.samples:
        return [f"Recorded nothing to {channel}."]
    what = f"{counted(recorder.samples, 'sample')} ({recorder.samples / rate:,.2f} s)"
    lines = [f"Recorded {what} to {channel}, from {recorder.began}.", str(recorder.meter)]
    if gaps := recorder.gaps:
        causes = ", ".join(f"{count:,} since {cause}" for cause, count in gaps.items())
        lost = f"{counted(gaps.total(), 'gap')} of {recorder.lost_seconds:,.2f} s in all"
        lines.append(f"It has {lost}: {causes}.")
    if recorder.cut_short:
        lines.append(f"Its end is missing, since {recorder.cut_short}.")
    return lines


def _rough(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds:,.1f} s"


def _say(text: str) -> None:
    with suppress(OSError):  # a terminal that has gone must not end a recording
        note(f"rbnb: {text}")


def _hush_drivers() -> None:
    """Python gets a stderr of its own.

    ALSA and PortAudio write pages to the old one at each try of a missing device, and
    sounddevice shuts that off while it looks for devices, which would swallow our notes.
    """
    old = sys.stderr
    if old is not sys.__stderr__ or old is None or os.environ.get("RBNB_DEBUG"):
        return
    sys.stderr = os.fdopen(os.dup(2), "w", 1, old.encoding, "backslashreplace")
    for handler in logging.root.handlers:
        if isinstance(handler, logging.StreamHandler) and handler.stream is old:
            handler.setStream(sys.stderr)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
