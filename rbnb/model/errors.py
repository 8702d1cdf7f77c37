"""The exceptions and the warning that rbnb raises.

Each message names the cause and the offending value. The classes that `rbnb` does not export are
finer distinctions for internal use, and users catch them by their base classes.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import rbnb


class Error(Exception):
    """The base of every rbnb error.

    Attributes
    ----------
    unacknowledged : int
        When a source gives up on frames, how many the server had not acknowledged.
    frames : sequence of ChannelMap
        Those frames, with their times. Each can be saved, or flushed again.
    """

    unacknowledged: int = 0
    frames: Sequence["rbnb.ChannelMap"] = ()
    _hint = ""  # the end of the message that is advice: see `with_hint`


_E = TypeVar("_E", bound=Error)


def with_hint(error: _E, hint: str) -> _E:
    """Append advice to a new error's message, and return the error.

    The hint includes its separator, as in "; flush it in parts". Advice that suits a Python
    caller may be useless on the command line or over HTTP, so code that reports the error there
    takes `cause_of(error)` and adds its own.
    """
    error.args, error._hint = (f"{error}{hint}",), hint
    return error


def cause_of(error: Error) -> str:
    """Return the error's message without its hint."""
    return str(error).removesuffix(error._hint)


def hint_of(error: Error) -> str:
    """Return the advice at the end of the error's message, or "" if it has none."""
    return error._hint


class InvalidArgument(Error, ValueError):
    """A name, pattern, time, duration, limit or file is not valid."""


class InvalidFrame(InvalidArgument):
    """A frame was refused: a wrong type, shape, length, name or time. Nothing of it is stored."""


class NotFound(Error, KeyError):
    """No source or channel has this exact name, or no job has this id."""

    __str__ = Error.__str__  # KeyError would print the message in quotes


class SourceBusy(Error):
    """Another session writes this source, or has taken it over."""


class Overrun(Error):
    """The ring dropped frames before the sink had read them. A stream can go on after this.

    Attributes
    ----------
    lost : int or None
        How many of the source's frames were lost. None if the ring itself was replaced, and for
        a request.
    source : str or None
        The source whose ring it was, for a stream.
    """

    def __init__(self, message: str, lost: int | None = None, source: str | None = None) -> None:
        super().__init__(message)
        self.lost = lost
        self.source = source


class Unavailable(Error):
    """The server cannot be reached, or cannot start."""


class Busy(Unavailable):
    """The server has too many calls. Users catch it as `Unavailable`."""


class Unreachable(Unavailable):
    """The server answers, but cannot reach a route's peer or its cluster.

    Users catch this as `Unavailable`.
    """


class Timeout(Unavailable, TimeoutError):
    """A blocking call ran out of its `timeout`."""


def no_answer(address: str) -> Timeout:
    return Timeout(f"the rbnb server at {address} did not answer in time")


class Denied(Error):
    """The token is missing or unknown, or lacks the right for this source, context or task."""


class StorageFull(Error):
    """The server's disk, or its memory budget for a ring in memory only, is full."""


class QueueFull(Error):
    """A source with `on_full="raise"` has no room for the frame."""


class Damaged(Error):
    """Stored data failed its checksum, or the archive is not one that this release can read."""


class Closed(Error):
    """The source, sink or stream was closed before or during the call."""


class NoResponse(Error):
    """No plugin worker answered. A handler can raise this to decline a request.

    Attributes
    ----------
    reason : str
        "no worker", "busy" (too many wait already), "declined", "died" or "timeout".
        After the last two, a call may have had its effect.
    """

    _relayed = False  # True if it came from the server, and not from a handler that declines

    def __init__(self, message: str = "", reason: str = "declined") -> None:
        super().__init__(message)
        self.reason = reason


class NoPlugin(NoResponse, NotFound):
    """The first level of a channel's name is neither a source nor a running plugin.

    Users catch this as `NoResponse` or as `NotFound`.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message, "no worker")


class WorkerTimeout(NoResponse, Timeout):
    """No plugin worker answered in time. Users catch this as `NoResponse` or as `Timeout`."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "timeout")


class PluginError(Error):
    """A plugin's handler raised an exception, or gave a malformed answer. Its worker runs on."""


class MissingExtra(Error, ImportError):
    """A feature needs an optional part of rbnb. Users catch it as `ImportError`."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs rbnb's extra {extra!r}: in its folder, run pip install '.[{extra}]'"
        )


class DataWarning(UserWarning):
    """Data is not quite what was asked for: expired, dropped, held back or restamped."""
