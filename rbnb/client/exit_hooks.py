"""Closes open sources and plugins when their process ends, and disables them in a forked child.

If a source has to give up frames during the exit, the process exits with the status 120.
"""

import atexit
import io
import os
import sys
import threading
from typing import Any, Protocol, TextIO

from rbnb.client import log
from rbnb.model.errors import Error

_GAVE_UP_STATUS = 120


class Closable(Protocol):
    """A source or a plugin that must be closed when the process ends.

    `_disown` makes it unusable in a forked child, where its threads do not exist.
    """

    def close(self) -> None: ...
    def _disown(self) -> None: ...


_open: dict[Closable, None] = {}  # used as an ordered set
_gave_up = threading.Event()  # frames were given up while the process was ending


def close_at_exit(source: Closable) -> None:
    """Have a source or a plugin closed when the process ends, unless `forget` is called first."""
    _open[source] = None
    # Exit handlers run in reverse order. Registering again makes this one run before the handler of
    # any embedded server that was started since the last source.
    atexit.unregister(_close_all)
    atexit.register(_close_all)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and len(_open) == 1:
        from multiprocessing.util import Finalize

        Finalize(None, _close_after_threads, exitpriority=0)  # a forked worker may skip `atexit`


def forget(source: Closable) -> None:
    _open.pop(source, None)


def note_failed_close(error: Error) -> None:
    """Make the process exit with a failure if `close` has given up frames during the exit.

    An exception in an exit handler, ours or the program's own, does not change the exit status.
    """
    if error.unacknowledged and not threading.main_thread().is_alive():
        _gave_up.set()


def _close_all() -> None:
    for source in list(_open):
        try:
            source.close()
        except Error as error:
            log.error("%s", error)
            note_failed_close(error)
        except KeyboardInterrupt:  # Ctrl-C while `close` waited for the server
            _gave_up.set()


@atexit.register  # registered early, so that it runs after the program's own handlers
def _set_status() -> None:
    """Make the exit status 120 if frames were given up."""
    if _gave_up.is_set():
        sys.stderr = _FailingAtExit(sys.stderr)


class _FailingAtExit:
    """A stream that fails its last flush, for which Python exits with the status 120.

    An exit handler has no other way to change the status, short of `os._exit`. That would skip the
    program's other handlers, and leave its open files unwritten.
    """

    closed = False

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if sys._getframe().f_back is None:  # the caller is the interpreter itself
            raise OSError("frames were given up")


def _close_after_threads() -> None:
    """Close the sources of a `multiprocessing` child, once its other threads have ended.

    The other threads may still be writing when this is called, so a new thread waits for them.
    """

    def wait_and_close() -> None:
        while others := [
            thread
            for thread in threading.enumerate()
            if thread.is_alive() and not thread.daemon and thread.name != "rbnb-exit"
        ]:
            others[0].join()
        _close_all()
        if _gave_up.is_set():  # such a child is about to end by `os._exit` anyway
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(_GAVE_UP_STATUS)

    if _open:
        threading.Thread(target=wait_and_close, name="rbnb-exit", daemon=False).start()


def _disown_all() -> None:
    while _open:
        _open.popitem()[0]._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
