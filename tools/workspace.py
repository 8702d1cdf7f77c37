"""The folder of one run, which stays if there is anything to look into."""

import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path


def run_in_folder(name: str, run: Callable[[Path], list[str]]) -> int:
    """Print the faults that `run` returns, and give the exit status."""
    # As an exception, so that the run ends its children on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    folder = Path(tempfile.mkdtemp(prefix=f"rbnb-{name}-"))
    faults = run(folder)
    for fault in faults:
        print(f"FAULT: {fault}")
    if faults:
        print(f"FAILED. The archive and what each process wrote are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("PASSED")
    return 0
