"""The LMDB environment of a data folder: its lock, its version and its transactions."""

import os
import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock
import lmdb

from rbnb.model.errors import Damaged, Error, NotFound, StorageFull, Unavailable
from rbnb.store import keys

FORMAT_VERSION = b"1"

DATA, READERS, LOCK, RESERVE = "data.mdb", "lock.mdb", "rbnb.lock", "reserve"

# Another program can read only LMDB's older file format, and an environment variable could
# otherwise choose the newer one.
_LMDB_FORMAT = 0
_MIN_FREE_BYTES = 64 << 10


class Archive:
    """A data folder, held against any other server."""

    def __init__(self, folder: Path, *, readahead: bool = True) -> None:
        self.folder = folder
        inspect(folder)
        self._lock = lock_folder(folder)
        try:
            self._environment = open_environment(folder, readonly=False, readahead=readahead)
            try:
                with self.begin(write=True) as transaction:
                    transaction.put(keys.VERSION, FORMAT_VERSION, overwrite=False)
            except lmdb.Error as error:
                self._environment.close()
                raise self.explain(error) from None
        except BaseException:
            self._lock.release()
            raise
        self.map_bytes = int(self._environment.info()["map_size"])

    def read_ahead(self) -> None:
        """From now on. No transaction may be open."""
        self._environment.close()
        self._environment = open_environment(self.folder, readonly=False)

    def begin(self, *, write: bool = False) -> lmdb.Transaction:
        """Never keep a reading transaction for long: the file grows while one is open."""
        return self._environment.begin(write=write, buffers=True)

    @property
    def last_commit(self) -> int:
        return int(self._environment.info()["last_txnid"])

    @property
    def file_bytes(self) -> int:
        return (self.folder / DATA).stat().st_size

    @property
    def used_bytes(self) -> int:
        return used_bytes(self._environment)

    def forget_dead_readers(self) -> None:
        """A backup that was killed would keep every page from being used again."""
        self._environment.reader_check()

    def explain(self, error: lmdb.Error) -> Error:
        if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.InvalidError):
            return Damaged(f"the archive in {self.folder} is damaged: {error}")
        # A full disk may show as a plain input/output error.
        if shutil.disk_usage(self.folder).free < _MIN_FREE_BYTES:
            return StorageFull("the archive cannot be written, since its disk is full")
        return StorageFull(f"the archive cannot be written; is its disk full or failing? {error}")

    def close(self) -> None:
        self._environment.close()
        self._lock.release()


def lock_folder(folder: Path) -> filelock.BaseFileLock:
    """LMDB itself would let a second process write freely."""
    lock = filelock.FileLock(folder / LOCK, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise _locked(folder) from None
    except OSError as error:
        raise Unavailable(f"cannot use {folder} as the data folder: {error.strerror}") from None
    share_owner(folder / LOCK, like=folder / DATA)
    return lock


def share_owner(path: Path, like: Path) -> None:
    """What root makes in a data folder would otherwise keep the server's own user out."""
    if os.name == "posix" and os.geteuid() == 0 and like.exists():
        original = like.stat()
        with suppress(OSError):  # a read-only disk, or one that knows no owners
            os.chown(path, original.st_uid, original.st_gid, follow_symlinks=False)


def open_environment(
    folder: Path, *, readonly: bool, lock: bool = True, readahead: bool = True
) -> lmdb.Environment:
    free = shutil.disk_usage(folder).free
    # LMDB maps its table of readers, and touching a page that the disk cannot hold is fatal.
    if lock and free < _MIN_FREE_BYTES and not (folder / READERS).exists():
        raise StorageFull(f"cannot open the archive in {folder}: its disk is full")
    try:
        environment = lmdb.open(
            str(folder),
            map_size=map_size(folder),
            readonly=readonly,
            lock=lock,
            readahead=readahead,
            lib_version=_LMDB_FORMAT,
            mode=0o666,
        )
    except lmdb.Error as error:
        if "already open" in str(error):
            raise _locked(folder) from None
        # LMDB's own codes are negative, and the system's, such as for a permission, positive.
        kind = Unavailable if error.code > 0 else Damaged
        files = (folder / DATA, folder / READERS)
        barred = [each.name for each in files if each.exists() and not os.access(each, os.W_OK)]
        hint = f"; this user cannot write {' or '.join(barred)}" if barred else ""
        raise kind(f"cannot open the archive in {folder}: {error.reason}{hint}") from None
    if lock:
        share_owner(folder / READERS, like=folder / DATA)
    return environment


def map_size(folder: Path) -> int:
    """The map is reserved once, since growing it would invalidate readers. It costs no disk."""
    room = 2 * shutil.disk_usage(folder).total if sys.maxsize > 2**32 else 1 << 30
    return max(room >> 20, 1) << 20


def used_bytes(environment: lmdb.Environment) -> int:
    pages = environment.stat()
    return pages["psize"] * (pages["branch_pages"] + pages["leaf_pages"] + pages["overflow_pages"])


def open_beside(folder: Path) -> lmdb.Environment:
    """For reading, whether or not a server has the folder."""
    inspect(folder)
    if not (folder / DATA).is_file() or not (folder / DATA).stat().st_size:
        raise NotFound(f"there is no archive in {folder}: name the server's data folder")
    return open_environment(folder, readonly=True)


def inspect(folder: Path) -> None:
    """Refuse what this release cannot read. A folder that is refused stays as it was."""
    data = folder / DATA
    if not data.is_file():
        return
    if not data.stat().st_size:
        if (folder / READERS).exists() and not (folder / RESERVE).exists():
            return  # a first start was killed before LMDB wrote anything
        raise Damaged(f"{data} is empty: copy it again, or remove it to start a new archive")
    with open_environment(folder, readonly=True, lock=False) as environment, ExitStack() as stack:
        pages = environment.info()["last_pgno"] + 1
        full_size, used = pages * environment.stat()["psize"], used_bytes(environment)
        before = data.stat()
        size = before.st_size
        if size < used:
            raise Damaged(f"the archive in {folder} is cut short: copy all of {DATA} again")
        # LMDB leaves free pages at the end unwritten, so a short file may be whole or cut. Reading
        # past its end would kill the process, while zeros fail like any other damage.
        padded = False
        if size < full_size:
            with suppress(Unavailable):  # a server that has the folder has seen to this
                stack.callback(lock_folder(folder).release)
                if padded := data.stat().st_size == size:
                    os.truncate(data, full_size)
        try:
            _check_version(environment, folder)
        except Damaged:
            if padded:
                os.truncate(data, size)
                with suppress(PermissionError):  # only its owner may
                    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
            raise


def _check_version(environment: lmdb.Environment, folder: Path) -> None:
    try:
        with environment.begin() as transaction:
            # It is the last key, which a search could miss if another key is damaged.
            cursor = transaction.cursor()
            is_last = cursor.last() and cursor.key() == keys.VERSION
            version = cursor.value() if is_last else transaction.get(keys.VERSION)
    except lmdb.Error as error:
        raise Damaged(f"the archive in {folder} is damaged: {error}") from None
    if version is None and environment.stat()["entries"]:
        raise Damaged(f"{folder} holds an LMDB database that is not an rbnb archive")
    if version not in (None, FORMAT_VERSION):
        raise Damaged(
            f"the archive in {folder} has format version"
            f" {bytes(version).decode(errors='replace')}, and this release reads only"
            f" version {FORMAT_VERSION.decode()}: upgrade rbnb"
        )


def _locked(folder: Path) -> Unavailable:
    return Unavailable(f"data folder {folder} is locked by another rbnb server")
