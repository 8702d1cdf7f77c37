"""Packs and parses Taskbus packets: a header of magic, subject, path and length, then a payload.

The subject says which pin a packet belongs to, and the path tells the streams on one pin apart. A
packet with the subject `CONTROL` is a command, whose payload is the text `key=value;key=value;`.
"""

import struct
from collections.abc import Callable, Mapping

MAGIC = b"\x3c\x5a\x7e\x69"  # the first bytes of every packet
HEADER = struct.Struct("<4sIII")
CONTROL = 0xFFFFFFFF
MAX_PAYLOAD = 64 << 20


def pack(subject: int, path: int, payload: bytes) -> bytes:
    return HEADER.pack(MAGIC, subject, path, len(payload)) + payload


# The command to exit, in two dialects at once. Modules from 2020 look for `function=quit;`. Those
# from 2018 look for the `"quit":` part, and read the payload as a C string, which needs the NUL.
QUIT = pack(CONTROL, 1, b'function=quit;ret=0;source=taskbus;destin=all;"quit":{ret = 0}\0')


def is_quit(payload: bytes) -> bool:
    return b"function=quit;" in payload or b'"quit":' in payload


def command_text(payload: bytes) -> str:
    """Return the text of a command's payload, which ends at the first NUL."""
    return payload.partition(b"\0")[0].decode(errors="backslashreplace")


def command_fields(text: str) -> dict[str, str]:
    pairs = (each.partition("=") for each in text.split(";"))
    return {key.strip(): value.strip() for key, equals, value in pairs if equals}


def pack_command(fields: Mapping[str, object]) -> bytes:
    text = "".join(f"{key}={fields[key]};" for key in sorted(fields))
    return pack(CONTROL, 0, text.encode() + b"\0")


class PacketParser:
    """Splits a byte stream into packets, however the reads have cut it.

    Bad bytes are reported to `on_error`, and parsing goes on at the next magic.
    """

    def __init__(self, on_error: Callable[[str], object]) -> None:
        self._on_error = on_error
        self._parts: list[bytes] = []
        self._size = 0
        self._needed = 1  # how many bytes must be buffered before parsing is worth trying again
        self._offset = 0  # where in the stream the buffered bytes begin
        self._out_of_sync = False

    def feed(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """Add bytes, and return the subject, path and payload of each packet they complete."""
        self._parts.append(data)
        self._size += len(data)
        if self._size < self._needed:
            return []
        data, at, packets = b"".join(self._parts), 0, []
        size, unpack, self._needed = len(data), HEADER.unpack_from, HEADER.size
        while size - at >= HEADER.size:
            magic, subject, path, length = unpack(data, at)
            if magic != MAGIC or length > MAX_PAYLOAD:
                at = self._resync(data, at, length)
                continue
            self._out_of_sync, end = False, at + HEADER.size + length
            if end > size:
                self._needed = end - at
                break
            packets.append((subject, path, data[at + HEADER.size : end]))
            at = end
        self._parts, self._size = [data[at:]] if at < size else [], size - at
        self._offset += at
        return packets

    def end(self) -> None:
        """Report any bytes that are left over at the end of the stream."""
        rest = b"".join(self._parts)
        if not rest or self._out_of_sync:
            return
        if MAGIC.startswith(rest[: len(MAGIC)]):
            whole = f"{self._needed:,} bytes" if len(rest) >= HEADER.size else "header"
            self._on_error(
                f"the last packet, at byte {self._offset:,}, is truncated, or its length is wrong:"
                f" it ends after {len(rest):,} of its {whole}"
            )
        else:
            self._resync(rest, 0, 0)

    def _resync(self, data: bytes, at: int, length: int) -> int:
        """Report the bad header at `at`, and return where the next packet may begin."""
        place = self._offset + at
        if data.startswith(MAGIC, at):
            self._on_error(
                f"the packet at byte {place:,} claims a length of {length:,} bytes, over the limit"
                f" of {MAX_PAYLOAD >> 20} MiB; skipping to the next packet"
            )
        elif not self._out_of_sync:
            self._on_error(
                f"wrong magic at byte {place:,}, {data[at : at + 16]!r}: that is no packet"
                + ", or the one before gave a wrong length" * (place > 0)
                + "; skipping to the next packet"
            )
        self._out_of_sync = True
        found = data.find(MAGIC, at + 1)
        return found if found >= 0 else len(data) - len(MAGIC) + 1
