"""Random writes and corrections, while mirrors and servers stop and start. Copies stay equal."""

import random

import pytest

import rbnb
from rbnb.mirror import copy
from rbnb.server.handlers import follower, mirror_subscriber
from tests.conftest import Restartable
from tests.mirror.mirrors import Mirrors, becomes_equal, put, said
from tools.administration import status_message

SOURCES, CHANNELS, UNITS = ["p", "q", "r", "s"], ["a", "b", "c", "d"], ["V", "kN", "K"]


class Changes:
    """Makes one random change at a time to the origin's rings."""

    def __init__(self, seed, server, admin):
        self.rings = {}  # the channels of each
        self._random, self._server, self._admin = random.Random(seed), server, admin
        self._now = 10
        self._ring_renames = 0

    def step(self):
        choice = self._random.choice
        source = choice([*self.rings] if len(self.rings) > 1 else SOURCES)
        kinds = [self._write] * 6
        if self.rings.get(source):
            kinds += [self._hide, self._hide, self._unhide, self._unhide, self._describe]
            kinds += [self._rename, self._rename, self._drop, self._rename_ring]
        choice(kinds)(source)

    def _write(self, name):
        rng = self._random
        late, backfill = rng.choice(["merge", "replace"]), rng.random() < 0.2
        channels = rng.sample(CHANNELS, rng.randint(1, 2))
        if name not in self.rings:
            # A ring forgets a span with no frame before it, and a copy may lack dropped channels'.
            put(self._server, {0: 0}, name, "first")
        self.rings.setdefault(name, set()).update(channels)
        with rbnb.Source(name, self._server, late=late, backfill=backfill) as source:
            if not backfill and late == "replace" and rng.random() < 0.4:
                source.register(channels[0], unit=rng.choice(UNITS))
            for _ in range(rng.randint(1, 6)):
                self._now += rng.randint(0, 2)
                first = rng.choice([self._now, rng.randrange(self._now)])
                times = [first + step for step in range(rng.randint(1, 3))]
                values = {each: [rng.randrange(2) for _ in times] for each in channels}
                source.flush(values, times=times)

    def _channel(self, source):
        return self._random.choice(sorted(self.rings[source]))

    def _hide(self, source):
        start, length = self._random.randrange(self._now), self._random.randrange(1, 20)
        what = self._random.choice([source, f"{source}/{self._channel(source)}"])
        self._admin.hide(what, start, start + length, reason="bad")

    def _unhide(self, source):
        if spans := self._admin.hidden(source):
            self._admin.unhide(self._random.choice([spans[-1], self._random.choice(spans)]))

    def _describe(self, source):
        rng = self._random
        fields = rng.choice([{"unit": rng.choice(UNITS)}, {"attributes": {"gain": self._now}}])
        since = rng.choice([None, rng.randrange(self._now)])
        self._admin.describe(f"{source}/{self._channel(source)}", since=since, **fields)

    def _rename(self, source):
        old, channels = self._channel(source), self.rings[source]
        new = self._random.choice(sorted({*CHANNELS, "spare", "extra"} - channels) or [None])
        if new:
            self._admin.rename(f"{source}/{old}", f"{source}/{new}")
            channels ^= {old, new}

    def _drop(self, source):
        self._admin.drop(f"{source}/{(name := self._channel(source))}")
        self.rings[source].remove(name)

    def _rename_ring(self, source):
        # A ring remembers only its last 8 names.
        if self._ring_renames < 8 and (free := sorted({*SOURCES} - {*self.rings})):
            self._admin.rename(source, new := self._random.choice(free))
            self.rings[new] = self.rings.pop(source)
            self._ring_renames += 1
            if len(free) > 1 and self._random.random() < 0.5:
                self._write(source)


@pytest.fixture
def origin(tmp_path):
    origin = Restartable(tmp_path / "origin")
    yield origin
    origin.stop()


@pytest.mark.parametrize(
    ("server", "seed"),
    [
        *(("alone", seed) for seed in range(4)),
        ("cluster", 4),
    ],
    indirect=["server"],
)
def test_a_chain_of_copies_equals_its_origin(
    origin, server, home, seed, small_blocks, monkeypatch, caplog
):
    """The middle of the chain is `server`, so a cluster is both a destination and an origin."""
    if seed % 2:  # small deliveries and appends, so that mirrors lag, and stop between any two
        monkeypatch.setattr(follower, "DELIVERY_BYTES", 300)
        monkeypatch.setattr(copy, "MAX_BLOCK_FRAMES", 2)
        monkeypatch.setattr(mirror_subscriber, "_ATOMIC_SPAN_BYTES", 100)
    rng = random.Random(seed)
    with (
        rbnb.Admin(origin) as admin,
        Mirrors(origin, server) as first,
        Mirrors(server.for_sinks, home) as second,
    ):
        changes, stopped = Changes(seed, origin, admin), [first, second]
        for _ in range(3):
            for _ in range(30):
                changes.step()
                if rng.random() < 0.03:
                    rng.choice([origin, server, home]).restart()
                elif rng.random() < 0.2 and (which := rng.choice([first, second])) in stopped:
                    stopped.remove(which)
                    which(prefix="m-")
                elif rng.random() < 0.15 and (which := rng.choice([first, second])) not in stopped:
                    stopped.append(which)
                    which.stop()
            while stopped:
                stopped.pop()(prefix="m-")
            for source in changes.rings:
                becomes_equal(server, origin, f"{source}/**", "m-")
                becomes_equal(home, origin, f"{source}/**", "m-m-")
        for each, prefix in (server, "m-"), (home, "m-m-"):
            copies = [ring for ring in status_message(each).rings if ring.mark.source]
            assert {ring.name for ring in copies} == {prefix + name for name in changes.rings}
            assert not any(ring.mark.lost or ring.mark.breaks for ring in copies)
    assert "the mirror failed" not in said(caplog)
