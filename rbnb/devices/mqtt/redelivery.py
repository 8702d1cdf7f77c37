"""Works out whether an earlier process may have stored a message that the broker redelivers.

This concerns only messages with no time of their own, which would get a new stamp.

A message cannot be stored and acknowledged in one step. So before such a message is stored, a
*note* of its batch's packet ids is written to an attribute of one of the ring's channels. A source
sends attributes ahead of later frames. The note also has the least number that the batch's first
frame can get.

- A redelivered message whose id is not in the note was never stored.
- A message of the last batch was not stored if the ring has too few frames to include it.
- Any other was most likely stored. But a broker may reuse an id, and the frames may be those of
  other messages. So the message is kept in an `unfit` channel, and not dropped.
"""

import math
import re
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress

import rbnb
from rbnb.devices.mqtt.inbox import MqttMessage
from rbnb.devices.readings.fields import Fields
from rbnb.devices.readings.writer import ReadingWriter
from rbnb.model.channel import MQTT_NOTE

# A note reads as in `65530-65535 1-7; last 3 from frame 120`, with the oldest ids first.
_RANGE = re.compile(r"(\d{1,5})-(\d{1,5})")
_LAST_BATCH = re.compile(r"last ([1-9]\d{0,4}) from frame (\d{1,20})")
# A broker does not confirm an acknowledgement, so the ids of earlier batches stay in the note too.
# These ids and the 60,000 that may be in flight are together fewer than the 65,535 packet ids that
# exist.
_MAX_IDS = 5_000
_MAX_RANGES = 100


class RedeliveryLog:
    """Reads the note of packet ids that the last process left in the ring, and writes new notes."""

    def __init__(self, writer: ReadingWriter, next_frame: int | None, *, is_current: bool) -> None:
        """Read the ring's note.

        `next_frame` is the number that the ring's next frame will get, if that is known. If
        `is_current` is false, the note cannot be trusted, and any redelivery may have been stored.
        """
        self._writer = writer
        self._next_frame = next_frame
        notes = writer.attribute(MQTT_NOTE)
        self._channel = next(iter(notes), None)  # the channel that holds the note
        # Further channels with notes, left by processes that could not read the ring.
        self._others = [*notes][1:]
        text = " ".join(map(str, notes.values()))
        self._ids = deque[int](maxlen=_MAX_IDS)
        for first, last in _RANGE.findall(text):
            self._ids.extend(range(int(first), int(last) + 1))
        self._due: str | None = None  # the text of a note that is yet to be written
        # The ids in the note that the earlier process left.
        self._noted: Container[int] = {*self._ids} if is_current else range(1 << 16)
        self._last_batch = set[int]()  # those of them that are from its last batch
        # Frames of that batch in the ring, not yet matched to a message.
        self._frames_left = math.inf
        found = None if self._others else _LAST_BATCH.search(text)
        if found and next_frame is not None and next_frame >= int(found[2]):
            self._last_batch = {*[*self._ids][-int(found[1]) :]}
            self._frames_left = next_frame - int(found[2])

    def expect(self, batch: list[MqttMessage]) -> None:
        """Prepare the note for a batch. Call this before any of the batch is stored."""
        self._due = None
        if ids := [each.packet for each in batch if each.packet is not None]:
            self._ids.extend(ids)
            self._due = _format_ranges(self._ids)
            # Leave out the frame number if the batch has redeliveries, since their frames may have
            # been stored earlier, or if earlier frames may yet turn out to be repeats.
            source = self._writer.source
            is_unsure = source.pending or any(each.redelivered for each in batch)
            if self._next_frame is not None and not is_unsure:
                # A frame of only repeats gets no number, and each repeat may have been such a
                # frame.
                frames = max(self._writer.flushed - source.refused - source.repeats, 0)
                self._due += f"; last {len(ids)} from frame {self._next_frame + frames}"

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Write the batch's note before the block stores a message.

        In a new ring, the note waits until the block has made a channel to hold it.
        """
        self._write()
        yield
        self._write()

    def _write(self) -> None:
        if self._due is None:
            return
        writer = self._writer
        if self._channel is None or self._channel not in writer.quota:
            self._channel = next((name for name in writer.dtypes if name in writer.quota), None)
        if self._channel is None:
            return
        for channel, text in (dict.fromkeys(self._others, "") | {self._channel: self._due}).items():
            with suppress(rbnb.InvalidFrame):  # its metadata is full
                writer.source.register(channel, attributes={MQTT_NOTE: text})
        self._others, self._due = [], None

    def may_be_stored(self, message: MqttMessage, fields: Fields) -> bool:
        """Whether an earlier process may have stored this message.

        Call this in order, for each message with no time that would otherwise be stored.
        """
        if message.packet is None:
            return False
        if not message.redelivered:  # a broker sends all its redeliveries first
            self._noted = ()
        if message.packet not in self._noted:
            return False
        if message.packet not in self._last_batch:
            return True
        # A blank text may have made no frame.
        self._frames_left -= any(not isinstance(v, str) or v.strip() for v in fields.values())
        return self._frames_left >= 0


def _format_ranges(ids: Iterable[int]) -> str:
    """Write ids as ranges, like `1-7 9-9`, keeping only the newest ranges."""
    ranges = deque[list[int]](maxlen=_MAX_RANGES)
    for each in ids:
        if ranges and ranges[-1][1] + 1 == each:
            ranges[-1][1] = each
        else:
            ranges.append([each, each])
    return " ".join(f"{first}-{last}" for first, last in ranges)
