"""Encoding and decoding of channels, limits, windows, listings, clocks and overviews."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from rbnb.model.channel import MAX_METADATA_BYTES, MAX_VERSIONS, Channel
from rbnb.model.clocks import ClockDisagreement, ServerClock
from rbnb.model.errors import InvalidArgument, InvalidFrame
from rbnb.model.info import ChannelInfo, ChannelVersion, SourceInfo
from rbnb.model.limits import UNLIMITED, Limits, LimitsRequest
from rbnb.model.overview import Overview, parts_of
from rbnb.model.summary_cells import numbers_in
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND, as_datetime64
from rbnb.model.timing import plain_rate
from rbnb.model.window import REFERENCES, Window
from rbnb.wire import rbnb_pb2 as pb

_REPLY_BYTES = 2 << 20
_FIELDS = {"min": "<f8", "max": "<f8", "mean": "<f8", "count": "<i8"}  # an overview's arrays


def encode_channel(name: str, channel: Channel) -> pb.Channel:
    message = pb.Channel(
        name=name,
        dtype=channel.dtype,
        shape=None if channel.shape is None else pb.Shape(sizes=channel.shape),
        **_metadata_fields(channel),
    )
    for until, version in channel.versions if channel.history else ():
        message.history.add(until=until if until <= MAX_TIME else None, **_metadata_fields(version))
    return message


def encode_window_channel(name: str, channel: Channel, truncated: bool) -> pb.WindowChannel:
    """Describe a channel of a window. A client that reads no history gets no wrong unit."""
    message = pb.WindowChannel(channel=encode_channel(name, channel), truncated=truncated)
    if channel.sole_unit is None:
        message.channel.ClearField("unit")
    return message


def decode_channel(message: pb.Channel) -> Channel:
    shape = tuple(message.shape.sizes) if message.HasField("shape") else None
    channel = _decode_metadata(message.name, message, _optional(message, "dtype"), shape)
    if not message.history:
        return channel
    untils = [each.until for each in message.history[: MAX_VERSIONS + 1]]
    if len(untils) > MAX_VERSIONS or any(a >= b for a, b in pairwise(untils[:-1])):
        raise InvalidFrame(
            f"channel {message.name!r}: its history must be in order of time, and have at most"
            f" {MAX_VERSIONS:,} versions"
        )
    versions = [(each.until, _decode_metadata(message.name, each)) for each in message.history]
    return channel.with_versions(versions)


def _metadata_fields(channel: Channel) -> dict[str, Any]:
    return {
        "unit": channel.unit,
        "description": channel.description,
        "mime": channel.mime,
        "attributes_json": json.dumps(channel.attributes) if channel.attributes else "",
    }


def _decode_metadata(
    name: str,
    message: pb.Channel | pb.ChannelVersion,
    dtype: str | None = None,
    shape: tuple[int, ...] | None = None,
) -> Channel:
    text = message.attributes_json
    try:
        # Escapes can make JSON six times as long as the text that it stands for.
        attributes = json.loads(text or "{}") if len(text) <= 6 * MAX_METADATA_BYTES else None
    except (ValueError, RecursionError):
        attributes = None
    if not isinstance(attributes, dict):
        raise InvalidFrame(
            f"channel {name!r}: its attributes are not a JSON object"
            f" of at most {MAX_METADATA_BYTES:,} bytes"
        )
    unit, description, mime = (_optional(message, each) for each in ("unit", "description", "mime"))
    return Channel(dtype, shape, unit, description, mime, attributes)


def encode_limits(limits: Limits | LimitsRequest) -> pb.Limits:
    return pb.Limits(
        cache=limits.cache,
        archive=limits.archive,
        max_bytes=limits.max_bytes,
        max_age=limits.max_age,
    )


def decode_limits_request(message: pb.Limits) -> LimitsRequest:
    request = LimitsRequest(**{field.name: value for field, value in message.ListFields()})
    Limits.new(request)  # refuses what no ring could have
    return request


def encode_window(window: Window, patterns: list[str], wait: int) -> pb.WindowRequest:
    return pb.WindowRequest(
        patterns=patterns,
        reference=f"REFERENCE_{window.reference.upper()}",
        start=window.start,
        duration=window.duration,
        offset=window.offset,
        end=window.end,
        wait=wait,
        hidden=window.hidden,
    )


def decode_window(message: pb.WindowRequest) -> Window:
    if not 0 <= message.reference < len(REFERENCES):
        raise InvalidArgument(f"reference {message.reference} is unknown")
    return Window(
        REFERENCES[message.reference],
        _optional(message, "start"),
        message.duration,
        message.offset,
        _optional(message, "end"),
        message.hidden,
    )


def limit_fields(limits: pb.Limits) -> dict[str, Any]:
    """Return a ring's limits as keyword arguments for a `SourceInfo` or a `RingStatus`."""
    return {
        "cache": limits.cache,
        "archive": "all" if limits.archive == UNLIMITED else limits.archive,
        "max_bytes": None if limits.max_bytes == UNLIMITED else limits.max_bytes,
        "max_age": None if limits.max_age == UNLIMITED else limits.max_age / SECOND,
    }


def decode_source_info(message: pb.SourceInfo) -> SourceInfo:
    return SourceInfo(
        name=message.name,
        ring_id=message.ring_id,
        frames=range(message.first_frame, message.next_frame),
        bytes=message.sample_bytes,
        disk_bytes=message.disk_bytes,
        repeats=message.repeats,
        channels=message.channel_count,
        oldest=optional_time(message, "oldest"),
        newest=optional_time(message, "newest"),
        **limit_fields(message.limits),
        counts_times=message.counts_times,
        writer=message.writer or None,
        sinks=message.sink_count,
    )


def decode_channel_info(message: pb.ChannelInfo) -> ChannelInfo:
    channel = decode_channel(message.channel)
    return ChannelInfo(
        name=message.channel.name,
        dtype=channel.dtype,
        shape=channel.shape,
        unit=channel.unit,
        description=channel.description,
        mime=channel.mime,
        attributes=channel.attributes,
        units=channel.units,
        history=tuple(_plain_history(channel)) if channel.history else (),
        samples=message.sample_count,
        oldest=optional_time(message, "oldest"),
        newest=optional_time(message, "newest"),
        rate=plain_rate(message.rate) if message.HasField("rate") else None,
        computed=message.computed,
        corrected=message.corrected,
        revision=message.revision,
    )


def _plain_history(channel: Channel) -> Iterator[ChannelVersion]:
    bounds = [None, *(as_datetime64(until) for until, _ in channel.history), None]
    for (since, until), (_, each) in zip(pairwise(bounds), channel.versions, strict=True):
        yield ChannelVersion(
            since=since,
            until=until,
            unit=each.unit,
            description=each.description,
            mime=each.mime,
            attributes=each.attributes,
        )


def clock_fields(clock: ServerClock) -> dict[str, Any]:
    """Return the server's clock as keyword arguments for an `Opened` or a `Status` message."""
    return {
        "server_time": clock.time,
        "latest_arrival": clock.latest_arrival,
        "unsynchronised": clock.unsynchronised,
        "stepped": clock.stepped,
    }


def decode_clock(message: pb.Opened | pb.Status) -> ServerClock:
    return ServerClock(
        message.server_time, message.latest_arrival, message.unsynchronised, message.stepped
    )


def encode_disagreement(found: ClockDisagreement | None) -> pb.ClockReport:
    if found is None:
        return pb.ClockReport()
    return pb.ClockReport(
        ahead=min(max(found.ahead, MIN_TIME), MAX_TIME),
        server_unset=found.server_unset,
        stamps_by_server=found.stamps_by_server,
    )


def decode_disagreement(report: pb.ClockReport) -> ClockDisagreement | None:
    if not report.ahead:
        return None
    return ClockDisagreement(report.ahead, report.server_unset, report.stamps_by_server)


def _optional(message: Any, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def optional_time(message: Any, field: str) -> np.datetime64 | None:
    return as_datetime64(getattr(message, field)) if message.HasField(field) else None


def encode_overviews(overviews: Iterable[Overview]) -> Iterator[pb.OverviewReply]:
    """Pack overviews into replies of a few MiB, splitting a large one between buckets."""
    reply, size = pb.OverviewReply(), 0
    for overview in overviews:
        channel, start, width = parts_of(overview)
        step = max(_REPLY_BYTES // (32 * numbers_in(channel.type)), 1)
        for at in range(0, max(len(overview), 1), step):
            if size >= _REPLY_BYTES:
                yield reply
                reply, size = pb.OverviewReply(), 0
            buckets = reply.buckets.add(start=start + at * width, width=width)
            buckets.channel.CopyFrom(
                encode_window_channel(overview.name, channel, overview.truncated)
            )
            for field, dtype in _FIELDS.items():
                values = getattr(overview, field)[at : at + step].astype(dtype, copy=False)
                setattr(buckets, field, values.tobytes())
                size += values.nbytes
    if reply.buckets:
        yield reply


def decode_overviews(replies: Iterable[pb.OverviewReply]) -> Iterator[Overview]:
    """Reassemble the overviews from a stream of replies."""
    every = (buckets for reply in replies for buckets in reply.buckets)
    for name, same in groupby(every, key=lambda buckets: buckets.channel.channel.name):
        head, *_ = parts = list(same)
        channel = decode_channel(head.channel.channel)
        shape = (-1, *channel.type.shape)
        low, high, mean, count = (
            np.concatenate([np.frombuffer(getattr(p, field), dtype) for p in parts]).reshape(shape)
            for field, dtype in _FIELDS.items()
        )
        arrays = low, high, mean, count
        yield Overview(name, channel, head.channel.truncated, head.start, head.width, arrays)
