"""Counting a message's fields without parsing it.

Two bytes on the wire can become a hundred in memory, so its size does not bound a message's cost.
"""

from typing import Any

from rbnb.model.errors import InvalidArgument

VARINT, LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_SMALL_BYTES = 64


def has_more_fields(data: bytes, descriptor: Any, limit: int) -> bool:
    """Its time is bounded by the limit."""
    return may_have_more_fields(data, descriptor, limit) and _counts_more(
        data, descriptor, limit, 0
    )


def may_have_more_fields(data: bytes, descriptor: Any, limit: int) -> bool:
    """Several times as quick, since it takes each byte of a small message for a field."""
    return len(data) > limit and _counts_more(data, descriptor, limit, _SMALL_BYTES)


def _counts_more(data: bytes, descriptor: Any, limit: int, small_bytes: int) -> bool:
    pending, count = [(0, len(data), descriptor)], 0
    try:
        while pending:
            at, end, descriptor = pending.pop()
            fields = descriptor.fields_by_number
            while at < end:
                tag, at = read_varint(data, at)
                count += 1
                if tag & 7 == VARINT:
                    at = read_varint(data, at)[1]
                elif tag & 7 == LENGTH:
                    size, at = read_varint(data, at)
                    field = fields.get(tag >> 3)
                    if field and field.message_type and size > small_bytes:
                        pending.append((at, min(at + size, end), field.message_type))
                    elif field and field.type not in (field.TYPE_BYTES, field.TYPE_STRING):
                        count += size  # packed numbers, or a small message
                    at += size
                else:
                    at += _FIXED_BYTES.get(tag & 7, 0)
                if count > limit:
                    return True
    except IndexError:
        raise InvalidArgument(f"the message is not a valid {descriptor.name}") from None
    return False


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise IndexError
