"""Turns posted JSON into frames, with the same checks and conversions as `Source.flush`.

JSON cannot express NaN, bytes or large integers. They are accepted in the form that rbnb's own JSON
rows give them, if the channel has the matching type.
"""

import base64
import math
import re
from contextlib import suppress
from typing import Any, NamedTuple

from rbnb.client.source.frames.assembly import to_block
from rbnb.client.source.frames.builder import Builder
from rbnb.client.source.timing.clock import SourceClock
from rbnb.model.channel import MAX_BLOCK_FRAMES, MAX_DIMENSIONS, Channel
from rbnb.model.clocks import RELEASED, unset_warning
from rbnb.model.errors import InvalidArgument, InvalidFrame, cause_of
from rbnb.model.names import channel_name
from rbnb.model.time_arguments import moment
from rbnb.model.times import as_datetime64, to_time
from rbnb.model.timing import too_far_ahead
from rbnb.server.rpc.call import MAX_FIELDS
from rbnb.store import Ring
from rbnb.web.arguments import WriteArguments
from rbnb.web.errors import TooLarge
from rbnb.web.request_body import MAX_TIME_LENGTH, parse_json
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_block
from rbnb.wire.zero_copy import field

# JSON for non-finite floats.
_FLOATS = {None: math.nan, "NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_DIGITS = re.compile(r"(-?[0-9]{1,20})(?:\.0*)?")  # a whole number, as text
_MODES = {"merge": pb.LATE_MERGE, "replace": pb.LATE_REPLACE}


class _DecimalText(str):
    """A JSON number with a point or an exponent, kept as text since a float may lose digits."""


class Post(NamedTuple):
    """A body that has passed its checks."""

    append: bytes  # an encoded `WriteRequest`
    frames: int
    is_timed: bool  # every frame has brought its own time
    warnings: list[str]


def to_post(
    body: bytes, source: str, ring: Ring | None, clock: SourceClock, now: int, given: WriteArguments
) -> Post:
    """Check and convert a body, and stamp with `now` the frames that have no time.

    `ring` is None if the source does not exist yet.
    """
    objects, warnings = _objects(body), list[str]()
    builder = Builder(source, clock, warnings.append, late=given.late)
    if ring:
        builder.adopt(ring.catalog.channels)
    frames, is_timed = [], True
    for number, each in enumerate(objects):
        try:
            time, values = _time(each.pop("time", None)), {}
            for name, sent in each.items():
                channel = builder.channels.get(channel_name(name))
                if (value := _value(name, sent, channel)) is not None:
                    values[name] = value
            if not values:
                continue
            if time is None and given.backfill:
                raise InvalidFrame('a backfill needs a "time" in every frame')
            if time is not None and time > clock.horizon and not given.allow_future:
                cause = cause_of(too_far_ahead(next(iter(values)), time))
                raise InvalidFrame(f"{cause}; add allow_future=true to the URL if that is meant")
            is_timed &= time is not None
            when = None if time is None else as_datetime64(time), None, None, False
            frames.append(builder.build(values, when, None, 0, now, given.allow_future)[0])
        except InvalidArgument as error:
            place = f"item {number} of the list: " if len(objects) > 1 else ""
            raise InvalidFrame(f"{place}{error}") from None
    if not is_timed and now < RELEASED:
        warnings.append(unset_warning(now))
    head = pb.Append(allow_future=given.allow_future, late=_MODES[given.late]).SerializeToString()
    block = encode_block(to_block(frames, None, builder.channels.encoders)) if frames else []
    append = [head, *field(pb.Append.BLOCK_FIELD_NUMBER, *block)]
    request = b"".join(field(pb.WriteRequest.APPEND_FIELD_NUMBER, *append))
    return Post(request, len(frames), is_timed, warnings)


def _objects(body: bytes) -> list[dict[str, Any]]:
    """Parse the body into a list of objects, one for each frame."""
    # Values are counted before parsing, since a parsed one takes a hundred times its size as text.
    if body.count(b",") + body.count(b"[") > MAX_FIELDS:
        raise TooLarge(f"a body can have {MAX_FIELDS:,} values: send it in parts")
    content = parse_json(body, parse_float=_DecimalText)
    objects = content if isinstance(content, list) else [content]
    if not all(isinstance(each, dict) for each in objects):
        raise InvalidArgument(
            'the body must be an object such as {"temp": 21.5}, or a list of them'
        )
    if len(objects) > MAX_BLOCK_FRAMES:
        raise TooLarge(f"a body can have {MAX_BLOCK_FRAMES:,} frames: send it in parts")
    return objects


def _time(given: Any) -> int | None:
    if isinstance(given, str):
        if len(given) > MAX_TIME_LENGTH:
            raise InvalidFrame(f"a time can have {MAX_TIME_LENGTH} characters")
        given = moment(given)
    return None if given is None else to_time(given)


def _value(name: str, value: Any, channel: Channel, depth: int = 0) -> Any:
    """Convert a JSON value for its channel. None means no sample.

    A value that fits no rule here is returned unchanged, for the frame builder to check.
    """
    dtype = channel.dtype or ""
    if isinstance(value, list):
        if depth == MAX_DIMENSIONS:
            raise InvalidFrame(f"channel {name!r}: a sample has at most {MAX_DIMENSIONS} axes")
        return [_value(name, each, channel, depth + 1) for each in value]
    if isinstance(value, dict):
        raise InvalidFrame(f"channel {name!r}: an object is no sample; name a level as '{name}/x'")
    if "int" in dtype and isinstance(value, str) and (whole := _DIGITS.fullmatch(value)):
        return int(whole[1])
    if isinstance(value, _DecimalText):
        if math.isinf(number := float(value)):
            raise InvalidFrame(f"channel {name!r}: {value[:40]} is too large for any float")
        return number
    if value is None and depth and not dtype:
        return math.nan
    if dtype.startswith("float") and (value is None or isinstance(value, str)):
        return _FLOATS.get(value, value)
    if dtype == "blob" and isinstance(value, str):
        with suppress(ValueError):
            return base64.b64decode(value, validate=True)
    return value
