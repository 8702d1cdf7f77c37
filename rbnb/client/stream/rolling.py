"""`Rolling`, the public window that follows the newest samples of some channels.

It is filled by a request, and continued by a subscription. The subscription begins first, so the
two overlap and nothing falls between them.
"""

import math
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from rbnb.client import log
from rbnb.client.channel_map import ChannelMap, received
from rbnb.client.stream.live_fetcher import LiveFetcher
from rbnb.client.stream.rolling_buffer import ChannelBuffer
from rbnb.model.errors import Closed, Error, Timeout
from rbnb.model.info import SourceInfo
from rbnb.model.limits import format_size
from rbnb.model.names import source_of
from rbnb.model.series import Series, cut, timing_of
from rbnb.system.context_manager import ClosedOnExit

# When the inbox is empty, the updater lets frames gather for this long. Larger batches are cheaper,
# since the cost of a batch depends on its channels and not on its frames.
_REST_SECONDS = 0.005


@dataclass(slots=True, eq=False)
class _WindowBuffers:
    """A buffer for each channel, with one limit on the bytes of all."""

    length: int
    max_bytes: int
    channels: dict[str, ChannelBuffer] = field(default_factory=dict)
    is_cut_short: bool = False  # samples were dropped to stay within `max_bytes`
    _nbytes: int = 0

    def extend(self, chunk: Mapping[str, Series]) -> None:
        for name, series in chunk.items():
            if name not in self.channels:
                self.channels[name] = ChannelBuffer(series, self.length)
            buffer = self.channels[name]
            before = buffer.nbytes
            buffer.extend(series)
            self._nbytes += buffer.nbytes - before
        if self._nbytes > self.max_bytes:
            self._shrink()

    def forget(self, source: str, *, replaced: bool) -> None:
        """Empty the buffers of a source that has lost frames, so that the window has no hole."""
        for name in [name for name in self.channels if source_of(name) == source]:
            self._nbytes -= self.channels[name].nbytes
            self.channels[name].clear()
            if replaced:
                del self.channels[name]

    def _shrink(self) -> None:
        """Cut the buffers to the limit. Small ones keep all, and the others get equal shares."""
        self.is_cut_short, room = True, self.max_bytes
        ranked = sorted(self.channels.values(), key=lambda buffer: buffer.nbytes)
        for place, buffer in enumerate(ranked):
            buffer.shorten(room // (len(ranked) - place))
            room -= buffer.nbytes
        self._nbytes = self.max_bytes - room


class WindowUpdater:
    """Keeps a rolling window current, in a thread.

    `lock` guards `window`, and is never held while waiting.
    """

    def __init__(self, fetcher: LiveFetcher, length: int, max_bytes: int) -> None:
        self.fetcher = fetcher
        self.lock = threading.Lock()
        self.window = _WindowBuffers(length, max_bytes)
        self.replaced = False  # a ring was replaced, so the number of lost frames is unknown
        self.failure: Error | None = None

        self._warned = False

    def fill(
        self, history: Iterable[ChannelMap], rings: Callable[[], list[SourceInfo]], timeout: float
    ) -> None:
        """Join the history to the first live frames, and start the thread.

        `history` must have been requested after the fetcher began. `rings` lists the sources, whose
        newest frames the subscription must reach before the two are joined.
        """
        past, live = (_WindowBuffers(self.window.length, self.window.max_bytes) for _ in range(2))
        for chunk in history:
            past.extend(chunk)
        sources = {source_of(name) for name, buffer in past.channels.items() if len(buffer)}
        goals = [ring for ring in rings() if ring.name in sources]
        deadline = time.monotonic() + timeout
        while not self._has_reached(goals):
            if time.monotonic() > deadline:
                raise Timeout(f"the rolling window {self.fetcher.title} did not fill in time")
            # Wait only briefly, since the position may reach the goal without any batch.
            if (batch := self.fetcher.take(self.fetcher.inbox.batch, _REST_SECONDS)) is not None:
                self._note_loss(batch, past, live)
                live.extend(batch)
        for name in [*(past.channels | live.channels)]:
            old, new = (each.channels.pop(name, None) for each in (past, live))
            if old is not None and not (new and new.truncated):
                self.window.extend({name: _before(old.series(), new.series() if new else None)})
            if new is not None:
                self.window.extend({name: new.series()})
        self.window.is_cut_short |= past.is_cut_short or live.is_cut_short
        self._warn_if_cut_short()
        threading.Thread(target=self._run, name="rbnb-rolling", daemon=True).start()

    def _has_reached(self, goals: list[SourceInfo]) -> bool:
        """Return whether the subscription has reached the end of each of these rings.

        A source that has lost frames is not waited for, since its history is dropped anyway.
        """
        with self.fetcher.changed:
            places = self.fetcher.inbox.position
            return all(
                (place := places.get(ring.name))
                and (place.ring_id != ring.ring_id or place.frame >= ring.frames.stop)
                for ring in goals
                if not self.fetcher.inbox.has_unreported_loss(ring.name)
            )

    def _run(self) -> None:
        fetcher = self.fetcher
        try:
            while True:
                if (batch := fetcher.take(fetcher.inbox.batch, 0)) is None:
                    time.sleep(_REST_SECONDS)
                    batch = fetcher.take(fetcher.inbox.batch, math.inf)
                assert batch is not None
                with self.lock:
                    self._note_loss(batch, self.window)
                    self.window.extend(batch)
                self._warn_if_cut_short()
        except Error as error:
            self.failure = error
        except Exception as error:
            log.exception("the rolling window %s failed", fetcher.title)
            self.failure = Error(f"the rolling window failed: {error!r}")

    def _note_loss(self, batch: ChannelMap, *windows: _WindowBuffers) -> None:
        """Empty a source's buffers in these windows, if it lost frames just before this batch."""
        if batch.skipped != 0:
            assert batch.source is not None
            self.replaced |= batch.skipped is None
            for window in windows:
                window.forget(batch.source, replaced=batch.skipped is None)

    def _warn_if_cut_short(self) -> None:
        if self.window.is_cut_short and not self._warned:
            self._warned = True
            log.warning(
                "the rolling window %s is cut short, since it needs more than max_bytes=%s",
                self.fetcher.title,
                format_size(self.window.max_bytes),
            )


class Rolling(ClosedOnExit):
    """The newest samples of some channels, as `Sink.rolling` keeps them. It is thread-safe."""

    def __init__(self, updater: WindowUpdater) -> None:
        self._updater = updater
        self._fetcher = updater.fetcher
        weakref.finalize(self, updater.fetcher.abandon).atexit = False

    @property
    def connected(self) -> bool:
        """Whether the server is connected. If not, the window is not updated meanwhile."""
        return self._fetcher.connected

    @property
    def skipped(self) -> int:
        """How many frames a ring has dropped before they were fetched, as far as that is known."""
        return self._fetcher.inbox.skipped

    def snapshot(self) -> ChannelMap:
        """Return the current window, without waiting for the server. Its arrays are read-only.

        A series that lacks the start of its window is `truncated`. The map's `skipped` counts all
        frames lost so far, or is None once a ring has been replaced. A failure that reconnecting
        cannot mend, such as `Denied`, is raised.
        """
        updater = self._updater
        if self._fetcher.closed:
            raise Closed(f"the rolling window {self._fetcher.title} is closed")
        if updater.failure:
            raise updater.failure.with_traceback(None)
        with updater.lock:
            series = {name: buffer.series() for name, buffer in updater.window.channels.items()}
            return received(series, skipped=None if updater.replaced else self.skipped)

    def close(self) -> None:
        """Stop following the channels."""
        self._fetcher.close()

    def __repr__(self) -> str:
        return f"<Rolling {self._fetcher.title}, {self._fetcher.state}>"


def _before(past: Series, live: Series | None) -> Series:
    """Return the part of the history that comes before the live samples.

    The live samples reach at least as far as the history.
    """
    if not live:
        return past
    timing, first = timing_of(past), timing_of(live).first
    start, stop = timing.count_before(first), timing.count_before(first + 1)
    # Several samples may have the time `first`. Only their values can show how many of them are in
    # both the history and the live samples.
    most = min(stop - start, timing_of(live).count_before(first + 1))
    shared = (
        count
        for count in range(most, 0, -1)
        if _same(past.values[stop - count :][:1], live.values[:1])
        and _same(past.values[stop - count : stop], live.values[:count])
    )
    return cut(past, 0, stop - next(shared, 0))


def _same(some: NDArray[Any], others: NDArray[Any]) -> bool:
    """Return whether two arrays have the same values, where NaN equals NaN."""
    if some.dtype == object:
        return bool(some.tolist() == others.tolist())
    return some.tobytes() == others.tobytes()
