"""Cron lines, which say when a trigger fires and in which minutes an agent takes jobs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import takewhile

from cronsim import CronSim, CronSimError

from rbnb.model.errors import InvalidArgument
from rbnb.model.times import SECOND, from_datetime

_FIELDS = "minute, hour, day of the month, month and day of the week"


@dataclass(frozen=True, slots=True)
class Cron:
    """A checked cron line with its time zone. All times are nanoseconds since 1970."""

    line: str
    zone: tzinfo | None  # None is this machine's zone, which only `covers` supports

    @classmethod
    def parse(cls, line: str, zone: tzinfo | None, *, seconds: bool = False) -> "Cron":
        """Check a cron line. With `seconds`, it may have a sixth field in front, for the second."""
        fields = line.split()
        if len(fields) not in (5, 5 + seconds):
            raise InvalidArgument(
                f"{line!r} needs five fields, not {len(fields)}: {_FIELDS}, as in '0 * * * *'"
            )
        try:
            next(CronSim(line, datetime.now(UTC)))
        except CronSimError as error:
            wraps = any(int(a) > int(b) for a, b in re.findall(r"(\d\d?)-(\d\d?)", line))
            hint = "; a range cannot wrap, so write it as two, such as 22-23,0-6" * wraps
            raise InvalidArgument(f"{line!r} has a {str(error).lower()} field{hint}") from None
        except StopIteration:
            raise InvalidArgument(f"{line!r} names no day that exists") from None
        return cls(" ".join(fields), zone)

    def after(self, time: int) -> Iterator[int]:
        """Yield the line's times after `time`. They always rise, also when summer time ends."""
        for moment in map(from_datetime, CronSim(self.line, self._local(time))):
            if moment > time:
                yield (time := moment)

    def last_until(self, time: int) -> int:
        """Return the line's last time at or before `time`, or `time` itself if there is none."""
        backwards = CronSim(self.line, self._local(time + SECOND), reverse=True)
        found = next((each for each in map(from_datetime, backwards) if each <= time), time)
        # When an hour occurs twice, the backward search can skip its first occurrence, so search
        # forward again from what it found.
        return max(takewhile(time.__ge__, self.after(found)), default=found)

    def covers(self, time: int) -> bool:
        """Return whether the line matches the local minute in which `time` lies."""
        minute = self._local(time).replace(second=0, tzinfo=None)
        return next(CronSim(self.line, minute - timedelta(seconds=1)), None) == minute

    def _local(self, time: int) -> datetime:
        return datetime.fromtimestamp(time // SECOND, self.zone)
