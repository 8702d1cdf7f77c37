"""`rbnb serve` with small blocks and with traps: `python -m tools.crash.server DATA [PLANT]`.

It loads its code and waits for a first order, so that it can be made ready while the server before
it still runs. Each later order is `MOMENT SPARED`, and arms a trap.
"""

import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from rbnb import cli
from rbnb.store.ring import ring
from tools.children import orders, serve_arguments
from tools.crash.plants import MIRROR_PLANTS, PLANTS
from tools.crash.traps import Traps


def main(data: str, plant: str = "") -> None:
    if plant:  # first, so that the traps see a planted fault as the server's own doing
        (PLANTS | MIRROR_PLANTS)[plant]()
    serve(data, Traps())


def serve(data: str, traps: Traps, *options: str) -> None:
    ring.SEAL_BYTES, ring.SEAL_BYTES_PER_CHANNEL, ring.MAX_TAIL_BLOCKS = 24 << 10, 0, 4
    incoming = orders()
    import_module("rbnb.server_lifecycle")
    next(incoming)
    threading.Thread(target=_obey, args=(incoming, traps), daemon=True).start()
    sys.argv[1:] = [*serve_arguments(Path(data)), *options]
    cli.main()


def _obey(incoming: Iterator[str], traps: Traps) -> None:
    for order in incoming:
        traps.arm(*order.split())


if __name__ == "__main__":
    main(*sys.argv[1:])
