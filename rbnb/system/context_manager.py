"""The base class that lets an object with a `close` method be used in a `with` statement."""

from typing import Self


class ClosedOnExit:
    """A context manager that returns itself on entry, and calls `close` on exit."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
