"""The client processes of a soak. Their number stays the same, so the load on the server does."""

import random
from collections import Counter
from pathlib import Path
from typing import Self

from tools.children import Child, Stuck
from tools.soak.visitor import ROLES

_SEATS = [*ROLES, "subscriber"]


class Crowd:
    def __init__(self, folder: Path, address: str, seed: int) -> None:
        self._folder = folder
        self._address = address
        self._dice = random.Random(seed)
        self._launches = 0
        self.kills = 0
        self.visits = Counter[str]()  # by role, those that wrote or read anything
        self._children = [self._launch(role) for role in _SEATS]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for child in self._children:
            child.kill()

    def watch(self) -> None:
        for role, child in zip(_SEATS, self._children, strict=True):
            self._count(role, child)
            if child.ended:
                raise Stuck(f"a client failed: {child.obituary()}")

    def at_work(self) -> bool:
        """Whether every role has had a visit that wrote or read anything."""
        self.watch()
        return all(self.visits[role] for role in ROLES)

    def kill_one(self) -> None:
        """Another takes its seat."""
        seat = self._dice.randrange(len(_SEATS))
        self._children[seat].kill()
        self._count(_SEATS[seat], self._children[seat])
        self._children[seat] = self._launch(_SEATS[seat])
        self.kills += 1

    def _count(self, role: str, child: Child) -> None:
        self.visits[role] += sum(int(line) > 0 for line in child.lines())

    def _launch(self, role: str) -> Child:
        self._launches += 1
        stem = self._folder / f"{role}-{self._launches}"
        return Child(stem, "tools.soak.visitor", self._address, role, self._dice.random())
