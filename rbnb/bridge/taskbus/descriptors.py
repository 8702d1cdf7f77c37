"""Reads a Taskbus module's descriptor, and builds the command line that starts the module.

A descriptor is JSON that lists the module's functions with their parameters and pins. It lies in a
file beside the module, or the module prints it when it is run with `--information`.
"""

import json
import os
import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from time import monotonic
from typing import Any

from rbnb.bridge.taskbus.module_files import companion_files
from rbnb.model.errors import InvalidArgument
from rbnb.system.child_process import ChildProcess, resolve_program
from rbnb.system.pipes import read_chunks
from rbnb.system.processes import Program

INFORMATION_SECONDS = 10.0  # how long a module may take to print its descriptor
MAX_JSON_BYTES = 16 << 20

Entries = dict[str, dict[str, Any]]  # the JSON object of each parameter or pin, by name


@dataclass(frozen=True, slots=True)
class Function:
    """One function of a module, as a descriptor lists it or as a project saves it with values.

    The entries of its parameters and pins are kept as they were given. Their types and ranges are
    not enforced.
    """

    name: str
    title: str
    parameters: Entries
    inputs: Entries
    outputs: Entries
    instance: dict[str, Any]  # in a project: the settings for running this function

    @classmethod
    def parse(cls, name: str, fields: Any, place: str) -> "Function":
        """Build a function from its JSON object. `place` names the file in errors."""
        if not isinstance(fields, dict):
            raise InvalidArgument(f"{place}: {name} is not an object")

        def section(key: str) -> dict[str, Any]:
            if not isinstance(found := fields.get(key) or {}, dict):
                raise InvalidArgument(f"{place}: {name}.{key} is not an object")
            return found

        def entries(key: str) -> Entries:
            return {key: each for key, each in sorted(section(key).items()) if type(each) is dict}

        title = fields.get("name", "")
        title = title.get("name", "") if isinstance(title, dict) else title
        sections = map(entries, ("parameters", "input_subjects", "output_subjects"))
        return cls(name, to_text(title), *sections, section("instance"))  # type: ignore[call-arg]

    @property
    def values(self) -> dict[str, Any]:
        """Each parameter's value: the one that the project has saved, or else the default."""
        return {
            name: entry.get("instance_value", entry.get("default"))
            for name, entry in self.parameters.items()
        }


def arguments(
    instance: int,
    function: str,
    values: Mapping[str, Any],
    inputs: Mapping[str, int],
    outputs: Mapping[str, int],
) -> tuple[str, ...]:
    """Return a module's `--key=value` arguments. `inputs` and `outputs` map pins to subjects."""
    groups = ({"instance": instance}, {"function": function}, values, inputs, outputs)
    return tuple(f"--{key}={to_text(group[key])}" for group in groups for key in sorted(group))


def to_text(value: Any) -> str:
    """Format a JSON value as a module expects it on its command line."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list):
        return ",".join(map(to_text, value))
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return str(int(value))  # modules read whole numbers with `atoi`
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=str)


def read_json(file: Path) -> dict[str, Any]:
    """Read the JSON object in a descriptor or a project file."""
    try:
        with file.open("rb") as opened:
            return _parse(opened.read(MAX_JSON_BYTES + 1), str(file))
    except OSError as error:
        raise InvalidArgument(f"cannot read {file}: {error.strerror}") from None


def from_file(path: Path) -> dict[str, Function] | None:
    """Return the functions in a module's .json file, or None if it has no such file.

    `path` is the descriptor itself, or the module's executable, which need not exist.
    """
    files = [path] if path.suffix.lower() == ".json" else companion_files(path, ".json")
    return _functions(read_json(files[0]), str(files[0])) if files else None


def from_program(program: Program) -> dict[str, Function] | None:
    """Run a program with `--information`, and return the functions that it prints, or None.

    Its exit status is ignored, since most modules exit with 255 on success.
    """
    program, data = resolve_program(program), b""
    asked = program._replace(argv=(*program.argv, "--information"))
    deadline, exited = monotonic() + INFORMATION_SECONDS, threading.Event()
    with ChildProcess(asked, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as child:
        with closing(read_chunks(child.stdout, exited)) as chunks:
            for more in chunks:
                data += more
                if len(data) > MAX_JSON_BYTES or monotonic() > deadline:
                    break
                if child.status is not None:  # something that it started may hold the pipe open
                    exited.set()
        os.close(child.stdin)
    place = f"the output of {' '.join(asked.argv)}"
    return _functions(_parse(data, place), place) if b"{" in data else None


def _parse(data: bytes, place: str) -> dict[str, Any]:
    """Parse a JSON object. As in Taskbus, text outside the outermost braces is ignored."""
    if len(data) > MAX_JSON_BYTES:
        raise InvalidArgument(f"{place} has over {MAX_JSON_BYTES >> 20} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"{place}: line {line} is not UTF-8: save it so") from None
    if "{" not in text:
        raise InvalidArgument(f"{place} holds no JSON object")
    try:
        found, end = json.JSONDecoder().raw_decode(text, text.index("{"))
        if "}" in text[end:]:
            raise json.JSONDecodeError("Extra data", text, end)
    except json.JSONDecodeError as error:
        raise InvalidArgument(
            f"{place}: line {error.lineno}, column {error.colno}: {error.msg}"
        ) from None
    except (RecursionError, ValueError) as error:
        raise InvalidArgument(f"{place} is not usable JSON: {error}") from None
    return dict(found)


def _functions(fields: dict[str, Any], place: str) -> dict[str, Function]:
    objects = {name: each for name, each in fields.items() if isinstance(each, dict)}
    if not objects:
        raise InvalidArgument(f"{place} describes no function")
    return {name: Function.parse(name, each, place) for name, each in objects.items()}
