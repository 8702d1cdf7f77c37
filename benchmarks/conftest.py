"""The fixtures of the benchmarks, which `make bench` runs with pytest-benchmark.

Each test_*.py measures one workload. It starts the systems to compare (`systems`) with `serve`,
puts their clients in processes of their own with `spawn`, times them in turns with
`table.alternate`, and hands the figures to `report`. All rows are printed as one table at the end.
"""

import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import pytest

from benchmarks.table import Row, markdown
from benchmarks.worker import Worker

_ROWS = []


@pytest.fixture
def stack(tmp_path):
    """An ExitStack that ends what a benchmark has started, and deletes its gigabytes of data."""
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, tmp_path)
        yield stack


@pytest.fixture
def folder(tmp_path):
    """A function that makes a new empty folder."""
    return lambda: Path(tempfile.mkdtemp(dir=tmp_path))


@pytest.fixture
def spawn(stack):
    """A function that creates an object in a new process, and returns its `Worker`."""
    return lambda kind, *arguments: stack.enter_context(Worker(kind, *arguments))


@pytest.fixture
def serve(stack, folder):
    """A function that starts the server of a module in `systems`, and returns its address."""
    return lambda system: stack.enter_context(system.serve(folder()))


@pytest.fixture
def report(benchmark):
    """A function that adds a row to the table, and to pytest-benchmark's JSON."""

    def add(workload, unit, runs, target=None, systems=(), against=""):
        runs = runs if isinstance(runs, dict) else {"rbnb": runs}
        durability = {each.NAME: each.DURABILITY for each in systems}
        row = Row(workload, unit, runs, target, durability, against)
        _ROWS.append(row)
        benchmark.extra_info.setdefault("rows", []).append(asdict(row))

    return add


def pytest_terminal_summary(terminalreporter):
    if _ROWS:
        terminalreporter.section("medians, with the lowest and the highest run")
        terminalreporter.line(markdown(_ROWS))
