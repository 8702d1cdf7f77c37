"""Compression gives back every bit, and never makes data much larger."""

import numpy as np
import pytest

from rbnb.model.channel import NUMBER_DTYPES
from rbnb.store.encoding import codecs


def round_trip(array):
    packed, out = codecs.compress_array(array), np.empty(array.shape, array.dtype)
    codecs.expand_array(packed, out)
    assert out.tobytes() == array.tobytes()
    assert len(packed) <= array.nbytes + 1
    return packed


@pytest.mark.parametrize("shape", [(0,), (1,), (999,), (500, 2), (300, 2, 3), (4, 300), (80, 80)])
@pytest.mark.parametrize("dtype", NUMBER_DTYPES)
def test_every_type_and_shape_comes_back(dtype, shape):
    count, dice = np.prod(shape), np.random.default_rng(1)
    smooth = (np.arange(count) // 50 % 100).astype(dtype).reshape(shape)
    assert len(round_trip(smooth)) <= max(smooth.nbytes // 2, 17)
    # Random bits are NaNs with payloads, too.
    noise = np.frombuffer(dice.bytes(smooth.nbytes), dtype).reshape(shape)
    assert round_trip(noise)[:1] == codecs.RAW
    round_trip(np.where(dice.random(shape) < 0.1, noise, smooth))


def test_an_array_that_is_neither_aligned_nor_contiguous_comes_back():
    unaligned = np.frombuffer(b"\0" + np.arange(2000.0).tobytes(), "f8", offset=1)
    for array in (unaligned, unaligned[::2], unaligned.reshape(-1, 4)[:, 1:]):
        assert round_trip(array)[:1] != codecs.RAW


def test_the_sides_of_stereo_sound_do_not_spoil_each_other():
    left = (1000 * np.sin(np.arange(20_000) / 30)).astype("int16")
    stereo = np.stack([left, 20_000 - left[::-1]], axis=1)
    assert len(round_trip(stereo)) < 2.5 * len(round_trip(left))
