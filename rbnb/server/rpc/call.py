"""One call as the server sees it: who makes it, and how its messages are read and sent."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError, Message

from rbnb.model.clocks import ClockDisagreement
from rbnb.model.errors import Denied, InvalidArgument
from rbnb.model.limits import format_size
from rbnb.model.rights import Caller
from rbnb.server.bus.scheduler import WORK_ITEM_ENDED, Requester, WorkItem
from rbnb.server.hub import Hub
from rbnb.server.rpc.quotas import ReplyQuota, ReplyTotals
from rbnb.store import scale_for_share
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.field_count import has_more_fields, may_have_more_fields
from rbnb.wire.links import encoded
from rbnb.wire.transport import METHODS
from rbnb.wire.zero_copy import SampleBytes, parse

T = TypeVar("T")

MAX_FIELDS = 1_000_000  # in one message, since parsed fields take far more memory than their bytes
# The limit on a call's first message. It has room for the maximum of patterns, and for a position
# in every ring.
MAX_FIRST_BYTES = 16 << 20
# A message within either limit is parsed on the event loop, and any other in a thread.
_LIGHT_BYTES = 64 << 10
_LIGHT_FIELDS = 10_000
# The server gives up on a call at most this long before the client's deadline.
_MOST_NOTICE_SECONDS = 0.25


class ServerCall:
    """A call that is under way. A handler reads its requests and sends its replies through this.

    `context` is gRPC's context, or a `LocalCall` for a client in this process.
    """

    def __init__(
        self, method: str, context: Any, caller: Caller, hub: Hub, reply_totals: ReplyTotals
    ) -> None:
        self.caller = caller
        self.hub = hub
        self.peer = peer_of(context)
        self.client = self.peer.rpartition(":")[0], caller.name
        self.quota = ReplyQuota(reply_totals, self.client)
        self.local = False  # true if made in this process, so that its client never reconnects
        self.since = time.time_ns()
        self.last_size = 0  # of the message that was read last
        # For the status: the name of the source that the call writes, or its `RingFollower`.
        self.subject: Any = None
        self.is_mirror = (
            False  # whether it writes a mirror's copy, as a backfill beside it does not
        )
        self.clocks: ClockDisagreement | None = None  # what the source has reported about its clock
        # Set if a worker makes this call to fetch the input of a work item.
        self.work_item: WorkItem | None = None
        # Whether filter plugins start reading before the window, so that their start-up transient
        # has died down by then.
        self.settles = False
        self._opened = False  # whether the first message has been read
        self._first_reply: asyncio.Task[None] | None = None
        self._context = context
        self._request: type[Message] = getattr(pb, METHODS[method].input_type.name)
        self._reply_totals = reply_totals

    def __str__(self) -> str:
        return self.peer + (f" with token {self.caller.name!r}" if self.caller.name else "")

    @property
    def requester(self) -> Requester:
        """The client on whose behalf this call creates work items."""
        return self.work_item.requester if self.work_item else Requester(self.caller, self.peer)

    @property
    def deadline(self) -> float:
        """When the server gives up on the call, on the monotonic clock.

        That is a little before the client's deadline, which leaves time to tell the client why.
        """
        left: float | None = None if self.local else self._context.time_remaining()
        if left is None:
            return math.inf
        return time.monotonic() + left - min(left / 5, _MOST_NOTICE_SECONDS)

    def act_for(self, item: WorkItem) -> None:
        """Give the call the rights of the item's requester, and charge it to that requester.

        The call is counted apart from the requester's own calls, and never waits for room in its
        quota: the calls that fill the quota may be waiting for this one.
        """
        self.work_item, self.caller = item, item.requester.caller
        self.client = item.requester.peer.rpartition(":")[0], f"{self.caller.name} through plugins"
        scale = 1.0
        if isinstance(read := item.request, pb.Read):
            self.settles = read.single or read.settle
            # A read that is one of many gets small parts, so it fetches in small steps too.
            scale = scale_for_share(read.part_bytes)
        self.quota = ReplyQuota(self._reply_totals, self.client, scale, waits=False)

    def compress(self) -> None:
        """Compress the replies. Call this before the first reply is sent."""
        if not self.local:
            self._context.set_compression(grpc.Compression.Gzip)

    def check_work_item(self) -> None:
        """Raise if the call acts for a work item that has ended, since it then has no rights."""
        if self.work_item and not self.work_item.is_wanted:
            raise Denied(WORK_ITEM_ENDED)

    async def read(self, decode: Callable[[Any, SampleBytes], T]) -> T | None:
        """Read the next message and return what `decode` makes of it, or None after the last.

        `decode` gets the message and its samples. It runs in a thread if there are many fields.
        """
        data = await self._context.read()
        if data is grpc.aio.EOF:
            return None
        if not self._opened and len(data) > MAX_FIRST_BYTES:
            del data  # or the error's traceback would keep it in memory
            raise InvalidArgument(f"a call's first message can have {format_size(MAX_FIRST_BYTES)}")
        self._opened = True
        self.last_size, descriptor = len(data), self._request.DESCRIPTOR
        if len(data) <= _LIGHT_BYTES or not may_have_more_fields(data, descriptor, _LIGHT_FIELDS):
            return decode(*self._parse(data))

        def heavy() -> T:
            if has_more_fields(data, descriptor, MAX_FIELDS):
                raise InvalidArgument(f"a message can have {MAX_FIELDS:,} fields")
            return decode(*self._parse(data))

        return await self.hub.run_in_thread(heavy)

    async def send(self, message: Message | bytes) -> None:
        """Send a reply. gRPC's flow control makes this wait for a slow client."""
        self.check_work_item()
        data = encoded(message)
        self.quota.hold(len(data))
        try:
            if self._first_reply or self.local:
                await self._context.write(data)
            else:
                self._first_reply = asyncio.create_task(self._context.write(data))
                self._first_reply.add_done_callback(
                    lambda done: done.cancelled() or done.exception()
                )
                await asyncio.shield(self._first_reply)
        finally:
            self.quota.free(len(data))
        self._reply_totals.sent_bytes += len(data)
        if self.work_item:
            self.work_item.progress()

    async def await_first_reply(self) -> None:
        """Wait until the first reply has been written. Call this before the call ends.

        If the write of a first reply is cancelled, gRPC sends no status and the client hangs.
        """
        if self._first_reply and not self._first_reply.done():
            await asyncio.wait([self._first_reply])

    def _parse(self, data: bytes) -> tuple[Message, SampleBytes]:
        try:
            return parse(self._request, data)
        except (DecodeError, UnicodeDecodeError):  # protobuf in pure Python raises the latter
            raise InvalidArgument(f"the message is not a valid {self._request.__name__}") from None


def peer_of(context: Any) -> str:
    """Return the client's address as HOST:PORT."""
    return unquote(context.peer().partition(":")[2])
