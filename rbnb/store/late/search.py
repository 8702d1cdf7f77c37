"""`Search`: which of an append's samples must be looked up in the ring, and when to index it.

A lookup reads each fragment that spans one of the times in question. If samples arrive jumbled,
every append spans all fragments, and the work would be quadratic. So searches count the samples
that they read in vain. Once that has cost as much as building a `SampleIndex` would, the index is
built, and lasts while appends go on using it. Data that is in order, or nearly so, never gets one.
"""

import numpy as np

from rbnb.model.column import Column
from rbnb.model.errors import Damaged
from rbnb.model.times import MAX_TIME, MIN_TIME, Int64s
from rbnb.store.late.comparison import Bools
from rbnb.store.late.index_cache import IndexAccount, IndexCache
from rbnb.store.late.sample_index import SampleIndex
from rbnb.store.ring.view import RingView

FREE_MISSES = 4  # the fragments of each channel that any search may read in vain, uncounted
BUILD_COST = 2  # indexing a sample takes about as long as reading so many


class Search:
    """One append's search of some channels, for samples in the ranges from `lows` to `highs`."""

    def __init__(
        self,
        cache: IndexCache,
        view: RingView,
        names: tuple[str, ...],
        lows: Int64s,
        highs: Int64s,
        *,
        has_values: bool = False,
    ) -> None:
        self.lows, self.highs = lows, highs
        self._cache, self._view, self._names, self._has_values = cache, view, names, has_values
        numbers = view.ring.catalog.numbers
        self._subject = view.ring.id, tuple(numbers[name] for name in names), has_values
        self._free_misses = FREE_MISSES * len(names)
        self._index = index = self._current_index()
        self._is_outside = (
            (lows < index.low) | (highs > index.high) if index else np.ones(len(lows), bool)
        )
        self._may_gain = bool(self._is_outside.any())
        # For each range, whether the ring may hold a sample there. Only an index rules that out.
        self.may_hold = self._is_outside
        if index and not has_values:
            self.may_hold = self._is_outside | index.has_keys(lows, highs)

    def of_values(self, name: str, places: Int64s) -> "Search":
        """Return a search for one channel's samples, which are at some of these times."""
        times = self.lows[places]
        return Search(self._cache, self._view, (name,), times, times, has_values=True)

    def sift(self, column: Column) -> tuple[Bools, Bools]:
        """Return for each sample sought by value whether it may be held, and whether it is."""
        if not self._index:
            return self._is_outside, ~self._is_outside
        may_be_held, is_held = self._index.has_samples(self.lows, column, self._view.ring.first)
        return may_be_held | self._is_outside, is_held

    def missed(self, samples: int) -> None:
        """Note that a fragment was read, and so many of its samples in vain."""
        self._free_misses -= 1
        if self._free_misses < 0 and self._may_gain:
            account = self._cache.get(self._subject) or IndexAccount()
            account.wasted += samples
            if self._free_misses == -1:
                account.low = min(account.low, int(self.lows.min()))
                account.high = max(account.high, int(self.highs.max()))
                self._cache.put(self._subject, account)

    def _current_index(self) -> SampleIndex | None:
        """Return an index that has all the ring's frames, if there is one, or one is due."""
        if not (account := self._cache.get(self._subject)):
            return None
        try:
            if account.wasted >= account.due:
                account.due = 2 * account.wasted
                margin = (account.high - account.low) // 8  # the next searches may reach further
                low, high = (
                    max(account.low - margin, MIN_TIME),
                    min(account.high + margin, MAX_TIME),
                )
                empty = SampleIndex(self._has_values, low, high)
                limits = account.wasted // BUILD_COST, self._cache.max_bytes
                if built := empty.filled(self._view, self._names, *limits):
                    account = IndexAccount(built)
            account.index = account.index and account.index.caught_up(self._view, self._names)
        except Damaged:
            account.index = None
        self._cache.put(self._subject, account)
        return account.index
