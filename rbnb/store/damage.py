"""The errors for stored bytes that fail their checksum."""

from rbnb.model.errors import Damaged
from rbnb.model.times import MIN_TIME, format_time


class ChecksumError(Exception):
    """Stored bytes are corrupt.

    This never reaches users. The code that knows what the bytes were catches it, and raises
    `Damaged` if it cannot do without them.
    """


class DamagedFrames(Damaged):
    """The frames `first` up to `end` cannot be read. `times` bound their samples, if known."""

    def __init__(
        self, ring: str, first: int, end: int, times: tuple[int, int] | None = None
    ) -> None:
        frames = f"frame {first} is" if end - first == 1 else f"frames {first} to {end - 1} are"
        when = ""
        if times:
            since = "" if times[0] == MIN_TIME else f" from {format_time(times[0])}"
            when = f", with samples{since} to {format_time(times[1])}"
        super().__init__(f"ring {ring!r}: {frames} damaged{when}")
        self.first = first
        self.end = end
        self.times = times
