"""How much a plugin's jobs may hold of what they have fetched whole."""

import threading

from rbnb.model.errors import Busy, InvalidArgument
from rbnb.model.limits import format_size


class Allowance:
    """A job counts with its latest fetch until it ends, since its answer is about as large."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: dict[object, int] = {}
        self._lock = threading.Lock()

    def hold(self, job: object, nbytes: int, name: str) -> None:
        most, advice = format_size(self._max_bytes), "or let its handler use fetch_chunks()"
        if nbytes > self._max_bytes:
            raise InvalidArgument(
                f"this window of {name!r} has over {most}, the most that the plugin fetches at"
                f" once: ask for less, {advice}"
            )
        with self._lock:
            self._held[job] = nbytes
            if sum(self._held.values()) > self._max_bytes:
                del self._held[job]
                raise Busy(
                    f"with {name!r}, the plugin's reads would hold over {most}, its max_bytes: try"
                    f" again when others are done, ask for fewer channels at once, {advice}"
                )

    def release(self, job: object) -> None:
        with self._lock:
            self._held.pop(job, None)
