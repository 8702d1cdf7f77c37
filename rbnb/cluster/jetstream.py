"""`JetStream`: the connection to NATS. Its failures are raised as rbnb errors."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from itertools import count
from ssl import SSLContext
from time import monotonic
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from rbnb.config.links import ClusterConfig, split_url
from rbnb.model.errors import InvalidArgument, StorageFull, Unavailable, Unreachable
from rbnb.wire.tls import TLS, client_context

T = TypeVar("T")
# Starts a task that ends when the server leaves its cluster.
Spawn: TypeAlias = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]

# Long enough for JetStream to choose a new leader.
FAILOVER_SECONDS = 20.0
ANSWER_SECONDS = 1.0
_CONNECT_SECONDS = 3.0
_RETRY_SECONDS = 0.1

# JetStream's codes of errors.
NO_MESSAGE, NO_STREAM = 10037, 10059
_NO_LEADER = 10008
_NOT_ENABLED = (10039, 10076)
_TOO_FEW_NODES = (10005, 10074)
# These errors are retried only briefly. They are temporary only if a node has just started, and
# does not yet know of the other nodes or of a new stream.
_BRIEF = (*_TOO_FEW_NODES, NO_STREAM)
_NO_ROOM = (10002, 10023, 10027, 10028, 10047)


class JetStreamError(Unreachable):
    """JetStream has answered with an error. Most such errors end once it has a leader again."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class NoResponders(Unreachable):
    """Nobody listens to the subject."""


class JetStream:
    """Requests, announcements and subscriptions on one connection, which reconnects by itself."""

    def __init__(self, config: ClusterConfig, log: logging.Logger) -> None:
        self.name = config.name
        self.replicas = config.replicas
        self._urls = [*map(split_url, config.nats)]
        self.title = f"NATS at {','.join(address for _, _, address in self._urls)}"
        self.log = log
        self.connections = 1  # grows by one with each reconnection
        asks_for_tls = any(scheme == "tls" for scheme, _, _ in self._urls)
        self._tls = config.tls or (TLS() if asks_for_tls else None)
        self._client = Client()
        self._numbers = count()
        # Unanswered requests, by reply subject. Each gets None if the connection is lost.
        self._asked: dict[str, asyncio.Future[Msg | None]] = {}
        self._fault: Exception | None = None  # the error to report if connecting fails
        self._joined = False
        # These limit the data in flight, so that NATS neither drops this client nor answers late.
        self.large_writes = asyncio.Semaphore(32)
        self.readers = asyncio.Semaphore(4)

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected

    @property
    def part_bytes(self) -> int:
        """The most that one message may carry, with room for its head and for base64."""
        return min(self._client.max_payload * 5 // 8, 640 << 10)

    async def connect(self) -> None:
        tls = client_context(self._tls) if self._tls else None
        connecting = asyncio.create_task(self._dial(tls))
        try:
            await asyncio.wait([connecting], timeout=_CONNECT_SECONDS + len(self._urls))
        finally:
            while connecting.cancel():  # repeat, since a failing attempt can swallow a cancel
                await asyncio.wait([connecting], timeout=_RETRY_SECONDS)
        if connecting.cancelled() or connecting.exception():
            fault = self._fault or (None if connecting.cancelled() else connecting.exception())
            cause = getattr(fault, "strerror", None) or str(fault or "") or "it does not answer"
            if isinstance(fault, ConnectionResetError):
                cause = "it hangs up, as it does for a wrong login or client certificate"
            raise Unavailable(f"cannot reach {self.title}: {cause}")
        self._inbox = self._client.new_inbox()
        await self._client.subscribe(f"{self._inbox}.*", cb=self._on_answer)
        self._joined = True
        try:
            await self.retrying(self._check_enabled)
        except Unreachable as error:
            raise Unavailable(str(error)) from None

    async def close(self) -> None:
        self._joined = False
        with suppress(NatsError, OSError, TimeoutError):
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self._client.close()

    async def publish(self, subject: str, data: bytes) -> None:
        """Send a message that needs no answer, and may be lost."""
        if self.is_connected:
            with suppress(NatsError):
                await self._client.publish(subject, data)

    @asynccontextmanager
    async def listening(
        self, subject: str, hear: Callable[[Msg], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """Call `hear` with each message on a subject, while this context is open."""
        try:
            subscription = await self._client.subscribe(subject, cb=hear)
        except NatsError:
            raise self._lost() from None
        try:
            yield
        finally:
            with suppress(NatsError):
                await subscription.unsubscribe()

    async def send(self, subject: str, data: bytes) -> asyncio.Future[Msg | None]:
        """Send a request, in the order of the calls, and return a future for its reply.

        The caller must pass the future to `answer`, or cancel it.
        """
        if not self.is_connected:  # nats-py would buffer it, and send it much too late
            raise self._lost()
        inbox = f"{self._inbox}.{next(self._numbers)}"
        self._asked[inbox] = asked = asyncio.Future[Msg | None]()
        asked.add_done_callback(lambda _: self._asked.pop(inbox))
        try:
            await self._client.publish(subject, data, reply=inbox)
        except BaseException as error:
            asked.cancel()
            if isinstance(error, NatsError | OSError):
                raise self._lost() from None
            raise
        return asked

    async def answer(self, asked: asyncio.Future[Msg | None], seconds: float) -> bytes:
        """Wait up to `seconds` for the reply to a request from `send`, and return its data."""
        try:
            async with asyncio.timeout(seconds):
                message = await asked
        except TimeoutError:
            raise Unreachable(f"{self.title} does not answer: it may have no quorum") from None
        if message is None:
            raise self._lost()
        if not message.data and (message.headers or {}).get("Status") == "503":
            raise NoResponders(f"{self.title} has no leader: it may have no quorum")
        return message.data

    async def request(self, subject: str, data: bytes, seconds: float) -> bytes:
        return await self.answer(await self.send(subject, data), seconds)

    async def api(self, path: str, seconds: float = ANSWER_SECONDS, **body: object) -> Any:
        """Call JetStream's API, and return its answer."""
        data = json.dumps(body).encode() if body else b""
        return self.checked(await self.request(f"$JS.API.{path}", data, seconds))

    def checked(self, answer: bytes) -> Any:
        """Parse an answer of JetStream, and raise if it is an error."""
        fields = json.loads(answer)
        if not (error := fields.get("error")):
            return fields
        code, text = error.get("err_code", 0), error.get("description", "")
        if code in _NOT_ENABLED:
            raise self._without_jetstream()
        if code in _NO_ROOM or "exceeded" in text or "no space" in text:
            raise StorageFull(f"JetStream has no room: {text}")
        if code in _TOO_FEW_NODES:
            raise JetStreamError(
                f"{self.title} has too few nodes up, or with room, for {self.replicas} replicas"
                f" ({text}): start more, or ask for fewer with --replicas",
                code,
            )
        if code == _NO_LEADER:
            text += "; it has no quorum unless most of its nodes are up"
        raise JetStreamError(f"{self.title} says: {text}", code)

    async def retrying(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work`, and repeat it after `Unreachable` for as long as a failover in NATS may take.

        `work` must be safe to repeat.
        """
        began = monotonic()
        while True:
            try:
                return await work()
            except Unreachable as error:
                is_brief = isinstance(error, JetStreamError) and error.code in _BRIEF
                limit = _CONNECT_SECONDS if is_brief else FAILOVER_SECONDS
                if monotonic() > began + limit:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _dial(self, tls: SSLContext | None) -> None:
        """Connect, and keep trying until this is cancelled."""
        await self._client.connect(
            [f"{scheme}://{address}" for scheme, _, address in self._urls],
            **_credentials(self._urls[0][1]),
            name=f"rbnb {self.name}",
            tls=tls,
            no_echo=True,
            connect_timeout=1,
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.2,  # type: ignore[arg-type]
            ping_interval=2,
            error_cb=self._on_error,
            disconnected_cb=self._on_loss,
            reconnected_cb=self._on_return,
        )

    async def _check_enabled(self) -> None:
        try:
            await self.api("INFO")
        except NoResponders:
            raise self._without_jetstream() from None

    def _without_jetstream(self) -> InvalidArgument:
        return InvalidArgument(f"{self.title} has no JetStream: start it with --jetstream")

    def _lost(self) -> Unreachable:
        return Unreachable(f"this server has lost its link to {self.title}")

    async def _on_answer(self, message: Msg) -> None:
        if (asked := self._asked.get(message.subject)) and not asked.done():
            asked.set_result(message)

    async def _on_error(self, error: Exception) -> None:
        # Keep the most telling error: a refused login, say, rather than a node that is down.
        if not self._fault or isinstance(self._fault, ConnectionError | TimeoutError):
            self._fault = error
        if self._joined and self.is_connected:
            self.log.warning("%s: %s", self.title, error)

    async def _on_loss(self) -> None:
        if self._joined:
            self.log.warning("%s", self._lost())
        for asked in [*self._asked.values()]:
            if not asked.done():
                asked.set_result(None)

    async def _on_return(self) -> None:
        self.connections += 1
        self.log.warning("this server has its link to %s again", self.title)


def _credentials(login: str) -> dict[str, Any]:
    user, colon, password = map(unquote, login.partition(":"))
    return {"user": user, "password": password} if colon else {"token": user or None}
