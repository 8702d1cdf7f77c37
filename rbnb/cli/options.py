"""Options and argument types that several commands share."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rbnb.model.time_arguments import moment, to_zone

if TYPE_CHECKING:  # importing it loads gRPC, so commands name it as `options.Endpoint`
    from rbnb.wire.endpoint import Endpoint as Endpoint

DEFAULT_DATA = Path("rbnb-data")
PATH = click.Path(path_type=Path)
RING_SIZES = ("cache", "archive", "max_bytes", "max_age")  # the arguments that `ring_sizes` adds


def together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Combine options into one decorator, which lists them in this order."""
    return lambda command: functools.reduce(
        lambda done, each: each(done), decorators[::-1], command
    )


def frames(text: str) -> int | str:
    """Parse a number of frames. Other text, such as "all", is left for `LimitsRequest` to check."""
    try:
        return int(text)
    except ValueError:
        return text


def rate(text: str) -> Fraction:
    from rbnb.model.timing import to_rate

    try:
        return to_rate(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{text!r} is not a rate such as 100, 0.5 or 1/60") from None


data = click.option(
    "--data", type=PATH, help=f"The folder of the archive.  [default: {DEFAULT_DATA}]"
)
config = click.option("--config", type=PATH, metavar="FILE", help="The server's TOML file.")
clock = click.option(
    "--clock",
    type=click.Choice(["auto", "local", "server"]),
    default="auto",
    help="Whose clock stamps samples. auto is this machine's, unless the server's differs by a"
    " minute or more.  [default: auto]",
)
allow_future = click.option("--allow-future", is_flag=True, help="Accept times over an hour ahead.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
device = click.option(
    "--device",
    metavar="NUMBER|NAME",
    help="One that `rbnb devices` lists. Part of its name will do.  [default: the system's]",
)
# The next two give a command the arguments of the same names that `Source` takes.
ring_sizes = together(
    click.option("--cache", type=frames, metavar="FRAMES", help="Frames to keep in memory."),
    click.option(
        "--archive",
        type=frames,
        metavar="FRAMES",
        help="Frames to keep on disk: a number, 0 for a ring in memory only, or 'all'.",
    ),
    click.option("--max-bytes", metavar="SIZE", help="Bytes of samples, as 20GB, or 'inf'."),
    click.option("--max-age", metavar="DURATION", help="Age of frames, as 24h, or 'inf'."),
)
spool = together(
    click.option(
        "--spool",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Keep on disk what the server has yet to acknowledge, also for the next run.",
    ),
    click.option(
        "--spool-bytes", default="1GiB", metavar="SIZE", help="At most this much.  [default: 1GiB]"
    ),
)
# Where the readings of a device get their times.
reading_times = together(
    click.option(
        "--time",
        "time_field",
        metavar="NAME|none",
        help="The field that has the time.  [default: one named like time or timestamp]",
    ),
    click.option("--timezone", "zone", type=to_zone, metavar="ZONE", help="For dates with none."),
    clock,
)
start_and_end = together(
    click.option("--start", type=moment, metavar="TIME", help="The window's start."),
    click.option("--end", type=moment, metavar="TIME", help="The window's end, which is excluded."),
)
duration = click.option("--duration", metavar="DURATION", help="Its length, as 2.5, 500ms or 2h.")
# Each command adds its own `--last`, since its meaning differs between commands.
window = together(
    start_and_end,
    duration,
    click.option("--hidden", is_flag=True, help="Include the samples that are hidden."),
)


def server(command: Callable[..., None]) -> Callable[..., None]:
    """Add --server, --token and --tls, and pass them to the command as one `Endpoint`, `server`."""

    @click.option(
        "--server",
        metavar="HOST:PORT",
        help="The server.  [default: $RBNB_SERVER or 127.0.0.1:3333]",
    )
    @click.option("--token", metavar="TOKEN", help="Prefer $RBNB_TOKEN, which `ps` does not show.")
    @click.option(
        "--tls",
        metavar="FILE|on|off",
        help="Encrypt, trusting this PEM file or the public authorities.  [default: $RBNB_TLS]",
    )
    @functools.wraps(command)
    def connected(server: str | None, token: str | None, tls: str | None, **others: Any) -> None:
        from rbnb.wire.endpoint import resolve

        command(server=resolve(server, token, tls), **others)

    return connected


def complete_window(window: dict[str, Any]) -> bool:
    """Fill in a window's options in place, and return whether the user gave any bounds.

    With no bounds, the window is all that the ring holds. With only `start` it has no end, and
    with only `duration` it starts at the oldest sample.
    """
    given = {name for name, value in window.items() if value is not None} - {"hidden"}
    if given <= {"start"}:
        window["duration"] = math.inf
    if given <= {"duration"}:
        window["reference"] = "oldest"
    return bool(given)


def default_data(config: Path | None) -> Path:
    """Return the default data folder: beside the config file if there is one, or else here."""
    return (config.parent if config else Path()) / DEFAULT_DATA


def pairs(option: str, texts: tuple[str, ...]) -> list[tuple[str, str]]:
    """Split each NAME=VALUE. `option` names their option in an error."""
    parts = [text.partition("=") for text in texts]
    for key, equals, _ in parts:
        if not (key and equals):
            raise click.UsageError(f"{option} takes NAME=VALUE, not {key + equals!r}")
    return [(key, value) for key, _, value in parts]
