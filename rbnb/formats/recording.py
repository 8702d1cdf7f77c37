"""What a file that is to be imported looks like, whatever its format."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from rbnb.model.errors import InvalidArgument
from rbnb.model.names import source_of
from rbnb.model.series import Series

# Small enough that a ring trims finely, and large enough that the cost of a frame does not show.
FRAME_BYTES = 256 << 10


class NoRows(InvalidArgument):
    """As a logger leaves a file that it has only just begun."""


class Recording(Protocol):
    """An import reads its frames twice, so that a bad file is refused before anything is stored."""

    @property
    def dated(self) -> bool:
        """If not, its times count from 0, and the import places them."""

    @property
    def notes(self) -> list[str]:
        """What was assumed in reading it, for the user. Complete once its frames have been read."""

    def frames(self) -> Iterator[Mapping[str, Series]]:
        """The same at each call, by channel name within the source, and forward in time."""


def short_names(exported: Iterable[str]) -> dict[str, str]:
    """The full names in an export lose their source, if all have the same one."""
    names = list(exported)
    one_source = len({source_of(name) for name in names}) == 1
    return {name: (one_source and name.partition("/")[2]) or name for name in names}
