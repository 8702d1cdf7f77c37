"""Frames that a ring has refused, saved beside the spool before that may forget them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from rbnb.client.source.reports import as_series
from rbnb.model.block import Block, merge
from rbnb.model.channel import Channel
from rbnb.model.errors import Error, InvalidFrame
from rbnb.model.plurals import counted

log = logging.getLogger("rbnb.client")


class RefusedFiles:
    def __init__(self, folder: Path, source: str) -> None:
        self._folder = folder
        self._source = source
        self.nbytes = sum(each.stat().st_size for each in folder.glob("refused-*.npz"))

    def save(self, blocks: Sequence[Block], label: str, channels: Mapping[str, Channel]) -> None:
        """Frames that are refused again after a lost link have the same label, and so one file."""
        from rbnb.formats.save import Style, save

        for number, block in enumerate(_in_order(blocks)):
            part = f"-{number}" if number else ""
            path = self._folder / f"refused-{label}{part}.npz"
            count = counted(block.count, "frame")
            try:
                save([as_series(self._source, block, channels)], path, Style("npz"))
                self.nbytes += path.stat().st_size
            except (Error, OSError) as error:  # to wait for room would cost newer frames too
                log.error("cannot keep the refused %s in %s: %s", count, path, error)
            else:
                log.warning("source %r keeps the refused %s in %s", self._source, count, path)


def _in_order(blocks: Sequence[Block]) -> Iterator[Block]:
    """As few blocks as will do, in each of which a channel has one type and does not go back."""
    kinds = {(name, place[1].type) for each in blocks for name, place in each.places.items()}
    if len(kinds) == len(dict(kinds)):
        firsts = accumulate((each.count for each in blocks), initial=0)
        whole = merge([*map(Block.renumbered, blocks, firsts)])
        if whole.count == 1 or _rises(whole):
            yield whole
            return
        blocks = whole.slice(0, whole.count // 2), whole.slice(whole.count // 2)
    yield from _in_order(blocks[: len(blocks) // 2])
    yield from _in_order(blocks[len(blocks) // 2 :])


def _rises(block: Block) -> bool:
    try:
        for track in block.tracks:
            track.timing.check("")
    except InvalidFrame:
        return False
    return True
