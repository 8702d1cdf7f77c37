"""Encodes and decodes the payloads of calls and answers: JSON values, bytes or channel maps."""

import json
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from rbnb.client.channel_map import ChannelMap, stamped
from rbnb.client.request_answer import AnswerDecoder
from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.samples import to_column
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_piece
from rbnb.wire.bus import MAX_PAYLOAD_BYTES
from rbnb.wire.messages import encode_channel
from rbnb.wire.zero_copy import field, inline_samples


def encode_payload(value: Any) -> pb.Payload:
    if isinstance(value, bytes | bytearray | memoryview):
        _check_size(memoryview(value).nbytes)
        return pb.Payload(data=bytes(value))
    if isinstance(value, Series):
        value = {value.name: value}
    if isinstance(value, ChannelMap) or _holds_series(value):
        return pb.Payload(channel_map=_encode_map(value))
    try:
        text = _JSON.encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(
            f"a payload is a JSON value, bytes or a ChannelMap, and this is none: {error}"
        ) from None
    _check_size(len(text))
    return pb.Payload(json=text)


def decode_payload(message: pb.Payload) -> Any:
    match message.WhichOneof("kind"):
        case "data":
            return message.data
        case "channel_map":
            return _decode_map(message.channel_map)
        case "json":
            try:
                return json.loads(message.json)
            except (ValueError, RecursionError) as error:
                raise InvalidArgument(f"the payload is not JSON: {error}") from None
    return None


def _plain(value: Any) -> Any:
    """Convert a numpy value to plain Python, for the JSON encoder."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        _check_size(value.size)
        return value.tolist()
    raise TypeError(f"JSON has no {type(value).__name__}")


_JSON = json.JSONEncoder(allow_nan=False, default=_plain)


def _holds_series(value: Any) -> bool:
    if not isinstance(value, Mapping) or not value:
        return False
    return all(isinstance(each, Series) for each in value.values())


def _check_size(nbytes: int) -> None:
    if nbytes > MAX_PAYLOAD_BYTES:
        raise InvalidArgument(
            f"a payload can have {MAX_PAYLOAD_BYTES:,} bytes, and this has {nbytes:,} or more:"
            " put large data in a ring, and send its name"
        )


def _encode_map(frame: Mapping[str, Series]) -> bytes:
    """Encode a channel map as a `WindowReply`, the message that also answers a request."""
    reply, parts = pb.WindowReply(), []
    frame = stamped(frame, time.time_ns())
    _check_size(sum(np.asarray(series.values).nbytes for series in frame.values()))
    for name, series in frame.items():
        timing, channel = timing_of(series), channel_of(series)
        if timing.count != len(series):
            raise InvalidArgument(f"{name!r} has {len(series)} samples, but {timing.count} times")
        if column := to_column(name, series.values, Channel(), many=True):
            timing.check(name)
            channel = channel.retyped(column.type)
            parts += field(pb.WindowReply.PIECES_FIELD_NUMBER, *encode_piece(timing, column))
        reply.channels.add(channel=encode_channel(name, channel), truncated=series.truncated)
    data = b"".join([reply.SerializeToString(), *parts])
    _check_size(len(data))
    return data


def _decode_map(data: bytes) -> ChannelMap:
    decoder = AnswerDecoder()
    try:
        reply = pb.WindowReply.FromString(data)
        reply.continues = False
        return decoder.joined(decoder.add(reply, inline_samples) or {})
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise InvalidArgument(f"the payload is not a channel map: {error}") from None
