"""Keeps a rolling window current: a request fills it, and a subscription continues it.

The subscription begins first, so nothing falls between the two. Its samples are appended only if
they are sure to follow those that are held. Any others may be late, may replace some, or may have
come with a request already. Only the server knows, so that stretch is requested again.

A window ends at its channel's newest sample, with one exception. A sample that leaps past the
*horizon*, a minute ahead of the clock, is left out until the window reaches it, or until the
channel's next samples lie past the horizon too.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rbnb.client import log
from rbnb.client.channel_map import ChannelMap
from rbnb.client.connection import Connection, routing_source_of
from rbnb.client.request_answer import Answer
from rbnb.client.stream.delivery import Delivery
from rbnb.client.stream.inbox import Inbox
from rbnb.client.stream.live_fetcher import LiveFetcher
from rbnb.client.stream.rolling_buffer import ChannelBuffer, WindowBuffers
from rbnb.model.clocks import TOLERANCE
from rbnb.model.errors import Damaged, Error, NotFound, Overrun, Unavailable
from rbnb.model.limits import format_size
from rbnb.model.names import source_of, with_channels
from rbnb.model.patterns import Selection
from rbnb.model.series import Series, cut, timing_of, whole_channel_of
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Timing
from rbnb.model.window import Window
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_window

# When the inbox is empty, the updater lets frames gather for this long. Larger batches are cheaper,
# since the cost of a batch depends on its channels and not on its frames.
_REST_SECONDS = 0.005
# Between its requests it waits this long, and at least `_REST_FACTOR` times as long as they took.
# So a flood of late frames costs a bounded share of the time.
_REQUEST_SECONDS, _REST_FACTOR = 0.1, 3


class RollingInbox(Inbox):
    """The inbox of a rolling window, which also notes the sources that have had a correction."""

    def __init__(self) -> None:
        super().__init__(raise_overrun=False)
        self.corrected: set[str] = set()

    def _move_past(self, delivery: Delivery) -> None:
        super()._move_past(delivery)
        if delivery.corrected or delivery.former_name or not delivery.ring_id:
            self.corrected.add(delivery.source)


@dataclass(slots=True)
class _Marks:
    """What the updater knows of a channel, besides its samples."""

    requested_until: int = MIN_TIME  # a request may have given any sample up to this time
    left_out: tuple[int, int] | None = None  # the first and the last time of leaps past the horizon
    is_ahead: bool = False  # the last samples to arrive lay past the horizon

    def leave_out(self, first: int, last: int) -> None:
        low, high = self.left_out or (first, last)
        self.left_out = min(low, first), max(high, last)


class WindowUpdater:
    """Keeps a rolling window current, in a thread. `span` is the window, as a request has it.

    Only that thread changes `window`. It holds `lock` while it does, but never while it waits.
    """

    def __init__(
        self,
        fetcher: LiveFetcher,
        connection: Connection,
        selection: Selection,
        span: Window,
        max_bytes: int,
        timeout: float,
    ) -> None:
        assert isinstance(fetcher.inbox, RollingInbox)
        self.fetcher, self._inbox = fetcher, fetcher.inbox
        self.lock = threading.Lock()
        self.window = WindowBuffers(span.duration, max_bytes)
        self.replaced = False  # a ring was replaced, so the number of lost frames is unknown
        self.failure: Error | None = None
        self._connection, self._timeout = connection, timeout
        self._selection, self._span = selection, span
        self._marks = defaultdict[str, _Marks](_Marks)
        # What is to be requested: whole sources, channels from a time on, and channels whose window
        # is to come back from beyond the horizon.
        self._stale_sources: set[str] = set()
        self._stale_from: dict[str, int] = {}
        self._too_far: set[str] = set()
        self._next_request = 0.0  # on the monotonic clock
        self._warned = False

    def start(self) -> None:
        """Fill the window, and start the thread."""
        self._load(self._selection)
        self._warn_if_cut_short()
        threading.Thread(target=self._run, name="rbnb-rolling", daemon=True).start()

    def _run(self) -> None:
        fetcher, inbox = self.fetcher, self._inbox
        try:
            while True:
                if (batch := fetcher.take(inbox.batch, 0)) is None:
                    time.sleep(_REST_SECONDS)
                    batch = fetcher.take(inbox.batch, _REQUEST_SECONDS)
                with fetcher.lock:
                    self._stale_sources |= inbox.corrected
                    inbox.corrected.clear()
                if batch is not None:
                    with self.lock:
                        self._add_batch(batch)
                if (began := time.monotonic()) >= self._next_request and self._refresh():
                    rest = max(_REST_FACTOR * (time.monotonic() - began), _REQUEST_SECONDS)
                    self._next_request = time.monotonic() + rest
                self._warn_if_cut_short()
        except Error as error:
            self.failure = error
        except Exception as error:
            log.exception("the rolling window %s failed", fetcher.title)
            self.failure = Error(f"the rolling window failed: {error!r}")

    def _add_batch(self, batch: ChannelMap) -> None:
        assert batch.source is not None
        if batch.skipped != 0:
            self.replaced |= batch.skipped is None
            self.window.forget(batch.source, replaced=batch.skipped is None)
        horizon, is_stale = _horizon(), batch.source in self._stale_sources
        for name, series in batch.items():
            buffer = self.window.channels.get(name)
            if buffer and buffer.describe(whole_channel_of(series)):
                self._add(buffer, series, batch, horizon, is_stale)
            elif batch.late:  # its window may lie later
                self._stale_sources.add(batch.source)
            else:
                self._marks.pop(name, None)
                self.window.extend(series)
        self.window.keep_limit()

    def _add(
        self, buffer: ChannelBuffer, series: Series, batch: ChannelMap, horizon: int, is_stale: bool
    ) -> None:
        """Append the samples that follow a buffer's, and note what must be requested."""
        name, timing, last = series.name, timing_of(series), buffer.last
        marks, start, stop = self._marks[name], 0, len(series)
        if timing.last > horizon:
            present = timing.count_before(horizon + 1)
            if (present or not marks.is_ahead) and _leaps(timing, horizon, last):
                marks.leave_out(timing.at(stop := present), timing.last)
            marks.is_ahead = not (present and batch.late)
        else:
            marks.is_ahead = False
            if last > horizon and batch.late and not batch.backfill:
                self._too_far.add(name)
        may_be_held = is_stale or batch.late or last <= marks.requested_until
        if timing.first < last + may_be_held:
            start = min(timing.count_before(last + 1), stop)
            # A ring that was cleared may start over earlier, with no late frame.
            if not batch.late or (start and timing.at(start - 1) >= buffer.start):
                self._note_stale(name, timing.first)
        if start < stop:
            self.window.extend(series if stop - start == len(series) else cut(series, start, stop))
        if marks.left_out and marks.left_out[0] <= buffer.last:
            low, high = marks.left_out
            self._note_stale(name, low)
            marks.left_out = (buffer.last + 1, high) if buffer.last < high else None

    def _note_stale(self, name: str, since: int) -> None:
        self._stale_from[name] = min(self._stale_from.get(name, MAX_TIME), since)

    def _refresh(self) -> bool:
        """Make the requests that are due, and return whether there were any."""
        if not (self._stale_sources or self._stale_from or self._too_far):
            return False
        by_span = defaultdict[tuple[int, int], list[str]](list)
        try:
            for source in [*self._stale_sources]:
                if patterns := self._selection.within(source):
                    self._load(Selection(patterns), source)
                self._stale_sources.remove(source)
            self._come_back([*self._too_far])
            self._too_far.clear()
            for name, since in self._stale_from.items():
                if buffer := self.window.channels.get(name):
                    by_span[max(since, buffer.start), buffer.last].append(name)
            for (low, high), names in by_span.items():
                self._patch(names, low, high)
            self._stale_from.clear()
        except NotFound:  # a channel has gone, and loading its source shows which
            self._stale_sources.update(map(source_of, [*self._stale_from, *self._too_far]))
        except (Overrun, Unavailable):
            pass  # what is stale stays so, for the next round
        except Damaged as error:
            log.warning("%s; the rolling window %s goes on without", error, self.fetcher.title)
            self._stale_sources, self._stale_from, self._too_far = set(), {}, set()
        return True

    def _load(self, selection: Selection, source: str = "") -> None:
        """Request whole windows. They take the place of all the channels of `source`."""
        # A name that is yet to appear is no error.
        listing = pb.ListChannelsRequest(patterns=selection.texts)
        listed = self._connection.read_all("ListChannels", listing, self._timeout)
        known = {info.channel.name for info in listed}
        texts = [each.text for each in selection.patterns if each.text in known or not each.exact]
        fresh = self._fetch([*map(with_channels, texts)], self._span) if known else {}
        horizon = _horizon()
        leapt = [name for name, each in fresh.items() if _ends_in_leap(each, horizon)]
        present = self._fetch_present(leapt, horizon)
        with self.lock:
            for name in [name for name in self.window.channels if source_of(name) == source]:
                self._stale_from.pop(name, None)
                self._too_far.discard(name)
                self._marks.pop(name, None)
                if name not in fresh:
                    self.window.remove(name)
            for name, buffer in fresh.items():
                if name in present:
                    self._marks[name] = _Marks(left_out=(buffer.last,) * 2, is_ahead=True)
                self._put(present.get(name, buffer), MIN_TIME)
            self.window.keep_limit()

    def _come_back(self, names: list[str]) -> None:
        """Move windows that end beyond the horizon back to the last samples before it."""
        horizon = _horizon()
        for name, buffer in self._fetch_present(names, horizon).items():
            if (held := self.window.channels.get(name)) and held.last > horizon:
                timing = timing_of(held.series())
                self._marks[name].leave_out(timing.at(timing.count_before(horizon + 1)), held.last)
                with self.lock:
                    self._put(buffer, MIN_TIME)
                    self.window.keep_limit()

    def _patch(self, names: list[str], low: int, high: int) -> None:
        """Request the samples from `low` to `high` again, which is the end of these channels."""
        if low > high:
            return
        window = Window("absolute", low, end=min(high + 1, MAX_TIME), hidden=self._span.hidden)
        for name, buffer in self._fetch(names, window).items():
            if buffer.last == high and buffer.describe(self.window.channels[name].channel):
                with self.lock:
                    self._put(buffer, low)
                    self.window.keep_limit()
            else:  # it ends elsewhere now, and so begins elsewhere too
                self._stale_sources.add(source_of(name))

    def _put(self, buffer: ChannelBuffer, since: int) -> None:
        """Let a request's samples take the place of those that are held from `since` on."""
        self.window.replace(buffer, since)
        self._marks[buffer.name].requested_until = buffer.last

    def _fetch_present(self, names: list[str], horizon: int) -> dict[str, ChannelBuffer]:
        """Return the windows that end before the horizon, of the channels that have one."""
        window = Window("previous", horizon + 1, self._span.duration, hidden=self._span.hidden)
        return {name: each for name, each in self._fetch(names, window).items() if each}

    def _fetch(self, patterns: list[str], window: Window) -> dict[str, ChannelBuffer]:
        buffers = WindowBuffers(self.window.length, self.window.max_bytes)
        for chunk in self._chunks(patterns, window) if patterns else ():
            for series in chunk.values():
                buffers.extend(series)
            buffers.keep_limit()
        self.window.is_cut_short |= buffers.is_cut_short
        return buffers.channels

    def _chunks(self, patterns: list[str], window: Window) -> Iterator[ChannelMap]:
        request, source = encode_window(window, patterns, 0), routing_source_of(patterns)
        replies = self._connection.read("Request", request, self._timeout, routing_source=source)
        return Answer(replies).chunks()

    def _warn_if_cut_short(self) -> None:
        if self.window.is_cut_short and not self._warned:
            self._warned = True
            log.warning(
                "the rolling window %s is cut short, since it needs more than max_bytes=%s",
                self.fetcher.title,
                format_size(self.window.max_bytes),
            )


def _horizon() -> int:
    return time.time_ns() + TOLERANCE


def _leaps(timing: Timing, horizon: int, last: int) -> bool:
    """Return whether samples that follow the time `last` pass the horizon in one long step."""
    index = timing.count_before(horizon + 1)
    before = max(timing.at(index - 1), last) if index else last
    return before <= horizon and timing.at(index) - before > TOLERANCE


def _ends_in_leap(buffer: ChannelBuffer, horizon: int) -> bool:
    """Return whether a buffer's last sample, and no other, has leapt past the horizon."""
    if buffer.last <= horizon:
        return False
    timing = timing_of(buffer.series())
    return timing.count_before(horizon + 1) == len(buffer) - 1 and _leaps(timing, horizon, MIN_TIME)
