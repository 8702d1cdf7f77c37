"""Counting the fields of a serialised message, so that a costly one can be refused before parsing.

Two bytes on the wire can become a hundred in memory, so a limit on a message's size does not limit
what it costs to parse.
"""

from typing import Any

from rbnb.model.errors import InvalidArgument

VARINT, LENGTH = 0, 2  # protobuf's wire types
_FIXED_BYTES = {1: 8, 5: 4}  # the sizes of the other wire types
_SMALL_BYTES = 64


def has_more_fields(data: bytes, descriptor: Any, limit: int) -> bool:
    """Whether a message has more than `limit` fields, nested ones included.

    Counting stops at the limit. Each byte of packed numbers counts as a field.
    """
    is_suspect = may_have_more_fields(data, descriptor, limit)
    return is_suspect and _counts_more(data, descriptor, limit, 0)


def may_have_more_fields(data: bytes, descriptor: Any, limit: int) -> bool:
    """Like `has_more_fields`, but quicker, and it may wrongly return True.

    It counts each byte of a small nested message as a field.
    """
    return len(data) > limit and _counts_more(data, descriptor, limit, _SMALL_BYTES)


def _counts_more(data: bytes, descriptor: Any, limit: int, small_bytes: int) -> bool:
    """Count up to `limit`, without looking inside nested messages of `small_bytes` or less."""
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
    """Return the varint at `at` and the position after it, or raise `IndexError`."""
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise IndexError
