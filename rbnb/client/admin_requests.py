"""Checks the arguments of an administrator's calls, and builds their requests.

The web gateway uses these too, so that it accepts the same arguments as an `Admin`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from rbnb.client.opening_messages import Patterns, channel_listing
from rbnb.model.channel import Channel, to_attributes
from rbnb.model.errors import InvalidArgument, InvalidFrame, NotFound, with_hint
from rbnb.model.limits import LimitsRequest
from rbnb.model.names import a_few, channel_name, source_name, with_channels
from rbnb.model.patterns import Pattern, Selection
from rbnb.model.times import MAX_TIME, MIN_TIME, format_time, to_time
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_channel, encode_limits

_MAX_ID_LENGTH = 200


def ring_name(name: object) -> str:
    """Check the name of a ring that is to be changed."""
    if isinstance(name, str) and "/" in name:
        raise InvalidArgument(f"{name!r} is a channel, but this concerns a source's whole ring")
    if isinstance(name, str) and ":" in name:
        raise InvalidArgument(
            f"{name!r} names a source behind a route, which only reads:"
            " to change it, connect to its own server"
        )
    return source_name(name)


def resizing(
    name: str, cache: object, archive: object, max_bytes: object, max_age: object
) -> pb.ResizeRingRequest:
    limits = LimitsRequest.parse(cache, archive, max_bytes, max_age)
    if not limits.given():
        raise InvalidArgument("give at least one limit: cache, archive, max_bytes or max_age")
    return pb.ResizeRingRequest(source=ring_name(name), limits=encode_limits(limits))


def describing(
    name: str,
    unit: str | None,
    description: str | None,
    mime: str | None,
    attributes: Mapping[str, Any] | None,
    since: object,
) -> pb.DescribeChannelsRequest:
    source, (pattern,) = _within_one_source([name])
    if not isinstance(attributes, Mapping | None):
        raise InvalidArgument("attributes must be a mapping, such as {'serial': 'A17'}")
    try:
        change = Channel(None, None, unit, description, mime, to_attributes(attributes))
        Channel().updated(name, change)  # checks the types and the size
    except InvalidFrame as error:
        raise InvalidArgument(str(error)) from None
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"channel {name!r}: {error}") from None
    if change == Channel():
        raise InvalidArgument("give what is to change: unit, description, mime or attributes")
    return pb.DescribeChannelsRequest(
        source=source,
        channel=encode_channel(pattern, change),
        since=None if since is None else to_time(since),
    )


def renaming(old: str, new: str) -> tuple[str, pb.RenameRequest]:
    """Return the method and the request that rename a source, or a channel within its source."""
    (source, channel), (new_source, new_channel) = _split(old, ring_name), _split(new, source_name)
    if not channel and not new_channel:
        return "RenameRing", pb.RenameRequest(source=source, new_name=new_source)
    if not channel:
        raise InvalidArgument(f"{old!r} is a source, so its new name cannot be the channel {new!r}")
    if not new_channel:
        raise InvalidArgument(
            f"{old!r} is a channel, so its new name starts with its source,"
            f" as in {f'{source}/{new_source}'!r}"
        )
    if new_source != source:
        raise InvalidArgument(
            f"a channel keeps its source, so {old!r} cannot move to {new_source!r}"
        )
    return "RenameChannel", pb.RenameRequest(source=source, channel=channel, new_name=new_channel)


def dropping(name: str) -> pb.DropChannelRequest:
    source, channel = _split(name, ring_name)
    if not channel:
        cause = InvalidArgument(f"{name!r} is a source, and not a channel")
        raise with_hint(cause, ": to remove its ring with all its channels, use `delete`")
    return pb.DropChannelRequest(source=source, channel=channel)


def hiding(names: Patterns, start: object, end: object, reason: str) -> pb.HideRequest:
    """Return the request for `Admin.hide`. A start or an end that is None leaves that side open."""
    source, patterns = _within_one_source(names)
    first = MIN_TIME if start is None else to_time(start)
    stop = MAX_TIME if end is None else to_time(end)
    if stop < first:
        raise InvalidArgument(f"end {format_time(stop)} is before start {format_time(first)}")
    if stop == first:
        raise InvalidArgument(f"the span is empty, since it starts and ends at {format_time(stop)}")
    try:
        str.encode(reason)
    except (TypeError, UnicodeError):
        raise InvalidArgument(f"a reason must be text, not {reason!r:.80}") from None
    return pb.HideRequest(source=source, patterns=patterns, start=first, end=stop, reason=reason)


def span_listing(patterns: Patterns) -> pb.ListHiddenRequest:
    return pb.ListHiddenRequest(patterns=channel_listing(patterns).patterns)


def span_search(span_id: object) -> pb.ListHiddenRequest:
    """Return the listing that finds a span in any source, since unhiding needs its source."""
    # An empty id must not pass, since that would list every span.
    is_text = isinstance(span_id, str) and span_id.isprintable()
    if not is_text or not 0 < len(str(span_id)) <= _MAX_ID_LENGTH:
        raise InvalidArgument(f"{span_id!r:.80} is not the id of a hidden span")
    return pb.ListHiddenRequest(patterns=["**", "_*/**"], id=str(span_id))


def unhiding(span_id: str, found: list[pb.HiddenSpan]) -> pb.UnhideRequest:
    """Return the request that undoes a span, given the replies to `span_search`."""
    if not found:
        raise NotFound(
            f"no hidden span has the id {span_id!r}: it may be undone already, have expired,"
            " lie behind a route, or be of a source that the token may not read"
        )
    return pb.UnhideRequest(source=found[0].source, id=span_id)


def _split(name: object, check_source: Callable[[object], str]) -> tuple[str, str]:
    """Check the exact name of a source or a channel. Return its source, and the rest or ""."""
    if isinstance(name, str) and not Pattern(name).exact:
        raise InvalidArgument(f"{name!r} is a pattern, but this takes one exact name")
    source, slash, rest = name.partition("/") if isinstance(name, str) else (name, "", "")
    return check_source(source), channel_name(rest) if slash else ""


def _within_one_source(names: Patterns) -> tuple[str, list[str]]:
    """Return the one source that all these patterns name, and the patterns within it."""
    texts = [*map(with_channels, Selection(names).texts)]
    sources = list(dict.fromkeys(text.partition("/")[0] for text in texts))
    if len(sources) > 1 or not Pattern(sources[0]).exact:
        raise InvalidArgument(
            f"a correction concerns one source at a time, so name one in place of {a_few(sources)}"
        )
    return ring_name(sources[0]), [text.partition("/")[2] for text in texts]
