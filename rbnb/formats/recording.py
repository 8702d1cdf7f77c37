"""The interface through which the importer reads a file, whatever its format."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from rbnb.model.errors import InvalidArgument
from rbnb.model.names import source_of
from rbnb.model.series import Series

# The size of the frames that readers aim for: small enough that a ring can be trimmed finely, and
# large enough that the overhead of each frame is negligible.
FRAME_BYTES = 256 << 10


class NoRows(InvalidArgument):
    """The file has no rows, as when a logger has only just created it."""


class Recording(Protocol):
    """A file that is opened for import, and gives its samples as frames.

    An import reads the frames at least twice, so that a bad file is refused before anything is
    stored.
    """

    @property
    def dated(self) -> bool:
        """Whether the file has absolute times.

        If not, its times count from 0, and the import shifts them.
        """

    @property
    def notes(self) -> list[str]:
        """Remarks for the user on what was assumed. They are complete once the frames are read."""

    def frames(self) -> Iterator[Mapping[str, Series]]:
        """Yield the frames, the same ones at each call. Each channel's are in time order.

        The keys are channel names without their source.
        """


def short_names(exported: Iterable[str]) -> dict[str, str]:
    """Map an export's channel names to names without the source, if all have the same source."""
    names = list(exported)
    one_source = len({source_of(name) for name in names}) == 1
    return {name: (one_source and name.partition("/")[2]) or name for name in names}
