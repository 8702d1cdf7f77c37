"""`Stream`, the public iterator over the frames of a subscription, a monitor or a replay."""

import weakref
from typing import Self

from rbnb.client.channel_map import ChannelMap
from rbnb.client.stream.fetcher import Fetcher
from rbnb.model.times import DurationLike, to_timeout
from rbnb.system.context_manager import ClosedOnExit


class Stream(ClosedOnExit):
    """The frames of `Sink.subscribe`, `Sink.monitor` or `Sink.replay`, each as a `ChannelMap`.

    Read it with `for`, `async for`, `batches` or `get`. It reconnects by itself. Iteration ends
    when the stream or its sink is closed, from any thread, and can be resumed after it has raised
    `Overrun` or `Damaged`. A replay closes by itself, at its end and after any error.
    """

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        # A stream that is dropped unclosed, as after `for frame in sink.monitor(…)`, must end too.
        weakref.finalize(self, fetcher.abandon).atexit = False

    @property
    def position(self) -> str:
        """Text for `Sink.subscribe(after=)`, to resume just after the last frame that was read.

        For a replay it is the time that has been reached, for `Sink.replay(start=)`.
        """
        with self._fetcher.changed:
            return self._fetcher.position

    @property
    def skipped(self) -> int:
        """How many frames have been skipped or lost so far, as far as that is known."""
        return self._fetcher.inbox.skipped

    @property
    def connected(self) -> bool:
        return self._fetcher.connected

    def get(self, timeout: DurationLike | None = None) -> ChannelMap | None:
        """Return the next frame, or None after `timeout`. A closed stream raises `Closed`."""
        return self._fetcher.take(self._fetcher.inbox.frame, to_timeout(timeout))

    def batches(self) -> "BatchIterator":
        """Iterate faster: each `ChannelMap` holds all that has arrived from one source.

        Each channel is sorted by time, and a map is `late` if any of its frames is. Backfills come
        in maps of their own. In a replay a map holds what is due, from all sources.
        """
        return BatchIterator(self)

    def close(self) -> None:
        self._fetcher.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ChannelMap:
        fetcher = self._fetcher
        with fetcher.lock:
            if not fetcher.closed:
                for frame in fetcher.inbox.ready:
                    return frame
        return fetcher.next(fetcher.inbox.frame)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ChannelMap:
        return await self._fetcher.anext(self._fetcher.inbox.frame)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Stream {self._fetcher.title}, {self._fetcher.state}>"


class BatchIterator:
    """Iterates over a stream's frames in batches, with `for` or `async for`."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream  # keeps the stream from being garbage collected, and so closed
        self._fetcher = stream._fetcher

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ChannelMap:
        return self._fetcher.next(self._fetcher.inbox.batch)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ChannelMap:
        return await self._fetcher.anext(self._fetcher.inbox.batch)
