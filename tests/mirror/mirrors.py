"""Mirrors in this process, as `rbnb mirror` runs them, and what they have stored."""

import asyncio
import logging
import math

import rbnb
from rbnb import server_lifecycle
from rbnb.config.mirror_spec import MirrorSpec, to_selection
from rbnb.mirror.log import MirrorLog
from rbnb.mirror.mirror import Mirror
from rbnb.wire.endpoint import resolve
from rbnb.wire.links import Remote
from tests.processes import until
from tools.administration import status_message


class Mirrors:
    def __init__(self, origin, destination):
        self._ends = origin, destination
        self._tasks = []

    def __call__(self, patterns="**", *, ends=None, **options):
        """Start a mirror, and return once it is copying. Raise the error if it is refused."""
        orders, begun = MirrorSpec(to_selection(patterns), **options), []
        origin, destination = map(resolve, ends or self._ends)

        async def start():
            links = Remote(origin), Remote(destination, compress=orders.compress)
            mirror = Mirror(
                orders, *links, MirrorLog(logging.getLogger("rbnb.mirror")), strict=True
            )
            return mirror, asyncio.create_task(mirror.run(lambda: begun.append(True)))

        mirror, task = server_lifecycle._run(start())
        self._tasks.append(task)
        until(lambda: begun or task.done())
        if task.done():
            task.result()
        return mirror

    def stop(self):
        async def cancel():
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        server_lifecycle._run(cancel())


def write(server, values, name="lab", **options):
    with rbnb.Source(name, server, **options) as source:
        for value in values:
            source.flush({"x": value}, time=value)


def held(server, channel="lab/x"):
    with rbnb.Sink(server) as sink:
        window = sink.request(f"{channel}*", reference="oldest", duration=math.inf)
    return window[channel].values.tolist() if channel in window else []


def arrives(server, values, channel="lab/x"):
    until(lambda: held(server, channel)[-1:] == [*values][-1:])
    assert held(server, channel) == [*values]


def mark(server, name="lab"):
    return next(ring.mark for ring in status_message(server).rings if ring.name == name)
