"""`rbnb mqtt`: stores the messages of an MQTT broker."""

from __future__ import annotations

import sys
from contextlib import suppress
from datetime import tzinfo
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

import rbnb
from rbnb.cli import lookups, options
from rbnb.cli.output import describe_stored, note
from rbnb.cli.signals import stop_signals
from rbnb.model.errors import MissingExtra

_FILE = click.Path(exists=True, dir_okay=False)


@click.command()
@click.option("--broker", "address", required=True, metavar="HOST[:PORT]", help="The broker.")
@click.option(
    "--topic",
    "filters",
    required=True,
    multiple=True,
    metavar="FILTER",
    help="Topics to store, as 'lab/#'. May be repeated.",
)
@click.option("--source", required=True, metavar="NAME", help="The source to write.")
@click.option(
    "--user",
    "--username",
    envvar="RBNB_MQTT_USER",
    metavar="NAME",
    help="At the broker.  [default: $RBNB_MQTT_USER]",
)
@click.option(
    "--password",
    envvar="RBNB_MQTT_PASSWORD",
    metavar="TEXT",
    help="Prefer $RBNB_MQTT_PASSWORD, which `ps` does not show.",
)
@click.option(
    "--broker-tls",
    "trust",
    metavar="FILE|on",
    help="Encrypt to the broker, trusting this PEM file or the public authorities.",
)
@click.option("--broker-certificate", "certificate", type=_FILE, help="A client certificate.")
@click.option("--broker-key", "key", type=_FILE, help="That certificate's key.")
@click.option(
    "--client-id",
    metavar="ID",
    help="Names the session.  [default: made of the source's and this machine's names]",
)
@options.reading_times
@options.spool
@options.ring_sizes
@options.server
def mqtt(
    filters: tuple[str, ...],
    source: str,
    time_field: str | None,
    zone: tzinfo | None,
    spool: Path | None,
    server: options.Endpoint,
    **others: Any,
) -> None:
    """Store the messages of an MQTT broker. Topics and JSON fields become channels."""
    if not find_spec("paho"):
        raise MissingExtra("`rbnb mqtt`", "mqtt")
    from rbnb.devices.mqtt.broker import checked_filters, session_lock, to_broker
    from rbnb.devices.mqtt.inbox import DROPPED
    from rbnb.devices.mqtt.recorder import MqttRecorder
    from rbnb.devices.mqtt.redelivery import RedeliveryLog
    from rbnb.devices.readings.tally import Tally
    from rbnb.devices.readings.writer import LOST, ReadingWriter

    settings = {name: others.pop(name) for name in (*options.RING_SIZES, "clock", "spool_bytes")}
    broker, topics, tally = to_broker(source, **others), checked_filters(filters), Tally(note)
    writer = rbnb.Source(source, server, spool=spool, wait=spool is None, **settings)
    try:
        stopped = stop_signals()
        has_backlog, can_ask = writer.pending > 0, lookups.can_ask(server, spool)
        channels = lookups.channels_of(writer.name, server) if can_ask else None
        readings = ReadingWriter(writer, channels, tally, stopped)
        newest = _newest(writer.name, server) if can_ask and not has_backlog else None
        next_frame = None if newest is None else _next_frame(writer.name, server)
        redeliveries = RedeliveryLog(readings, next_frame, is_current=newest is not None)
        with session_lock(broker):
            recorder = MqttRecorder(readings, tally, topics, newest, redeliveries, time_field, zone)
            recorder.run(broker, stopped)
    except BaseException:
        with suppress(rbnb.Error):  # the broker will resend what is still queued
            writer.close(timeout=0.5)
        raise
    writer.close()
    tally.report_totals(describe_stored(readings, "message"))
    if tally.counts[DROPPED] or tally.counts[LOST]:
        sys.exit(1)


def _next_frame(source: str, server: options.Endpoint) -> int | None:
    """Return the number that the source's next frame will get, or None if that is unknown."""
    with suppress(rbnb.Denied), rbnb.Sink(server) as sink:
        return next((each.frames.stop for each in sink.sources(source)), None)
    return None


def _newest(source: str, server: options.Endpoint) -> dict[str, Any] | None:
    """Return the newest value of each of a source's channels, or None if they may not be read."""
    with suppress(rbnb.Denied), rbnb.Sink(server) as sink:
        window = sink.request(f"{source}/**")
        return {
            name.partition("/")[2]: series.values[-1]
            for name, series in window.items()
            if len(series)
        }
    return None
