"""Open sources and plugins are closed when their process ends, and are no use in a forked child."""

import atexit
import logging
import os
import sys
import threading
from typing import Protocol

from rbnb.model.errors import Error

log = logging.getLogger("rbnb.client")


class Closable(Protocol):
    def close(self) -> None: ...
    def _disown(self) -> None: ...


_open: dict[Closable, None] = {}


def close_at_exit(source: Closable) -> None:
    _open[source] = None
    # Registered anew, so that it runs before an embedded server that was made in between stops.
    atexit.unregister(_close_all)
    atexit.register(_close_all)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and len(_open) == 1:
        from multiprocessing.util import Finalize

        Finalize(None, _close_last, exitpriority=0)  # a child that it forked may skip `atexit`


def forget(source: Closable) -> None:
    _open.pop(source, None)


def _close_all() -> None:
    for source in list(_open):
        try:
            source.close()
        except Error as error:
            log.error("%s", error)


def _close_last() -> None:
    """This runs while the child's other threads may still write, so a thread waits for them."""

    def wait_and_close() -> None:
        while others := [
            thread
            for thread in threading.enumerate()
            if thread.is_alive() and not thread.daemon and thread.name != "rbnb-exit"
        ]:
            others[0].join()
        _close_all()

    if _open:
        threading.Thread(target=wait_and_close, name="rbnb-exit", daemon=False).start()


def _disown_all() -> None:
    while _open:
        _open.popitem()[0]._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
