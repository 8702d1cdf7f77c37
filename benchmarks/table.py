"""Runs the contenders of a benchmark in turns, and formats the results as a Markdown table."""

import operator
import statistics
from dataclasses import dataclass, field

_TESTS = {"at least": operator.ge, "at most": operator.le}


@dataclass
class Row:
    """One row of the table.

    `runs` has each contender's figures. The first contender is rbnb, and the others are its rivals.
    """

    workload: str
    unit: str
    runs: dict[str, list[float]]
    # Such as ("at least", 4). It bounds the ratio to the best rival or, with no rival, the figure.
    target: tuple[str, float] | None = None
    durability: dict[str, str] = field(default_factory=dict)
    against: str = ""  # the rival that counts, if that is not simply the best one

    @property
    def result(self):
        """The ratio of rbnb's median to its rival's or, with no rival, the median itself."""
        ours, *rivals = map(statistics.median, self.runs.values())
        if self.against:
            return ours / statistics.median(self.runs[self.against])
        best = max if self.unit.endswith("/s") else min
        return ours / best(rivals) if rivals else ours

    @property
    def met(self):
        return _TESTS[self.target[0]](self.result, self.target[1])

    def cells(self):
        ours, *rivals = self.runs.items()
        verdict = ""
        if self.target:
            bound, limit = self.target
            verdict = f"{bound} {limit:g}: " + ("met" if self.met else "**missed**")
        return [
            f"{self.workload}, {self.unit}",
            _spread(ours[1]),
            "; ".join(f"{name}: {_spread(figures)}" for name, figures in rivals),
            f"{self.result:.2f}" + f" x {self.against}" * bool(self.against) if rivals else "",
            verdict,
        ]


def alternate(benchmark, contenders, rounds, warmups=1):
    """Call each contender once in each round, and return the lists of their results by name.

    Who goes first changes from round to round. The results of the warm-up rounds are left out.
    """
    runs, order = {name: [] for name in contenders}, list(contenders)

    def one_round():
        for name in order:
            runs[name].append(contenders[name]())
        order.append(order.pop(0))

    benchmark.pedantic(one_round, rounds=rounds, warmup_rounds=warmups)
    return {name: figures[warmups:] for name, figures in runs.items()}


def markdown(rows):
    lines = [["Workload", "rbnb", "Compared with", "Ratio", "Target"], ["---"] * 5]
    lines += [row.cells() for row in rows]
    durability = {name: text for row in rows for name, text in row.durability.items()}
    if durability:
        lines += [[], ["System", "Durability"], ["---"] * 2, *durability.items()]
    return "\n".join(f"| {' | '.join(cells)} |" if cells else "" for cells in lines)


def figure(value):
    """Format a number with three significant digits."""
    return f"{float(f'{value:.3g}'):,g}" if value < 1e6 else f"{float(f'{value:.3g}'):,.0f}"


def _spread(figures):
    spread = f" ({figure(min(figures))} to {figure(max(figures))})" if len(figures) > 1 else ""
    return figure(statistics.median(figures)) + spread
