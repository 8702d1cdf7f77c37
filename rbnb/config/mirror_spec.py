"""What a mirror copies and how, as given on the command line or in the server's config."""

import hashlib
import re
from dataclasses import dataclass, replace

from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import UNLIMITED, LimitsRequest, to_size
from rbnb.model.names import source_of, with_channels, writable_source_name
from rbnb.model.patterns import Selection
from rbnb.model.times import to_time

MIN_BANDWIDTH = 100  # bytes a second

_IN_BITS = re.compile(r"(.*?)(?:bit(?:/s)?|bps)")


@dataclass(frozen=True, slots=True)
class MirrorSpec:
    """The settings of one mirror, apart from its two servers."""

    selection: Selection
    prefix: str = ""
    start: str | int = "oldest"  # or "now", or a time
    limits: LimitsRequest = LimitsRequest()  # noqa: RUF009 (it is frozen)
    compress: bool = False
    bandwidth: int = UNLIMITED  # bytes a second
    append: bool = False  # whether it may add to rings that hold other data

    @property
    def id(self) -> str:
        """An id made from the prefix and the patterns, so it stays the same across restarts."""
        return digest_of([self.prefix, *sorted(self.selection.texts)])

    def inherited(self, origin: LimitsRequest) -> LimitsRequest | None:
        """Return the limits that a copy takes from its origin, or None if the mirror sets its own.

        The mirror sets its own if it has any limit other than `cache`. The limits that it does not
        give are then unlimited, as for any ring.
        """
        if self.limits.given().keys() - {"cache"}:
            return None
        if origin.archive == 0:  # a copy must survive a restart, so it gets default limits on disk
            return LimitsRequest()
        return origin if self.limits.cache is None else replace(origin, cache=None)


def digest_of(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12]


def to_selection(patterns: object) -> Selection:
    """Parse a mirror's patterns. A source's name alone stands for all its channels."""
    texts = Selection(patterns).texts  # type: ignore[arg-type]
    for text in texts:
        if ":" in source_of(text):
            raise InvalidArgument(f"{text!r} is behind a route: mirror it from its own server")
    return Selection(map(with_channels, texts))


def to_prefix(text: str) -> str:
    """Return the text if a source's name can start with it, or else raise `InvalidArgument`."""
    try:
        return writable_source_name(f"{text}x")[:-1]
    except InvalidArgument:
        raise InvalidArgument(
            f"no source's name can start with {text!r}: give a prefix such as 'site1-'"
        ) from None


def to_start(value: object) -> str | int:
    if isinstance(value, str) and value in ("oldest", "now"):
        return value
    try:
        return to_time(value)
    except InvalidArgument as error:
        raise InvalidArgument(f"a start is 'oldest', 'now' or a time, and {error}") from None


def to_bandwidth(value: object) -> int:
    """Parse text such as '20kB' or '64kbit/s' into bytes a second."""
    text = str(value).strip()
    bits = _IN_BITS.fullmatch(text)
    size = bits[1] if bits else text.removesuffix("/s")
    if not bits and size.endswith("b"):
        raise InvalidArgument(
            f"bandwidth {text!r} could be bits or bytes: write '{size}it' or '{size[:-1]}B'"
        )
    try:
        rate = to_size(size, "bandwidth")
    except InvalidArgument:
        raise InvalidArgument(f"{text!r} is not a bandwidth such as '20kB' or '64kbit'") from None
    if (rate := rate // 8 if bits else rate) < MIN_BANDWIDTH:
        raise InvalidArgument(f"bandwidth {text!r} is under {MIN_BANDWIDTH} bytes a second")
    return rate
