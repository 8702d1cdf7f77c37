"""`rbnb services`: lists the plugins and their workers."""

from __future__ import annotations

import json
from typing import Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.output import note, print_json, print_table


@click.command()
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@click.option("--workers", is_flag=True, help="List each worker, with its address.")
@options.as_json
@options.server
def services(
    patterns: tuple[str, ...], workers: bool, as_json: bool, server: options.Endpoint
) -> None:
    """List the plugins, with their options and their load."""
    from rbnb.model.info import fields_of

    with rbnb.Sink(server) as sink:
        found = sink.services(patterns or "*")
    if as_json:
        print_json([fields_of(info) for info in found], indent=2)
    elif not found:
        whose = " that this token may use" * bool(server.token)
        note("Nothing matches." if patterns else f"The server has no plugin{whose}.")
    elif workers:
        rows = [[info.context, *_worker_row(each)] for info in found for each in info.workers]
        print_table(["CONTEXT", "ADDRESS", "FROM", "RUNNING", "ANSWERED", "STATE"], rows)
    else:
        header = ["CONTEXT", "SERVES", "WORKERS", "RUNNING", "WAITING", "OPTIONS", "DESCRIPTION"]
        print_table(header, [_service_row(info) for info in found])


def _service_row(info: rbnb.ServiceInfo) -> list[str]:
    kinds = ["channels"] * info.computes + ["calls"] * info.takes_calls
    slots = sum(each.concurrency for each in info.workers)
    return [
        *(info.context, ", ".join(kinds), str(len(info.workers))),
        *(f"{sum(each.running for each in info.workers)} of {slots}", str(info.waiting)),
        " ".join(f"{name}={_default(option)}" for name, option in info.options.items()) or "-",
        info.description,
    ]


def _default(option: Any) -> str:
    """Format an option's default. With none it shows the type: as INT, or as [INT] if optional."""
    default = option.get("default")
    if default is None:
        return option["type"].upper() if "default" not in option else f"[{option['type'].upper()}]"
    return default if isinstance(default, str) else json.dumps(default)


def _worker_row(worker: rbnb.WorkerInfo) -> list[str]:
    load = [f"{worker.running} of {worker.concurrency}", f"{worker.answered:,}"]
    return [worker.address, worker.peer, *load, "leaving" if worker.leaving else "serving"]
