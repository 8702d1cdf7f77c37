"""Lines at a rate that stop for a while: they were missed, or only held up on their way."""

import math
from fractions import Fraction

import pytest

import rbnb
from rbnb.devices.lines.fixed_rate import FixedRateWriter
from rbnb.devices.readings.tally import Tally
from rbnb.devices.readings.writer import ReadingWriter
from tests.clocks import MS, S
from tests.oracle import nanoseconds


@pytest.mark.filterwarnings("ignore:.*behind the clock:rbnb.DataWarning")
@pytest.mark.parametrize(("pace", "gaps"), [(20 * MS, [50]), (MS, [])])
def test_only_missed_lines_leave_a_gap(clocks, server, sink, pace, gaps):
    tally, due = Tally(print), clocks.now
    with rbnb.Source("lab", server, track_clock=True) as source:
        writer = ReadingWriter(source, [], tally, lambda: False)
        writer.now = clocks.steady
        fixed_rate = FixedRateWriter(writer, tally, Fraction(50), None, live=True)
        for number in range(400):
            due += 20 * MS
            clocks.now = max(clocks.now + pace + 3 * S * (number == 50), due)
            fixed_rate.add({"x": float(number)}, clocks.steady())
            fixed_rate.flush_if_live()
    series = sink.request("lab/x", last=math.inf)["lab/x"]
    assert (len(series), series.gaps, nanoseconds(series)[-1]) == (400, gaps, clocks.now)
