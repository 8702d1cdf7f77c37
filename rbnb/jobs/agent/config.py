"""Declares and reads an agent's TOML file, which lists its tasks.

A job's command comes only from the agent's file. The server never sends one.
"""

import math
import socket
from collections.abc import Collection
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from msgspec import field

from rbnb.config.cron import Cron
from rbnb.config.schema import (
    BadSetting,
    Parsed,
    TomlTable,
    in_range,
    load,
    misplaced_key_hint,
    prefix_errors,
)
from rbnb.config.toml import parse_toml, read_text
from rbnb.jobs.agent.file_names import check_template, style_for
from rbnb.model.errors import InvalidArgument
from rbnb.model.jobs import (
    MAX_ATTEMPTS_HELD,
    MAX_LABEL_BYTES,
    MAX_RETRIES,
    MAX_TASKS,
    is_label,
    task_name,
)
from rbnb.model.time_arguments import to_zone
from rbnb.model.times import DAY, SECOND, to_duration, to_timeout

DEFAULT_OUTPUT = "exports/{trigger}_{start}.parquet"

_KINDS = ("command", "function", "output")
_EXPORT_KEYS = ("units", "gaps", "salvage")
_MAX_RESOURCES = 10**9


def _name(text: str) -> str:
    if not is_label(text):
        raise InvalidArgument(f"it must be printable text of 1 to {MAX_LABEL_BYTES} bytes")
    return text


def _command_words(value: object) -> tuple[str, ...]:
    if not (isinstance(value, list) and value and all(isinstance(each, str) for each in value)):
        is_function = isinstance(value, str) and ":" in value and " " not in value
        raise InvalidArgument(
            f'for a Python function, write function = "{value}"'
            if is_function
            else 'no shell runs it, so give a list of words in quotes, as ["python", "work.py"]'
        )
    return tuple(value)


def _function(text: str) -> str:
    if not (all(text.rpartition(":")) and text.isprintable()):
        raise InvalidArgument(f"{text!r} is not MODULE:FUNCTION or FILE.py:FUNCTION")
    return text


def _timeout(value: object) -> float:
    if not (seconds := to_timeout(value, "the value")):
        raise InvalidArgument("it must be more than 0: leave it out for no limit")
    return seconds


def _backoff(value: object) -> int:
    if (length := to_duration(value, "the value")) > DAY:
        raise InvalidArgument(f"{value!r} is over a day")
    return length


def _host_name() -> str:
    return socket.gethostname()[:MAX_LABEL_BYTES] or "agent"


_Resources: TypeAlias = Annotated[int, in_range(0, _MAX_RESOURCES)]
_Schedule: TypeAlias = Annotated[Cron | None, Parsed(str, Cron.parse, "timezone")]


class Task(TomlTable):
    """A table [tasks.NAME]. It has one of `command`, `function` and, for an export, `output`."""

    command: Annotated[tuple[str, ...], Parsed(Any, _command_words)] = ()
    function: Annotated[str, Parsed(str, _function)] = ""
    output: Annotated[str, Parsed(str, check_template)] = ""
    pretest: Annotated[tuple[str, ...], Parsed(Any, _command_words)] = ()
    resources: _Resources = 0
    max_instances: Annotated[int, in_range(0, MAX_ATTEMPTS_HELD)] = 1
    schedule: _Schedule = None
    timeout: Annotated[float, Parsed(Any, _timeout)] = math.inf  # seconds
    retries: Annotated[int, in_range(0, MAX_RETRIES)] = 2
    backoff: Annotated[int, Parsed(Any, _backoff)] = 2 * SECOND  # nanoseconds
    # The options of an export.
    units: bool = False
    gaps: str | None = None
    salvage: bool = False

    def finish(self, name: str, given: Collection[str]) -> None:
        kinds = [kind for kind in _KINDS if kind in given]
        if not kinds and name == "export":
            self.output = DEFAULT_OUTPUT
        elif len(kinds) != 1:
            raise BadSetting(
                " needs exactly one of `command`, `function` and, for an export, `output`"
            )
        if self.output:  # check the options now: a job that failed on them could lose its data
            style_for(self.output, units=self.units, gaps=self.gaps)
        elif stray := [key for key in _EXPORT_KEYS if key in given]:
            raise BadSetting(f".{stray[0]} is for an export, which has an `output`")
        if self.resources and "max_instances" not in given:  # then only the resources limit it
            self.max_instances = MAX_ATTEMPTS_HELD


class AgentConfig(TomlTable):
    """An agent's whole file. Its programs run in `folder`, which holds the file."""

    name: Annotated[str, Parsed(str, _name)] = field(default_factory=_host_name)
    resources: _Resources = 100
    timezone: Annotated[tzinfo | None, Parsed(str, to_zone)] = None
    schedule: _Schedule = None
    tasks: dict[str, Task] = field(default_factory=dict)

    folder = Path()  # not a key, since it has no annotation

    def finish(self, name: str, given: Collection[str]) -> None:
        for key, task in self.tasks.items():
            task_name(key)
            task.schedule = task.schedule and replace(task.schedule, zone=self.timezone)
        if not 0 < len(self.tasks) <= MAX_TASKS:
            raise InvalidArgument(
                f"it needs from 1 to {MAX_TASKS} tasks, each under [tasks.NAME] with its `command`"
            )


KEYS = {"": AgentConfig.keys(), "tasks.NAME": Task.keys()}


def read_agent_config(path: Path) -> AgentConfig:
    text, folder = read_text(path, "agent's file"), path.absolute().parent
    with prefix_errors(f"{path}"):
        config = load(AgentConfig, parse_toml(text), folder, misplaced_key_hint(KEYS))
    config.folder = folder
    return config
