"""Opens a data folder: its lock, its id, and its LMDB environment with its version."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import filelock
import lmdb

from rbnb.model.errors import Damaged, Error, NotFound, StorageFull, Unavailable
from rbnb.store.archive import FORMAT_VERSION, READABLE_VERSIONS, keys, memory_map
from rbnb.system.atomic_files import move_into_place, partial_path

DATA, READERS, LOCK, RESERVE = "data.mdb", "lock.mdb", "rbnb.lock", "reserve"
ID_FILE = "server-id"  # holds the id by which a mirror knows its origin again

# Always use LMDB's older file format, which other programs can read too. Left open, the choice
# could be changed by an environment variable.
_LMDB_FORMAT = 0
_MIN_FREE_BYTES = 64 << 10  # a disk with less free room counts as full
_READER_HEADROOM = 128 << 20  # how far a read-only map reaches beyond the file, which may grow


class ForeignReader(NamedTuple):
    """A reading transaction that another process has open."""

    commit: int  # the number of the commit that it sees
    pid: int


class Archive:
    """An open archive, locked against any other server.

    Any thread may use `reading` and the sizes. The rest is for the writer thread.
    """

    def __init__(self, folder: Path, *, readahead: bool = True) -> None:
        self.folder = folder
        self._readahead = readahead
        self._map_lock = memory_map.MapLock()
        self._map_bytes = memory_map.larger_size(inspect(folder), 0)
        self._can_grow = True  # False if the last attempt to grow the map has failed
        self._lock = lock_folder(folder)
        try:
            self._open(self._map_bytes)
            try:
                with self._environment.begin(write=True) as transaction:
                    transaction.put(keys.VERSION, FORMAT_VERSION, overwrite=False)
                self.measure()
            except lmdb.Error as error:
                self._environment.close()
                raise self.explain(error) from None
        except BaseException:
            self._lock.release()
            raise

    def read_ahead(self) -> None:
        """Let the kernel read ahead from now on. No transaction may be open."""
        self._environment.close()
        self._readahead = True
        self._open(self._map_bytes)

    @contextmanager
    def reading(self) -> Iterator[lmdb.Transaction]:
        """Open a reading transaction.

        Close it soon. While it is open, LMDB cannot reuse freed pages, and the map cannot be
        enlarged.
        """
        with self._map_lock.reading(), self._environment.begin(buffers=True) as transaction:
            yield transaction

    def writing(self) -> lmdb.Transaction:
        """Begin a writing transaction, after enlarging the map if the file is near its end."""
        # The map grows early, so that a failure to grow shows while there is room to delete.
        if self.file_bytes > self._map_bytes - 2 * memory_map.deleting_room(self._map_bytes):
            self.grow_map()
        return self._environment.begin(write=True, buffers=True)

    def measure(self) -> None:
        """Cache the sizes after a commit, for threads that cannot safely ask LMDB.

        The environment is closed for a moment whenever the map grows.
        """
        self.last_commit = int(self._environment.info()["last_txnid"])
        self.used_bytes = used_bytes(self._environment)
        self.file_bytes = _file_bytes(self._environment)

    @property
    def capacity(self) -> int:
        """The most data that the memory map can grow to hold."""
        largest = memory_map.MAX_BYTES if self._can_grow else self._map_bytes
        return largest - memory_map.deleting_room(largest)

    def grow_map(self) -> bool:
        """Enlarge the memory map, between commits. Return whether it has grown."""
        before = self._map_bytes
        if (size := memory_map.larger_size(before, before)) > before:
            with self._map_lock.replacing():
                # LMDB's own way to resize leaves it with no map at all if that fails.
                self._environment.close()
                try:
                    self._open(size)
                except Error:
                    self._open(before)
        self._can_grow = self._map_bytes > before
        return self._can_grow

    def oldest_foreign_reader(self) -> ForeignReader | None:
        """Return the oldest reader in another process, if it keeps freed pages from reuse."""
        self._environment.reader_check()  # forgets those whose processes were killed
        rows = re.findall(r"(\d+) +\w+ +(\d+)$", self._environment.readers(), re.MULTILINE)
        readers = (
            ForeignReader(int(commit), int(pid)) for pid, commit in rows if int(pid) != os.getpid()
        )
        return min((each for each in readers if each.commit < self.last_commit), default=None)

    def _open(self, map_bytes: int) -> None:
        self._environment = open_environment(self.folder, map_bytes, readahead=self._readahead)
        self._map_bytes = int(self._environment.info()["map_size"])

    def explain(self, error: lmdb.Error) -> Error:
        """Turn an error of LMDB into one that names the cause for a user."""
        if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.InvalidError):
            return Damaged(f"the archive in {self.folder} is damaged: {error}")
        if isinstance(error, lmdb.MapFullError):
            return StorageFull("the archive cannot be written, since its memory map is full")
        # A full disk may show as a plain input/output error.
        if shutil.disk_usage(self.folder).free < _MIN_FREE_BYTES:
            return StorageFull("the archive cannot be written, since its disk is full")
        return StorageFull(f"the archive cannot be written; is its disk full or failing? {error}")

    def close(self) -> None:
        self._environment.close()
        self._lock.release()


def lock_folder(folder: Path) -> filelock.BaseFileLock:
    """Take the folder's lock file. LMDB itself would let a second server write there too."""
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
    """If this process is root, give `path` the same owner as `like`.

    Otherwise the user that runs the server could not open a file that root has made.
    """
    if os.name == "posix" and os.geteuid() == 0 and like.exists():
        original = like.stat()
        with suppress(OSError):  # a read-only disk, or one that knows no owners
            os.chown(path, original.st_uid, original.st_gid, follow_symlinks=False)


def open_environment(
    folder: Path, map_bytes: int | None = None, *, lock: bool = True, readahead: bool = True
) -> lmdb.Environment:
    """Open LMDB for writing with a map of `map_bytes` or, if that is None, read-only."""
    free = shutil.disk_usage(folder).free
    # LMDB maps its table of readers, and touching a page that the disk cannot hold is fatal.
    if lock and free < _MIN_FREE_BYTES and not (folder / READERS).exists():
        raise StorageFull(f"cannot open the archive in {folder}: its disk is full")
    try:
        environment = lmdb.open(
            str(folder),
            map_size=map_bytes or _reader_map_bytes(folder),
            readonly=map_bytes is None,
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
        if isinstance(error, lmdb.MemoryError):
            hint = "; this process has too little address space to map it"
        elif isinstance(error, lmdb.InvalidError):
            hint = "; an archive from a 32-bit Python opens only with one, and likewise for 64 bits"
        raise kind(f"cannot open the archive in {folder}: {error.reason}{hint}") from None
    if lock:
        share_owner(folder / READERS, like=folder / DATA)
    return environment


def begin_read_only(environment: lmdb.Environment) -> lmdb.Transaction:
    """Begin a reading transaction, even if a server has grown the file past this process's map."""
    while True:
        try:
            return environment.begin(buffers=True)
        except lmdb.MapResizedError:
            environment.set_mapsize(_reader_map_bytes(Path(environment.path())))


def _reader_map_bytes(folder: Path) -> int:
    """Return the map size for opening an archive read-only.

    Windows cannot map beyond the file's end. It has no need to, because there the file is as long
    as the server's map.
    """
    size = (folder / DATA).stat().st_size
    return size if sys.platform == "win32" else size + _READER_HEADROOM


def _file_bytes(environment: lmdb.Environment) -> int:
    """Return the file's size up to its last page. On Windows, its length is that of the map."""
    return (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]


def used_bytes(environment: lmdb.Environment) -> int:
    pages = environment.stat()
    return pages["psize"] * (pages["branch_pages"] + pages["leaf_pages"] + pages["overflow_pages"])


def open_read_only(folder: Path) -> lmdb.Environment:
    """Open an archive for reading, whether or not a server has the folder."""
    inspect(folder)
    if not (folder / DATA).is_file() or not (folder / DATA).stat().st_size:
        raise NotFound(f"there is no archive in {folder}: name the server's data folder")
    return open_environment(folder)


def inspect(folder: Path) -> int:
    """Refuse an archive that this release cannot read, and leave it as it was.

    Returns its size, up to its last page.
    """
    data = folder / DATA
    if not data.is_file():
        return 0
    if not data.stat().st_size:
        if (folder / READERS).exists() and not (folder / RESERVE).exists():
            return 0  # a first start was killed before LMDB wrote anything
        raise Damaged(f"{data} is empty: copy it again, or remove it to start a new archive")
    with open_environment(folder, lock=False) as environment, ExitStack() as stack:
        full_size, used = _file_bytes(environment), used_bytes(environment)
        before = data.stat()
        size = before.st_size
        if size < used:
            raise Damaged(f"the archive in {folder} is cut short: copy all of {DATA} again")
        # A short file may be intact, since LMDB leaves free pages at its end unwritten, or it may
        # be cut off. Pad it with zeros: reading past its end would kill the process, whereas
        # reading zeros fails like any other damage.
        padded = False
        if size < full_size:
            with suppress(Unavailable):  # if a server has the folder, it has padded the file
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
    return full_size


def _check_version(environment: lmdb.Environment, folder: Path) -> None:
    try:
        with begin_read_only(environment) as transaction:
            # The version is the last key. Look there first, since a damaged key can derail a seek.
            cursor = transaction.cursor()
            is_last = cursor.last() and cursor.key() == keys.VERSION
            found = cursor.value() if is_last else transaction.get(keys.VERSION)
            version = None if found is None else bytes(found)
    except lmdb.Error as error:
        raise Damaged(f"the archive in {folder} is damaged: {error}") from None
    if version is None and environment.stat()["entries"]:
        raise Damaged(f"{folder} holds an LMDB database that is not an rbnb archive")
    if version not in (None, *READABLE_VERSIONS):
        raise Damaged(
            f"the archive in {folder} has format version"
            f" {version.decode(errors='replace')}, and this release reads only"
            f" versions up to {FORMAT_VERSION.decode()}: upgrade rbnb"
        )


def _locked(folder: Path) -> Unavailable:
    return Unavailable(f"data folder {folder} is locked by another rbnb server")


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
