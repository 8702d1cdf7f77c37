"""`Admin`, the public class that reports on a server, manages its rings and corrects their data."""

import time
from collections.abc import Mapping
from typing import Any, Literal

from rbnb.client import admin_requests
from rbnb.client.connection import Connection
from rbnb.client.opening_messages import Patterns
from rbnb.model.info import HiddenSpan, ResizePreview, SourceInfo
from rbnb.model.status import Status
from rbnb.model.times import DurationLike, TimeLike, to_timeout
from rbnb.system.context_manager import ClosedOnExit
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.admin import decode_hidden_span, decode_resize_preview, decode_status
from rbnb.wire.endpoint import HasAddress, TLSLike, resolve
from rbnb.wire.messages import decode_source_info


class Admin(ClosedOnExit):
    """Reports on a server, resizes and removes its rings, and corrects what they hold.

    It connects on first use, and is thread-safe. Each change takes the right `admin` on its source,
    is logged in `_log`, and is stored when its call returns. No call asks before it destroys data.

    Each call takes a `timeout`. A change that raises `Timeout` or `Unavailable` may have been made.

    Parameters
    ----------
    server, token, tls
        As for a `Sink`.
    """

    def __init__(
        self,
        server: str | HasAddress | None = None,
        *,
        token: str | None = None,
        tls: TLSLike = None,
    ) -> None:
        self._connection = Connection(resolve(server, token, tls))

    def status(self, *, timeout: DurationLike | None = None) -> Status:
        """Return the server's disk, rings, clients and problems.

        Each server of a cluster has a status of its own. This is that of the first that answers.
        """
        return decode_status(self._call("GetStatus", pb.StatusRequest(), timeout))

    def resize(
        self,
        name: str,
        *,
        cache: int | None = None,
        archive: int | Literal["all"] | None = None,
        max_bytes: int | str | None = None,
        max_age: DurationLike | None = None,
        timeout: DurationLike | None = None,
    ) -> SourceInfo:
        """Set a ring's limits, drop the frames that no longer fit, and describe the ring.

        The limits are those of a `Source`, and one that is not given stays as it is. "inf" removes
        `max_bytes` or `max_age`. `archive="all"` removes both, unless they are given too.
        """
        request = admin_requests.resizing(name, cache, archive, max_bytes, max_age)
        return decode_source_info(self._call("ResizeRing", request, timeout))

    def preview_resize(
        self,
        name: str,
        *,
        cache: int | None = None,
        archive: int | Literal["all"] | None = None,
        max_bytes: int | str | None = None,
        max_age: DurationLike | None = None,
        timeout: DurationLike | None = None,
    ) -> ResizePreview:
        """Return what `resize` would drop with these limits, and change nothing."""
        request = admin_requests.resizing(name, cache, archive, max_bytes, max_age)
        return decode_resize_preview(self._call("PreviewResize", request, timeout))

    def clear(self, name: str, *, timeout: DurationLike | None = None) -> None:
        """Drop all of a ring's frames. Its channels, its limits and its numbering stay."""
        self._call("ClearRing", pb.ClearRingRequest(source=admin_requests.ring_name(name)), timeout)

    def delete(self, name: str, *, timeout: DurationLike | None = None) -> None:
        """Remove a ring with its channels. Raises `SourceBusy` while its source is connected."""
        self._call(
            "DeleteRing", pb.DeleteRingRequest(source=admin_requests.ring_name(name)), timeout
        )

    def describe(
        self,
        name: str,
        *,
        unit: str | None = None,
        description: str | None = None,
        mime: str | None = None,
        attributes: Mapping[str, Any] | None = None,
        since: TimeLike | None = None,
        timeout: DurationLike | None = None,
    ) -> list[str]:
        """Correct the metadata of some channels, and return their full names.

        Parameters
        ----------
        name : str
            A channel, or a pattern within one source. A source's name stands for all its channels.
        unit, description, mime : str, optional
            One that is not given stays as it is.
        attributes : mapping, optional
            JSON values. These keys are set, and the others stay.
        since : time, optional
            Change only the metadata of the samples from this time on. By default, that of all.
        """
        request = admin_requests.describing(name, unit, description, mime, attributes, since)
        return list(self._call("DescribeChannels", request, timeout).channels)

    def rename(self, old: str, new: str, *, timeout: DurationLike | None = None) -> None:
        """Rename a source, or a channel within its source. The new name must be free.

        A channel's names are both given in full, as in `rename("lab/tmep", "lab/temp")`. A writer
        that goes on with the old name starts a new channel or ring of that name.
        """
        self._call(*admin_requests.renaming(old, new), timeout)

    def drop(self, channel: str, *, timeout: DurationLike | None = None) -> None:
        """Remove a channel with all its samples, for good. This takes an exact name."""
        self._call("DropChannel", admin_requests.dropping(channel), timeout)

    def hide(
        self,
        names: Patterns,
        start: TimeLike | None,
        end: TimeLike | None,
        reason: str = "",
        *,
        timeout: DurationLike | None = None,
    ) -> HiddenSpan:
        """Leave some samples out of every window, until `unhide` is given the span or its id.

        Parameters
        ----------
        names : str or iterable of str
            Channels or patterns, all of one source. A source's name stands for all its channels.
        start, end : time or None
            The samples in `[start, end)` that the ring holds now are hidden, and none that arrives
            later. None leaves that side open.
        reason : str
            A note for whoever lists the span, of at most 1,024 bytes.
        """
        request = admin_requests.hiding(names, start, end, reason)
        return decode_hidden_span(self._call("Hide", request, timeout))

    def hidden(
        self, patterns: Patterns = "**", *, timeout: DurationLike | None = None
    ) -> list[HiddenSpan]:
        """List the spans that hide any matching channel: by source, and then oldest first."""
        request = admin_requests.span_listing(patterns)
        replies = self._connection.read_all("ListHidden", request, to_timeout(timeout))
        return [*map(decode_hidden_span, replies)]

    def unhide(self, id: str | HiddenSpan, *, timeout: DurationLike | None = None) -> HiddenSpan:
        """Undo a hidden span, which is given by its id or itself, and return it.

        A sample that another span covers too stays hidden.
        """
        search = admin_requests.span_search(id.id if isinstance(id, HiddenSpan) else id)
        deadline = time.monotonic() + (seconds := to_timeout(timeout))
        found = [*self._connection.read_all("ListHidden", search, seconds)]
        request = admin_requests.unhiding(search.id, found)
        left = max(deadline - time.monotonic(), 0)
        return decode_hidden_span(self._call("Unhide", request, left))

    def close(self) -> None:
        """End any call that is under way, also in another thread."""
        self._connection.close()

    def __repr__(self) -> str:
        return f"<Admin at {self._connection.address}{', closed' * self._connection.closed}>"

    def _call(self, method: str, request: Any, timeout: DurationLike | None) -> Any:
        source = getattr(request, "source", "")
        return self._connection.unary(method, request, to_timeout(timeout), routing_source=source)
