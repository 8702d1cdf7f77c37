"""The calls that describe, rename, drop and hide channels. The log says who made each change."""

import asyncio
from collections.abc import Iterable

from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument, NotFound
from rbnb.model.names import a_few, channel_name, is_servers_own, not_found
from rbnb.model.patterns import Selection
from rbnb.model.times import MAX_TIME, MIN_TIME, format_time
from rbnb.server.handlers.ring_admin import existing_ring
from rbnb.server.rpc.call import ServerCall
from rbnb.store import (
    MAX_REASON_BYTES,
    Change,
    Describe,
    DropChannel,
    Hide,
    RenameChannel,
    Ring,
    StoredSpan,
    Unhide,
)
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import decode_channel


async def describe(call: ServerCall, request: pb.DescribeChannelsRequest, source: str) -> None:
    change = decode_channel(request.channel).metadata
    if change == Channel():
        raise InvalidArgument("give a unit, a description, a mime type or attributes")
    names = await _matching(call, existing_ring(call, source), [request.channel.name])
    since, action = MIN_TIME, f"described {_title(source, names)} as {_as_text(change)}"
    if request.HasField("since"):
        since = min(max(request.since, MIN_TIME), MAX_TIME)
        action += f" from {format_time(since)} on"
    await _apply(call, Describe(source, since, channels=[(name, change) for name in names]), action)
    await call.send(_corrected(source, names))


async def rename(call: ServerCall, request: pb.RenameRequest, source: str) -> None:
    name, new_name = _changeable(call, source, request.channel), channel_name(request.new_name)
    action = f"renamed {_title(source, [name])} to {f'{source}/{new_name}'!r}"
    await _apply(call, RenameChannel(source, name, new_name), action)
    await call.send(_corrected(source, [new_name]))


async def drop(call: ServerCall, request: pb.DropChannelRequest, source: str) -> None:
    name = _changeable(call, source, request.channel)
    await _apply(call, DropChannel(source, name), f"dropped {_title(source, [name])}")
    await call.send(_corrected(source, [name]))


async def hide(call: ServerCall, request: pb.HideRequest, source: str) -> None:
    start, end = (min(max(time, MIN_TIME), MAX_TIME) for time in (request.start, request.end))
    if end < start:
        raise InvalidArgument(f"end {format_time(end)} is before start {format_time(start)}")
    if len(request.reason.encode()) > MAX_REASON_BYTES:
        raise InvalidArgument(f"a reason can have {MAX_REASON_BYTES:,} bytes")
    names = await _matching(call, ring := existing_ring(call, source), request.patterns)
    ring.hidden.check_room(1)
    change = Hide(source, names, start, end - 1, request.reason)
    reason = f", for the reason {request.reason!r}" if request.reason else ""
    ring = await _apply(call, change, f"hid {_title(source, names)} {_times(start, end)}{reason}")
    await call.send(encode_span(ring, change.span_in(ring)))


async def unhide(call: ServerCall, request: pb.UnhideRequest, source: str) -> None:
    ring = existing_ring(call, source)
    span = next((each for each in ring.hidden.spans if each.id == request.id), None)
    if span is None or not (message := encode_span(ring, span)).channels:
        raise NotFound(f"source {source!r} has no hidden span {request.id[:40]!r}")
    times = _times(message.start, message.end)
    await _apply(call, Unhide(source, span.id), f"unhid {_title(source, message.channels)} {times}")
    await call.send(message)


async def list_hidden(
    call: ServerCall, request: pb.ListHiddenRequest, selection: Selection
) -> None:
    rings = call.hub.rings
    for source in sorted(filter(selection.reaches, rings)):
        ring = rings[source]
        if spans := [span for span in ring.hidden.spans if request.id in ("", span.id)]:
            names = await call.hub.matching(selection, source, ring.catalog.channels)
            numbers = {ring.catalog.numbers[name] for name in names}
            for span in spans:
                if not numbers.isdisjoint(span.channels):
                    await call.send(encode_span(ring, span))


def encode_span(ring: Ring, span: StoredSpan) -> pb.HiddenSpan:
    catalog = ring.catalog
    names = (catalog.name_of(catalog.stored_names[number]) for number in span.channels)
    return pb.HiddenSpan(
        id=span.id,
        number=span.number,
        source=ring.name,
        channels=filter(None, names),
        start=span.low,
        end=min(span.high + 1, MAX_TIME),
        reason=span.reason,
        before_frame=span.before,
        created=span.created,
    )


async def _matching(call: ServerCall, ring: Ring, patterns: Iterable[str]) -> list[str]:
    """Return the channels that match patterns within a source. Each pattern must match one."""
    source, channels = ring.name, ring.catalog.channels
    selection = Selection([f"{source}/{pattern}" for pattern in patterns])
    call.hub.check_cost(selection)
    names = [*await call.hub.matching(selection, source, channels)]
    for pattern in selection.patterns:
        if not names or (pattern.exact and pattern.text.partition("/")[2] not in channels):
            raise not_found("channel", pattern.text, (f"{source}/{name}" for name in channels))
    return names


def _changeable(call: ServerCall, source: str, channel: str) -> str:
    """Check the name of a channel that is to be renamed or dropped."""
    existing_ring(call, source)
    if is_servers_own(source):
        raise InvalidArgument(f"the channels of {source!r} are the server's, and stay as they are")
    return channel_name(channel)


async def _apply(call: ServerCall, change: Change, action: str) -> Ring:
    ring = await asyncio.wrap_future(call.hub.store.submit(change))
    assert ring is not None
    call.hub.audit(f"{call} {action}")
    return ring


def _title(source: str, names: Iterable[str]) -> str:
    return a_few([f"{source}/{name}" for name in names])


def _times(start: int, end: int) -> str:
    """Describe a span, of which either side may be open."""
    first = "the beginning" if start <= MIN_TIME else format_time(start)
    return f"from {first} to {'the end' if end >= MAX_TIME else format_time(end)}"


def _as_text(change: Channel) -> str:
    fields = {name: getattr(change, name) for name in ("unit", "description", "mime", "attributes")}
    return ", ".join(
        f"{name} {value!r}" for name, value in fields.items() if value not in (None, {})
    )


def _corrected(source: str, names: Iterable[str]) -> pb.Corrected:
    return pb.Corrected(channels=[f"{source}/{name}" for name in names])
