"""A data folder's id, by which a mirror knows its origin again, and a server its cluster."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from rbnb.store.archive.environment import DATA, share_owner

ID_FILE = "server-id"
CLUSTER_ID_PREFIX = "cluster-"  # the start of an id that all servers of a cluster share


def new_server_id() -> str:
    return secrets.token_hex(8)


def read_id(folder: Path) -> str:
    """Empty if it has none yet."""
    with suppress(FileNotFoundError):
        return (folder / ID_FILE).read_text("ascii", "replace").strip()[:64]
    return ""


def write_id(folder: Path, text: str) -> None:
    with (folder / ID_FILE).open("w", encoding="ascii") as file:
        print(text, file=file, flush=True)
        os.fsync(file.fileno())
    share_owner(folder / ID_FILE, like=folder / DATA)
