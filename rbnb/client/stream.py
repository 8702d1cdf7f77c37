"""Live frames from a subscription or a monitor."""

import weakref
from typing import Self

from rbnb.client.channel_map import ChannelMap
from rbnb.client.feed import Feed
from rbnb.client.position import format_position
from rbnb.model.times import DurationLike, to_timeout


class Stream:
    """The frames of `Sink.subscribe` or `Sink.monitor`, each as a `ChannelMap`.

    Read it with `for`, `async for`, `batches` or `get`. It reconnects by itself. Iteration ends
    when the stream or its sink is closed, from any thread, and can go on after `Overrun`
    and after `Damaged` frames.
    """

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        # A stream that is dropped unclosed, as after `for frame in sink.monitor(…)`, must end too.
        weakref.finalize(self, feed.abandon).atexit = False

    @property
    def position(self) -> str:
        """Text for `Sink.subscribe(after=)`. It covers just the frames handed on so far."""
        with self._feed.changed:
            return format_position(self._feed.inbox.position)

    @property
    def skipped(self) -> int:
        """How many frames have been skipped or lost so far, as far as that is known."""
        return self._feed.inbox.skipped

    @property
    def connected(self) -> bool:
        return self._feed.connected

    def get(self, timeout: DurationLike | None = None) -> ChannelMap | None:
        """The next frame, or None after `timeout`. Raises `Closed` once the stream is closed."""
        return self._feed.take(self._feed.inbox.frame, to_timeout(timeout))

    def batches(self) -> "Batches":
        """Iterate faster: each `ChannelMap` holds all that has arrived from one source."""
        return Batches(self)

    def close(self) -> None:
        self._feed.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ChannelMap:
        feed = self._feed
        with feed.lock:
            if not feed.closed:
                for frame in feed.inbox.ready:
                    return frame
        return feed.next(feed.inbox.frame)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ChannelMap:
        return await self._feed.anext(self._feed.inbox.frame)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        feed = self._feed
        state = "closed" if feed.closed else "connected" if feed.connected else "reconnecting"
        return f"<Stream {feed.title}, {state}>"


class Batches:
    """A stream's frames in batches, for `for` and `async for`."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream  # keeps it open
        self._feed = stream._feed

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ChannelMap:
        return self._feed.next(self._feed.inbox.batch)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ChannelMap:
        return await self._feed.anext(self._feed.inbox.batch)
