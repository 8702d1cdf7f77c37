"""Makes the overview of a computed channel. It has no stored summaries, so all samples are read."""

from functools import partial

from rbnb.model.overview import Grid, Overview, check_size, to_overview
from rbnb.model.summary_cells import Cells, to_cells
from rbnb.server.computed.reader import ComputedReader
from rbnb.server.hub import Hub
from rbnb.store import Piece

_MAX_PARTS = 64  # the cells of more pieces than this are joined, to save memory
_MAX_WIDTH = 2**64 - 1  # one bucket of this width covers all times


async def overview_of(hub: Hub, reader: ComputedReader, points: int, grid: Grid | None) -> Overview:
    """Reduce the reader's samples to at most `points` buckets.

    `grid` holds the input channel's bucket edges, or is None if there is no stored input.
    """
    spec = reader.spec
    check_size(spec.name, reader.channel, points)
    buckets = _Buckets(grid, points)
    while piece := await reader.next():
        await hub.run_in_thread(partial(buckets.add, piece))
    name, channel, truncated = spec.name, reader.channel, reader.truncated
    return await hub.run_in_thread(lambda: to_overview(name, channel, truncated, *buckets.result()))


class _Buckets:
    """Collects samples into at most `points` buckets.

    It starts with `input_grid`, unless the first sample lies before that grid. The buckets double
    in width whenever more than `points` of them would be needed.
    """

    def __init__(self, input_grid: Grid | None, points: int) -> None:
        self._input_grid = input_grid
        self._points = points
        self._grid = Grid()
        self._parts: list[Cells] = []

    def add(self, piece: Piece) -> None:
        first, last = piece.timing.first, piece.timing.last
        if not self._parts:
            self._grid = Grid.over(first, last, self._points)
            if self._input_grid and self._input_grid.start <= first:
                self._grid = self._input_grid
        start, width, count, _ = self._grid
        while (last - start) // width >= self._points:
            width, count = min(2 * width, _MAX_WIDTH), (count + 1) // 2
            self._parts = [Cells(part.keys >> 1, part.stats) for part in self._parts]
        self._grid = Grid(start, width, max(count, (last - start) // width + 1))
        self._parts.append(to_cells(*piece, start, width))
        if len(self._parts) > _MAX_PARTS:
            self._parts = [Cells.join(self._parts)]

    def result(self) -> tuple[Grid, Cells | None]:
        return self._grid, Cells.join(self._parts) if self._parts else None
