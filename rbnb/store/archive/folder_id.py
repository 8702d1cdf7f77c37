"""A data folder's id, which is kept in a small file beside the archive."""

import secrets
from contextlib import suppress
from pathlib import Path

from rbnb.store.archive.environment import DATA, share_owner
from rbnb.system.atomic_files import move_into_place, partial_path

ID_FILE = "server-id"


def new_server_id() -> str:
    return secrets.token_hex(8)


def read_id(folder: Path) -> str:
    """Return the folder's id, or "" if it has none yet."""
    with suppress(FileNotFoundError):
        return (folder / ID_FILE).read_text("ascii", "replace").strip()[:64]
    return ""


def write_id(folder: Path, text: str) -> None:
    with partial_path(folder, folder / ID_FILE) as partial:
        partial.write_text(f"{text}\n", "ascii")
        share_owner(partial, like=folder / DATA)
        move_into_place(partial, folder / ID_FILE)
