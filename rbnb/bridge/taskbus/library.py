"""Finds the Taskbus module that has a given function, in module lists and folders."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from rbnb.bridge.taskbus import descriptors
from rbnb.bridge.taskbus.module_files import companion_files, saved_path, script_program
from rbnb.model.errors import InvalidArgument
from rbnb.system.processes import Program

DEFAULT_LIST = "default_mods.text"

# Files that lie among the modules, but are not modules. Some would open a window or hang if they
# were run with `--information`.
_NOT_A_MODULE = re.compile(
    r"(?i)taskbusplatform|subtask_w|wrapper_scripts|.*\.(so|dll|json|ini|text)\b"
)


class Library:
    """An index of the modules and sub-projects in `places`, which are folders and module lists.

    A module list is a text file with the path of a module on each line. `platform` is the working
    folder for the modules. `find` only reads files. `ask` runs programs, so it is the last resort.
    """

    def __init__(self, places: Sequence[Path], platform: Path | None = None) -> None:
        for place in places:
            if not place.exists():
                raise InvalidArgument(f"there is no folder or module list {place}")
        self._places = places
        self._folders = [place for place in places if place.is_dir()]
        self._lists = [each / DEFAULT_LIST if each.is_dir() else each for each in places]
        self._lists = [each for each in self._lists if each.is_file()]
        # Taskbus runs in the folder of its list, and every relative path starts there.
        list_folders = (each.parent.absolute() for each in self._lists if each.name == DEFAULT_LIST)
        self.folder = platform or next(list_folders, None)
        self.troubles: list[str] = []  # errors in modules that the project may not need
        self._asked_functions: dict[str, Program] = {}  # what `ask` has found, by function

    def within(self, project: Path) -> "Library":
        """Return the library for a sub-project, in which its own module list comes first."""
        if not (lists := companion_files(project.with_suffix(""), ".text")):
            return self
        inner = Library([lists[0], *self._places], self.folder)
        inner.troubles = self.troubles
        return inner

    def find(self, function: str) -> Program | Path | None:
        """Return the program, or the sub-project's .tbj file, that has this function.

        A module with no descriptor file is taken to have the function that it is named after.
        """
        if function in self._described:
            return self._described[function]
        named = (found for path, found in self._undescribed if function in (path.name, path.stem))
        return next(named, None)

    def ask(self, function: str) -> Program | None:
        """Find a function's program by running modules with `--information`, one by one.

        Only modules with no descriptor file are run. Returns None if none has the function.
        """
        while function not in self._asked_functions and self._unasked:
            program = self._unasked.pop(0)
            try:
                for name in descriptors.from_program(program) or ():
                    self._asked_functions.setdefault(name, program)
            except InvalidArgument as error:
                self.troubles.append(str(error))
        return self._asked_functions.get(function)

    @cached_property
    def _unasked(self) -> list[Program]:
        """The programs that `ask` has yet to run: those in the module lists, or all if none is."""
        listed = set(self._listed())
        return [program for path, program in self._undescribed if path in listed or not listed]

    @cached_property
    def _modules(self) -> list[tuple[Path, Program | Path, list[str] | None]]:
        """Each module's path, its program or project, and its functions if a file names them."""
        modules: list[tuple[Path, Program | Path, list[str] | None]] = []
        for path in dict.fromkeys([*self._listed(), *self._found_in_folders()]):
            try:
                if projects := companion_files(path, ".tbj"):
                    modules.append((path, projects[0], [projects[0].stem.removesuffix(".exe")]))
                if program := self._program(path):
                    functions = descriptors.from_file(path)
                    module = path, program, None if functions is None else [*functions]
                    # A project is often named after the module that it demonstrates, so a module
                    # with a descriptor goes before it.
                    modules.insert(len(modules) - bool(projects and functions), module)
            except InvalidArgument as error:
                self.troubles.append(str(error))
        return modules

    @cached_property
    def _described(self) -> dict[str, Program | Path]:
        """The module for each function that a file names. The first module that has it wins."""
        return {name: found for _, found, names in reversed(self._modules) for name in names or ()}

    @property
    def _undescribed(self) -> list[tuple[Path, Program]]:
        """The path and program of each module that has no descriptor file and no project file."""
        return [
            (path, found)
            for path, found, names in self._modules
            if names is None and isinstance(found, Program) and not companion_files(path, ".tbj")
        ]

    def _program(self, path: Path) -> Program | None:
        """Return the program that runs the file at `path`, or None if it cannot be run."""
        if program := script_program(path, self.folder):
            return program
        runs = os.access(path, os.X_OK) or (path.suffix == ".py" and companion_files(path, ".json"))
        return Program((str(path),), self.folder) if path.is_file() and runs else None

    def _listed(self) -> Iterator[Path]:
        """Yield the path of each entry in the module lists that can be found."""
        for file in self._lists:
            for line in file.read_text("utf-8-sig", "surrogateescape").splitlines():
                if not (line := saved_path(line.strip())) or "\0" in line:
                    continue
                bases = dict.fromkeys([self.folder or Path(), file.parent, *self._folders])
                names = dict.fromkeys([line, line.removesuffix(".exe")])
                paths = ((base / name).absolute() for base in bases for name in names)
                yield from [path for path in paths if _exists(path)][:1]

    def _found_in_folders(self) -> Iterator[Path]:
        for folder in self._folders:
            for path in sorted([*folder.glob("*"), *folder.glob("modules/*")]):
                if path.suffix in (".ini", ".tbj"):
                    yield path.with_suffix("").absolute()
                elif not _NOT_A_MODULE.match(path.name):
                    yield path.absolute()


def _exists(path: Path) -> bool:
    """Return whether a module is at this path. A wrapper's executable need not be there."""
    wrapped = (path.with_name(path.name + suffix) for suffix in (".ini", ".tbj"))
    return bool(path.name) and any(each.is_file() for each in (path, *wrapped))
