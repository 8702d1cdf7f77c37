"""`IndexCache`: a store's sample indexes, within a bound on their memory."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from time import monotonic
from typing import TypeAlias

from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.store.late.sample_index import SampleIndex

IDLE_SECONDS = 60.0  # an unused index is forgotten after this long
_ACCOUNT_BYTES = 512

# What an index is of: a ring's id, the numbers of its channels, and whether it has their values.
Subject: TypeAlias = tuple[str, tuple[int, ...], bool]


@dataclass
class IndexAccount:
    """An index, if there is one yet, and what searches have read in vain since it was built."""

    index: SampleIndex | None = None
    wasted: int = 0
    due: int = 1  # at so much waste, building is tried. Each failure doubles it.
    low: int = MAX_TIME  # the earliest and the latest time of those searches
    high: int = MIN_TIME
    used: float = 0
    nbytes: int = 0


class IndexCache:
    """Keeps the accounts that were used last, within `max_bytes`.

    Threads may share it, since an index is a value that is replaced whole.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._accounts = OrderedDict[Subject, IndexAccount]()
        self._lock = threading.Lock()

    def get(self, subject: Subject) -> IndexAccount | None:
        return self._accounts.get(subject)

    def put(self, subject: Subject, account: IndexAccount) -> None:
        with self._lock:
            if old := self._accounts.pop(subject, None):
                self.nbytes -= old.nbytes
            account.used = monotonic()
            account.nbytes = _ACCOUNT_BYTES + 8 * len(subject[1])
            account.nbytes += account.index.nbytes if account.index else 0
            self._accounts[subject] = account
            self.nbytes += account.nbytes
        self.trim()

    def trim(self) -> None:
        """Forget the indexes that are idle, or do not fit."""
        with self._lock:
            while oldest := next(iter(self._accounts.values()), None):
                if self.nbytes <= self.max_bytes and monotonic() < oldest.used + IDLE_SECONDS:
                    return
                self.nbytes -= self._accounts.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        """Forget all indexes, because frames that they have seen were undone or rewritten."""
        with self._lock:
            self._accounts.clear()
            self.nbytes = 0
