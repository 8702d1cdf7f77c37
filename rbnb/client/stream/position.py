"""A stream's position, which is the next frame in each ring, and its form as opaque text."""

import base64
import json
import zlib
from typing import NamedTuple, TypeAlias

from rbnb.model.errors import InvalidArgument
from rbnb.wire import rbnb_pb2 as pb

_VERSION = "rbnb1"
_MAX_BYTES = 16 << 20  # the most that a position's text may decompress to


class RingPosition(NamedTuple):
    """The number of the next frame to read in one ring."""

    ring_id: str
    frame: int
    # The time at which the stream was asked to start, while the ring has not reached it yet.
    not_before: int | None = None


Position: TypeAlias = dict[str, RingPosition]  # by source


def format_position(position: Position) -> str:
    """Return the text of `Stream.position`: a version, and compressed JSON in base64."""
    packed = zlib.compress(json.dumps(position, separators=(",", ":"), sort_keys=True).encode())
    return f"{_VERSION}.{base64.urlsafe_b64encode(packed).decode().rstrip('=')}"


def parse_position(text: object) -> Position:
    """Return the position in a text from `format_position`, or raise `InvalidArgument`."""
    version, _, body = str(text).strip().partition(".")
    if version != _VERSION and version.startswith("rbnb") and version[4:].isdigit():
        raise InvalidArgument(f"the position has version {version!r}, and this is {_VERSION!r}")
    try:
        if version != _VERSION:
            raise ValueError
        inflater = zlib.decompressobj()
        plain = inflater.decompress(base64.urlsafe_b64decode(body + "=="), _MAX_BYTES)
        if not inflater.eof:  # only then has the checksum been checked
            raise ValueError
        position = {source: RingPosition(*place) for source, place in json.loads(plain).items()}
        encode_position(position)  # raises if a field has the wrong type
    except (AttributeError, RecursionError, TypeError, ValueError, zlib.error):
        raise InvalidArgument(f"{str(text)[:40]!r} is not a stream's position") from None
    return position


def encode_position(position: Position) -> pb.Position:
    cursors = [
        pb.Cursor(source=source, ring_id=place.ring_id, next_frame=place.frame)
        for source, place in position.items()
    ]
    return pb.Position(cursors=cursors)
