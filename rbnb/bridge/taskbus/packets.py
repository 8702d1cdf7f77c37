"""Taskbus's framing: a header of magic, subject, path and length, and then the payload."""

import struct
from collections.abc import Callable, Mapping

MAGIC = b"\x3c\x5a\x7e\x69"
HEADER = struct.Struct("<4sIII")
CONTROL = 0xFFFFFFFF
MAX_PAYLOAD = 64 << 20


def pack(subject: int, path: int, payload: bytes) -> bytes:
    return HEADER.pack(MAGIC, subject, path, len(payload)) + payload


# The modules of 2020 search for its first part, and those of 2018 for its last, as a C string.
QUIT = pack(CONTROL, 1, b'function=quit;ret=0;source=taskbus;destin=all;"quit":{ret = 0}\0')


def is_quit(payload: bytes) -> bool:
    return b"function=quit;" in payload or b'"quit":' in payload


def command_text(payload: bytes) -> str:
    return payload.partition(b"\0")[0].decode(errors="backslashreplace")


def command_fields(text: str) -> dict[str, str]:
    pairs = (each.partition("=") for each in text.split(";"))
    return {key.strip(): value.strip() for key, equals, value in pairs if equals}


def pack_command(fields: Mapping[str, object]) -> bytes:
    text = "".join(f"{key}={fields[key]};" for key in sorted(fields))
    return pack(CONTROL, 0, text.encode() + b"\0")


class PacketParser:
    """Bytes in any pieces to packets. After bad bytes it goes on at the next magic."""

    def __init__(self, complain: Callable[[str], object]) -> None:
        self._complain = complain
        self._parts: list[bytes] = []
        self._size = 0
        self._needed = 1  # before another look is worth it
        self._offset = 0  # of the parts, in the stream
        self._lost = False

    def feed(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """The subject, path and payload of each packet that is now whole."""
        self._parts.append(data)
        self._size += len(data)
        if self._size < self._needed:
            return []
        data, at, packets = b"".join(self._parts), 0, []
        size, unpack, self._needed = len(data), HEADER.unpack_from, HEADER.size
        while size - at >= HEADER.size:
            magic, subject, path, length = unpack(data, at)
            if magic != MAGIC or length > MAX_PAYLOAD:
                at = self._skip(data, at, length)
                continue
            self._lost, end = False, at + HEADER.size + length
            if end > size:
                self._needed = end - at
                break
            packets.append((subject, path, data[at + HEADER.size : end]))
            at = end
        self._parts, self._size = [data[at:]] if at < size else [], size - at
        self._offset += at
        return packets

    def end(self) -> None:
        rest = b"".join(self._parts)
        if not rest or self._lost:
            return
        if MAGIC.startswith(rest[: len(MAGIC)]):
            whole = f"{self._needed:,} bytes" if len(rest) >= HEADER.size else "header"
            self._complain(
                f"the last packet, at byte {self._offset:,}, is truncated, or its length is wrong:"
                f" it ends after {len(rest):,} of its {whole}"
            )
        else:
            self._skip(rest, 0, 0)

    def _skip(self, data: bytes, at: int, length: int) -> int:
        place = self._offset + at
        if data.startswith(MAGIC, at):
            self._complain(
                f"the packet at byte {place:,} claims a length of {length:,} bytes, over the limit"
                f" of {MAX_PAYLOAD >> 20} MiB; skipping to the next packet"
            )
        elif not self._lost:
            self._complain(
                f"wrong magic at byte {place:,}, {data[at : at + 16]!r}: that is no packet"
                + ", or the one before gave a wrong length" * (place > 0)
                + "; skipping to the next packet"
            )
        self._lost = True
        found = data.find(MAGIC, at + 1)
        return found if found >= 0 else len(data) - len(MAGIC) + 1
