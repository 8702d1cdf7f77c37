"""How much earlier input a transform needs, to give what a long run of it would."""

from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from rbnb.model.series import Series, timing_of
from rbnb.model.times import MIN_TIME, SECOND, as_datetime64
from rbnb.plugins.builtin.pace import SAMPLES_FOR_RATE
from rbnb.plugins.builtin.stretches import Stretcher
from rbnb.plugins.builtin.transform import Transform

# For jitter.
_SLACK = Fraction(21, 20)


def lead_in(
    transform: Transform, fetch: Callable[..., Iterator[Series]], time: int, *, resuming: bool
) -> int:
    """Where to start, for the outputs from this time on. `fetch` gives a window of the input.

    In `resuming`, the time is that of an output, and the next ones are to keep in step with it.
    """
    last = next(fetch(start=as_datetime64(time)))
    if not len(last):
        return time
    end = timing_of(last).last
    if rate := timing_of(last).rate:
        lead = transform.lead(rate)
        if resuming:
            first, step = transform.grid(rate)
            place = float(lead + (time - end) * rate / SECOND - first)
            outputs = (place + np.arange(step.numerator)) / float(step)
            lead += int(np.abs(outputs - np.round(outputs)).argmin())
        return _before(end, lead + Fraction(1, 2), rate)
    previous = next(fetch(reference="previous", start=last.times[0]))
    if not len(previous):
        return end
    # One step gives a guess at the rate, and the samples within its reach give the rate.
    start = _before(end, SAMPLES_FOR_RATE, Fraction(SECOND, end - timing_of(previous).last))
    stretcher = Stretcher(last.name, uneven=lambda text: None)  # the read itself will say so
    for series in fetch(start=as_datetime64(start), end=as_datetime64(end + 1)):
        deque(stretcher.feed(series), 0)
    deque(stretcher.finish(), 0)
    if not (rate := stretcher.rate):
        return start
    return _before(end, _SLACK * (max(transform.lead(rate), SAMPLES_FOR_RATE) + 1), rate)


def _before(time: int, samples: Fraction | int, rate: Fraction) -> int:
    return max(time - int(samples * SECOND / rate), MIN_TIME)
