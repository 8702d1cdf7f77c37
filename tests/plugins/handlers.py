"""Handlers for tests, also for `rbnb plugin run`."""

import os
import threading
import time
from pathlib import Path


def double(request):
    series = request.fetch()
    return series.times, series.values * 2


def scale(request, factor=2, offset: float = 0, flip=False):
    """Multiply a channel.

    Only the first line is listed.
    """
    for series in request.fetch_chunks():
        yield series.times, (series.values * factor + offset) * (-1 if flip else 1)


def echo(call):
    return call.payload


def pid(call):
    call.wait(call.payload or 0)
    return os.getpid()


def dawdle(request):
    """Doubles, slowly enough to be killed in the middle."""
    for series in request.fetch_chunks():
        time.sleep(0.004)
        yield series.times, series.values * 2


def tally(call):
    """Leaves a line for each time that it runs."""
    with Path(call.payload["file"]).open("a") as file:
        file.write(f"{call.payload['number']}\n")
    time.sleep(0.005)
    return call.payload["number"]


def crash(work_item):
    os._exit(7)


class Gate:
    """A handler that holds each work item until the gate is opened, or the item is cancelled."""

    def __init__(self, answer="done"):
        self.work_items = []
        self._answer = answer
        self._open = threading.Event()

    def __call__(self, work_item):
        self.work_items.append(work_item)
        while not (self._open.wait(0.002) or work_item.cancelled):
            pass
        return self._answer

    def open(self):
        self._open.set()
