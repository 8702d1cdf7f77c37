"""However frames of any forms are mixed, dropped and batched, they leave as they came."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.client.source.frames.encoders import Encoder
from rbnb.client.source.queue import outbox
from rbnb.client.source.sender.appends import PendingAppend
from rbnb.client.source.sender.send_policy import SendPolicy
from rbnb.model.channel import NUMBER_DTYPES, Channel, SampleType
from rbnb.model.clocks import ServerClock
from rbnb.model.errors import InvalidFrame
from rbnb.model.samples import to_column
from rbnb.system.clocks import steady_ns

S = 10**9
SAMPLES = {
    "a": float,
    "b": float,
    "c": int,
    "small": lambda number: np.int16(number % 999),
    "pair": lambda number: [number, -number],
    "flag": lambda number: number % 3 == 0,
    "text": str,
}
FORMS = "one", "times", "run", "goes on", "table", "map"
NAMES = st.lists(st.sampled_from([*SAMPLES]), min_size=1, max_size=4, unique=True)
FLUSHES = st.tuples(st.sampled_from(FORMS), NAMES, st.integers(1, 3), st.integers(1, 6))


class Model:
    """Flushes to a source, and notes each frame as `{name: [(time, value), …]}`."""

    def __init__(self, source):
        self.frames = []
        self._source = source
        self._second = 0
        self._next = {}  # for each channel in a run, the time of its next sample

    def flush(self, form, names, count):
        self._second = start = self._second + 10
        count = 1 if form == "one" else count
        names = [name for name in "abc" if name in names] or ["a"] if form == "table" else names
        data = {n: [SAMPLES[n](start + at + len(n)) for at in range(count)] for n in names}
        starts, at = dict.fromkeys(names, start), {"time": start, "rate": 1}
        if form == "goes on" and self._next.keys() >= {*names}:
            starts, at = self._next, {"rate": 1}
        if form == "one":
            self._source.flush({name: own[0] for name, own in data.items()}, time=start)
        elif form == "times":
            self._source.flush(data, times=np.arange(start, start + count, dtype=float))
        elif form == "table":
            self._source.flush(np.array([*data.values()], float).T, channels=names, **at)
        elif form == "map":
            frame = rbnb.ChannelMap()
            frame.put(names[0], data[names[0]], times=range(start, start + count))
            for name in names[1:]:
                frame.put(name, data[name], **at)
            self._source.flush(frame)
        else:
            self._source.flush(data, **at)
        self.frames.append(
            {n: [((starts[n] + at) * S, v) for at, v in enumerate(data[n])] for n in names}
        )
        for name in names:
            self._next[name] = starts[name] + count
            if form in ("one", "times") or (form, name) == ("map", names[0]):
                del self._next[name]


def frames_in(block):
    for number in range(block.count):
        frame = defaultdict(list)
        for name, (track, column, row) in block.slice(number, number + 1).places.items():
            values = column.values(row, 0, len(column)).tolist()
            frame[name] += zip(track.timing.to_array().tolist(), values, strict=True)
        yield frame


def take_all(source):
    with source._outbox.lock:
        return [frame for each in source._outbox.abandon() for frame in frames_in(each.block())]


@pytest.fixture
def unconnected(nowhere):
    """Makes a source whose frames stay in its queue. It takes repeated dicts as if it had met."""

    def make(**options):
        source = rbnb.Source("lab", nowhere, wait=False, clock="local", **options)
        source._uplink.stop()
        source._clock.note_server_time(ServerClock(source._clock.now()), *[steady_ns()] * 2)
        source._clock.settle(0)
        source._builder.shift(0)
        return source

    return make


@given(st.lists(FLUSHES, max_size=25), st.sampled_from([6000, 100_000, 1 << 26]))
def test_against_a_list(unconnected, flushes, limit):
    with unconnected(queue_bytes=limit, on_full="drop") as source:
        model = Model(source)
        for form, names, count, repeats in flushes:
            for _ in range(repeats):
                model.flush(form, names, count)
            assert source.pending + source.dropped == len(model.frames)
            assert source._outbox.size <= limit + 3000
        assert take_all(source) == model.frames[source.dropped :]
        assert (source._outbox.size, source.pending) == (0, 0)


def test_a_signal_handler_may_flush_while_a_batch_is_closed(unconnected, monkeypatch):
    def flush(names):
        for name in names:
            source.flush({name: float(ord(name))}, time=0)

    def interrupted(*arguments, **options):
        monkeypatch.undo()
        flush("hhh")
        return outbox.Batch(*arguments, **options)

    with unconnected() as source:
        flush("aaa")
        monkeypatch.setattr(outbox, "Batch", interrupted)
        source._outbox.close_batch()
        flush("bb")
        assert take_all(source) == [{name: [(0, ord(name))]} for name in "aaahhhbb"]


NUMBERS = st.one_of(
    st.booleans(),
    st.integers(-300, 300),
    st.sampled_from([2**24 + 1, 2**31, 2**53 + 1, 2**63, -(2**63), 2**64, 10**400]),
    st.floats(),
    st.floats(width=16).map(np.float64),
    st.integers(-100, 100).map(float),
    st.integers(0, 255).map(np.uint8),
    st.complex_numbers(max_magnitude=9),
)
LISTS = st.one_of(
    *(st.lists(each, min_size=2, max_size=2) for each in (NUMBERS, *NUMBERS.element_strategies))
)
ARRAYS = st.builds(
    np.errstate(invalid="ignore")(lambda numbers, dtype: np.array(numbers).astype(dtype)),
    st.lists(
        st.sampled_from([0, 1, -1, 0.5, 70_000, 2**24 + 1, 2**53 + 1]), min_size=2, max_size=2
    ),
    st.sampled_from(["f8", "f4", "i8", "i4", ">i4", "?", "c16"]),
)


@pytest.mark.parametrize("dtype", NUMBER_DTYPES)
@given(
    st.one_of(NUMBERS, LISTS, LISTS.map(tuple), ARRAYS), st.sampled_from([(), (2,)]), st.booleans()
)
def test_the_quick_converters_follow_the_rules(dtype, value, shape, many):
    def outcome(convert):
        try:
            found = convert()
        except InvalidFrame as error:
            return str(error)
        numbers = np.frombuffer(found, dtype) if type(found) is bytes else np.array([found], dtype)
        return repr(numbers.tolist())

    slot = Encoder("x", SampleType(dtype, shape))
    quick = (slot.many if many else slot.one)[type(value)]
    assert outcome(lambda: quick(value)) == outcome(
        lambda: to_column("x", value, Channel(dtype, shape), many=many).array.tobytes()
    )


def test_appends_follow_the_speed_of_the_link():
    policy = SendPolicy(64 << 20)

    def size_after_acks_that_take(seconds):
        for _ in range(10):
            policy.send(PendingAppend(0, 0, size=(size := policy.append_bytes)), 0, urgent=False)
            policy.acknowledge(size, size, seconds)
        return policy.append_bytes

    assert size_after_acks_that_take(0.1) == outbox.MAX_BATCH_BYTES
    assert size_after_acks_that_take(10) == 16 << 10
