"""An output takes the time of the input that caused it."""

import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbnb.bridge.timing import input_log
from rbnb.model.timing import Run, time_in
from tests.bridge.programs import ECHO, T0, fill, held, module, program, seconds, values
from tests.processes import until

FILTER = "filter --from lab/x --to out/y --start oldest"


@pytest.fixture
def broken_run(source):
    """Two seconds at 10 Hz, and one more after a gap. Each value is its count."""
    counts = np.arange(30, dtype="uint8")
    source.flush({"x": counts[:5]}, rate=10, time=T0)
    source.flush({"x": counts[5:20]}, rate=10)
    source.flush({"x": counts[20:]}, rate=10, time=T0 + 100)
    source.sync()


def test_a_filter_that_flushes_only_at_its_end_keeps_times_and_gaps(bridge, broken_run, sink):
    assert bridge(FILTER, program("late", "write(read())")) == (0, "", "")
    before, after = held(sink, "lab/x"), held(sink, "out/y")
    assert (after.times == before.times).all()
    assert (after.dtype, after.rate, after.gaps) == ("uint8", 10, [20])


def test_output_at_another_rate_has_the_gap_after_as_many_seconds(bridge, broken_run, sink):
    assert bridge(f"{FILTER} --rate 2", program("fifth", "write(read()[::5])")) == (0, "", "")
    assert seconds(sink, "out/y") == [0, 0.5, 1, 1.5, 100, 100.5]


def test_a_line_names_a_sample_by_its_count_across_gaps(bridge, broken_run, sink):
    detector = program("detect", "read(); print('3 low', '19', '20,edge', '29\\thigh', sep='\\n')")
    assert bridge(f"{FILTER} --dtype text --timing count", detector) == (0, "", "")
    assert values(sink, "out/y") == ["3 low", "19", "20,edge", "29\thigh"]
    assert seconds(sink, "out/y") == [0.3, 1.9, 100, 100.9]


def test_counts_start_with_the_window(bridge, broken_run, sink):
    options = f"filter --from lab/x --to out/y --start {T0 + 1} --dtype text --timing count"
    assert bridge(options, program("detect", "read(); print(0); print(10)")).status == 0
    assert seconds(sink, "out/y") == [1, 100]


def test_a_line_with_no_such_count_is_reported_and_kept(bridge, broken_run, sink):
    detector = program("detect", "read(); print('5 a', 'b', '30 c', sep='\\n')")
    result = bridge(f"{FILTER} --dtype text --timing count", detector)
    assert result.status == 1 and "'b' does not start" in result.err and "'30 c'" in result.err
    assert seconds(sink, "out/y") == [0.5] * 3


def test_one_output_for_every_few_inputs(bridge, broken_run, sink):
    sums = program("sums", "while block := read(10): print(sum(block))")
    assert bridge(f"{FILTER} --dtype text --every 10", sums) == (0, "", "")
    assert (values(sink, "out/y"), seconds(sink, "out/y")) == (["45", "145", "245"], [0, 1, 100])


def test_lines_answer_lines(bridge, source, sink):
    fill(source, "x", "abc")
    assert bridge(FILTER, "tr", "a-z", "A-Z") == (0, "", "")
    assert (values(sink, "out/y"), seconds(sink, "out/y")) == (list("ABC"), [0, 1, 2])


def test_a_guess_that_proves_wrong_is_owned_up_to(bridge, source):
    fill(source, "x", "abc")
    result = bridge(FILTER, "grep", "-n", "c")
    assert result.status == 1 and "has 1 for 3, so its times may be wrong" in result.err


@pytest.mark.parametrize(
    ("command", "lines", "times"),
    [
        (["grep", "[bc]"], "bcb", [2, 3, 5]),
        (["grep", "a"], "aaa", [0, 1, 4]),
        (["tr", "abcd", "bcde"], "bbcdbce", [0, 1, 2, 3, 4, 5, 6]),  # at first they look picked
    ],
)
def test_lines_that_are_picked_keep_their_times(bridge, source, sink, command, lines, times):
    fill(source, "x", "aabcabd")
    assert bridge(FILTER, *command) == (0, "", "")
    assert (values(sink, "out/y"), seconds(sink, "out/y")) == (list(lines), times)


def test_one_of_several_equal_lines_takes_the_time_of_the_first(bridge, source, sink):
    fill(source, "x", "aabba")
    result = bridge(FILTER, "uniq")
    assert result.status == 0 and "only some of several equal lines" in result.err
    assert seconds(sink, "out/y") == [0, 2, 4]


def test_the_lines_of_one_text_share_its_time(bridge, source, sink):
    fill(source, "x", ["a\nb", "c", "d\ne"])
    assert bridge(FILTER, "grep", "-v", "d") == (0, "", "")
    assert (values(sink, "out/y"), seconds(sink, "out/y")) == (list("abce"), [0, 0, 1, 2])


def test_a_program_that_picks_lines_and_then_adds_one_has_failed(start, source, sink):
    fill(source, "x", "ab")
    process = start(f"bridge {FILTER} --follow", "sed", "-u", "/a/d; s/c/x/")
    until(lambda: sink.channels("out/y") and values(sink, "out/y") == ["b"])
    source.flush({"x": "c"}, time=T0 + 9)
    until(lambda: values(sink, "out/y") == ["b", "x"])
    process.terminate()
    assert b"has others that are not from there" in process.communicate()[1]
    assert (process.returncode, seconds(sink, "out/y")) == (1, [1, 9])


@pytest.mark.parametrize(
    ("code", "numbers", "times"),
    [
        ("$1 % 10 > 7", [8, 9, 18, 19, 28, 29], [0.8, 0.9, 1.8, 1.9, 100.8, 100.9]),
        ("{ print $1 + 1 }", [*range(1, 31)], [n / 10 + 98 * (n >= 20) for n in range(30)]),
    ],
)
def test_numbers_that_are_picked_keep_their_times(bridge, broken_run, sink, code, numbers, times):
    assert bridge(f"{FILTER} --lines --frame-size 4", "awk", code) == (0, "", "")
    assert values(sink, "out/y") == numbers
    assert seconds(sink, "out/y") == pytest.approx(times)


def test_a_summary_takes_the_latest_time_or_the_clock(bridge, broken_run, sink):
    assert bridge(f"{FILTER} --dtype text", "wc", "-c") == (0, "", "")
    began = time.time() - T0
    assert bridge(f"{FILTER} --dtype text --timing clock", "wc", "-c") == (0, "", "")
    latest, clock = seconds(sink, "out/y")
    assert latest == 100.9 and clock >= began


def test_a_module_answers_packet_for_packet_however_late(bridge, source, sink):
    fill(source, "x", [b"a", b"b", b"c"])
    late = module("late", "for _, path, data in list(packets()): send('out', data, path)")
    assert bridge(f"module {late} --in in=lab/x --out out=out/y --start oldest") == (0, "", "")
    assert seconds(sink, "out/y") == [0, 1, 2]


def test_a_module_passes_on_a_run(bridge, broken_run, sink):
    options = "--in in=lab/x --out out=out/y:uint8@10 --start oldest"
    assert bridge(f"module {module('echo', ECHO)} {options}") == (0, "", "")
    assert seconds(sink, "out/y") == seconds(sink, "lab/x")


@pytest.mark.parametrize(("option", "expected"), [("", [1, 3]), ("--timed-by stamp", [0, 2])])
def test_the_busiest_pin_times_a_module(bridge, source, sink, option, expected):
    for second in (0, 2):
        source.flush({"stamp": b"s"}, time=T0 + second)
        source.flush({"x": b"signal"}, time=T0 + second + 1)
    source.sync()
    code = "for subject, _, data in packets(): subject == int(args['in']) and send('out', data)"
    path = module("fft", code, inputs=["in", "stamp"])
    pins = "--in in=lab/x --in stamp=lab/stamp --out out=out/y"
    assert bridge(f"module {path} {pins} --start oldest {option}") == (0, "", "")
    assert seconds(sink, "out/y") == expected


@given(st.lists(st.tuples(st.sampled_from(["more", "run", "times"]), st.integers(1, 5))))
def test_a_ledger_agrees_with_a_list(steps):
    log, times, run, anchor = input_log.InputLog(), [], None, 0
    for kind, count in steps:
        start, end = len(times) * 10**10, 4 * (len(times) + count)
        if kind == "times":
            new, run = [*range(start, start + count)], None
            log.add(new, range(end - 4 * count + 4, end + 1, 4), 4 * count)
        else:
            first = run.first + run.count if run and kind == "more" else 0
            anchor = anchor if first else start
            run = Run(anchor, Fraction(3), first, count)
            new = [time_in(run, index) for index in range(count)]
            log.add_samples(run, end, 4 * count)
        times += new
    assert [log.time_of(item) for item in range(len(times) + 1)] == [*times, None]
    assert all(log.count_within(size) == size // 4 for size in range(4 * len(times) + 1))


def test_a_ledger_forgets_its_older_half(monkeypatch):
    monkeypatch.setattr(input_log, "MAX_ENTRIES", 10)
    log = input_log.InputLog()
    for item in range(100):
        log.add([item * 7], [item + 1], 1)
    assert (log.time_of(88), log.time_of(99)) == (None, 693)


def test_an_input_that_loses_its_rate(bridge, source, sink):
    source.flush({"x": [1, 2, 3]}, rate=10, time=T0)
    source.flush({"x": [4, 5]}, times=[T0 + 100, T0 + 200])
    source.sync()
    assert bridge(FILTER, "cat") == (0, "", "")
    assert seconds(sink, "out/y") == [0, 0.1, 0.2, 100, 200]
    options = "filter --from lab/x --to own/y --start oldest --rate 10"
    assert "only some of its input has one" in bridge(options, program("late", "write(read())")).err


def test_a_wrong_rate_is_pointed_out(bridge, broken_run):
    assert "lasts 1.5 s at its rate, and its input 3 s" in bridge(f"{FILTER} --rate 20", "cat").err


def test_a_heading_waits_for_the_first_input(start, source, sink):
    code = (
        "print('ready', flush=True); open('up', 'w'); read(2); print('1 hit', flush=True); read()"
    )
    start("bridge filter --from lab/x --to out/y --dtype text --timing count", program("f", code))
    until(Path("up").exists)
    source.flush({"x": np.zeros(2, "uint8")}, rate=1, time=T0)
    until(lambda: values(sink, "out/y") == ["ready", "1 hit"])
    assert seconds(sink, "out/y") == [0, 1]


def test_a_live_filter_that_leaves_one_out_keeps_the_times(start, source, sink):
    fill(source, "x", "abc")
    process = start(f"bridge {FILTER} --follow", "grep", "--line-buffered", "-v", "b")
    until(lambda: sink.channels("out/y") and values(sink, "out/y") == ["a", "c"])
    process.terminate()
    assert b"may be wrong" not in process.communicate()[1]
    assert seconds(sink, "out/y") == [0, 2]


def test_samples_that_wait_for_a_full_frame_keep_their_times(bridge, source, sink):
    fill(source, "x", np.arange(20.0))
    slow = program("slow", "while data := os.read(0, 8): write(data); time.sleep(0.005)")
    assert bridge(f"{FILTER} --frame-size 10", slow) == (0, "", "")
    assert seconds(sink, "out/y") == [*range(20)]


def test_a_line_that_is_no_number_takes_a_place_unless_it_is_a_heading(bridge, source, sink):
    fill(source, "x", [1, 2, 3, 4])
    gappy = program("gappy", "read(); print('mean', 1, 'NA', 3, 4, sep='\\n')")
    assert bridge(f"{FILTER} --lines", gappy).status == 1
    assert (values(sink, "out/y"), seconds(sink, "out/y")) == ([1, 3, 4], [0, 2, 3])


def test_running_a_window_again_names_the_remedy(bridge, broken_run):
    assert bridge(FILTER, "cat").status == 0
    assert "clear its ring or choose another channel" in bridge(FILTER, "cat").error


@pytest.mark.parametrize(("last", "warned"), [(19, False), (100, True)])
def test_a_gap_that_a_run_cannot_keep_is_pointed_out(bridge, source, last, warned):
    for second in [*range(19), last]:
        source.flush({"x": bytes(10)}, time=T0 + second)
    source.sync()
    result = bridge(f"{FILTER} --dtype uint8 --rate 10", "cat")
    assert (result.status, "its input a rate too if that has gaps" in result.err) == (0, warned)


def test_blobs_may_come_faster_than_their_samples_last(bridge, source):
    fill(source, "x", [bytes(1000)] * 20)
    assert bridge(f"{FILTER} --dtype uint8 --rate 10", "cat") == (0, "", "")


def test_too_few_outputs_for_every_are_pointed_out(bridge, broken_run):
    sums = program("sums", "while block := read(10): print(sum(block))")
    assert "has 3 outputs for 30 inputs" in bridge(f"{FILTER} --dtype text --every 2", sums).err


def test_a_sources_bad_line_leaves_a_hole_in_its_run(bridge, sink):
    options = f"source --to out/y --dtype int16 --lines --rate 1 --start {T0}"
    assert bridge(options, "printf", r"1\n2\nx\ny\n5\n6\n").status == 1
    assert (values(sink, "out/y"), seconds(sink, "out/y")) == ([1, 2, 5, 6], [0, 1, 4, 5])
