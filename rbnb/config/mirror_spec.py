"""What a mirror is told to do, on the command line or in a server's config."""

import hashlib
import re
from dataclasses import dataclass, replace

from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import UNLIMITED, LimitsRequest, to_size
from rbnb.model.names import source_of, with_channels, writable_source_name
from rbnb.model.patterns import Selection
from rbnb.model.times import to_time

MIN_BANDWIDTH = 100

_IN_BITS = re.compile(r"(.*?)(?:bit(?:/s)?|bps)")


@dataclass(frozen=True, slots=True)
class MirrorSpec:
    selection: Selection
    prefix: str = ""
    start: str | int = "oldest"  # or "now", or a time
    limits: LimitsRequest = LimitsRequest()  # noqa: RUF009 (it is frozen)
    compress: bool = False
    bandwidth: int = UNLIMITED  # bytes a second
    append: bool = False  # to rings that hold other data

    @property
    def id(self) -> str:
        """The same for each run of one mirror."""
        return digest_of([self.prefix, *sorted(self.selection.texts)])

    def inherited(self, origin: LimitsRequest) -> LimitsRequest | None:
        """The limits that a copy takes from its origin. None if the mirror has sizes of its own.

        As for any ring, one size stands for all but the cache: the others then limit nothing.
        """
        if self.limits.given().keys() - {"cache"}:
            return None
        if origin.archive == 0:  # a copy must outlast a restart, so it is an unsized ring on disk
            return LimitsRequest()
        return origin if self.limits.cache is None else replace(origin, cache=None)


def digest_of(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12]


def to_selection(patterns: object) -> Selection:
    """A source's name stands for all its channels."""
    texts = Selection(patterns).texts  # type: ignore[arg-type]
    for text in texts:
        if ":" in source_of(text):
            raise InvalidArgument(f"{text!r} is behind a route: mirror it from its own server")
    return Selection(map(with_channels, texts))


def to_prefix(text: str) -> str:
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
    """Bytes a second, from such text as '20kB' or '64kbit/s'."""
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
