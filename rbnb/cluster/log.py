"""`StreamLog`: one stream of JetStream, used as a log of entries of any size.

An entry is cut into messages, and counts only if those follow each other in the stream. A position
in the log is the number of a message, and an entry's position is that of its last one. Each entry
has a random tag, by which a reader can tell that a position still holds the same entry.
"""

import asyncio
import json
import secrets
import struct
from base64 import b64decode
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from time import monotonic
from typing import Any, NamedTuple, NoReturn

from nats.aio.msg import Msg

from rbnb.cluster.jetstream import (
    ANSWER_SECONDS,
    FAILOVER_SECONDS,
    NO_MESSAGE,
    NO_STREAM,
    JetStream,
    JetStreamError,
)
from rbnb.model.errors import Damaged, Error, Unreachable
from rbnb.model.times import SECOND

VERSION = 2  # of the messages that it writes. It reads those of version 1 too.
ACK_SECONDS = 4.0
POLL_SECONDS = 2.0
ELECTION_SECONDS = 1.0  # NATS takes longer than this to come back from a loss of its majority

_HEAD = struct.Struct("<BQHH")  # the version, the entry's tag, this part's index, and their count
_LARGE_BYTES = 32 << 10  # a larger message takes a slot of `JetStream.large_writes`
_READ_AHEAD = 16  # the most requests that one read has in flight
_CREATE_SECONDS = 3.0
_ABSENT_AFTER = 5 * SECOND  # a node that is behind counts as absent after this much silence


class EntryPart(NamedTuple):
    """One message: part `number` of the entry with this `tag`, which has `of` parts."""

    tag: int
    number: int
    of: int
    data: bytes


class Purged(Unreachable):
    """The log does not hold the message that was to be read."""


class Interleaved(Unreachable):
    """Another server's message came between those of an entry, which therefore does not count."""


def new_tag() -> int:
    return secrets.randbits(64)


def joined(
    before: tuple[EntryPart, ...], part: EntryPart
) -> tuple[tuple[EntryPart, ...], bytes | None]:
    """Add a message to the parts of an unfinished entry.

    Returns the parts that are still unfinished, and the entry's bytes if this message completes it.
    """
    follows = before and (before[-1].tag, before[-1].number + 1) == (part.tag, part.number)
    parts = (*before, part) if follows else (part,) if part.number == 0 else ()
    if len(parts) < part.of:
        return parts, None
    return (), b"".join(each.data for each in parts)


class StreamLog:
    """Appends to one stream, and reads it by position."""

    def __init__(self, nats: JetStream, key: str, title: str = "") -> None:
        self.stream = f"{nats.name}-{key}"
        self.absent: list[str] = []  # its NATS nodes that were down or far behind at `info`
        self._title = title or self.stream
        self.nats = nats
        self._subject = f"{nats.name}.log.{key}"
        self._hints = f"{nats.name}.hint.{key}"  # where writers announce the log's new end
        self._sending = asyncio.Lock()
        self._no_direct_until = 0.0  # after a direct read fails, none is tried for a while
        self._checked_connection = 0  # `nats.connections` when `end_from` last checked a tag

    async def create(self, description: str) -> None:
        await self.nats.api(
            f"STREAM.CREATE.{self.stream}",
            _CREATE_SECONDS,
            name=self.stream,
            description=description,
            subjects=[f"{self._subject}.*"],
            storage="file",
            num_replicas=self.nats.replicas,
            allow_direct=True,
        )

    async def delete(self) -> None:
        try:
            await self.nats.api(f"STREAM.DELETE.{self.stream}", _CREATE_SECONDS)
        except JetStreamError as refusal:
            if refusal.code != NO_STREAM:
                raise

    async def info(self) -> Any:
        info = await self.nats.api(f"STREAM.INFO.{self.stream}")
        if info["config"]["num_replicas"] > 1 and not info.get("cluster", {}).get("leader"):
            raise Unreachable(f"{self.nats.title} has no quorum for {self._title}")
        replicas = info.get("cluster", {}).get("replicas", ())
        self.absent = [each["name"] for each in replicas if _is_absent(each)]
        return info

    async def end(self) -> int:
        return int((await self.info())["state"]["last_seq"])

    async def end_from(self, position: int, tag: int) -> int:
        """Return the log's end, after checking that it still has this tag at this position."""
        if (end := await self.end()) < position:
            await asyncio.sleep(ELECTION_SECONDS)  # a new leader may have yet to apply its log
            if (end := await self.end()) < position:
                raise self.cut_short()
        if self._checked_connection != (connection := self.nats.connections):
            await self.check(position, tag)
            self._checked_connection = connection
        return end

    async def check(self, position: int, tag: int) -> None:
        """Raise `Damaged` unless the message at this position has this tag.

        A log that has lost its end, as in a power cut, gives those positions to other entries.
        """
        if not tag:
            return
        with suppress(Purged):
            async for part in self.read(position, position):
                if part.tag != tag:
                    raise self.cut_short()

    def cut_short(self) -> Damaged:
        """Return the error for a log that has lost entries which this server has applied."""
        return Damaged(
            f"JetStream has lost entries of {self._title} that this server still has:"
            " see the manual's page on clusters"
        )

    async def purge(self, position: int) -> None:
        """Delete the messages up to and including this position."""
        await self.nats.api(f"STREAM.PURGE.{self.stream}", ACK_SECONDS, seq=position + 1)

    async def append(self, tag: int, data: bytes, kind: str = "entry", seconds: float = 0) -> range:
        """Write an entry, and return the positions of its parts once they are replicated.

        If this fails, the entry may still be in the log. Entries go out in the order of the calls,
        without waiting for each other's answers.
        """
        nats, size, view = self.nats, self.nats.part_bytes, memoryview(data)
        count, answers = -(-len(data) // size), list[asyncio.Task[int]]()
        try:
            async with self._sending:
                for number in range(count):
                    part = view[number * size : (number + 1) * size]
                    subject = f"{self._subject}.{kind if number == count - 1 else 'entry'}"
                    message = _HEAD.pack(VERSION, tag, number, count) + part
                    answers.append(await self._publish(subject, message, seconds or ACK_SECONDS))
                    if answers[0].done():
                        answers[0].result()  # raises if it failed, so the rest is not sent
            positions = [await answer for answer in answers]
        finally:
            for answer in answers:
                _cancel_quietly(answer)
        await nats.publish(self._hints, b"%d" % positions[-1])
        if positions != [*range(positions[0], positions[0] + count)]:
            raise Interleaved(f"another server wrote to {self.stream} at the same moment")
        return range(positions[0], positions[-1] + 1)

    async def read(self, first: int, last: int) -> AsyncGenerator[EntryPart]:
        """Yield the messages from `first` to `last`.

        Raise `Purged` at the first that is missing.
        """
        if last - first >= _READ_AHEAD and monotonic() > self._no_direct_until:
            # Direct reads are quicker: any node answers them, and without JSON. A node that is
            # behind or frozen fails them, and the rest is then read from the leader.
            try:
                async with aclosing(self._get("DIRECT", first, last, ANSWER_SECONDS)) as messages:
                    async for message in messages:
                        if not message:
                            break
                        yield self._unpacked(first, message)
                        first += 1
            except Unreachable:
                self._no_direct_until = monotonic() + FAILOVER_SECONDS
        async with aclosing(self._get("STREAM.MSG", first, last, ACK_SECONDS)) as answers:
            async for answer in answers:
                yield self._part(answer)[1]

    async def find(self, kind: str, first: int) -> tuple[int, bytes] | None:
        """Return the position and bytes of the first whole entry of this kind, from `first` on."""
        path = f"$JS.API.STREAM.MSG.GET.{self.stream}"
        while True:
            query = json.dumps({"seq": first, "next_by_subj": f"{self._subject}.{kind}"}).encode()
            try:
                position, last = self._part(await self.nats.request(path, query, ACK_SECONDS))
            except Purged:
                return None
            parts: tuple[EntryPart, ...] = ()
            with suppress(Purged):
                async for part in self.read(max(position - last.number, 1), position - 1):
                    parts, _ = joined(parts, part)
                if (data := joined(parts, last)[1]) is not None:
                    return position, data
            first = position + 1

    async def follow(
        self,
        apply_up_to: Callable[[int | None], Awaitable[None]],
        on_outcome: Callable[[Error | None], None],
    ) -> NoReturn:
        """Call `apply_up_to` with the log's new end whenever a writer announces one.

        Announcements can be lost, so it is also called with None now and then. After each call,
        `on_outcome` gets the error, or None if there was none.
        """
        hinted, heard = 0, asyncio.Event()

        async def hear(message: Msg) -> None:
            nonlocal hinted
            hinted = max(hinted, int(message.data))
            heard.set()

        async with self.nats.listening(self._hints, hear):
            while True:
                was_told = heard.is_set()
                heard.clear()
                try:
                    await apply_up_to(hinted if was_told else None)
                    on_outcome(None)
                except Error as error:
                    on_outcome(error)
                    await asyncio.sleep(POLL_SECONDS / 4)
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await heard.wait()

    async def _get(self, api: str, first: int, last: int, seconds: float) -> AsyncGenerator[bytes]:
        """Yield JetStream's answer for each position, with several requests under way at once."""
        nats, path, ahead = self.nats, f"$JS.API.{api}.GET.{self.stream}", deque[Any]()
        try:
            for position in range(first, last + 1):
                while len(ahead) < min(_READ_AHEAD, last + 1 - position):
                    ahead.append(await nats.send(path, b'{"seq":%d}' % (position + len(ahead))))
                yield await nats.answer(ahead.popleft(), seconds)
        finally:
            for asked in ahead:
                asked.cancel()

    async def _publish(self, subject: str, message: bytes, seconds: float) -> asyncio.Task[int]:
        """Send one message, and return a task that gives its position once it is stored."""
        nats, large = self.nats, len(message) > _LARGE_BYTES

        async def position() -> int:
            return int(nats.checked(await nats.answer(asked, seconds))["seq"])

        def ended(_: object) -> None:
            asked.cancel()
            if large:
                nats.large_writes.release()

        if large:
            await nats.large_writes.acquire()
        try:
            asked = await nats.send(subject, message)
        except BaseException:
            if large:
                nats.large_writes.release()
            raise
        answer = asyncio.create_task(position())
        answer.add_done_callback(ended)
        return answer

    def _part(self, answer: bytes) -> tuple[int, EntryPart]:
        """Decode the JSON answer to a read into the message's position and its part of an entry."""
        try:
            message = self.nats.checked(answer)["message"]
        except JetStreamError as refusal:
            if refusal.code == NO_MESSAGE:
                raise Purged(f"a message is missing from the stream {self.stream}") from None
            raise
        return message["seq"], self._unpacked(message["seq"], b64decode(message.get("data", "")))

    def _unpacked(self, position: int, data: bytes) -> EntryPart:
        if len(data) < _HEAD.size or not 1 <= data[0] <= VERSION:
            raise Damaged(
                f"message {position} of the stream {self.stream} has the format"
                f" {data[0] if data else 'of nothing'}, and this release reads 1 to {VERSION}"
            )
        _, tag, number, count = _HEAD.unpack_from(data)
        return EntryPart(tag, number, count, data[_HEAD.size :])


def _is_absent(replica: dict[str, Any]) -> bool:
    silent = not replica.get("current") and not 0 < replica.get("active", 0) < _ABSENT_AFTER
    return bool(replica.get("offline")) or silent


def _cancel_quietly(task: asyncio.Task[Any]) -> None:
    if not task.cancel() and not task.cancelled():
        task.exception()  # or asyncio would log that it was never retrieved
