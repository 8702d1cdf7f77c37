"""The times of one output channel, from the input that caused each of its items."""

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

# A program that answers item for item does not read on this often with an answer still owed.
_MAX_OVERDUE = 4
# Effects add or drop a little at the ends.
_ALIKE_SHARE, _ALIKE_SAMPLES = Fraction(1, 20), 2


class InputHistory:
    """One process's input. Its output's reader notes how far that was read around each read."""

    def __init__(self) -> None:
        self.ledgers: dict[InputKey, InputLog] = {}
        self.read_before = self.read_after = 0

    def ledger_for(self, path: int, pin: str | None) -> InputLog | None:
        lanes = {lane: each for lane, each in self.ledgers.copy().items() if pin in (None, lane[0])}
        on_path = [ledger for lane, ledger in lanes.items() if lane[1] == path]
        return max(on_path or lanes.values(), key=attrgetter("nbytes"), default=None)


class Timestamper:
    """Its times are None where they are to be the machine's."""

    def __init__(
        self,
        module: Module,
        account: InputHistory,
        report: Report,
        title: str,
        path: int,
        guess: str,
    ) -> None:
        """`guess` is the rule that "auto" starts with."""
        self._account = account
        self._report = report
        self._title = title
        self._lane = path, module.timed_by
        self._ledger = account.ledger_for(*self._lane)
        self._rule, self._guessing = module.timing, False
        if module.every:
            self._rule = "order"
        elif module.timing == "auto" and self._ledger:
            self._rule, self._guessing = guess, guess == "order"
        elif module.timing == "auto":
            self._rule = "clock"  # what precedes all input has no cause
        self._is_plain = not module.taskbus
        self._every = (module.every or Fraction(1)).as_integer_ratio()
        self._count = 0  # of the items that `next` has timed, or the samples that `place` has
        self._frames = 0  # that `place` has timed
        self._own_rate: Fraction | None = None
        self._reached = deque[int](maxlen=_MAX_OVERDUE)
        self._stretch: GaplessSpan | None = None

    @property
    def rate(self) -> Fraction | None:
        """Of the input, if an output of one sample for each is to be a run like it."""
        ledger, alike = self._ledger, self._rule == "order" and self._every == (1, 1)
        return ledger.stretches[0].rate if alike and ledger and ledger.has_rate else None

    @property
    def is_guessing(self) -> bool:
        """It takes the program to give one output for each input, which no one has promised."""
        return self._guessing

    @property
    def is_behind(self) -> bool:
        """By its rule, it has yet to answer some of its input."""
        if self._own_rate and self._stretch:
            own, fed, slack = self._durations()
            return own < fed - slack
        if self._rule != "order" or not self._ledger:
            return False
        answers = self._frames if self._own_rate else self._count
        return (answers + 1) * self._every[0] <= self._ledger.count * self._every[1]

    @property
    def counts_packets(self) -> bool:
        """It is at a rate and its input is not, so `is_behind` has little to go by."""
        return bool(self._own_rate and not self._stretch)

    def next(self) -> int | None:
        ledger = self._ledger
        if self._rule == "clock" or ledger is None:
            return None
        self._count += 1
        if self._rule == "order":
            item = (self._count - 1) * self._every[0] // self._every[1]
            if (time := ledger.time_of(item)) is not None:
                return time
            self._give_up("more" if item >= ledger.count else "far fewer")
        return self._latest(ledger)

    def skip(self, count: int = 1) -> None:
        """Pass over items that were left out, or could not be stored."""
        self._count, self._stretch = self._count + count, None

    def of_item(self, item: int) -> int | None:
        return self._ledger.time_of(item) if self._ledger else None

    def place(
        self, count: int, rate: Fraction | None, *, whole: bool
    ) -> Iterator[tuple[int, Fraction, int | None]]:
        """Samples of a run in parts: each one's count, its rate, and its time if it starts anew.

        A gap in the input becomes one in the output, after as many seconds of samples. With no
        rate, that is the input's. A `whole` frame is not cut at a gap.
        """
        ledger = None if self._rule == "clock" else self._ledger
        stretches = ledger.stretches if ledger else []
        self._frames += 1
        if rate:
            self._guessing, self._own_rate = False, rate
        if ledger and stretches and not ledger.has_rate:
            self._doubt("has a rate and only some of its input has one", "a window with one rate")
        if rate and not stretches:
            first, self._count = not self._count, self._count + count
            yield count, rate, ledger.first_time if ledger and first else None
            return

        def first_sample(stretch: GaplessSpan) -> int:
            return math.ceil(stretch.elapsed * rate) if rate else stretch.before

        while count:
            at = max(bisect_right(stretches, self._count, key=first_sample), 1)
            stretch, size, start = stretches[at - 1], count, None
            if at < len(stretches) and not whole:
                size = min(count, first_sample(stretches[at]) - self._count)
            if stretch is not self._stretch:
                own = self._count - stretch.before
                into = self._count / rate - stretch.elapsed if rate else own / stretch.rate
                self._stretch, start = stretch, stretch.time + round(into * SECOND)
            self._count, count = self._count + size, count - size
            yield size, rate or stretch.rate, start

    def renew(self) -> None:
        """Before each read's items, since another pin may have taken the lead."""
        self._ledger = self._account.ledger_for(*self._lane)

    def judge(self, held: int = 0) -> None:
        """After each read's items, of which so many wait to fill a frame."""
        if self._guessing and self._ledger and not self._stretch:
            reached = self._ledger.count_within(self._account.read_before)
            if not self._reached or reached > self._reached[-1]:
                self._reached.append(reached)
            if len(self._reached) == _MAX_OVERDUE and self._reached[0] > self._count + held:
                self._give_up("fewer")

    def settle(self, held: int = 0) -> None:
        """The process has read all its input so far, and has nothing more to say."""
        count = self._count + held
        if self._guessing and self._ledger and self._ledger.count != count:
            self._doubt(
                f"is timed as one output for each input, but has {count:,}"
                f" for {self._ledger.count:,}",
                "its `rate`" if self._stretch else "`every` or `timing`",
            )

    def disprove(self, why: str) -> None:
        """The guess was wrong, so some stored times are too. It goes on with `latest`."""
        self._report.fault(
            "wrong guesses",
            f"{self._title} {why}, so its times may be wrong: give `every` or `timing`",
        )
        self._rule, self._guessing = "latest", False

    def end(self) -> None:
        """The process has had all its input, and has ended well."""
        ledger = self._ledger
        if self._guessing and self._is_plain and ledger and not self._stretch:
            if ledger.count != self._count:
                self.disprove(
                    f"is timed as one output for each input, but has {self._count:,}"
                    f" for {ledger.count:,}"
                )
            return
        self.settle()
        if self._own_rate:
            own, fed, slack = self._durations()
            # With no rate, input may have come as fast as a file is read. Then it can be shorter.
            if fed - own > slack or (self._stretch and own - fed > slack):
                why = f"lasts {float(own):.4g} s at its rate, and its input {float(fed):.4g} s"
                no_rate = ", and its input a rate too if that has gaps" * (not self._stretch)
                self._doubt(why, f"its true `rate`{no_rate}")
        elif self._rule == "order" and (ledger := self._ledger):
            due = ledger.count / Fraction(*self._every)
            if due - self._count > due * _ALIKE_SHARE + _ALIKE_SAMPLES:
                why = f"has {self._count:,} outputs for {ledger.count:,} inputs"
                self._doubt(why, "its true `every`, or another `timing`")

    def _durations(self) -> tuple[Fraction, Fraction, Fraction]:
        """The seconds of an output at its own rate and of its input, and how they may differ."""
        assert self._own_rate
        ledger = None if self._rule == "clock" else self._ledger
        own, slack = self._count / self._own_rate, _ALIKE_SAMPLES / self._own_rate
        if ledger and ledger.stretches:
            fed = ledger.seconds if ledger.has_rate else own
        elif ledger and ledger.count > 1:  # how long its last item lasts is not known
            span = Fraction((ledger.time_of(ledger.count - 1) or 0) - ledger.first_time, SECOND)
            step = max(span / (ledger.count - 1), own / ledger.count)
            fed, slack = span + step, slack + _ALIKE_SAMPLES * step
        else:
            fed = own
        return own, fed, slack + fed * _ALIKE_SHARE

    def _doubt(self, why: str, remedy: str) -> None:
        text = f"{self._title} {why}, so its times may be wrong: give {remedy}"
        self._report.warn(f"timing of {self._title}", text)

    def _latest(self, ledger: InputLog) -> int | None:
        read = ledger.count_within(self._account.read_after)
        return ledger.time_of(max(read - 1, 0))

    def _give_up(self, how: str) -> None:
        tell = self._report.fault if self._guessing and self._is_plain else self._report.warn
        tell(
            f"timing of {self._title}",
            f"{self._title} has {how} outputs than were expected of its inputs, so its first"
            f" {self._count:,} times may be wrong. It now takes the time of the latest input that"
            " was read; `every` or `timing` gives another rule",
        )
        if self._guessing:
            self._rule, self._guessing = "latest", False
