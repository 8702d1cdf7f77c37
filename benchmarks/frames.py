"""The frames that every system is given to carry, and the checks of what arrives."""

import time

import numpy as np

BULK_BYTES = 64 << 10
SIGNAL = np.random.default_rng(0).standard_normal(BULK_BYTES // 4).astype(np.float32)
SMALL = np.arange(8.0)


def numbered(pattern, first, count):
    """Yield `count` frames that are `pattern` with the frame's number as the first value.

    It is one array, filled again for each frame as a driver would.
    """
    frame = pattern.copy()
    for number in range(first, first + count):
        frame[0] = number
        yield frame


def check(values, pattern, first):
    """Assert that `values` are whole frames from number `first` on, and return how many."""
    rows = values.reshape(-1, len(pattern))
    assert np.array_equal(rows[:, 0], np.arange(first, first + len(rows)))
    assert (rows[:, 1:] == pattern[1:]).all()
    return len(rows)


def check_one(values, number):
    assert values.tolist() == [number, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]


def check_payloads(payloads, pattern, first):
    """Check frames that came as bytes. For speed, small ones are joined and large ones viewed."""
    seen = first
    for payload in payloads if pattern is SIGNAL else [b"".join(payloads)]:
        seen += check(np.frombuffer(payload, pattern.dtype), pattern, seen)
    return seen - first


def ticks(count, rate):
    """Yield the numbers up to `count`, at `rate` a second."""
    start = time.monotonic()
    for number in range(count):
        if (early := start + number / rate - time.monotonic()) > 0:
            time.sleep(early)
        yield number


def stamped(count, rate):
    """Yield small frames at a rate, each with its number and the time at which it is yielded."""
    frame = SMALL.copy()
    for number in ticks(count, rate):
        frame[:2] = number, time.monotonic()
        yield frame


def age(frame, number):
    """Check a frame from `stamped`, and return its age in milliseconds."""
    now = time.monotonic()
    assert frame[0] == number and frame[2:].tolist() == SMALL[2:].tolist()
    return 1000 * (now - frame[1])


MESSAGE = bytes(range(64))


def round_trip(call):
    """Return the milliseconds that `call` takes to echo a message."""
    began = time.perf_counter()
    assert call(MESSAGE) == MESSAGE
    return 1000 * (time.perf_counter() - began)
