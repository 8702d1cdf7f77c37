"""`Sink`, the public class that reads from any number of rings, and calls plugins."""

import threading
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from rbnb.client import opening_messages
from rbnb.client.calls import calls
from rbnb.client.calls.call_streams import CallStreamPool
from rbnb.client.channel_map import ChannelMap
from rbnb.client.connection import Connection, routing_source_of
from rbnb.client.opening_messages import Patterns, monitoring, subscription
from rbnb.client.replay.replay import ReplayFetcher, to_speed
from rbnb.client.replay.resumable_request import ResumableRequest, replay_window
from rbnb.client.request_answer import Answer, explain_lost_connection
from rbnb.client.stream.delivery import LiveRequest
from rbnb.client.stream.fetcher import Fetcher
from rbnb.client.stream.inbox import FreshInbox, Inbox
from rbnb.client.stream.live_fetcher import LiveFetcher
from rbnb.client.stream.position import Position
from rbnb.client.stream.rolling import Rolling
from rbnb.client.stream.rolling_updater import RollingInbox, WindowUpdater
from rbnb.client.stream.stream import Stream
from rbnb.model.errors import Closed, DataWarning, InvalidArgument
from rbnb.model.info import ChannelInfo, ServiceInfo, SourceInfo
from rbnb.model.limits import to_size
from rbnb.model.names import a_few
from rbnb.model.overview import Overview, to_points
from rbnb.model.patterns import Selection
from rbnb.model.times import DurationLike, TimeLike, to_duration, to_timeout
from rbnb.model.window import Window
from rbnb.system.context_manager import ClosedOnExit
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import decode_service_info
from rbnb.wire.endpoint import HasAddress, TLSLike, resolve
from rbnb.wire.messages import (
    decode_channel_info,
    decode_overviews,
    decode_source_info,
    encode_window,
)

Reference: TypeAlias = Literal[
    "absolute", "newest", "oldest", "aligned", "after", "modified", "next", "previous"
]


class Sink(ClosedOnExit):
    """Reads from a server: windows of the past, live streams, and listings. It also calls plugins.

    It connects on first use, and is thread-safe. Channels are named by patterns: `*` and `?` match
    within one level, and `**` any number of levels. A source's name stands for all its channels.

    Parameters
    ----------
    server : str or Server, optional
        By default `$RBNB_SERVER`, or else 127.0.0.1:3333. For a cluster, give several addresses,
        separated by commas.
    token : str, optional
        For a server that has tokens. By default `$RBNB_TOKEN`.
    tls : bool, path or TLS, optional
        Encrypt, trusting the public authorities (True) or this PEM file. By default `$RBNB_TLS`.
    """

    def __init__(
        self,
        server: str | HasAddress | None = None,
        *,
        token: str | None = None,
        tls: TLSLike = None,
    ) -> None:
        self._connection = Connection(resolve(server, token, tls))
        self._call_streams = CallStreamPool(self._connection)
        self._fetchers: weakref.WeakSet[Fetcher] = weakref.WeakSet()
        self._lock = threading.RLock()

    def request(
        self,
        channels: Patterns,
        *,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        duration: DurationLike | None = None,
        last: DurationLike | None = None,
        reference: Reference | None = None,
        offset: DurationLike = 0,
        hidden: bool = False,
        wait: DurationLike = 0,
        timeout: DurationLike | None = None,
    ) -> ChannelMap:
        """Return a window of time, trimmed to the sample. By default, each channel's newest sample.

        Parameters
        ----------
        channels : str or iterable of str
            Names or patterns. An exact name that does not exist raises `NotFound`. A name that
            starts with a plugin, such as "spectrum/lab/mic", is computed by that plugin.
        start, end : time, optional
            The window is `[start, end)`, or `[start, start + duration)`.
        duration : duration, optional
            May be `math.inf`. With neither this nor `end`, the answer is a single sample: the last
            one at or before the window's time.
        last : duration, optional
            Short for `reference="newest"` with this duration.
        reference : str, optional
            What the window is measured from. By default "absolute" if a time is given, and else
            "newest".
        offset : duration
            How far from the newest or the oldest sample, for "newest", "aligned" and "oldest".
        hidden : bool
            Include the samples that are hidden.
        wait : duration
            Wait up to this long for the window to fill, then answer with what there is.
        timeout : duration, optional
            How long the whole call may take.
        """
        window = Window.parse(
            start=start,
            end=end,
            duration=duration,
            last=last,
            reference=reference,
            offset=offset,
            hidden=hidden,
        )
        return self._answer(channels, window, wait, timeout).whole()

    def request_chunks(
        self,
        channels: Patterns,
        *,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        duration: DurationLike | None = None,
        last: DurationLike | None = None,
        reference: Reference | None = None,
        offset: DurationLike = 0,
        hidden: bool = False,
        wait: DurationLike = 0,
        timeout: DurationLike | None = None,
    ) -> Iterator[ChannelMap]:
        """Yield the window of `request` in chunks of bounded size, so it need not fit in memory.

        There is at least one chunk. Each chunk has every channel, and none of its samples is
        earlier than any sample of the previous chunk. If the ring drops samples before they are
        read, this raises `Overrun`.
        """
        window = Window.parse(
            start=start,
            end=end,
            duration=duration,
            last=last,
            reference=reference,
            offset=offset,
            hidden=hidden,
        )
        return self._answer(channels, window, wait, timeout).chunks()

    def overview(
        self,
        channels: Patterns,
        *,
        points: int = 2_000,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        duration: DurationLike | None = None,
        last: DurationLike | None = None,
        reference: Reference | None = None,
        offset: DurationLike = 0,
        hidden: bool = False,
        wait: DurationLike = 0,
        timeout: DurationLike | None = None,
    ) -> dict[str, Overview]:
        """Summarize the window of `request` in at most `points` equal buckets for each channel.

        Each bucket has its samples' minimum, maximum, mean and count, so a spike of one sample
        shows. Summarizing a day is about as quick as summarizing a minute. `last=math.inf` is the
        whole ring.
        """
        window = Window.parse(
            start=start,
            end=end,
            duration=duration,
            last=last,
            reference=reference,
            offset=offset,
            hidden=hidden,
        )
        request = pb.OverviewRequest(
            window=encode_window(window, Selection(channels).texts, to_duration(wait, "wait")),
            points=to_points(points),
        )
        source = routing_source_of(request.window.patterns)
        replies = self._connection.read(
            "Overview", request, to_timeout(timeout), routing_source=source
        )
        with replies, explain_lost_connection():
            overviews = {each.name: each for each in decode_overviews(replies)}
        if window.start is not None:
            warn_of_expiry([name for name, each in overviews.items() if each.truncated], 3)
        return overviews

    def subscribe(
        self,
        channels: Patterns,
        *,
        start: Literal["now", "oldest"] | TimeLike | None = None,
        last: DurationLike | None = None,
        after: str | None = None,
        on_overrun: Literal["raise", "skip"] = "raise",
        timeout: DurationLike | None = 30,
    ) -> Stream:
        """Stream every frame, once, in each source's order. The stream is active when this returns.

        Frames come in order of arrival, so one that is `.late` goes back in time. Hidden samples
        come too.

        Parameters
        ----------
        channels : str or iterable of str
            Names or patterns. Channels that appear later are read from their first frame.
        start : "now", "oldest" or time, optional
            Where to start. A time means the first frame that has a sample at or after it. By
            default "now".
        last : duration, optional
            Start this long before each source's newest sample.
        after : str, optional
            Resume at a `Stream.position`.
        on_overrun : "raise" or "skip"
            If the ring drops frames before they are read: raise `Overrun`, or count them in the
            next frame's `.skipped`. Likewise for frames that are `Damaged` on disk.
        timeout : duration, optional
            How long connecting may take.
        """
        if on_overrun not in ("raise", "skip"):
            raise InvalidArgument(f"on_overrun {on_overrun!r} is not 'raise' or 'skip'")
        request, position = subscription(channels, start, last, after)
        inbox = Inbox(raise_overrun=on_overrun == "raise")
        return Stream(self._follow(request, position, inbox, timeout))

    def monitor(
        self, channels: Patterns, *, max_lag: DurationLike = 0.25, timeout: DurationLike | None = 30
    ) -> Stream:
        """Stream the freshest frames, starting with each channel's newest.

        A frame that has waited longer than `max_lag` is skipped, and counted in the next frame's
        `.skipped`. But each channel's newest samples are always delivered, however old. Backfills
        are left out.
        """
        return Stream(self._follow(monitoring(channels, max_lag), {}, FreshInbox(), timeout))

    def replay(
        self,
        channels: Patterns,
        *,
        start: TimeLike | None = None,
        end: TimeLike | None = None,
        duration: DurationLike | None = None,
        last: DurationLike | None = None,
        reference: Literal["absolute", "newest", "oldest", "aligned"] | None = None,
        hidden: bool = False,
        speed: float = 1,
        timeout: DurationLike | None = 30,
    ) -> Stream:
        """Stream a window of the past at its original rate, in time order. It ends by itself.

        The first read gets the first sample at once, and later samples follow at their original
        intervals. A frame holds one instant of a source or, where samples are dense, 10 ms of all
        sources. A slow reader loses nothing, unless the ring overtakes it: that raises `Overrun`.

        Parameters
        ----------
        channels : str or iterable of str
            Names or patterns. An exact name that does not exist raises `NotFound`.
        start, end, duration, last, reference, hidden : optional
            The window, as for `request`. By default it is all that the rings hold now. A `start`
            alone goes up to the newest sample, and a `duration` alone counts from the oldest.
        speed : number
            2 is twice as fast, and `math.inf` as fast as it is read. Samples keep their times.
        timeout : duration, optional
            How long connecting may take.
        """
        window = replay_window(start, end, duration, last, reference, hidden)
        request = ResumableRequest(self._connection.endpoint, Selection(channels), window)
        self._start(fetcher := ReplayFetcher(request, to_speed(speed)), timeout)
        stream = Stream(fetcher)
        if window.start is not None:
            warn_of_expiry(sorted(request.truncated), 3)
        return stream

    def rolling(
        self,
        channels: Patterns,
        *,
        last: DurationLike = "10s",
        hidden: bool = False,
        max_bytes: int | str = "256MiB",
        timeout: DurationLike | None = 30,
    ) -> Rolling:
        """Keep the newest samples current in the background. The window is full when this returns.

        Parameters
        ----------
        channels : str or iterable of str
            Names or patterns. Channels that appear later are added to the window.
        last : duration
            How much of each channel to keep, back from its newest sample.
        hidden : bool
            Include the samples that are hidden.
        max_bytes : int or str
            The memory for all channels together. Beyond it, the largest channels lose their oldest
            samples, and are marked as `truncated`.
        timeout : duration, optional
            How long connecting may take, and each request that fills it.
        """
        selection, size = Selection(channels), to_size(max_bytes, "max_bytes")
        window = Window("newest", duration=to_duration(last, "last"), hidden=bool(hidden))
        request, position = subscription(selection.texts, None, None, None)
        fetcher = self._follow(request, position, RollingInbox(), timeout)
        try:
            seconds = to_timeout(timeout)
            updater = WindowUpdater(fetcher, self._connection, selection, window, size, seconds)
            updater.start()
            return Rolling(updater)
        except BaseException:
            fetcher.close()
            raise

    def sources(
        self, patterns: Patterns = "**", *, timeout: DurationLike | None = None
    ) -> list[SourceInfo]:
        """List the sources, by name. A pattern may match a source's name, or channels within it."""
        request = opening_messages.source_listing(patterns)
        replies = self._connection.read_all("ListSources", request, to_timeout(timeout))
        return [decode_source_info(reply) for reply in replies]

    def channels(
        self, patterns: Patterns = "**", *, timeout: DurationLike | None = None
    ) -> list[ChannelInfo]:
        """List the matching channels, by name."""
        request = opening_messages.channel_listing(patterns)
        replies = self._connection.read_all("ListChannels", request, to_timeout(timeout))
        return [decode_channel_info(reply) for reply in replies]

    def services(
        self, pattern: Patterns = "*", *, timeout: DurationLike | None = None
    ) -> list[ServiceInfo]:
        """List the contexts that have a worker, by name, with their options and their load."""
        request = opening_messages.service_listing(pattern)
        replies = self._connection.read_all("ListServices", request, to_timeout(timeout))
        return [decode_service_info(reply) for reply in replies]

    def call(self, context: str, payload: Any = None, *, timeout: DurationLike | None = 30) -> Any:
        """Send a message to one worker, and return its answer. It is never sent twice.

        Raises `NoResponse` if no answer comes, and `PluginError` if the handler fails.

        Parameters
        ----------
        context : str
            A context such as "rig.valve", for whichever of its workers is free, or one worker's
            address, ".BUS.WORKER".
        payload : JSON value, bytes or ChannelMap
            The message. The answer has one of these types too.
        timeout : duration, optional
            How long a worker may take to become free and answer. After that the work is cancelled.
        """
        return calls.call(self._call_streams, context, payload, timeout)

    def call_all(
        self, context: str, payload: Any = None, *, timeout: DurationLike | None = 30
    ) -> dict[str, Any]:
        """Send a message to every worker of a context, and return their answers by address.

        Where a worker fails, its `rbnb.Error` stands in place of the answer. With no worker at all,
        this raises `NoResponse`.
        """
        return calls.call_all(self._connection, context, payload, timeout)

    def close(self) -> None:
        """End this sink's calls and streams, also those that block in other threads."""
        with self._lock:
            self._connection.close()
            fetchers = list(self._fetchers)
        for fetcher in fetchers:
            fetcher.close()

    def __repr__(self) -> str:
        return f"<Sink at {self._connection.address}{', closed' * self._connection.closed}>"

    def _answer(
        self, channels: Patterns, window: Window, wait: DurationLike, timeout: DurationLike | None
    ) -> Answer:
        """Request a window, and warn if part of it has expired."""
        request = encode_window(window, Selection(channels).texts, to_duration(wait, "wait"))
        source = routing_source_of(request.patterns)
        answer = Answer(
            self._connection.read("Request", request, to_timeout(timeout), routing_source=source)
        )
        if window.start is not None:
            warn_of_expiry(answer.truncated)
        return answer

    def _follow(
        self, request: LiveRequest, after: Position, inbox: Inbox, timeout: DurationLike | None
    ) -> LiveFetcher:
        """Start the fetcher of a subscription or a monitor."""
        # The fetcher has its own connection, so that an unread stream blocks no other call.
        fetcher = LiveFetcher(self._connection.endpoint, request, after, inbox)
        self._start(fetcher, timeout)
        try:
            warn_of_expiry(fetcher.decoder.truncated)
        except DataWarning:  # the program turns warnings into errors
            fetcher.close()
            raise
        return fetcher

    def _start(self, fetcher: Fetcher, timeout: DurationLike | None) -> None:
        """Start a fetcher, and remember it so that `close` ends it too."""
        with self._lock:
            if self._connection.closed:
                raise Closed("the sink is closed")
            self._fetchers.add(fetcher)
        fetcher.start(to_timeout(timeout))


def warn_of_expiry(names: list[str], stacklevel: int = 4) -> None:
    """Warn that the ring has dropped samples of these channels, if there are any."""
    if names:
        text = f"part of the window has expired: the ring has dropped samples of {a_few(names)}"
        warnings.warn(text, DataWarning, stacklevel=stacklevel)
