"""Loads a Taskbus project (.tbj) as a list of modules.

A project has no list of wires: pins with the same subject number are joined. Each output pin
becomes a channel, MODULE/PIN. Sub-projects are flattened into the list, so that their wires become
channels too.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from rbnb.bridge.graph.spec import Input, Module, Output
from rbnb.bridge.taskbus import descriptors
from rbnb.bridge.taskbus.descriptors import Function
from rbnb.bridge.taskbus.library import Library
from rbnb.model.errors import InvalidArgument
from rbnb.system.processes import Program

MAX_MODULES = 1000
_MAX_DEPTH = 50
_MAX_SUBJECT = 2**31 - 1


class Project(NamedTuple):
    """The modules of a project. `lacking` names the functions that no program was found for."""

    modules: list[Module]
    lacking: list[str]


@dataclass(slots=True)
class _Pin:
    """A pin's subject, and the channels that it writes or reads."""

    subject: int
    channels: list[str] = field(default_factory=list)  # an input gets them when it is joined


class _Draft(NamedTuple):
    """A program of the project or of a sub-project, while its pins are being joined."""

    name: str
    program: Program
    function: Function
    instance: int
    bus: str
    inputs: dict[str, _Pin]
    outputs: dict[str, _Pin]


class _Ports(NamedTuple):
    """The input and output pins of a program or a sub-project, by name.

    A sub-project's pins are the unconnected pins of the programs inside it.
    """

    inputs: dict[str, _Pin]
    outputs: dict[str, _Pin]


def load_project(
    file: Path, library: Library, *, skip_lacking: bool = False, **settings: Any
) -> Project:
    """Load a project, with its programs from `library` and `settings` for every module.

    A function that the library lacks becomes a module with an empty command, or is left out with
    `skip_lacking`.
    """
    loader = _Loader(skip_lacking)
    loader.load([file], library, "")
    modules = []
    for draft in loader.modules:
        try:
            modules.append(_to_module(draft, settings))
        except InvalidArgument as error:
            raise InvalidArgument(f"{file}: {draft.name}: {error}") from None
    return Project(modules, sorted(loader.lacking))


class _Loader:
    """Walks a project and its sub-projects, and collects their programs in `modules`."""

    def __init__(self, skip_lacking: bool) -> None:
        self.modules: list[_Draft] = []
        self.lacking: set[str] = set()
        self._skip_lacking = skip_lacking
        self._module_count = 0

    def load(self, files: list[Path], library: Library, prefix: str) -> _Ports:
        """Load the last of `files`, join its pins, and return the pins that are left unconnected.

        Each of `files` is a sub-project of the one before. `prefix` goes before the names of the
        modules, and is also the name of their command bus.
        """
        file, instance = files[-1], 0
        saved = [(place, each, _subjects(each, place)) for place, each in _saved_functions(file)]
        used = {subject for *_, pins in saved for side in pins for subject in side.values()}
        spare_subjects = (subject for subject in count(1) if subject not in used)
        readers, writers = dict[int, list[_Pin]](), dict[int, list[_Pin]]()
        exposed = _Ports({}, {})
        for place, function, (inputs, outputs) in saved:
            self._module_count += 1
            if self._module_count > MAX_MODULES:
                raise InvalidArgument(f"{files[0]} has over {MAX_MODULES:,} modules")
            if (found := self._find(function, files, library)) is None and self._skip_lacking:
                continue
            instance += 1
            name = f"{prefix}{function.name}-{instance}"
            if isinstance(found, Path):
                if len(files) >= _MAX_DEPTH or any(map(found.samefile, files)):
                    chain = " > ".join(each.name for each in (*files, found))
                    raise InvalidArgument(f"{place}: the sub-project is recursive: {chain}")
                ports = self.load([*files, found], library.within(found), f"{name}.")
                _check_pins(ports, inputs, outputs, f"{place}: sub-project {found.name}")
            else:
                # Leave out the unconnected inputs, unless this is a sub-project: its parent may
                # connect them.
                fed = {pin: subject for pin, subject in inputs.items() if subject or prefix}
                ports = _Ports(_new_pins(fed, spare_subjects), _new_pins(outputs, spare_subjects))
                # Output pins that share a subject cannot be told apart, so they all use the channel
                # of the first such pin.
                first_pins = dict[int, str]()
                for pin, port in ports.outputs.items():
                    port.channels = [f"{name}/{first_pins.setdefault(port.subject, pin)}"]
                program = found or Program(("",))
                self.modules.append(_Draft(name, program, function, instance, prefix, *ports))
            # Collect the connected pins by subject, to be joined below. An unconnected pin becomes
            # a pin of this project, under the name that Taskbus gives it.
            for direction, subjects, pins, joined, unconnected in zip(
                "io", (inputs, outputs), ports, (readers, writers), exposed, strict=True
            ):
                for pin in subjects.keys() & pins.keys():
                    if subjects[pin]:
                        joined.setdefault(subjects[pin], []).append(pins[pin])
                    else:
                        unconnected[f"{function.name}_{pin}{direction}{instance}"] = pins[pin]
        for subject, pins_in in readers.items():
            for reader in pins_in:
                for writer in writers.get(subject, ()):
                    reader.channels += writer.channels
        return exposed

    def _find(self, saved: Function, files: list[Path], library: Library) -> Program | Path | None:
        """Return the program or the sub-project that has a function, or None if it is lacking."""
        name, found = saved.name, library.find(saved.name)
        if found is None and "/" not in name:
            project = files[-1].with_name(f"{name}.tbj")
            found = project if project.is_file() else None
        # A project is often named after a module that it demonstrates. Such a project is not a
        # sub-project, so go on looking for the module.
        if found is None or (isinstance(found, Path) and not _may_be_subproject(saved, found)):
            found = library.ask(name)
        if found is None:
            self.lacking.add(name)
        return found


def _new_pins(subjects: dict[str, int], spare: Iterator[int]) -> dict[str, _Pin]:
    """Return a pin for each name. One that is not connected takes a `spare` subject."""
    return {pin: _Pin(subject or next(spare)) for pin, subject in subjects.items()}


def _may_be_subproject(saved: Function, project: Path) -> bool:
    """Return whether a saved function could stand for this project file.

    It could if the project has a module list (.text) beside it. It also could if the function has
    no parameters, and all its pins are named as a sub-project's are, such as `gain_ini1`.
    """
    numbered = all(re.search(r"_.*[io]\d+$", pin) for pin in (*saved.inputs, *saved.outputs))
    return project.with_suffix(".text").is_file() or (numbered and not saved.parameters)


def _saved_functions(file: Path) -> Iterator[tuple[str, Function]]:
    """Yield `(place, function)` for each function in a project file. `place` is for errors."""
    project = descriptors.read_json(file)
    total = _whole_number(project.get("total_mods"))
    if total is None or total > MAX_MODULES:
        raise InvalidArgument(f"{file}: total_mods is missing, or not from 0 to {MAX_MODULES:,}")
    for key in (f"mod{number}" for number in range(total)):
        saved, place = project.get(key), f"{file}: {key}"
        if not (isinstance(saved, dict) and len(saved) == 1):
            trouble = "is missing" if saved is None else "is not an object with one function"
            raise InvalidArgument(f"{place} {trouble}, and total_mods is {total}")
        ((name, fields),) = saved.items()
        yield place, Function.parse(name, fields, place)


def _subjects(function: Function, place: str) -> tuple[dict[str, int], dict[str, int]]:
    """Return the subjects of a function's input pins and output pins. 0 means not connected."""

    def subject(pin: str, entry: dict[str, Any]) -> int:
        value = entry.get("instance_value")
        number = 0 if value in (None, "") else _whole_number(value)
        if number is None or number > _MAX_SUBJECT:
            raise InvalidArgument(f"{place}: pin {pin} has the subject {value!r}, and not a number")
        return number

    return (
        {pin: subject(pin, entry) for pin, entry in function.inputs.items()},
        {pin: subject(pin, entry) for pin, entry in function.outputs.items()},
    )


def _whole_number(value: Any) -> int | None:
    text = descriptors.to_text(value).strip()
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def _check_pins(ports: _Ports, inputs: dict[str, int], outputs: dict[str, int], place: str) -> None:
    """Refuse a connection to a pin that the sub-project does not have."""
    for what, saved, known in (("input", inputs, ports.inputs), ("output", outputs, ports.outputs)):
        if missing := [pin for pin, subject in saved.items() if subject and pin not in known]:
            names = ", ".join(sorted(known)) or "none"
            raise InvalidArgument(f"{place} has no {what} {missing[0]}; it has {names}")


def _to_module(draft: _Draft, settings: dict[str, Any]) -> Module:
    """Turn a draft whose pins are joined into a `Module`, with its full command line."""
    sides = draft.inputs, draft.outputs
    subjects = ({pin: port.subject for pin, port in side.items()} for side in sides)
    function, program = draft.function, draft.program
    argv = descriptors.arguments(draft.instance, function.name, function.values, *subjects)
    return Module(
        name=draft.name,
        program=program._replace(argv=program.argv + argv),
        taskbus=True,
        inputs=tuple(
            Input(tuple(dict.fromkeys(port.channels)), pin=pin, subject=port.subject)
            for pin, port in draft.inputs.items()
            if port.channels
        ),
        outputs=tuple(
            Output(f"{draft.name}/{pin}", pin=pin, subject=port.subject)
            for pin, port in draft.outputs.items()
        ),
        nice=_nice(descriptors.to_text(function.instance.get("additional_args"))),
        bus=draft.bus,
        **settings,
    )


def _nice(additional: str) -> int:
    """Return the nice level in a module's additional arguments.

    A level up to 5 may be on Windows' scale, where 2 is normal, or on POSIX's, where 0 is. There is
    no telling which, so 2 to 5 are taken as normal, and give 0.
    """
    found = re.search(r"(?:^|;)\s*nice\s*=\s*(-?\d{1,9})", additional)
    level = int(found[1]) if found else 0
    return 0 if level in (2, 3, 4, 5) else min(max(level, -20), 19)
