"""Finds the files beside a Taskbus module, and reads the .ini file of a script wrapper.

Taskbus runs a script through a wrapper executable, whose .ini file names the interpreter and the
script.
"""

import configparser
import os
import re
from pathlib import Path

from rbnb.model.errors import InvalidArgument
from rbnb.system.processes import Program

_ESCAPE = re.compile(r'\\(x[0-9a-fA-F]{1,4}|.)|"')
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}


def companion_files(path: Path, suffix: str) -> list[Path]:
    """Return the files with this suffix that belong to the module at `path`.

    A module's name ends with `.exe` on Windows and not elsewhere, so both forms are tried.
    """
    names = (path.name, path.stem, f"{path.name}.exe")
    files = dict.fromkeys(path.with_name(name + suffix) for name in names)
    return [file for file in files if file.is_file()]


def saved_path(text: str) -> str:
    """Convert the backslashes in a path that Taskbus may have saved on Windows."""
    return text.replace("\\", "/")


def script_program(path: Path, folder: Path | None) -> Program | None:
    """Return the command that the wrapper at `path` would run, or None if it is no wrapper.

    The interpreter is run directly, since the wrapper needs Qt and only forwards the pipes.
    `folder` is the working folder that the wrapper would inherit.
    """
    for file in companion_files(path, ".ini"):
        settings = _settings(file)
        if interpreter := saved_path(settings.get("lineEdit_prgPath", "")):
            script = saved_path(settings.get("lineEdit_parasec", ""))
            where = (folder or Path()) / saved_path(settings.get("lineEdit_workingDir", ""))
            if not (where / script).exists() and (file.parent / script).exists():
                where = file.parent  # the wrapper was moved together with its script
            argv = (interpreter, script) if script else (interpreter,)
            return Program(argv, where, _environment(settings.get("plainTextEdit_extraEnv", "")))
    return None


def _settings(file: Path) -> dict[str, str]:
    parser = configparser.RawConfigParser(delimiters="=", strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(file.read_text("utf-8-sig"), str(file))
    except configparser.Error as error:
        raise InvalidArgument(" ".join(str(error).split())) from None
    except UnicodeDecodeError as error:
        raise InvalidArgument(f"{file} is not UTF-8, at byte {error.start}: save it so") from None
    pairs = parser.items("settings") if parser.has_section("settings") else ()
    return {key: _ESCAPE.sub(_unescaped, value) for key, value in pairs}


def _unescaped(found: re.Match[str]) -> str:
    """Undo one quote or escape of a value in Qt's settings format."""
    code = found[1] or ""
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)


def _environment(text: str) -> dict[str, str]:
    """Parse `NAME=value` lines. Each value is prepended to the variable's, as for $PATH."""
    variables = {}
    for name, equals, value in (line.partition("=") for line in text.splitlines()):
        if equals and (name := name.strip()):
            variables[name] = os.pathsep.join(filter(None, [value.strip(), os.environ.get(name)]))
    return variables
