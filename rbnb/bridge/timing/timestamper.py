"""Chooses the time of each item in one output channel, from the input that caused it.

The module's `timing` setting gives the rule:

- "order": output number n takes the time of input number n, or n times `every`.
- "latest": an output takes the time of the last input that the process had read.
- "count": an output line starts with the number of its input, which `time_of_item` looks up.
- "clock": an output takes the machine's time.
- "auto" guesses "order" or "latest". If the counts of inputs and outputs show that "order" was
  wrong, that is reported, and "latest" takes over.

Output at a rate is not timed item by item, but as runs: see `Timestamper.place_run`.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from operator import attrgetter

from rbnb.bridge.graph.spec import Module
from rbnb.bridge.report import Report
from rbnb.bridge.timing.input_log import GaplessSpan, InputKey, InputLog
from rbnb.model.times import SECOND

# The guess of "order" is given up once the process has been seen this many times to have read more
# input, while an earlier item is still unanswered.
_MAX_READS_UNANSWERED = 4
# The lengths of input and output may differ by this share, plus this many samples. Audio effects
# add or drop a little at the ends.
_SLACK_SHARE, _SLACK_SAMPLES = Fraction(1, 20), 2
_COUNTS_DIFFER = "is timed as one output for each input, but has {:,} for {:,}"


class InputHistory:
    """The input logs of one process, and how much of its stdin it has read.

    `read_before` and `read_after` count the bytes that the process had read from its stdin just
    before and just after the bridge last read its stdout.
    """

    def __init__(self) -> None:
        self.logs: dict[InputKey, InputLog] = {}
        self.read_before = self.read_after = 0

    def log_for(self, path: int, pin: str | None) -> InputLog | None:
        """Return the log that times output on this path: the one with the most bytes.

        Inputs on the same path are preferred. If `pin` is given, only that pin's inputs count.
        """
        candidates = {key: each for key, each in self.logs.copy().items() if pin in (None, key[0])}
        on_path = [log for key, log in candidates.items() if key[1] == path]
        return max(on_path or candidates.values(), key=attrgetter("nbytes"), default=None)


class Timestamper:
    """Gives the times for one output channel of one process, and warns if they seem wrong.

    A time of None stands for the machine's clock.
    """

    def __init__(
        self,
        module: Module,
        history: InputHistory,
        report: Report,
        channel: str,
        path: int = 0,
        guess: str = "order",
    ) -> None:
        """`guess` is the rule that "auto" starts with, and `path` the output's Taskbus path."""
        self._history = history
        self._report = report
        self._channel = channel
        self._path_and_pin = path, module.timed_by
        self._log = history.log_for(*self._path_and_pin)
        # While `is_guessing`, one output for each input is only assumed, and not set by the user.
        self._rule, self.is_guessing = module.timing, False
        if module.every:
            self._rule = "order"
        elif module.timing == "auto" and self._log:
            self._rule, self.is_guessing = guess, guess == "order"
        elif module.timing == "auto":
            self._rule = "clock"  # output that precedes all input has no cause
        self._is_plain = not module.taskbus
        self._every = (module.every or Fraction(1)).as_integer_ratio()
        self._count = 0  # output items so far, or samples if the output has a rate
        self._frames = 0  # frames that `place_run` has timed
        self._own_rate: Fraction | None = None  # the output's rate, if the user gave one
        # How many items the process had read, at each of the last checks at which that grew.
        self._items_read = deque[int](maxlen=_MAX_READS_UNANSWERED)
        self._span: GaplessSpan | None = None  # the input span of the last output at a rate

    @property
    def rate(self) -> Fraction | None:
        """The input's rate, if the output has one sample for each and so shares that rate."""
        log, alike = self._log, self._rule == "order" and self._every == (1, 1)
        return log.spans[0].rate if alike and log and log.has_rate else None

    @property
    def is_behind(self) -> bool:
        """Whether, by the rule, the process has yet to answer some of its input."""
        if self._own_rate and self._span:
            own, fed, slack = self._durations()
            return own < fed - slack
        if self._rule != "order" or not self._log:
            return False
        answers = self._frames if self._own_rate else self._count
        return (answers + 1) * self._every[0] <= self._log.count * self._every[1]

    @property
    def counts_packets(self) -> bool:
        """Whether `is_behind` is only a guess from the numbers of packets in and out.

        That is the case if the output has a rate and the input has none.
        """
        return bool(self._own_rate and not self._span)

    def next(self) -> int | None:
        """Return the time of the next output item."""
        log = self._log
        if self._rule == "clock" or log is None:
            return None
        self._count += 1
        if self._rule == "order":
            item = (self._count - 1) * self._every[0] // self._every[1]
            if (time := log.time_of(item)) is not None:
                return time
            self._report_count_mismatch("more" if item >= log.count else "far fewer")
        read = log.count_within(self._history.read_after)
        return log.time_of(max(read - 1, 0))

    def skip(self, count: int = 1) -> None:
        """Pass over items that the program left out, or that could not be stored."""
        self._count, self._span = self._count + count, None

    def time_of_item(self, item: int) -> int | None:
        return self._log.time_of(item) if self._log else None

    def place_run(
        self, count: int, rate: Fraction | None, *, whole: bool
    ) -> Iterator[tuple[int, Fraction, int | None]]:
        """Place the next `count` samples of output at a rate, in one part or several.

        Yields each part's count, its rate, and its start time, which is None if it continues the
        run. If the input has a gap after N seconds of samples, the output gets one after N seconds
        too. If `rate` is None, the input's rate is used. With `whole`, the samples stay in one part
        even if a gap falls among them.
        """
        log = None if self._rule == "clock" else self._log
        spans = log.spans if log else []
        self._frames += 1
        if rate:
            self.is_guessing, self._own_rate = False, rate
        if log and spans and not log.has_rate:
            self._warn_of_wrong_times(
                "has a rate and only some of its input has one", "a window with one rate"
            )
        if rate and not spans:
            first, self._count = not self._count, self._count + count
            yield count, rate, log.first_time if log and first else None
            return

        def first_sample(span: GaplessSpan) -> int:
            return math.ceil(span.elapsed * rate) if rate else span.before

        while count:
            at = max(bisect_right(spans, self._count, key=first_sample), 1)
            span, size, start = spans[at - 1], count, None
            if at < len(spans) and not whole:
                size = min(count, first_sample(spans[at]) - self._count)
            if span is not self._span:
                own = self._count - span.before
                into = self._count / rate - span.elapsed if rate else own / span.rate
                self._span, start = span, span.time + round(into * SECOND)
            self._count, count = self._count + size, count - size
            yield size, rate or span.rate, start

    def select_input(self) -> None:
        """Choose the input log anew. Call this for each read, as another pin may now be busier."""
        self._log = self._history.log_for(*self._path_and_pin)

    def check_lag(self, held: int = 0) -> None:
        """Give up the guess of "order" if the process keeps reading input without answering it.

        Call this after each read of output. `held` counts the output items that have no time yet,
        because they wait to fill a frame.
        """
        if self.is_guessing and self._log and not self._span:
            reached = self._log.count_within(self._history.read_before)
            if not self._items_read or reached > self._items_read[-1]:
                self._items_read.append(reached)
            if (
                len(self._items_read) == _MAX_READS_UNANSWERED
                and self._items_read[0] > self._count + held
            ):
                self._report_count_mismatch("fewer")

    def on_idle(self, held: int = 0) -> None:
        """Warn if "order" was guessed, but the numbers of outputs and inputs differ.

        Call this when the process has read all its input and is silent.
        """
        count = self._count + held
        if self.is_guessing and self._log and self._log.count != count:
            remedy = "its `rate`" if self._span else "`every` or `timing`"
            self._warn_of_wrong_times(_COUNTS_DIFFER.format(count, self._log.count), remedy)

    def reject_guess(self, why: str) -> None:
        """Report that the guessed rule was wrong, so stored times may be too. Use "latest" now."""
        self._report.fault(
            "wrong guesses",
            f"{self._channel} {why}, so its times may be wrong: give `every` or `timing`",
        )
        self._rule, self.is_guessing = "latest", False

    def end(self) -> None:
        """Report it if the output's length does not suit the input's.

        Call this after the process has read all its input, and exited with success.
        """
        log = self._log
        if self.is_guessing and self._is_plain and log and not self._span:
            if log.count != self._count:
                self.reject_guess(_COUNTS_DIFFER.format(self._count, log.count))
            return
        self.on_idle()
        if self._own_rate:
            own, fed, slack = self._durations()
            # Input with no rate may have come as fast as a file is read, so it may span less time
            # than the output.
            if fed - own > slack or (self._span and own - fed > slack):
                why = f"lasts {float(own):.4g} s at its rate, and its input {float(fed):.4g} s"
                no_rate = ", and its input a rate too if that has gaps" * (not self._span)
                self._warn_of_wrong_times(why, f"its true `rate`{no_rate}")
        elif self._rule == "order" and log:
            due = log.count / Fraction(*self._every)
            if due - self._count > due * _SLACK_SHARE + _SLACK_SAMPLES:
                why = f"has {self._count:,} outputs for {log.count:,} inputs"
                self._warn_of_wrong_times(why, "its true `every`, or another `timing`")

    def _durations(self) -> tuple[Fraction, Fraction, Fraction]:
        """Return how long the output lasts, how long its input does, and the allowed difference.

        All three are in seconds. This is only for an output with a rate of its own.
        """
        assert self._own_rate
        log = None if self._rule == "clock" else self._log
        own, slack = self._count / self._own_rate, _SLACK_SAMPLES / self._own_rate
        if log and log.spans:
            fed = log.seconds if log.has_rate else own
        elif log and log.count > 1:  # how long its last item lasts is not known
            span = Fraction((log.time_of(log.count - 1) or 0) - log.first_time, SECOND)
            step = max(span / (log.count - 1), own / log.count)
            fed, slack = span + step, slack + _SLACK_SAMPLES * step
        else:
            fed = own
        return own, fed, slack + fed * _SLACK_SHARE

    def _warn_of_wrong_times(self, why: str, remedy: str) -> None:
        text = f"{self._channel} {why}, so its times may be wrong: give {remedy}"
        self._report.warn_once(f"timing of {self._channel}", text)

    def _report_count_mismatch(self, how: str) -> None:
        """Report that there are too many or too few outputs, and give up any guess."""
        is_fault = self.is_guessing and self._is_plain
        report = self._report.fault if is_fault else self._report.warn_once
        report(
            f"timing of {self._channel}",
            f"{self._channel} has {how} outputs than were expected of its inputs, so its first"
            f" {self._count:,} times may be wrong. It now takes the time of the latest input that"
            " was read; `every` or `timing` gives another rule",
        )
        if self.is_guessing:
            self._rule, self.is_guessing = "latest", False
