"""Cron lines, as moments for a trigger and as open minutes for an agent."""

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
    line: str
    zone: tzinfo | None  # None is this machine's, which only `covers` can use

    @classmethod
    def parse(cls, line: str, zone: tzinfo | None, *, seconds: bool = False) -> "Cron":
        """With `seconds`, a sixth field may come first."""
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
        """Its moments, which always rise, also where the zone's clock goes back."""
        for moment in map(from_datetime, CronSim(self.line, self._local(time))):
            if moment > time:
                yield (time := moment)

    def last_until(self, time: int) -> int:
        backwards = CronSim(self.line, self._local(time + SECOND), reverse=True)
        found = next((each for each in map(from_datetime, backwards) if each <= time), time)
        # Going back from an hour that the clock shows twice, it passes over the first of them.
        return max(takewhile(time.__ge__, self.after(found)), default=found)

    def covers(self, time: int) -> bool:
        """Whether it names the minute that the zone's clock shows at this time."""
        minute = self._local(time).replace(second=0, tzinfo=None)
        return next(CronSim(self.line, minute - timedelta(seconds=1)), None) == minute

    def _local(self, time: int) -> datetime:
        return datetime.fromtimestamp(time // SECOND, self.zone)
