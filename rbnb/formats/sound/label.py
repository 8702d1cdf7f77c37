"""The label: metadata that rbnb embeds in a sound file, with its samples' times and channels.

It is gzipped text: a line of JSON, and then a line for each run, in order. Other programs may keep
it in a file whose samples they have changed, so it also holds the format and a checksum of the
samples that it describes.

*Filler* is the silence that an export with `--gaps fill` writes in place of a gap.
"""

import gzip
import io
import json
import math
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import IO, Any

from rbnb.formats.sound.samples import SampleFormat
from rbnb.model.channel import NUMBER_DTYPES, Channel
from rbnb.model.errors import InvalidFrame
from rbnb.model.series import Series, channel_of
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Run, anchor_of, time_in

SOFTWARE = "rbnb"

_VERSION = 1
_MAX_HEAD_BYTES = 32 << 20  # 1,024 channels with all the metadata that they can have, escaped
_MAX_RUN_BYTES = 100


class UnusableLabel(Exception):
    """A label cannot be used. The message gives the reason, worded as the end of a sentence."""


class LabelWriter:
    """Builds a label during an export.

    Runs go to a temporary file, since their number is unbounded.
    """

    def __init__(self) -> None:
        self._compressed = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._runs = gzip.GzipFile("", "wb", 6, self._compressed, mtime=0)

    def add(self, filler: int, run: Run) -> None:
        """Record a run that comes after `filler` samples of filler."""
        self._runs.write(b"%d %d %d %d\n" % (filler, anchor_of(run), run.first, run.count))

    def write(
        self, file: IO[bytes], series: Sequence[Series], fmt: SampleFormat, crc32: int
    ) -> None:
        """Write the whole label: the line of JSON, and then the runs."""
        channels = {each.name: _channel_to_json(channel_of(each)) for each in series}
        head = {"version": _VERSION, "form": fmt._asdict(), "crc32": crc32, "channels": channels}
        file.write(gzip.compress(json.dumps(head).encode() + b"\n", mtime=0))
        self._runs.close()
        self._compressed.seek(0)
        shutil.copyfileobj(self._compressed, file)  # gzip reads on from one member into the next

    def close(self) -> None:
        self._runs.close()
        self._compressed.close()


class SoundLabel:
    """A label that was read from a file.

    The constructor checks all of it, or raises `UnusableLabel`.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content
        self.count = self.filler = 0  # samples in the file, and those of them that fill gaps
        try:
            with self._open() as file:
                head = json.loads(file.readline(_MAX_HEAD_BYTES))
            if head["version"] != _VERSION:
                raise UnusableLabel(f"they are in version {head['version']!r} of the format")
            self.fmt, self.crc32 = SampleFormat(**head["form"]), head["crc32"]
            channels = {
                name: _channel_from_json(name, each) for name, each in head["channels"].items()
            }
            self.names, self.channel = list(channels), _merged(channels)
            if math.prod(self.channel.type.shape) != self.fmt.columns:
                raise ValueError
            self.first_time = self._check_runs()
        except (
            *(OSError, EOFError, zlib.error),
            *(ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError),
        ):
            raise UnusableLabel("they are damaged") from None

    def runs(self) -> Iterator[tuple[int, Run]]:
        """Yield a pair for each run: the number of filler samples before it, and the run."""
        rate = Fraction(self.fmt.rate)
        with self._open() as file:
            file.readline(_MAX_HEAD_BYTES)
            while line := file.readline(_MAX_RUN_BYTES):
                filler, anchor, first, count = map(int, line.split())
                yield filler, Run(anchor, rate, first, count)

    def _open(self) -> gzip.GzipFile:
        return gzip.GzipFile(fileobj=io.BytesIO(self._content))

    def _check_runs(self) -> int:
        """Check the runs and their order, count their samples, and return the first time."""
        first, last = None, MIN_TIME
        for filler, run in self.runs():
            start, end = time_in(run, 0), time_in(run, run.count - 1)
            if not (filler >= 0 and run.count > 0 and 0 <= run.first < 2**63 - run.count):
                raise ValueError
            if not (anchor_of(run) >= MIN_TIME and last <= start <= end <= MAX_TIME):
                raise ValueError
            first, last = start if first is None else first, end
            self.count += filler + run.count
            self.filler += filler
        if first is None:
            raise ValueError
        return first


def _channel_to_json(channel: Channel) -> dict[str, Any]:
    fields = {name: getattr(channel, name) for name in ("unit", "description", "mime")}
    return channel.type._asdict() | fields | {"attributes": dict(channel.attributes)}


def _channel_from_json(name: str, fields: dict[str, Any]) -> Channel:
    fields["shape"] = tuple(map(int, fields["shape"]))
    channel = Channel().updated(name, Channel(**fields))
    if channel.dtype not in NUMBER_DTYPES:
        raise ValueError
    return channel


def _merged(channels: dict[str, Channel]) -> Channel:
    """Describe the exported channels as the one channel that an import makes of them.

    It keeps the metadata that they share, and lists the rest in the attribute `channels`.
    """
    head, *others = channels.values()
    if not others:
        return head
    shared = Channel(
        head.dtype,
        (sum(math.prod(each.type.shape) for each in channels.values()),),
        head.unit if all(each.unit == head.unit for each in others) else None,
        head.description if all(each.description == head.description for each in others) else None,
        attributes={
            key: value
            for key, value in head.attributes.items()
            if all(each.attributes.get(key) == value for each in others)
        },
    )
    listed = [_entry(name, each) for name, each in channels.items()]
    with suppress(InvalidFrame):  # if the list is more than a channel's metadata can hold
        return shared.updated("", Channel(attributes={"channels": listed}))
    return shared


def _entry(name: str, channel: Channel) -> dict[str, Any]:
    """Return one channel's entry in the attribute `channels`."""
    shape = list(channel.type.shape)
    fields = {"shape": shape, "unit": channel.unit, "description": channel.description}
    return {"name": name} | {key: value for key, value in fields.items() if value}
