"""Checks the arguments of streams and listings, and builds the first message of their calls.

The web gateway uses these too, so that it accepts the same arguments as a `Sink`.
"""

from collections.abc import Iterable
from typing import TypeAlias

from rbnb.client.stream.position import Position, encode_position, parse_position
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import with_channels
from rbnb.model.patterns import Selection
from rbnb.model.times import to_duration, to_time
from rbnb.wire import rbnb_pb2 as pb

Patterns: TypeAlias = str | Iterable[str]


def subscription(
    channels: Patterns, start: object, last: object, after: str | None
) -> tuple[pb.SubscribeRequest, Position]:
    """Return the request for `Sink.subscribe`, and the position that `after` holds."""
    if sum(each is not None for each in (start, last, after)) > 1:
        raise InvalidArgument("give only one of start, last and after")
    request = pb.SubscribeRequest(patterns=_live_patterns(channels))
    position = {} if after is None else parse_position(after)
    if after is not None:
        request.after.CopyFrom(encode_position(position))
    elif last is not None:
        request.last = to_duration(last, "last")
    elif isinstance(start, str) and start in ("now", "oldest"):
        request.oldest = start == "oldest"
    elif start is not None:
        request.time = to_time(start)
    return request, position


def monitoring(channels: Patterns, max_lag: object) -> pb.MonitorStart:
    """Return the first message for `Sink.monitor`."""
    patterns = _live_patterns(channels)
    return pb.MonitorStart(patterns=patterns, max_lag=to_duration(max_lag, "max_lag"))


def source_listing(patterns: Patterns) -> pb.ListSourcesRequest:
    return pb.ListSourcesRequest(patterns=map(with_channels, _widened(patterns, "**").texts))


def channel_listing(patterns: Patterns) -> pb.ListChannelsRequest:
    widened = _widened(patterns, "**").patterns
    texts = [with_channels(each.text) if each.exact else each.text for each in widened]
    return pb.ListChannelsRequest(patterns=texts)


def service_listing(patterns: Patterns) -> pb.ListServicesRequest:
    return pb.ListServicesRequest(patterns=_widened(patterns, "*").texts)


def _widened(patterns: Patterns, everything: str) -> Selection:
    """Return the patterns as a selection, which may be widened to the servers behind routes.

    `everything` is the pattern that matches all local names. If it is among the patterns, the same
    pattern is added for all routes.
    """
    selection = Selection(patterns)
    if everything not in selection.texts:
        return selection
    return Selection([*selection.texts, f"*:{everything}"])


def _live_patterns(channels: Patterns) -> list[str]:
    """Return a stream's patterns, and refuse any that could never match a channel.

    A stream waits for channels that do not exist yet, so with such a pattern it would wait for
    ever.
    """
    texts = Selection(channels).texts
    for text in texts:
        if "/" not in text and text.rpartition(":")[2] not in ("**", "..."):
            raise InvalidArgument(
                f"{text!r} can match no channel, since those are named 'source/name';"
                f" did you mean '{text}/**'?"
            )
    return texts
