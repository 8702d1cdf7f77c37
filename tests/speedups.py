"""A pytest plugin that speeds up `make test` and `make quick` without changing what they check.

`tmp_path` lies in memory where there is room. The suite writes gigabytes and syncs after every
commit, and no test can tell whether a sync reached a disk. `--basetemp` chooses another place.
"""

import gc
import os
import shutil

_MEMORY = "/dev/shm"
_ROOM = 4 << 30

# The collector would go through all modules and all collected tests, again and again.
gc.set_threshold(20_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_configure():
    if _is_usable(_MEMORY):
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", _MEMORY)
    # For NATS, whose many nodes would each collect garbage and look for work on every core.
    os.environ.setdefault("GOGC", "400")
    os.environ.setdefault("GOMAXPROCS", "1")


def _is_usable(folder):
    """A container's is often small, or refuses to run the programs that tests write."""
    return (
        os.access(folder, os.W_OK)
        and shutil.disk_usage(folder).free >= _ROOM
        and not os.statvfs(folder).f_flag & os.ST_NOEXEC
    )
