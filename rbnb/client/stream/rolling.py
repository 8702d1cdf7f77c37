"""`Rolling`, the public window that follows the newest samples of some channels."""

import weakref

from rbnb.client.channel_map import ChannelMap, received
from rbnb.client.stream.rolling_updater import WindowUpdater
from rbnb.model.errors import Closed
from rbnb.system.context_manager import ClosedOnExit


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
