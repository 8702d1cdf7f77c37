"""Posted JSON as frames. It is checked and converted as `Source.flush` does with Python's values.

What JSON cannot spell is read as rbnb's own rows write it, if the channel has the type for it.
"""

import base64
import json
import math
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from rbnb.client.framer import Framer
from rbnb.client.rows import Queued, pack
from rbnb.model.channel import MAX_BLOCK_FRAMES, MAX_DIMENSIONS, Channel
from rbnb.model.errors import InvalidArgument, InvalidFrame
from rbnb.model.moments import moment
from rbnb.web.errors import TooLarge
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_block
from rbnb.wire.bulk import field
from rbnb.wire.messages import decode_channel

_FLOATS = {None: math.nan, "NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def to_append(
    body: bytes, source: str, opened: pb.Opened | None, allow_future: bool
) -> tuple[bytes, int, list[str]]:
    """A `WriteRequest`, how many frames it has, and warnings. `opened` is None for a new ring."""
    objects, now, warnings = _objects(body), time.time_ns(), list[str]()
    channels = {each.name: decode_channel(each) for each in opened.channels} if opened else {}
    framer = Framer(source, warnings.append)
    framer.adopt(channels, opened.last_times if opened else {}, now)
    frames: list[Queued] = []
    for number, each in enumerate(objects):
        try:
            stamp = each.pop("time", None)
            stamp = moment(stamp) if isinstance(stamp, str) else stamp
            values = {name: _value(name, each[name], framer.channel(name)) for name in each}
            values = {name: value for name, value in values.items() if value is not None}
            if values and (frame := framer.row(values, stamp, now, allow_future)):
                frames.append(frame)
        except InvalidArgument as error:
            place = f"item {number} of the list: " if len(objects) > 1 else ""
            raise InvalidFrame(f"{place}{error}") from None
    append = [pb.Append(allow_future=framer.vouches).SerializeToString()]
    block = encode_block(pack(frames, len(frames))) if frames else []
    parts = field(
        pb.WriteRequest.APPEND_FIELD_NUMBER, *append, *field(pb.Append.BLOCK_FIELD_NUMBER, *block)
    )
    return b"".join(parts), len(frames), warnings


def _objects(body: bytes) -> list[dict[str, Any]]:
    try:
        content = json.loads(body, object_pairs_hook=_once_each)
    except InvalidFrame:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"the body is not JSON: {error}") from None
    objects = content if isinstance(content, list) else [content]
    if not all(isinstance(each, dict) for each in objects):
        raise InvalidArgument(
            'the body must be an object such as {"temp": 21.5}, or a list of them'
        )
    if len(objects) > MAX_BLOCK_FRAMES:
        raise TooLarge(f"a body can have {MAX_BLOCK_FRAMES:,} frames: send it in parts")
    return objects


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        twice = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise InvalidFrame(f"{twice!r} is given twice in one object")
    return found


def _value(name: str, value: Any, channel: Channel, depth: int = 0) -> Any:
    """None is no sample."""
    dtype = channel.dtype or ""
    if isinstance(value, list):
        if depth == MAX_DIMENSIONS:
            raise InvalidFrame(f"channel {name!r}: a sample has at most {MAX_DIMENSIONS} axes")
        return [_value(name, each, channel, depth + 1) for each in value]
    if isinstance(value, dict):
        raise InvalidFrame(f"channel {name!r}: an object is no sample; name a level as '{name}/x'")
    if value is None and depth and not dtype:
        return math.nan
    if value is None or isinstance(value, str):
        if dtype.startswith("float"):
            return _FLOATS.get(value, value)
        with suppress(ValueError):  # the framer says what is wrong with it
            if value and "int" in dtype:
                return int(value)
            if value is not None and dtype == "blob":
                return base64.b64decode(value, validate=True)
    return value
