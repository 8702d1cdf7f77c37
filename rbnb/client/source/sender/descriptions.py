"""What one connection of a source knows of its channels' metadata, and must tell the server."""

from collections.abc import Iterable, Mapping

from rbnb.client.source.frames.channels import add_changes
from rbnb.model.block import Block
from rbnb.model.channel import Channel


class Descriptions:
    """The metadata of a session's channels, at the place in its queue that the sender has reached.

    The builder knows only the newest metadata, which is wrong for frames from before a change.
    """

    def __init__(self, in_ring: Mapping[str, Channel], registered: dict[str, Channel]) -> None:
        """`registered` is the session's attribute of that name, which grows as acks come."""
        self._in_ring = in_ring
        self._registered = registered
        self.sent = self.acknowledged()  # the channels after all changes that have been sent
        # Channels that the session has described, but that were since dropped or renamed.
        self.missing = registered.keys() - in_ring.keys()

    def acknowledged(self) -> dict[str, Channel]:
        """Return the channels as they are for the oldest frames in the queue."""
        channels = dict(self._in_ring)
        add_changes(channels, self._registered.items())
        return channels

    def take_missing(self, blocks: Iterable[Block]) -> dict[str, Channel]:
        """Return the missing channels that these blocks start anew, to be described with them."""
        names = [name for block in blocks for name in block.places if name in self.missing]
        self.missing.difference_update(names)
        return {name: self.sent[name] for name in names}
