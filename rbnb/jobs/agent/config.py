"""An agent's file, which is the only place for commands."""

import math
import socket
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rbnb.config.cron import Cron
from rbnb.config.toml import Table, misplaced_keys, named_tables, parse_toml, read_text, whole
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
_OF_EXPORTS = ("units", "gaps", "salvage")
_TOP_KEYS = ("name", "resources", "schedule", "timezone", "tasks")
_TASK_KEYS = (
    *_KINDS,
    *("pretest", "resources", "max_instances", "schedule", "timeout", "retries", "backoff"),
    *_OF_EXPORTS,
)
KEYS = {"": _TOP_KEYS, "tasks.NAME": _TASK_KEYS}
_MAX_RESOURCES = 10**9

_table = partial(Table, hint=partial(misplaced_keys, KEYS))


class Task(NamedTuple):
    """It has one of `command`, `function` and `output`, which makes it an export."""

    command: tuple[str, ...] = ()
    function: str = ""
    output: str = ""
    pretest: tuple[str, ...] = ()
    resources: int = 0
    max_instances: int = 1
    schedule: Cron | None = None
    timeout: float = math.inf
    retries: int = 2
    backoff: int = 2 * SECOND
    units: bool = False
    gaps: str | None = None
    salvage: bool = False


class AgentConfig(NamedTuple):
    folder: Path
    name: str
    tasks: Mapping[str, Task]
    resources: int = 100
    schedule: Cron | None = None


def read_agent_config(path: Path) -> AgentConfig:
    text = read_text(path, "agent's file")
    try:
        return _config(parse_toml(text), path.absolute().parent)
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from None


def _config(values: Mapping[str, Any], folder: Path) -> AgentConfig:
    top = _table(values, "", _TOP_KEYS)
    zone = top.get("timezone", str, to_zone)

    def schedule(line: str) -> Cron:
        return Cron.parse(line, zone)

    tables = named_tables(top, "tasks", _TASK_KEYS, _table)
    tasks = {task_name(name): _task(name, table, schedule) for name, table in tables}
    if not 0 < len(tasks) <= MAX_TASKS:
        raise InvalidArgument(
            f"it needs from 1 to {MAX_TASKS} tasks, each under [tasks.NAME] with its `command`"
        )
    return AgentConfig(
        folder,
        top.get("name", str, _name) or socket.gethostname()[:MAX_LABEL_BYTES] or "agent",
        tasks,
        **top.given(resources=(int, whole(0, _MAX_RESOURCES)), schedule=(str, schedule)),
    )


def _task(name: str, table: Table, schedule: Callable[[str], Cron]) -> Task:
    given = table.given(
        **dict.fromkeys(("command", "pretest"), (object, _words)),
        function=(str, _function),
        output=(str, check_template),
        resources=(int, whole(0, _MAX_RESOURCES)),
        max_instances=(int, whole(0, MAX_ATTEMPTS_HELD)),
        schedule=(str, schedule),
        timeout=(object, _timeout),
        retries=(int, whole(0, MAX_RETRIES)),
        backoff=(object, _backoff),
        units=(bool,),
        gaps=(str,),
        salvage=(bool,),
    )
    kinds = [kind for kind in _KINDS if kind in given]
    if not kinds and name == "export":
        given["output"] = DEFAULT_OUTPUT
    elif len(kinds) != 1:
        raise InvalidArgument(
            f"tasks.{name} needs exactly one of `command`, `function` and, for an export, `output`"
        )
    if "output" not in given and (stray := [key for key in _OF_EXPORTS if key in given]):
        raise InvalidArgument(f"tasks.{name}.{stray[0]} is for an export, which has an `output`")
    if given.get("resources"):  # then those limit it
        given.setdefault("max_instances", MAX_ATTEMPTS_HELD)
    if (task := Task(**given)).output:
        try:  # now, and not in each job while the ring drops its window
            style_for(task.output, units=task.units, gaps=task.gaps)
        except InvalidArgument as error:
            raise InvalidArgument(f"tasks.{name}: {error}") from None
    return task


def _name(text: str) -> str:
    if not is_label(text):
        raise InvalidArgument(f"it must be printable text of 1 to {MAX_LABEL_BYTES} bytes")
    return text


def _words(value: object) -> tuple[str, ...]:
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
