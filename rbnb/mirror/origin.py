"""`Origin`: what a mirror asks its origin before it subscribes."""

from collections.abc import Collection, Sequence

from rbnb.mirror.log import MirrorLog
from rbnb.model.names import not_found, source_of
from rbnb.model.patterns import Selection
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import Link, next_reply, replies_of


class Origin:
    """Asks the origin server about the rings and channels that the mirror selects."""

    def __init__(self, link: Link, selection: Selection, log: MirrorLog) -> None:
        self.link = link
        self._selection = selection
        self._log = log

    async def rings(self, patterns: Sequence[str]) -> list[pb.SourceInfo]:
        return await replies_of(self.link, "ListSources", pb.ListSourcesRequest(patterns=patterns))

    async def with_channels(self, rings: list[pb.SourceInfo]) -> list[pb.SourceInfo]:
        """Return those of the rings that have a selected channel.

        Listing channels is costly on a slow link, so it is skipped if whole rings are selected.
        """
        if all(self._selection.within(info.name) == [f"{info.name}/**"] for info in rings):
            return rings
        sources = {*map(source_of, await self._channels(self._selection.texts))}
        return [info for info in rings if info.name in sources]

    async def warn_of_idle_patterns(self, rings: list[pb.SourceInfo]) -> None:
        """Warn of each pattern that matches nothing. It may be mistyped, or for a later source."""
        for text in self._selection.texts:
            reaches = Selection(text).reaches
            if not any(reaches(info.name) for info in rings):
                absent = not_found("source", source_of(text), ())
            elif text != f"{source_of(text)}/**" and not await self._channels([text]):
                absent = not_found("channel", text, await self._channels([f"{source_of(text)}/**"]))
            else:
                continue
            self._log.warning("so far, the origin has %s", absent)

    async def seek(self, time: int, others: Collection[str]) -> dict[str, int]:
        """Return, by ring id, each ring's first frame that has a sample at or after this time.

        `others` are the sources to leave out. The wanted sources are not listed instead, since
        there may be more of them than a call can have patterns.
        """
        options = pb.Mirroring(except_sources=others, bandwidth=1)
        request = pb.SubscribeRequest(patterns=self._selection.texts, time=time, mirror=options)
        async with self.link.call("Subscribe", request) as subscription:
            reply = pb.StreamReply.FromString(await next_reply(subscription))
        for name in reply.truncated:
            self._log.warning("the origin has dropped some of %r since the start time", name)
        return {cursor.ring_id: cursor.next_frame for cursor in reply.started.cursors}

    async def _channels(self, patterns: Sequence[str]) -> list[str]:
        request = pb.ListChannelsRequest(patterns=patterns)
        return [info.channel.name for info in await replies_of(self.link, "ListChannels", request)]
