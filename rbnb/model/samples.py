"""Converting the values that a user flushes into columns of the channel's type.

A float may be rounded to a narrower float type. Any other value that the channel cannot hold
exactly is refused with `InvalidFrame`.
"""

from array import array as TypedArray
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbnb.model.channel import (
    NUMBER_DTYPES,
    STRING_DTYPES,
    Channel,
    SampleType,
    check_frame_size,
    check_type,
)
from rbnb.model.column import Column, Numbers, Strings
from rbnb.model.errors import InvalidFrame, with_hint

EXACT_IN_FLOAT64 = 2**53
_BLOBS = (bytes, bytearray, memoryview)
# numpy's dtype kinds as bool, real number or complex. Values are converted only within a family, or
# from real to complex.
_FAMILIES = {"b": "b", "i": "n", "u": "n", "f": "n", "c": "c"}
_DTYPE_NAMES = {
    dtype.newbyteorder(order): name for name, dtype in NUMBER_DTYPES.items() for order in ("<", ">")
}


def to_dtype(name: str, dtype: Any) -> str:
    """Return rbnb's name for a dtype that a user gave to `register`."""
    if dtype is str or dtype is bytes:
        return "text" if dtype is str else "blob"
    if isinstance(dtype, str) and dtype in STRING_DTYPES:
        return dtype
    try:
        return _DTYPE_NAMES[np.dtype(dtype)]
    except (KeyError, TypeError, ValueError):
        raise InvalidFrame(
            f"channel {name!r}: dtype {dtype!r} is not a number type, 'text' or 'blob'"
        ) from None


def to_column(name: str, value: Any, channel: Channel, *, many: bool) -> Column | None:
    """Copy a value into a column, or return None if it has no samples.

    The value is one sample or, if `many`, a sequence of samples along its first axis.
    """
    array = as_array(name, value)
    from_python = array.dtype.kind == "O"
    if not many:
        array = array[np.newaxis]
    elif array.ndim == 0:
        raise InvalidFrame(
            f"channel {name!r}: with a rate or times, give a sequence, not {_brief(value)}"
        )
    if len(array) == 0:
        return None
    holds_strings = from_python and array.size and isinstance(array.flat[0], (str, *_BLOBS))
    if holds_strings or array.dtype.kind in "UST":
        return _strings(name, array, channel)
    default_dtype = None
    if from_python:
        array, default_dtype = _from_python(name, array, channel)
    return _numbers(name, array, channel, default_dtype)


def as_array(name: str, value: Any) -> NDArray[Any]:
    """Return a user's value as an array, without converting any item.

    numpy and pandas values keep their dtype. Python values become an array of objects, because
    numpy would otherwise turn [1, "a"] into text.
    """
    if isinstance(value, _BLOBS):
        return np.array(bytes(value), dtype=object)
    if hasattr(value, "recordmask") and np.ma.is_masked(value):  # numpy.ma is slow to import
        masked = InvalidFrame(f"channel {name!r}: a masked value has no number")
        raise with_hint(masked, "; use .filled(nan)")
    is_pandas_ints = hasattr(value, "isna") and value.ndim == 1 and value.dtype.kind in "iu"
    if is_pandas_ints and value.isna().any():
        return np.asarray(value.to_numpy(object, na_value=np.nan))  # pandas would round them
    is_array = hasattr(value, "__array__") and not isinstance(value, str)
    if is_array or isinstance(value, TypedArray):
        return np.asarray(value)
    if isinstance(value, list | tuple) and value:
        if isinstance(value[0], _BLOBS):
            value = [bytes(each) if isinstance(each, _BLOBS) else each for each in value]
        elif any(isinstance(each, np.ndarray) for each in value):
            arrays = [as_array(name, each) for each in value]
            if len({each.shape for each in arrays}) > 1:
                raise InvalidFrame(f"channel {name!r}: its samples differ in shape")
            if len({each.dtype for each in arrays}) == 1:
                return np.stack(arrays)
            if any(each.dtype.kind in "Mm" for each in arrays):  # as objects they would be numbers
                raise InvalidFrame(f"channel {name!r}: dates and durations cannot be stored")
    try:
        return np.array(value, dtype=object)
    except ValueError:
        raise InvalidFrame(f"channel {name!r}: its samples differ in shape") from None


def _strings(name: str, array: NDArray[Any], channel: Channel) -> Strings:
    """Copy text or blobs into a column."""
    samples = array.ravel().tolist()
    text = isinstance(samples[0], str) if samples else True
    kind = SampleType("text" if text else "blob", array.shape[1:])
    _check_fit(name, kind, channel, samples[0] if samples else array)
    for sample in samples:
        if not isinstance(sample, str if text else _BLOBS):
            raise InvalidFrame(f"channel {name!r}: {_brief(sample)} stands among {kind} samples")
    try:
        return Strings.of(name, kind, [each.encode() if text else bytes(each) for each in samples])
    except UnicodeEncodeError as error:
        raise InvalidFrame(f"channel {name!r}: text is not valid Unicode: {error}") from None


def _from_python(name: str, objects: NDArray[Any], channel: Channel) -> tuple[NDArray[Any], str]:
    """Convert Python numbers to an array without losing digits.

    Also returns the dtype that they would give a channel that has none yet.
    """
    items = objects.ravel().tolist()
    types = set(map(type, items))
    for kind in types:
        is_number = issubclass(kind, int | float | complex | np.number | np.bool_)
        if not is_number or issubclass(kind, np.timedelta64):
            odd = next(item for item in items if type(item) is kind)
            if isinstance(odd, list | tuple | np.ndarray) and objects.size > 1:
                raise InvalidFrame(f"channel {name!r}: its samples differ in shape")
            raise InvalidFrame(
                f"channel {name!r}: {_brief(odd)} is not a number, an array, text or bytes"
            )
    if types & {bool, np.bool_} and types - {bool, np.bool_}:
        raise InvalidFrame(f"channel {name!r}: its samples mix bools and numbers")
    typed = all(issubclass(kind, np.generic | bool) for kind in types)
    if typed and len(types) == 1:
        array = np.array(items).reshape(objects.shape)
        return array, array.dtype.name
    if types == {bool, np.bool_}:
        return objects.astype(bool), "bool"
    imaginary = any(issubclass(kind, complex | np.complexfloating) for kind in types)
    default_dtype = "complex128" if imaginary else "float64"
    if not any(issubclass(kind, int | np.integer) for kind in types):
        return objects.astype(default_dtype), default_dtype
    # No numpy type holds every Python int, so check the ints against the channel's dtype.
    target = channel.dtype if channel.dtype in NUMBER_DTYPES.keys() - {"bool"} else default_dtype
    assert target is not None
    whole = NUMBER_DTYPES[target].kind in "iu" and not imaginary
    exact = [
        item.item() if isinstance(item, np.generic) else item
        for item in items
        if whole or isinstance(item, int | np.integer)
    ]
    if not _all_fit(exact, target):
        raise _inexact(name, next(item for item in exact if not _all_fit([item], target)), target)
    return objects.astype(target if whole else default_dtype), default_dtype


def _all_fit(items: list[Any], dtype: str) -> bool:
    """Whether every item keeps its exact value in this dtype."""
    try:
        with np.errstate(all="ignore"):
            return bool(np.array(items, object).astype(dtype).tolist() == items)
    except (OverflowError, ValueError):
        return False


def _numbers(
    name: str, array: NDArray[Any], channel: Channel, default_dtype: str | None
) -> Numbers:
    """Copy numbers into a column. A new channel gets `default_dtype`, or else the array's."""
    given = _DTYPE_NAMES.get(array.dtype)
    if given is None:
        raise InvalidFrame(f"channel {name!r}: dtype {array.dtype} cannot be stored")
    target = channel.dtype or default_dtype or given
    have = _FAMILIES[array.dtype.kind]
    want = _FAMILIES[NUMBER_DTYPES[target].kind] if target in NUMBER_DTYPES else None
    if have != want and (have, want) != ("n", "c"):
        # The families differ, so `_check_fit` will refuse the value.
        target = default_dtype or given
    kind = SampleType(target, array.shape[1:])
    if not channel.has_type(kind):
        _check_fit(name, kind, channel, array.flat[0].item() if array.size == 1 else array)
    check_frame_size(len(array) * kind.nbytes)  # before the copy is made
    if given == target:
        stored = np.array(array, NUMBER_DTYPES[target], order="C")
        if target == "bool":  # a view of other bytes can be true without being 1
            stored = stored.view(np.uint8) != 0
    else:
        stored = _converted(name, array, NUMBER_DTYPES[target])
    return Numbers((name,), kind, stored[np.newaxis])


def _converted(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Cast an array. Floats may be rounded, but every other value must be kept exactly."""
    with np.errstate(all="ignore"):
        stored = array.astype(dtype, order="C")
        if array.dtype.kind in "fc" and dtype.kind in "fc":
            wrong = np.isfinite(array) & ~np.isfinite(stored)
        else:
            real = stored.real
            wrong = (real.astype(array.dtype) != array) | ((real < 0) != (array < 0))
            # A float beyond an integer type's range may be clamped, and still compare equal when it
            # is cast back.
            whole, floats = (array, real) if dtype.kind in "fc" else (real, array)
            if floats.dtype.kind == "f":
                wide = floats.astype(np.float64)
                limits = np.iinfo(whole.dtype)
                wrong |= (wide >= float(limits.max + 1)) | (wide < float(limits.min))
    if wrong.any():
        raise _inexact(name, array[wrong][0].item(), dtype.name)
    return stored


def _check_fit(name: str, kind: SampleType, channel: Channel, value: object) -> None:
    """Refuse samples whose type is invalid, or differs from the one that the channel has."""
    if channel.dtype not in (None, kind.dtype):
        shown = "" if isinstance(value, np.ndarray) else f" {_brief(value)}"
        raise InvalidFrame(f"channel {name!r} has dtype {channel.dtype}, got {kind.dtype}{shown}")
    if channel.shape not in (None, kind.shape):
        raise InvalidFrame(
            f"channel {name!r} has samples of shape {channel.shape}, got {kind.shape}"
        )
    check_type(name, kind)


def _inexact(name: str, value: object, dtype: str) -> InvalidFrame:
    return InvalidFrame(f"channel {name!r}: dtype {dtype} cannot hold {_brief(value)} exactly")


def _brief(value: object) -> str:
    """Return a value's `repr`, shortened for a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    text = repr(value[:60] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 60 else text[:59] + "…"
