"""Describes computed channels for a listing, by computing the newest sample of each."""

from collections.abc import Callable
from contextlib import closing

from rbnb.model.errors import Error, NoResponse, NotFound, PluginError
from rbnb.model.timing import Run
from rbnb.server.bus.registry import Registry
from rbnb.server.computed.plan import ComputedChannel, RequestPlan
from rbnb.server.computed.reader import ComputedReader, create_readers
from rbnb.server.rpc.call import ServerCall
from rbnb.store import ChannelView, Snapshot
from rbnb.system.coroutines import until_all
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_channel


async def computed_channels(
    registry: Registry,
    call: ServerCall,
    plan: RequestPlan,
    describe: Callable[[ChannelView], pb.ChannelInfo],
) -> list[pb.ChannelInfo]:
    """Return the descriptions of the plan's computed channels, sorted by name.

    Each description starts as that of the stored input, which `describe` gives. Its type and rate
    are then replaced by those of the newest computed sample.
    """

    def describe_inputs(snapshot: Snapshot) -> list[tuple[ComputedChannel, pb.ChannelInfo]]:
        found = plan.newest(snapshot)
        return [(each, describe(view) if view else pb.ChannelInfo()) for each, view in found]

    async def probe(reader: ComputedReader, info: pb.ChannelInfo) -> None:
        """Compute the channel's newest sample, complete `info` from it, and add it to `listed`."""
        newest = None
        try:
            with closing(reader):
                await reader.begin()
                newest = await reader.next()
        except PluginError:
            pass  # the plugin may need more than one sample, so list the channel with no type
        except Error as error:
            if _is_left_out(reader.spec, error):
                return
            raise
        stored = info.HasField("channel")
        info.channel.CopyFrom(encode_channel(reader.spec.name, reader.channel))
        info.computed = True
        info.ClearField("rate")
        if newest and isinstance(run := newest.timing.segments[0], Run):
            info.rate = float(run.rate)
        if newest and not stored:
            info.sample_count, info.newest = 1, newest.timing.last
        listed.append(info)

    listed: list[pb.ChannelInfo] = []
    found = await call.hub.read(describe_inputs, call.hub.width(plan.inputs))
    readers = create_readers(registry, call, [spec for spec, _ in found])
    await until_all(*map(probe, readers, [info for _, info in found]))
    return sorted(listed, key=lambda info: info.channel.name)


def _is_left_out(spec: ComputedChannel, error: Error) -> bool:
    """Whether this error just leaves the channel out of the listing.

    It does if a plugin declines a channel that a wildcard found, or if a channel that was named
    exactly does not exist.
    """
    if isinstance(error, NoResponse):
        return spec.optional and error.reason == "declined"
    return not spec.optional and isinstance(error, NotFound)
