"""Builds the `Module` for one Taskbus executable, from the parameters and pins a user names."""

import difflib
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from rbnb.bridge.graph.payload_types import PayloadType
from rbnb.bridge.graph.spec import Input, Module, Output
from rbnb.bridge.taskbus import descriptors
from rbnb.bridge.taskbus.descriptors import Function
from rbnb.bridge.taskbus.module_files import script_program
from rbnb.bridge.taskbus.packets import CONTROL
from rbnb.model.errors import InvalidArgument
from rbnb.system.processes import Program

_MAX_INSTANCE = 2**31 - 1


def find_program(executable: str, folder: Path | None = None) -> tuple[Path, Program]:
    """Return the path of a module's executable, and the program that runs the module.

    The descriptor is looked for beside the path. For a script wrapper, the program is the script's
    interpreter. A bare name that is not in `folder` is looked up in $PATH.
    """
    path = ((folder or Path()) / executable).absolute()
    if program := script_program(path, folder):
        return path, program
    if not path.exists() and "/" not in executable and (installed := shutil.which(executable)):
        path = Path(installed)
    return path, Program((str(path),), folder)


def functions_of(path: Path, program: Program) -> dict[str, Function] | None:
    """Return a module's functions from its .json file, or else by asking the program."""
    return descriptors.from_file(path) or descriptors.from_program(program)


def build_taskbus_module(
    executable: str,
    *,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    function: str | None,
    instance: int,
    values: Mapping[str, Any],
    inputs: Sequence[Input],
    outputs: Sequence[Output],
    source: str | None = None,
    unchecked: bool = False,
    commands_from: str | None = None,
    commands_to: str | None = None,
    **settings: Any,
) -> Module:
    """Return the `Module` that runs one function of a Taskbus executable.

    This checks the names of parameters and pins against the descriptor, unless `unchecked`. It then
    gives each pin a subject number, and builds the command line.

    An output pin that is in the descriptor but not in `outputs` is stored in `source`/PIN, or is
    discarded if there is no `source`. It gets a subject either way, since modules fail on an output
    with no subject. `settings` are passed on to `Module`.
    """
    if not 0 < instance <= _MAX_INSTANCE:
        raise InvalidArgument(f"an instance is from 1 to {_MAX_INSTANCE:,}, not {instance}")
    path, program = find_program(executable, folder)
    described = _choose_function(executable, functions_of(path, program), function, unchecked)
    if described and not unchecked:
        _check_names("parameter", values, described.parameters, described)
        _check_names("input", [each.pin for each in inputs], described.inputs, described)
        _check_names("output", [each.pin for each in outputs], described.outputs, described)
    given = {each.pin: each for each in outputs}
    if len(given) < len(outputs):
        raise InvalidArgument("an output pin is given twice")
    for pin in described.outputs if described else ():
        given.setdefault(pin, Output(source and f"{source}/{pin}", pin=pin))
    subjects = count(1)
    in_subjects = dict(zip(sorted({each.pin for each in inputs}), subjects, strict=False))
    out_subjects = dict(zip(sorted(given), subjects, strict=False))
    name = described.name if described else function or ""
    values = {**(described.values if described else {}), **values}
    argv = program.argv + descriptors.arguments(instance, name, values, in_subjects, out_subjects)
    pins = [replace(each, subject=in_subjects[each.pin]) for each in inputs]
    outs = [replace(each, subject=out_subjects[pin]) for pin, each in given.items()]
    if commands_from:
        pins.append(Input((commands_from,), subject=CONTROL))
    if commands_to:
        outs.append(Output(commands_to, PayloadType("text"), subject=CONTROL))
    return Module(
        name=source or name,
        program=Program(argv, program.folder, {**program.environment, **(environment or {})}),
        taskbus=True,
        inputs=tuple(pins),
        outputs=tuple(outs),
        **settings,
    )


def _choose_function(
    executable: str, functions: dict[str, Function] | None, name: str | None, unchecked: bool
) -> Function | None:
    """Return the function to run, or None if no descriptor describes it."""
    if functions is None:
        if name is None:
            raise InvalidArgument(f"{no_descriptor_message(executable)}, so name its function")
        return None
    if name is None and len(functions) == 1:
        return next(iter(functions.values()))
    if name is None or not (name in functions or unchecked):
        trouble = "several functions" if name is None else f"no function {name!r}"
        raise InvalidArgument(f"{executable} has {trouble}: name one of {', '.join(functions)}")
    return functions.get(name)


def no_descriptor_message(executable: str) -> str:
    return f"{executable} has no .json file beside it, and prints no descriptor for --information"


def _check_names(
    what: str, names: Collection[str], known: Collection[str], function: Function
) -> None:
    """Refuse any of the `names` that the descriptor lacks, and suggest the nearest."""
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(known) or 'none'}."
            raise InvalidArgument(
                f"{function.name} has no {what} {name!r}; {hint}"
                " If its descriptor is out of date, `unchecked` runs it anyway"
            )
