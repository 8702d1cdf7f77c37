"""The program that copies an archive without its free pages: `copier.py FOLDER TARGET`.

If LMDB fails, it prints the error's code and reason. It ends as soon as its standard input does, so
it never outlives the process that watches it. It imports nothing of rbnb, and so starts quickly.
"""

import os
import sys
import threading
from pathlib import Path

import lmdb


def copy(folder: str, target: str) -> None:
    while True:
        size = Path(folder, "data.mdb").stat().st_size
        try:
            with lmdb.open(folder, map_size=size, readonly=True, lib_version=0) as environment:
                return environment.copy(target, compact=True)
        except lmdb.MapResizedError:  # a server has written more since the file was measured
            Path(target, "data.mdb").unlink(missing_ok=True)


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_input, daemon=True).start()
    try:
        copy(*sys.argv[1:])
    except lmdb.Error as error:
        print(error.code, error.reason)
        sys.exit(1)
