"""`rbnb plugin run` and `rbnb plugin command`, which serve a Python handler or a program."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.output import note, say, warn
from rbnb.cli.signals import stop_signals, wait_until
from rbnb.model.plurals import counted
from rbnb.model.time_arguments import moment

_concurrency = click.option(
    "--concurrency",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="How many jobs a worker takes at once.",
)
# The options that go only with serving on demand, and those that go only with --from and --to.
_SERVING = ("name", "calls", "workers", "concurrency", "patience")
_CONTINUOUS = ("start", *options.RING_SIZES)


@click.group()
def plugin() -> None:
    """Compute channels on demand, or answer calls."""


@plugin.command()
@click.argument("handlers", nargs=-1, required=True, metavar="HANDLER...")
@click.option("--name", metavar="CONTEXT", help="What to serve it as.  [default: its own name]")
@click.option("--calls", is_flag=True, help="It answers calls, and computes no channels.")
@click.option("--set", "values", multiple=True, metavar="KEY=VALUE", help="An option's default.")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    help="Run it in so many processes, and start another for each that dies.",
)
@_concurrency
@click.option(
    "--patience",
    metavar="DURATION",
    default="60s",
    show_default=True,
    help="How long a read may go without fetching or yielding.",
)
@click.option("--from", "origin", metavar="CHANNEL", help="Run a built-in on this, continuously.")
@click.option("--to", "target", metavar="CHANNEL", help="With --from: where to store the result.")
@click.option("--start", type=moment, metavar="oldest|TIME", help="With --from: where to begin.")
@options.ring_sizes
@options.server
def run(
    handlers: tuple[str, ...],
    values: tuple[str, ...],
    origin: str | None,
    target: str | None,
    server: options.Endpoint,
    **given: Any,
) -> None:
    """Serve a Python handler, until Ctrl-C or SIGTERM. It then finishes what it holds.

    HANDLER is MODULE:FUNCTION, FILE.py:FUNCTION, or one of the built-in spectrum, resample and
    filter. With --from and --to, a built-in follows one channel and writes another instead.
    """
    from rbnb.plugins import builtin

    settings, context = dict(options.pairs("--set", values)), click.get_current_context()
    continuous = origin is not None or target is not None
    for name in _SERVING if continuous else _CONTINUOUS:
        if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
            rule = "does not go with" if continuous else "goes with"
            raise click.UsageError(f"--{name.replace('_', '-')} {rule} --from and --to")
    if len(handlers) > 1 and (given["name"] or settings or continuous):
        raise click.UsageError("--name, --set and --from go with one handler")
    if given["calls"] and not set(builtin.NAMES).isdisjoint(handlers):
        raise click.UsageError("the built-in plugins take no calls")
    if not continuous:
        _run_on_demand(handlers, settings, **{name: given[name] for name in _SERVING})
    elif origin is None or target is None or handlers[0] not in builtin.NAMES:
        raise click.UsageError(f"give both --from and --to, and one of {', '.join(builtin.NAMES)}")
    else:
        ring = {name: given[name] for name in _CONTINUOUS}
        _run_continuously(handlers[0], settings, origin, target, server, **ring)


@plugin.command()
@click.argument("context")
@click.argument("argv", nargs=-1, required=True, metavar="-- CMD...")
@click.option(
    "--answer",
    type=click.Choice(["bytes", "text", "json"]),
    default="bytes",
    show_default=True,
    help="What its stdout is.",
)
@_concurrency
@options.server
def command(
    context: str, argv: tuple[str, ...], answer: str, concurrency: int, server: options.Endpoint
) -> None:
    """Run a program for each call: the payload is its stdin, and its stdout the answer."""
    if sys.platform == "win32":
        raise click.ClickException("this needs POSIX pipes and signals: on Windows, use WSL")
    from rbnb.plugins.command import Command

    stopped, handler = stop_signals(), Command(argv, answer)
    with rbnb.Plugin(context, server=server, on_call=handler, concurrency=concurrency):
        _announce([context], server.address)
        wait_until(stopped)


def _run_on_demand(
    handlers: Sequence[str],
    settings: Mapping[str, str],
    name: str | None,
    calls: bool,
    workers: int | None,
    **serving: Any,
) -> None:
    """Serve the handlers as plugins, in this process or in a pool of `workers` processes."""
    from rbnb.plugins.loader import default_name
    from rbnb.plugins.worker_pool import WorkerPool
    from rbnb.wire.endpoint import resolve

    # Workers get the raw options, since TLS credentials cannot be passed to another process.
    given = [click.get_current_context().params[each] for each in ("server", "token", "tls")]
    names = [name or default_name(handler) for handler in handlers]
    work = partial(_serve, list(zip(names, handlers, strict=True)), settings, given, serving, calls)
    announce = partial(_announce, names, resolve(*given).address)
    if workers is None:
        work(announce, lambda: False)
        return
    stopped = stop_signals()
    with WorkerPool(work, workers) as pool:
        if pool.await_start(stopped):
            announce(f", in {counted(workers, 'worker')}")
            pool.supervise(stopped, lambda text: note(f"rbnb: {text}"))


def _serve(
    handlers: Sequence[tuple[str, str]],
    settings: Mapping[str, str],
    server: Sequence[Any],
    serving: dict[str, Any],
    calls: bool,
    ready: Callable[[], object],
    dismissed: Callable[[], bool],
) -> None:
    """Serve the handlers in this process, until a signal comes or `dismissed` returns true."""
    from rbnb.plugins.loader import load_handler
    from rbnb.wire.endpoint import resolve

    logging.basicConfig(format="rbnb: %(message)s")
    with ExitStack() as plugins:
        loaded = [(name, load_handler(handler, settings)) for name, handler in handlers]
        stopped = stop_signals()
        for name, function in loaded:
            serving["on_call" if calls else "handler"] = function
            plugins.enter_context(rbnb.Plugin(name, server=resolve(*server), **serving))
        ready()
        wait_until(lambda: stopped() or dismissed())


def _run_continuously(
    name: str,
    settings: Mapping[str, str],
    origin: str,
    target: str,
    server: options.Endpoint,
    start: object,
    **ring: Any,
) -> None:
    """Apply a built-in plugin to the channel `origin` as it grows, and write to `target`."""
    from rbnb.plugins.builtin.continuous import ContinuousTransform

    stopped = stop_signals()
    continuous = ContinuousTransform(name, settings, origin, target, server, start, ring, warn)
    with continuous:
        waiting = "" if continuous.has_input else ", once that exists"
        say(f"Writing {target} from {origin}{waiting}.")
        continuous.run(stopped)
    say(f"Wrote {counted(continuous.written, 'sample')} to {target}.")
    if continuous.was_overrun:
        raise click.ClickException(f"{target} has gaps, since samples of {origin} were lost")


def _announce(names: Sequence[str], address: str, more: str = "") -> None:
    say(f"Serving {', '.join(names)} at {address}{more}.")
