"""The type of a program's output, and its notation: `int16[2]@48000`, `>f4`, `text`."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from rbnb.model.channel import NUMBER_DTYPES, STRING_DTYPES, SampleType, check_type
from rbnb.model.errors import InvalidArgument
from rbnb.model.timing import plain_rate, to_rate

_TYPE = re.compile(r"([<>]?)(\w*)(?:\[([^\]]*)\])?(?:@(.*))?")
_SHAPE = re.compile(r"\s*(\d{1,9}\s*([,x]\s*\d{1,9}\s*)*)?")


@dataclass(frozen=True, slots=True)
class PayloadType:
    """How to read a program's bytes as samples.

    A field that is None was not given. A filter then takes the dtype, the shape and the rate from
    its input, and the byte order from the module's `byte_order` setting.
    """

    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    rate: Fraction | None = None
    order: str | None = None  # "<" or ">"

    def __post_init__(self) -> None:
        if self.dtype in STRING_DTYPES and (self.shape or self.rate or self.order):
            raise InvalidArgument(f"{self.dtype} has no shape, rate or byte order")
        check_type("output", SampleType(self.dtype or "uint8", self.shape or ()))

    def __str__(self) -> str:
        kind = SampleType(self.dtype or "as its input", self.shape or ())
        rate = f"@{plain_rate(self.rate)}" if self.rate else ""
        return f"{'>' * (self.order == '>')}{kind}{rate}"

    def is_lines(self, numbers_as_lines: bool) -> bool:
        """Return whether samples of this type travel through a pipe as lines of text.

        Text always does, blobs never do, and numbers do if the module has the `lines` setting.
        """
        return self.dtype == "text" or (numbers_as_lines and self.dtype != "blob")

    @property
    def sample(self) -> np.dtype[Any]:
        """The numpy dtype of one numeric sample, with its shape and the program's byte order."""
        number = NUMBER_DTYPES[self.dtype or ""].newbyteorder(">" if self.order == ">" else "<")
        return np.dtype((number, self.shape or ()))


BLOBS = PayloadType("blob")


def parse_type(text: str) -> PayloadType:
    """Parse `[<>]DTYPE[SHAPE]@RATE`, in which every part is optional."""
    found = _TYPE.fullmatch(text.strip())
    if not found:
        raise InvalidArgument(f"type {text!r} is not like float64[512], int16[2]@48000 or text")
    order, name, shape, rate = found.groups()
    return PayloadType(
        _dtype(name) if name else None,
        None if shape is None else parse_shape(shape),
        None if rate is None else parse_rate(rate),
        order or None,
    )


def parse_shape(text: str) -> tuple[int, ...]:
    if not _SHAPE.fullmatch(text):
        raise InvalidArgument(f"shape {text!r} is not like 2 or 480,640")
    return tuple(map(int, re.findall(r"\d+", text)))


def parse_rate(text: str, what: str = "rate") -> Fraction:
    """Parse a positive number or fraction. `what` names the setting in the error."""
    try:
        return to_rate(Fraction(text) if "/" in text else float(text))
    except (ValueError, ZeroDivisionError):
        raise InvalidArgument(
            f"{what} is {text!r}, and not a positive number such as 10, 0.5 or 1/3"
        ) from None


def _dtype(name: str) -> str:
    """Return rbnb's name for a dtype, which may be given as a numpy code such as `f4`."""
    # Bare C names are refused, since numpy's `float` and `int` are twice as wide as C's.
    if re.fullmatch(r"[iuf][248]|[iu]1|c8|c16", name):
        return np.dtype(name).name
    if name not in (*NUMBER_DTYPES, *STRING_DTYPES):
        known = ", ".join([*NUMBER_DTYPES, *STRING_DTYPES])
        raise InvalidArgument(f"dtype {name!r} is not one of {known}")
    return name
