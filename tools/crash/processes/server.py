"""Runs `rbnb serve` with small blocks and with crash points. Arguments: `DATA [BUG]`.

It loads its code and then waits for a first command, so that it can be prepared while the previous
server still runs. Each command is `POINT SKIP`, and arms a crash point. The first may be empty.
"""

import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from rbnb import cli
from rbnb.store.compaction import compactor
from rbnb.store.ring import ring
from tools.children import commands, serve_arguments
from tools.crash.injection.crash_points import CrashHooks
from tools.crash.injection.planted_bugs import MIRROR_BUGS, SERVER_BUGS, UPGRADE_BUGS


def main(data: str, bug: str = "") -> None:
    if bug:  # first, so that the crash hooks wrap the bug as they wrap the server's own code
        (SERVER_BUGS | MIRROR_BUGS | UPGRADE_BUGS)[bug]()
    serve(data, CrashHooks())


def serve(data: str, hooks: CrashHooks, *options: str) -> None:
    """Wait for the first command, and then serve. Small blocks make merges and trims frequent."""
    ring.SEAL_BYTES, ring.SEAL_BYTES_PER_CHANNEL, ring.MAX_TAIL_BLOCKS = 24 << 10, 0, 4
    # A server lives for only a second or two, and must compress and consolidate in that time.
    compactor.FRESH_SECONDS, compactor.QUIET_SECONDS, compactor._LEAST_SHARE = 0.1, 0.05, 0.5
    incoming = commands()
    import_module("rbnb.server_lifecycle")
    if first := next(incoming):
        hooks.arm(*first.split())
    threading.Thread(target=_arm_on_command, args=(incoming, hooks), daemon=True).start()
    sys.argv[1:] = [*serve_arguments(Path(data)), *options]
    cli.main()


def _arm_on_command(incoming: Iterator[str], hooks: CrashHooks) -> None:
    for command in incoming:
        hooks.arm(*command.split())


if __name__ == "__main__":
    main(*sys.argv[1:])
