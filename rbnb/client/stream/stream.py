"""Frames from a subscription, a monitor or a replay."""

import weakref
from typing import Self

from rbnb.client.channel_map import ChannelMap
from rbnb.client.stream.fetcher import Feed
from rbnb.model.times import DurationLike, to_timeout


class Stream:
    """The frames of `Sink.subscribe`, `Sink.monitor` or `Sink.replay`, each as a `ChannelMap`.

    Read it with `for`, `async for`, `batches` or `get`. It reconnects by itself. Iteration ends
    when the stream or its sink is closed, from any thread, and can go on after `Overrun`
    and after `Damaged` frames. A replay closes by itself, at its end and after any error.
    """

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        # A stream that is dropped unclosed, as after `for frame in sink.monitor(…)`, must end too.
        weakref.finalize(self, feed.abandon).atexit = False

    @property
    def position(self) -> str:
        """Text for `Sink.subscribe(after=)`. It covers just the frames handed on so far.

        For a replay it is the time that has been reached, for `Sink.replay(start=)`.
        """
        with self._feed.changed:
            return self._feed.position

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
        """Iterate faster: each `ChannelMap` holds all that has arrived from one source.

        In a replay it holds what is due, from all sources.
        """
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
        return f"<Stream {self._feed.title}, {self._feed.state}>"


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
