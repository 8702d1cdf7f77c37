"""Blocks that are broken at random are refused by name, or stored as exactly what they say.

`--hypothesis-profile=thorough` fuzzes for longer, with new seeds.
"""

import itertools
import math
import random

import grpc
import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.server.handlers.append_checks import AppendChecker
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import zero_copy
from rbnb.wire.blocks import decode_block, encode_block
from rbnb.wire.field_count import has_more_fields
from tests.oracle import nanoseconds
from tests.server.appends import column, packed, run, strings, times, write
from tools.administration import delete_ring
from tools.specimen import sample_bytes

NUMBERS = [
    0,
    1,
    2,
    3,
    4,
    255,
    2**18,
    2**31,
    2**32 - 1,
    2**53,
    2**62,
    2**63 - 1,
    2**64 - 1,
    -(2**63),
]
TEXTS = ["", "x", "y", "/", "*", "text", "blob", "bool", "int8", "uint16", "float64", "O", "V2"]


def sound_append():
    numbers = pb.Track(
        samples_per_frame=2,
        timing=run(rate_numerator=3) + times(*(10**10 + each for each in range(4))),
        columns=[
            column(channels=["x", "y"], data=packed("h", *range(12))),
            column(channels=["m"], dtype="bool", shape=[2, 1], data=b"\1\0" * 6),
        ],
    )
    texts = pb.Track(
        frames=packed("I", 0, 2),
        sample_counts=packed("I", 1, 2),
        timing=times(5, 5, 9),
        columns=[strings("aé".encode(), 1, 0, 2)],
    )
    block = pb.Block(frame_count=3, tracks=[numbers, texts])
    return pb.Append(block=block, channels=[pb.Channel(name="x", unit="V")])


def places(message):
    for field in message.DESCRIPTOR.fields:
        yield message, field
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from places(part)


def scrambled(data, dice):
    start = dice.randint(0, len(data))
    end = min(start + dice.choice([0, 1, 1, 4, 8, 1000]), len(data))
    filling = dice.choice([b"", b"\0", b"\xff", dice.randbytes(1)]) * max(end - start, 1)
    return data[:start] + filling + data[end:]


def lie(append, dice):
    message, field = dice.choice(list(places(append)))
    value = getattr(message, field.name)
    other = dice.choice(TEXTS if field.type == field.TYPE_STRING else NUMBERS)
    try:
        if isinstance(value, bytes):
            setattr(message, field.name, scrambled(value, dice))
        elif isinstance(value, int | str):
            setattr(message, field.name, other)
        elif hasattr(value, "DESCRIPTOR"):
            message.ClearField(field.name)
        elif value and dice.random() < 0.5:
            del value[dice.randrange(len(value))]
        else:
            value.append((value[0] if value else value.add()) if field.message_type else other)
    except (ValueError, OverflowError):
        pass  # the field cannot hold that number


def broken(dice):
    """The bytes of an append."""
    append = sound_append()
    for _ in range(dice.choice([0, 1, 1, 2, 3])):
        lie(append, dice)
    data = append.SerializeToString()
    return scrambled(data, dice) if dice.random() < 0.3 else data


def claimed(block):
    """Each channel's samples as sorted pairs of a time and bytes, by the proto's comments alone."""
    found = {}
    for track in block.tracks:
        moments = []
        for each in track.timing:
            r = each.run
            moments += np.frombuffer(each.times, "<i8").tolist()
            moments += [
                r.anchor + i * 10**9 * r.rate_denominator // r.rate_numerator
                for i in range(r.first, r.first + r.count)
            ]
        for each in track.columns:
            for name, samples in zip(each.channels, samples_of(each, len(moments)), strict=True):
                found[name] = sorted(zip(moments, samples, strict=True))
    return found


def samples_of(column, count):
    """For each of a column's channels, the bytes of each sample."""
    total = count * len(column.channels)
    sizes = np.frombuffer(column.lengths, "<u4").tolist() or [len(column.data) // total] * total
    ends = itertools.accumulate(sizes, initial=0)
    samples = [column.data[start:end] for start, end in itertools.pairwise(ends)]
    return [samples[start : start + count] for start in range(0, total, count)]


def as_pairs(series):
    return sorted(zip(nanoseconds(series), map(sample_bytes, series.values), strict=True))


def parsed(data):
    try:
        return pb.Append.FromString(data)
    except DecodeError:
        return None


def decoded(data):
    try:
        has_more_fields(data, pb.Append.DESCRIPTOR, 1000)
        return parsed(data) and AppendChecker()(*zero_copy.parse(pb.Append, data)).block
    except rbnb.InvalidArgument:
        return None


def test_the_fuzzer_makes_both_good_and_bad_blocks():
    dice = random.Random(1)
    assert 50 < sum(decoded(broken(dice)) is not None for _ in range(500)) < 450


@given(st.integers(0, 2**32))
def test_the_decoder_refuses_a_block_or_keeps_its_meaning(seed):
    dice = random.Random(seed)
    for data in (broken(dice) for _ in range(50)):
        if (block := decoded(data)) is not None:
            again = pb.Block.FromString(b"".join(encode_block(block)))
            assert claimed(again) == claimed(parsed(data).block)
            assert decode_block(again, 0, zero_copy.inline_samples).count == block.count


def test_samples_that_bypass_protobuf_mean_what_it_says(monkeypatch):
    def outcome(data):
        try:
            message, samples = zero_copy.parse(pb.Append, data)
            lifted.append(samples is not zero_copy.inline_samples)
            block = AppendChecker()(message, samples).block
        except (DecodeError, rbnb.InvalidArgument) as error:
            return str(error)
        return block and b"".join(encode_block(block))

    dice, lifted = random.Random(2), []
    messages = [broken(dice) + dice.choice([b"", b"", broken(dice)]) for _ in range(1500)]
    expected = [outcome(data) for data in messages]
    assert not any(lifted)
    monkeypatch.setattr(zero_copy, "_MIN_BYTES", 1)
    monkeypatch.setattr(zero_copy, "_BYTES_PER_FIELD", 1)
    monkeypatch.setattr(zero_copy, "_MIN_SHARE", 0)
    assert [outcome(data) for data in messages] == expected
    assert sum(lifted) > 500


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rbnb.DataWarning")
def test_a_server_stores_a_block_as_it_was_sent_or_not_at_all(server, channel, sink, caplog):
    names = (f"ring{number}" for number in itertools.count())

    @given(st.integers(0, 2**32))
    def check(seed):
        dice, name = random.Random(seed), next(names)
        # The decoder has its own test, so this one wants mostly what gets past it.
        tries = [broken(dice) for _ in range(20)]
        sound = sound_append().SerializeToString()
        data = next((each for each in tries if each != sound and decoded(each)), tries[0])
        append = parsed(data) or pb.Append()
        append.ClearField("late")  # or a frame might replace an earlier one
        expected = {}
        try:
            write(channel, pb.WriteRequest(append=append), pb.WriteRequest(close={}), source=name)
            expected = claimed(append.block)
        except grpc.RpcError as failure:
            assert failure.code() == grpc.StatusCode.INVALID_ARGUMENT, failure
        stored = sink.request(f"{name}/**", last=math.inf)
        found = {
            full.partition("/")[2]: as_pairs(each) for full, each in stored.items() if len(each)
        }
        assert {n: set(each) for n, each in found.items()} == {
            n: set(each) for n, each in expected.items()
        }
        (info,) = sink.sources(name)
        assert sum(map(len, found.values())) + info.repeats == sum(map(len, expected.values()))
        if not expected:
            delete_ring(server, name)

    check()
    before = sink.channels()
    server.restart()
    assert sink.channels() == before
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("method", ["Write", "Subscribe", "Request", "ResizeRing"])
def test_noise_is_refused_as_an_invalid_message(channel, method):
    call = channel.stream_stream(f"/rbnb.v1.Rings/{method}")
    for size in (1, 50, 100_000):
        with pytest.raises(grpc.RpcError) as caught:
            list(call(iter([b"\x0a" + random.Random(size).randbytes(size)])))
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
