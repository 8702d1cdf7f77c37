"""`rbnb bridge`: runs one program as a source, a sink or a filter.

Its other commands run or describe a Taskbus module, and play back a recorded run.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rbnb.cli import options, run
from rbnb.cli.output import note, print_json, print_table, printable
from rbnb.model.names import with_channels
from rbnb.model.time_arguments import moment
from rbnb.system.processes import Program

if TYPE_CHECKING:
    from rbnb.bridge.graph.spec import Module

_PROGRAM_SETTINGS = {"allow_interspersed_args": False}  # options after COMMAND are the program's
_DESCRIBED = ("type", "default", "tooltip")  # the fields that `describe` prints of each entry


_from = click.option(
    "--from",
    "channels",
    multiple=True,
    required=True,
    metavar="CHANNEL",
    help="A channel or a pattern to feed it. May be given again.",
)
_reading = options.together(
    click.option("--monitor", is_flag=True, help="Skip ahead when it falls behind."),
    click.option("--max-lag", metavar="DURATION", help="With --monitor.  [default: 250ms]"),
    click.option(
        "--start", type=moment, metavar="oldest|TIME", help="Feed the past from here, and end."
    ),
    click.option("--end", type=moment, metavar="TIME", help="Feed the past up to here."),
    click.option("--last", metavar="DURATION", help="Feed this much of the past, and end."),
    click.option("--follow", is_flag=True, help="After the past, go on live."),
    click.option(
        "--patience",
        metavar="DURATION",
        help="With an input that ends, how long the program may read nothing.  [default: 30s]",
    ),
)
_writing = options.together(
    click.option("--to", required=True, metavar="CHANNEL", help="Where its stdout goes."),
    click.option(
        "--dtype",
        default="",
        metavar="DTYPE",
        help="Of its output: a number type such as int16, 'text' for lines, or 'blob'.",
    ),
    click.option("--shape", metavar="SIZES", help="Of one sample, as 2 or 480,640."),
    click.option("--rate", metavar="HZ", help="Samples a second, as 48000 or 48000/1024."),
    click.option(
        "--frame-size",
        type=int,
        metavar="COUNT",
        help="Samples in a frame, or bytes in a blob.  [default: as they arrive]",
    ),
)
_bytes = options.together(
    click.option(
        "--byte-order",
        type=click.Choice(["little", "big"]),
        help="Of the numbers that it reads and writes.  [default: little]",
    ),
    click.option("--lines", is_flag=True, help="Its numbers are text, with a sample on each line."),
)
_timing = options.together(
    click.option(
        "--timing",
        type=click.Choice(["auto", "order", "latest", "count", "clock"]),
        help="How an output gets its time. order: the nth output has that of the nth input. latest:"
        " that of the last input read. count: that of the sample whose number starts the line."
        " clock: its arrival.  [default: auto]",
    ),
    click.option("--every", metavar="COUNT", help="It gives one output for so many inputs."),
)
_lifecycle = options.together(
    click.option("--stderr", metavar="CHANNEL", help="Where its stderr goes.  [default: to ours]"),
    click.option("--nice", type=int, metavar="LEVEL", help="From -20 to 19, the lowest priority."),
    click.option(
        "--restart", type=click.Choice(["never", "on-failure", "always"]), help="[default: never]"
    ),
    click.option("--max-restarts", type=float, metavar="COUNT", help="In a row.  [default: 10]"),
    run.grace,
    run.record,
)
_command = click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")


def _runs_module(make: Callable[..., Module]) -> Callable[..., None]:
    """Turn a function that builds a `Module` into a command that runs that module.

    `make` gets the options that were given, with the window and the ring's sizes already parsed.
    """

    @options.server
    @functools.wraps(make)
    def command(server: Any, **given: Any) -> None:
        run.prepare()
        from rbnb.bridge.graph.payload_types import parse_rate
        from rbnb.bridge.graph.spec import ServerSpec, parse_window

        given["ring"] = {key: given.pop(key, None) for key in options.RING_SIZES}
        if "follow" in given:
            given["window"] = parse_window(given)
            del given["start"], given["end"], given["last"]
        if given.get("every"):
            given["every"] = parse_rate(given["every"], "every")
        module = make(**{key: value for key, value in given.items() if value is not None})
        sys.exit(run.run_modules([module], ServerSpec(server)))

    return command


@click.group()
def bridge() -> None:
    """Make a program that reads stdin or writes stdout a source, a sink or a filter."""


@bridge.command(context_settings=_PROGRAM_SETTINGS)
@_writing
@click.option(
    "--start",
    type=moment,
    metavar="TIME",
    help="With --rate, the time of the first sample.  [default: by the clock]",
)
@_bytes
@_lifecycle
@run.writing
@options.ring_sizes
@_command
@_runs_module
def source(start: Any = None, **given: Any) -> Module:
    """Store what COMMAND writes, or else what comes on stdin. By default, as blobs."""
    from rbnb.model.times import to_time

    anchor = None if start is None else to_time(start)
    if not (given["dtype"] or given.keys() & {"shape", "rate"}):
        given["dtype"] = "text" if given["lines"] else "blob"
    return _plain_module("stdin", anchor=anchor, shares_stdin=True, **given)


@bridge.command(context_settings=_PROGRAM_SETTINGS)
@_from
@_reading
@_bytes
@_lifecycle
@_command
@_runs_module
def sink(**given: Any) -> Module:
    """Feed channels to COMMAND, or else to stdout: numbers and blobs raw, and text as lines."""
    return _plain_module("stdout", **given)


@bridge.command("filter", context_settings=_PROGRAM_SETTINGS)
@_from
@_writing
@_reading
@_bytes
@_timing
@_lifecycle
@run.writing
@options.ring_sizes
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@_runs_module
def filter_(**given: Any) -> Module:
    """Feed channels to COMMAND, and store its output with the times of its input.

    The output has the input's type and rate, unless others are given.
    """
    return _plain_module("", **given)


@bridge.command()
@click.argument("executable", metavar="EXE")
@click.option("--function", metavar="NAME", help="Which of its functions, if it has several.")
@click.option("--set", "values", multiple=True, metavar="KEY=VALUE", help="A parameter.")
@click.option("--in", "inputs", multiple=True, metavar="PIN=CHANNEL", help="What an input reads.")
@click.option(
    "--out",
    "outputs",
    multiple=True,
    metavar="PIN=CHANNEL[:TYPE]",
    help="Where an output goes, as blobs or as a type like float64[512] or int16[2]@48000.",
)
@click.option("--instance", type=int, default=1, metavar="NUMBER", help="[default: 1]")
@click.option("--unchecked", is_flag=True, help="Allow names that its descriptor lacks.")
@click.option("--commands-from", metavar="CHANNEL", help="Text to send it as commands.")
@click.option("--commands-to", metavar="CHANNEL", help="Where its own commands go.")
@_reading
@_timing
@click.option("--timed-by", metavar="PIN", help="The input that times it.  [default: the busiest]")
@_lifecycle
@run.writing
@options.ring_sizes
@_runs_module
def module(
    executable: str,
    values: tuple[str, ...],
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    monitor: bool,
    function: str | None = None,
    **given: Any,
) -> Module:
    """Run a Taskbus module. A frame is a packet."""
    from rbnb.bridge.graph.payload_types import BLOBS, parse_type
    from rbnb.bridge.graph.spec import Input, Output
    from rbnb.bridge.graph.taskbus_module import build_taskbus_module

    def output(pin: str, text: str) -> Output:
        channel, colon, kind = text.rpartition(":")
        return Output(channel, parse_type(kind), pin) if colon else Output(text, BLOBS, pin)

    return build_taskbus_module(
        executable,
        function=function,
        values=dict(options.pairs("--set", values)),
        inputs=[Input((channel,), monitor, pin) for pin, channel in options.pairs("--in", inputs)],
        outputs=[output(*pair) for pair in options.pairs("--out", outputs)],
        **given,
    )


@bridge.command()
@click.argument("executable", metavar="EXE")
@options.as_json
def describe(executable: str, as_json: bool) -> None:
    """List a Taskbus module's functions, parameters and pins. EXE may be its descriptor too."""
    run.prepare()
    from rbnb.bridge.graph.taskbus_module import find_program, functions_of, no_descriptor_message
    from rbnb.bridge.taskbus.descriptors import to_text

    functions = functions_of(*find_program(executable))
    if functions is None:
        raise click.ClickException(no_descriptor_message(executable))
    sections = {
        name: {"parameters": each.parameters, "inputs": each.inputs, "outputs": each.outputs}
        for name, each in functions.items()
    }
    if as_json:
        print_json({name: {"name": functions[name].title, **sections[name]} for name in functions})
        return
    for number, (name, function) in enumerate(functions.items()):
        title = f" ({function.title})" if function.title not in ("", name) else ""
        click.echo("\n" * bool(number) + printable(f"Function {name}{title}"))
        rows = [
            [kind[:-1], key, *(to_text(entry.get(field)) for field in _DESCRIBED)]
            for kind, entries in sections[name].items()
            for key, entry in entries.items()
        ]
        print_table(["KIND", "NAME", "TYPE", "DEFAULT", "ABOUT"], rows)


@bridge.command()
@click.argument("folder", type=options.PATH, metavar="DIR")
@click.option("--program", metavar="EXE", help="Run this instead, with the recorded arguments.")
@click.option(
    "--patience",
    default="30s",
    metavar="DURATION",
    help="How long it may neither read nor write.  [default: 30s]",
)
def playback(folder: Path, program: str | None, patience: str) -> None:
    """Run a recorded program alone on its input, and compare its output. It needs no server."""
    run.prepare()
    from rbnb.bridge.playback import play_back
    from rbnb.model.times import to_timeout

    text, status = play_back(folder, program, to_timeout(patience, "patience"), note)
    click.echo(text)
    sys.exit(status)


def _plain_module(
    own_name: str,
    command: tuple[str, ...],
    channels: tuple[str, ...] = (),
    monitor: bool = False,
    to: str | None = None,
    dtype: str = "",
    shape: str | None = None,
    rate: str | None = None,
    **settings: Any,
) -> Module:
    """Build the module of a program that is not a Taskbus module.

    With no `command`, the module uses this process's own stdin or stdout, and is named `own_name`.
    """
    from rbnb.bridge.graph.payload_types import parse_rate, parse_shape, parse_type
    from rbnb.bridge.graph.spec import Input, Module, Output

    payload = parse_type(dtype)
    if shape is not None:
        payload = replace(payload, shape=parse_shape(shape))
    if rate is not None:
        payload = replace(payload, rate=parse_rate(rate))
    plain = Module(
        name=Path(command[0]).name if command else own_name,
        program=Program(command) if command else None,
        inputs=(Input(tuple(map(with_channels, channels)), monitor),) if channels else (),
        outputs=() if to is None else (Output(to, payload),),
        **settings,
    )
    if any(plain.feeds(channel) for pin in plain.inputs for channel in pin.channels):
        raise click.UsageError("it would read its own output, since --from includes that")
    return plain
