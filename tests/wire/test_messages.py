"""Channels, limits, windows and listings survive the wire, and malformed ones are refused."""

import numpy as np
import pytest

from rbnb import InvalidArgument, InvalidFrame
from rbnb.model.channel import Channel
from rbnb.model.limits import UNLIMITED, LimitsRequest
from rbnb.model.times import FOREVER, MIN_TIME, SECOND
from rbnb.model.window import Window
from rbnb.wire import messages
from rbnb.wire import rbnb_pb2 as pb


def sent(message):
    return type(message).FromString(message.SerializeToString())


@pytest.mark.parametrize(
    "channel",
    [
        Channel(),
        Channel("float32", (), "", "", ""),  # an empty value differs from an unknown one
        Channel("uint8", (4, 3), "°C", "A camera", "image/x-raw", {"gain": [1, 2.5], "é": None}),
    ],
)
def test_a_channel_comes_back(channel):
    message = sent(messages.encode_channel("lab/x", channel))
    assert (message.name, messages.decode_channel(message)) == ("lab/x", channel)


@pytest.mark.parametrize(
    "text",
    ["{", "[]", "null", "[" * 20_000, '{"a": "%s"}' % ("x" * 30_000)],
    ids=["cut short", "list", "null", "deep", "long"],
)
def test_attributes_must_be_a_small_json_object(text):
    with pytest.raises(InvalidFrame, match="channel 'x': its attributes are not a JSON object"):
        messages.decode_channel(pb.Channel(name="x", attributes_json=text))


@pytest.mark.parametrize(
    "limits", [LimitsRequest(), LimitsRequest(archive=0), LimitsRequest(0, UNLIMITED, 3, 4)]
)
def test_limits_that_were_not_given_stay_absent(limits):
    assert messages.decode_limits_request(sent(messages.encode_limits(limits))) == limits


@pytest.mark.parametrize(
    "fields", [{"cache": -1}, {"max_age": -1}, {"max_bytes": 0}, {"cache": 0, "archive": 0}]
)
def test_limits_that_no_ring_could_have_are_refused(fields):
    with pytest.raises(InvalidArgument, match="a ring"):
        messages.decode_limits_request(pb.Limits(**fields))


@pytest.mark.parametrize(
    "window",
    [
        *(Window(name, duration=5, offset=2) for name in ("newest", "oldest", "aligned")),
        *(Window(name, 0, FOREVER) for name in ("after", "modified", "next", "previous")),
        Window("absolute", MIN_TIME, end=0),
    ],
)
def test_a_window_comes_back(window):
    message = sent(messages.encode_window(window, ["lab/*"], wait=7))
    assert (messages.decode_window(message), message.patterns, message.wait) == (
        window,
        ["lab/*"],
        7,
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"reference": 8}, "reference 8 is unknown"),
        ({"reference": -1}, "reference -1 is unknown"),
        ({"duration": -1}, "cannot be negative"),
        ({"offset": -1}, "cannot be negative"),
        ({"start": 0}, "takes an offset"),
        ({"reference": "REFERENCE_ABSOLUTE"}, "needs a start"),
        ({"reference": "REFERENCE_ABSOLUTE", "start": 0, "end": 5, "duration": 5}, "no duration"),
    ],
)
def test_a_malformed_window_is_refused(fields, cause):
    with pytest.raises(InvalidArgument, match=cause):
        messages.decode_window(pb.WindowRequest(**fields))


def test_a_listed_source_gives_its_limits_as_users_write_them():
    limits = {"cache": 5, "archive": UNLIMITED, "max_bytes": UNLIMITED, "max_age": 2 * SECOND}
    message = pb.SourceInfo(limits=limits, first_frame=3, next_frame=8, oldest=0)
    info = messages.decode_source_info(message)
    assert (info.cache, info.archive, info.max_bytes, info.max_age) == (5, "all", None, 2.0)
    assert (info.frames, info.writer, info.connected) == (range(3, 8), None, False)
    assert (info.oldest, info.newest) == (np.datetime64("1970-01-01"), None)


@pytest.mark.parametrize(("rate", "expected"), [(None, None), (8000.0, 8000), (0.5, 0.5)])
def test_a_listed_channel_has_a_whole_rate_as_an_int(rate, expected):
    message = pb.ChannelInfo(channel={"name": "lab/x", "unit": "V"}, sample_count=4, rate=rate)
    info = messages.decode_channel_info(message)
    assert (info.name, info.unit, info.dtype, info.samples) == ("lab/x", "V", None, 4)
    assert (info.rate, type(info.rate)) == (expected, type(expected))
