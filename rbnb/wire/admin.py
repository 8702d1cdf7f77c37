"""Decoding of the replies to an administrator: the status, hidden spans and previews."""

from typing import Any

from rbnb.model.info import HiddenSpan, ResizePreview
from rbnb.model.status import ClientStatus, MirrorStatus, RingStatus, Status
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND, as_datetime64
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import limit_fields, optional_time


def decode_status(message: pb.Status) -> Status:
    forecast = message.seconds_until_full if message.HasField("seconds_until_full") else None
    return Status(
        **_same(message, "version", "file_bytes", "used_bytes", "room_bytes"),
        **_same(message, "default_max_bytes", "cache_bytes", "memory_bytes"),
        started=as_datetime64(message.started),
        seconds_until_full=forecast,
        problems=tuple(message.problems),
        links=tuple(message.links),
        rings=tuple(map(_decode_ring, message.rings)),
        mirrors=tuple(_decode_mirror(ring) for ring in message.rings if ring.HasField("mark")),
        clients=tuple(map(_decode_client, message.clients)),
    )


def decode_resize_preview(message: pb.ResizePreview) -> ResizePreview:
    return ResizePreview(frames=message.frames, until=optional_time(message, "until"))


def decode_hidden_span(message: pb.HiddenSpan) -> HiddenSpan:
    return HiddenSpan(
        id=message.id,
        channels=tuple(f"{message.source}/{name}" for name in message.channels),
        start=as_datetime64(message.start) if message.start > MIN_TIME else None,
        end=as_datetime64(message.end) if message.end < MAX_TIME else None,
        reason=message.reason,
        created=as_datetime64(message.created),
    )


def _decode_ring(ring: pb.RingStatus) -> RingStatus:
    return RingStatus(
        **_same(ring, "name", "frames", "sample_bytes", "time_bytes", "disk_bytes", "repeats"),
        **_same(ring, "frames_per_second", "bytes_per_second"),
        **limit_fields(ring.limits),
        holds_seconds=ring.holds_seconds if ring.HasField("holds_seconds") else None,
    )


def _decode_mirror(ring: pb.RingStatus) -> MirrorStatus:
    return MirrorStatus(
        **_same(ring.mark, "source", "lost", "breaks", "lag_frames"),
        ring=ring.name,
        connected=ring.mirror_connected,
        lag=ring.mark.lag / SECOND,
    )


def _decode_client(client: pb.ClientStatus) -> ClientStatus:
    return ClientStatus(
        **_same(client, "role", "address", "token_name", "source_count", "lag_frames"),
        since=as_datetime64(client.since),
        sources=tuple(client.sources),
        lag=client.lag / SECOND,
    )


def _same(message: Any, *names: str) -> dict[str, Any]:
    """Return the fields that a record takes from its message as they are."""
    return {name: getattr(message, name) for name in names}
