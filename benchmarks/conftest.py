import multiprocessing

import pytest


@pytest.fixture
def spawn():
    """Starts `role(address, pipe, *more)` in a process, and returns its pipe once it is ready."""
    context, started = multiprocessing.get_context("spawn"), []

    def start(role, address, *more):
        ours, theirs = context.Pipe()
        process = context.Process(target=role, args=(address, theirs, *more))
        process.start()
        theirs.close()
        started.append(process)
        assert ours.recv() == "ready"
        return ours

    yield start
    for process in started:
        process.kill()
        process.join()


def pytest_terminal_summary(terminalreporter):
    """Print each benchmark's own figures, which pytest-benchmark's table of times leaves out."""
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, value in report.user_properties:
            terminalreporter.line(f"{report.head_line}: {name}: {value}")
