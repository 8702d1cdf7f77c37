"""The LMDB environment of a data folder: its lock, its version and its transactions."""

import shutil
import sys
from pathlib import Path

import filelock
import lmdb

from rbnb.model.errors import Damaged, Error, StorageFull, Unavailable
from rbnb.store import keys

FORMAT_VERSION = b"1"

# Another program can read only LMDB's older file format, and an environment variable could
# otherwise choose the newer one.
_LMDB_FORMAT = 0


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # LMDB itself would let a second process write freely.
        self._lock = filelock.FileLock(folder / "rbnb.lock", thread_local=False)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise Unavailable(f"data folder {folder} is locked by another rbnb server") from None
        except OSError as error:
            raise Unavailable(f"cannot use {folder} as the data folder: {error.strerror}") from None
        try:
            self._environment = self._open()
        except BaseException as error:
            self._lock.release()
            if isinstance(error, lmdb.Error):
                raise Damaged(f"cannot open the archive in {folder}: {error}") from None
            raise

    def begin(self, *, write: bool = False) -> lmdb.Transaction:
        """Never keep a reading transaction for long: the file grows while one is open."""
        return self._environment.begin(write=write, buffers=True)

    @property
    def last_commit(self) -> int:
        return int(self._environment.info()["last_txnid"])

    def explain(self, error: lmdb.Error) -> Error:
        if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.InvalidError):
            return Damaged(f"the archive in {self.folder} is damaged: {error}")
        # A full disk shows as a plain input/output error.
        return StorageFull(f"the archive in {self.folder} cannot be written; is it full? {error}")

    def close(self) -> None:
        self._environment.close()
        self._lock.release()

    def _open(self) -> lmdb.Environment:
        data = self.folder / "data.mdb"
        if data.exists() and data.stat().st_size:
            self._check_version()
        # The map is reserved once, since growing it would invalidate readers. It costs no disk.
        room = shutil.disk_usage(self.folder).total if sys.maxsize > 2**32 else 1 << 30
        environment = lmdb.open(
            str(self.folder), map_size=room >> 20 << 20, lib_version=_LMDB_FORMAT, mode=0o666
        )
        with environment.begin(write=True) as transaction:
            transaction.put(keys.VERSION, FORMAT_VERSION, overwrite=False)
        return environment

    def _check_version(self) -> None:
        """Look without writing, so that an archive that is refused stays as it was."""
        with (
            lmdb.open(str(self.folder), readonly=True, lock=False) as environment,
            environment.begin() as transaction,
        ):
            version = transaction.get(keys.VERSION)
            if version is None and environment.stat()["entries"]:
                raise Damaged(f"{self.folder} holds an LMDB database that is not an rbnb archive")
            if version not in (None, FORMAT_VERSION):
                raise Damaged(
                    f"the archive in {self.folder} has format version"
                    f" {bytes(version).decode(errors='replace')}, and this release reads only"
                    f" version {FORMAT_VERSION.decode()}: upgrade rbnb"
                )
