"""`rbnb play`: plays a channel on a sound output."""

from __future__ import annotations

import math
import signal
from contextlib import closing, suppress
from typing import Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.lookups import check_exact_names, find_source
from rbnb.cli.output import note, say, silence_sound_drivers, try_note
from rbnb.model.names import source_of
from rbnb.model.plurals import counted


@click.command()
@click.argument("channel")
@options.device
@options.window
@click.option("--last", metavar="DURATION", help="This long, back from the newest sample.")
@click.option("--gain", type=float, default=1, metavar="FACTOR", help="Multiply samples by this.")
@options.server
def play(
    channel: str, device: str | None, gain: float, server: options.Endpoint, **window: Any
) -> None:
    """Play a window of a channel on a sound output. With no window, play it live."""
    from rbnb.devices.sound.cards import choose, list_cards
    from rbnb.devices.sound.player import MAX_LAG_SECONDS, Player, check_playable

    if not math.isfinite(gain):
        raise click.UsageError(f"--gain {gain} is not a factor")
    has_window = options.complete_window(window)
    if window["hidden"] and not has_window:
        raise click.UsageError("--hidden goes with a window, such as --last 1min")
    silence_sound_drivers()
    with rbnb.Sink(server) as sink:
        info = _one_channel(sink, channel)
        check_playable(info)
        card = choose(list_cards(), device, "output")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        with closing(Player(card, gain, try_note)) as player, suppress(KeyboardInterrupt):
            if has_window:
                chunks = sink.request_chunks(info.name, **window)
                player.play_window(each[info.name] for each in chunks)
                if not player.seconds:
                    raise click.ClickException(f"the window has no samples of {info.name!r}")
            else:
                old_frames = find_source(sink, source_of(info.name)).frames
                frames = sink.monitor(info.name, max_lag=MAX_LAG_SECONDS)
                note(f"Playing {info.name} on {card.name!r} as it arrives. Ctrl-C stops.")
                player.play_live(frames, old_frames)
    gaps = f", with {counted(player.gaps, 'gap')}" * bool(player.gaps)
    skips = f", and skipped {counted(player.skipped, 'frame')}" * bool(player.skipped)
    say(f"Played {player.seconds:,.2f} s of {info.name}{gaps}{skips}.")


def _one_channel(sink: rbnb.Sink, pattern: str) -> rbnb.ChannelInfo:
    """Return the only channel that matches the pattern, or fail if there is not exactly one."""
    check_exact_names(sink, (pattern,))
    found = sink.channels(pattern)
    if len(found) != 1:
        names = ", ".join(repr(info.name) for info in found[:5]) + ", …" * (len(found) > 5)
        matches = f"{counted(len(found), 'channel')}{': ' * bool(found)}{names}"
        raise click.ClickException(f"play takes one channel, and {pattern!r} matches {matches}")
    return found[0]
