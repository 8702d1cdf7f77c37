"""A pytest plugin that marks the slow kinds of test, and selects the tests for `make quick`.

The markers follow from what a test uses, so a new test gets them by itself. Only a test that is
slow for a reason of its own, such as a long computation, needs `@pytest.mark.slow`.
"""

import inspect
import subprocess
from pathlib import Path

import pytest

from tests import processes

_MARKERS = {"browser", "cluster", "crash", "slow"}
# Tests with these fixtures wait for a lease to expire or for a client to reconnect.
_WAITING_FIXTURES = {"relay", "short_lease"}
_PROCESS_STARTERS = (subprocess, processes.RBNB, processes.ServerProcess, processes.run)
# With these, each case of a parametrized test starts a server or writes files.
_COSTLY_FIXTURES = {"server", "tmp_path"}


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="leave out marked tests, and all but one case of each test with a server or files",
    )


@pytest.hookimpl(tryfirst=True)  # before `-m` looks at the markers
def pytest_collection_modifyitems(config, items):
    for item in items:
        for marker in _markers_for(item):
            item.add_marker(marker)
    if config.getoption("quick"):
        quick = _quick_among(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in quick])
        items[:] = [item for item in items if item in quick]


def _markers_for(item):
    fixtures, path = set(item.fixturenames), Path(item.nodeid.partition("::")[0])
    server = item.callspec.params.get("server") if hasattr(item, "callspec") else None
    if "browser" in fixtures:
        yield "browser"
    if "nats" in fixtures or server == "cluster" or "cluster" in path.parts:
        yield "cluster"
    if "tools" in path.parts and "crash" in str(path):
        yield "crash"
    if fixtures & _WAITING_FIXTURES or _starts_processes(item.function, set()):
        yield "slow"


def _starts_processes(function, seen):
    """Whether the function, or a helper in its module that it calls, names a process starter."""
    if not inspect.isfunction(function := inspect.unwrap(function)) or function in seen:
        return False
    seen.add(function)
    for used in map(function.__globals__.get, function.__code__.co_names):
        if any(used is starter for starter in _PROCESS_STARTERS):
            return True
        is_helper = inspect.isfunction(used) and used.__module__ == function.__module__
        if is_helper and _starts_processes(used, seen):
            return True
    return False


def _quick_among(items):
    first_cases = {}
    for item in items:
        if _MARKERS.isdisjoint(marker.name for marker in item.iter_markers()):
            is_costly = not _COSTLY_FIXTURES.isdisjoint(item.fixturenames)
            first_cases.setdefault(item.nodeid.partition("[")[0] if is_costly else item, item)
    return set(first_cases.values())
