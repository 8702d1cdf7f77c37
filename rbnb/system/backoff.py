"""Exponential backoff: delays between retries that grow with each failure in a row."""


class Backoff:
    """A series of delays that starts at `first` and grows by `factor`, up to `longest`."""

    def __init__(self, first: float, longest: float, factor: float = 2.0) -> None:
        self._first = first
        self._longest = longest
        self._factor = factor
        self._delay = first

    def next_delay(self) -> float:
        delay = self._delay
        self._delay = min(delay * self._factor, self._longest)
        return delay

    def reset(self) -> None:
        """Call this after a success, so that the next failure is retried quickly."""
        self._delay = self._first
