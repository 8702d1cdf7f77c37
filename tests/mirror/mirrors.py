"""Mirrors in this process, as `rbnb mirror` runs them, and what they have stored."""

import asyncio
import logging
import math
from contextlib import contextmanager, suppress

import grpc

import rbnb
from rbnb import server_lifecycle
from rbnb.config.mirror_spec import MirrorSpec, to_selection
from rbnb.mirror.log import MirrorLog
from rbnb.mirror.mirror import Mirror
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import rbnb_pb2_grpc
from rbnb.wire.blocks import decode_block
from rbnb.wire.endpoint import resolve
from rbnb.wire.links import Remote
from rbnb.wire.zero_copy import inline_samples
from tests.processes import until
from tools.administration import status_message


class Mirrors:
    def __init__(self, origin, destination):
        self._ends = origin, destination
        self._tasks = []

    def __call__(self, patterns="**", *, ends=None, token=None, **options):
        """Start a mirror, and return once it is copying. Raise the error if it is refused."""
        orders, begun = MirrorSpec(to_selection(patterns), **options), []
        origin, destination = ends or self._ends
        origin, destination = resolve(origin), resolve(destination, token)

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

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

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


def put(server, samples, name="lab", channel="x", unit=None, **options):
    """Write one frame, which is given as a dict of values by time."""
    with rbnb.Source(name, server, **{"late": "merge"} | options) as source:
        if unit:
            source.register(channel, unit=unit)
        source.flush({channel: [*samples.values()]}, times=[*samples])


def said(caplog):
    """Return what the mirrors have logged."""
    return "\n".join(each.getMessage() for each in caplog.records if each.name == "rbnb.mirror")


def names(server, pattern="**"):
    with rbnb.Sink(server) as sink:
        return [info.name for info in sink.channels(pattern)]


def units(server, times, channel="lab/x"):
    """Return the unit of the sample at each of these times."""
    with rbnb.Sink(server) as sink:
        return [sink.request(channel, start=time, end=time + 0.5)[channel].unit for time in times]


@contextmanager
def stub_of(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield rbnb_pb2_grpc.RingsStub(channel)


def contents(server, pattern="lab/**"):
    """Return all that a reader can learn of one source's data, without the source's name."""
    window = pb.WindowRequest(patterns=[pattern], start=0, duration=10**13, reference=1)
    found = {}
    with stub_of(server) as stub, rbnb.Sink(server) as sink:
        for info in stub.ListChannels(pb.ListChannelsRequest(patterns=[pattern])):
            info.channel.name = name = info.channel.name.partition("/")[2]
            info.ClearField("revision")  # it is opaque, and each ring has its own
            found["listing", name] = str(info)
        for hidden in (False, True):
            for name, each in sink.request(pattern, start=0, end=10_000, hidden=hidden).items():
                series = each.times.tolist(), each.values.tolist(), each.units
                found[hidden, name.partition("/")[2]] = series
        for reply in stub.Overview(pb.OverviewRequest(window=window, points=500)):
            for each in reply.buckets:
                cells = each.start, each.width, each.min, each.max, each.count
                found["overview", each.channel.channel.name.partition("/")[2]] = cells
        found["spans"] = [
            (span.channels[:], span.start, span.end, span.reason, span.created)
            for span in stub.ListHidden(pb.ListHiddenRequest(patterns=[pattern]))
        ]
        found["flags"] = _flags(stub, pattern)
    return found


def _flags(stub, pattern):
    flags = []
    for info in stub.ListSources(pb.ListSourcesRequest(patterns=[pattern])):
        request = pb.SubscribeRequest(patterns=[pattern], oldest=True)
        replies, frame = stub.Subscribe(iter([request]), timeout=10), info.first_frame
        while frame < info.next_frame:
            for delivery in next(replies).deliveries:
                frame = delivery.next_frame if delivery.ring_id else math.inf
                if delivery.HasField("block"):
                    block = decode_block(delivery.block, 0, inline_samples).compacted()
                    flags += [0] * block.count if block.flags is None else block.flags.tolist()
        replies.cancel()
    return flags


def becomes_equal(copy, origin, pattern="lab/**", prefix=""):
    """Wait until a copy has its origin's contents."""
    expected = contents(origin, pattern)

    def is_equal():
        with suppress(rbnb.NotFound, grpc.RpcError):  # the mirror has changed it between two calls
            return contents(copy, prefix + pattern) == expected

    with suppress(AssertionError):
        return until(is_equal)
    found = contents(copy, prefix + pattern)
    for key in [*expected, *found]:
        assert found.get(key) == expected.get(key), (key, found.get(key), expected.get(key))
