"""Checks the arguments of streams and listings, and builds the first message of their calls.

The web gateway uses these too, so that it accepts the same arguments as a `Sink`.
"""

from collections.abc import Iterable
from typing import TypeAlias

from rbnb.client.stream.position import Position, encode_position, parse_position
from rbnb.model.errors import InvalidArgument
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
    request = pb.SubscribeRequest(patterns=Selection(channels).texts)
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
    patterns = Selection(channels).texts
    return pb.MonitorStart(patterns=patterns, max_lag=to_duration(max_lag, "max_lag"))


def source_listing(patterns: Patterns) -> pb.ListSourcesRequest:
    return pb.ListSourcesRequest(patterns=_widened(patterns, "**"))


def channel_listing(patterns: Patterns) -> pb.ListChannelsRequest:
    return pb.ListChannelsRequest(patterns=_widened(patterns, "**"))


def service_listing(patterns: Patterns) -> pb.ListServicesRequest:
    return pb.ListServicesRequest(patterns=_widened(patterns, "*"))


def _widened(patterns: Patterns, everything: str) -> list[str]:
    """Check the patterns of a listing, and perhaps widen them to the servers behind routes.

    `everything` is the pattern that matches all local names. If it is among the patterns, the same
    pattern is added for all routes.
    """
    texts = Selection(patterns).texts
    return [*texts, f"*:{everything}"] if everything in texts else texts
