"""Declares the keys of a pipeline's TOML file, and turns such a file into modules.

Paths in the file are relative to the folder that holds it.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from msgspec import field
from msgspec.structs import asdict

from rbnb.bridge.graph.payload_types import BLOBS, PayloadType, parse_rate, parse_type
from rbnb.bridge.graph.spec import (
    RING_KEYS,
    Input,
    Module,
    Output,
    ServerSpec,
    matches,
    parse_window,
    producer_of,
)
from rbnb.bridge.graph.taskbus_module import build_taskbus_module
from rbnb.config.schema import (
    FilePath,
    Parsed,
    TomlTable,
    load,
    prefix_errors,
    prefix_errors_with_key,
    to_texts,
)
from rbnb.config.toml import near_keys, parse_toml, read_text, to_path
from rbnb.model.address import to_addresses
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import not_found, source_of, writable_source_name
from rbnb.model.patterns import Selection
from rbnb.model.times import to_time
from rbnb.system.processes import Program


def _command(value: Any) -> tuple[str, ...]:
    if not (
        isinstance(value, list) and value and all(type(each) in (str, int, float) for each in value)
    ):
        raise InvalidArgument('no shell runs it, so it must be a list such as ["sox", "-q"]')
    return tuple(map(str, value))


def _number(value: Any) -> float:
    if type(value) not in (int, float):
        raise InvalidArgument("it must be a number, or inf")
    return float(value)


def _environment(values: dict[str, Any]) -> dict[str, str]:
    for name, value in values.items():
        if not name or "=" in name or type(value) not in (str, int) or "\0" in f"{name}{value}":
            raise InvalidArgument(f"{name!r} must be a variable's name, with text as its value")
    return {name: str(value) for name, value in values.items()}


def _token(variable: str) -> str:
    if variable not in os.environ:
        raise InvalidArgument(f"${variable} is not set")
    return os.environ[variable]


def _tls(value: Any, folder: Path) -> bool | Path:
    return value if isinstance(value, bool) else to_path(str(value), folder)


def _every(value: Any) -> Fraction:
    return parse_rate(str(value), "it")


_Texts: TypeAlias = Annotated[tuple[str, ...], Parsed(Any, to_texts)]
_Type: TypeAlias = Annotated[PayloadType, Parsed(str, parse_type)]


class _ModuleTable(TomlTable, kw_only=True):
    """The keys of every [modules.NAME].

    A key that is None is not set, so the command line's value or `Module`'s default applies.
    `Module` also checks the values that are declared as `Any` here.
    """

    nice: int | None = None
    restart: str | None = None
    grace: Any = None
    patience: Any = None
    max_lag: Any = None
    timing: str | None = None
    cache: Any = None
    archive: Any = None
    max_bytes: Any = None
    max_age: Any = None
    workdir: FilePath = field(default=None, name="folder")
    env: Annotated[dict[str, str], Parsed(dict, _environment)] = field(default_factory=dict)
    server: Annotated[Sequence[str] | None, Parsed(str, to_addresses)] = None
    token_env: Annotated[str | None, Parsed(str, _token)] = None  # the variable's value
    tls: Annotated[bool | Path | None, Parsed(Any, _tls, "folder")] = None
    stderr: str | None = None
    record: FilePath = None
    max_restarts: Annotated[float | None, Parsed(Any, _number)] = None
    monitor: Any = None
    start: Any = None
    end: Any = None
    last: Any = None
    follow: bool | None = None
    every: Annotated[Fraction | None, Parsed(Any, _every)] = None

    def settings(self, source: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments of `Module` that all kinds of module get in the same way.

        A key that has the name of a field of `Module` is passed on unchanged, except for `stderr`
        and `server`. `source` is the module's name, which is also the name of its ring.
        """
        own = {key: value for key, value in asdict(self).items() if value is not None}
        settings = {key: own[key] for key in own.keys() & Module.__dataclass_fields__}
        settings["ring"] = {key: own.get(key, defaults["ring"].get(key)) for key in RING_KEYS}
        if self.stderr is not None:
            settings["stderr"] = f"{source}/{self.stderr}"
        if self.server:
            settings["server"] = ServerSpec(",".join(self.server), self.token_env, self.tls)
        elif own.keys() & {"token_env", "tls"}:
            raise InvalidArgument("token_env and tls go with server")
        # Only a module with `from`, or a Taskbus module, can have inputs. For any other, `start` is
        # the time of its first sample.
        if "channels" in own or "module" in own:
            settings["window"] = parse_window(own)
        elif own.keys() & {"end", "last", "follow", "monitor"}:
            raise InvalidArgument("end, last, follow and monitor need `from`")
        elif self.start is not None:
            with prefix_errors_with_key("start"):
                settings["anchor"] = to_time(self.start)
        return {**defaults, **settings}

    def monitored(self, inputs: Collection[str]) -> Collection[str]:
        """Return the inputs that skip ahead when the module falls behind."""
        if self.monitor is None or isinstance(self.monitor, bool):
            return inputs if self.monitor else ()
        with prefix_errors_with_key("monitor"):
            if unknown := set(chosen := to_texts(self.monitor)).difference(inputs):
                raise InvalidArgument(f"{min(unknown)!r} is not one of its inputs")
        return chosen


class _PlainTable(_ModuleTable, kw_only=True):
    """A plain program, which reads stdin and writes stdout."""

    command: Annotated[tuple[str, ...], Parsed(Any, _command)]
    channels: Annotated[tuple[str, ...] | None, Parsed(Any, to_texts)] = field(
        default=None, name="from"
    )
    to: str | None = None
    type: Annotated[PayloadType | None, Parsed(str, parse_type)] = None
    frame_size: int | None = None
    byte_order: str | None = None
    lines: bool | None = None

    def build(self, name: str, file_folder: Path, defaults: Mapping[str, Any]) -> Module:
        channels, outputs = self.channels or (), []
        if self.type or self.to or not channels:
            payload = self.type or (PayloadType() if channels else BLOBS)
            outputs.append(Output(f"{name}/{self.to or 'out'}", payload))
        settings, monitored = self.settings(name, defaults), self.monitored(channels)
        return Module(
            name=name,
            program=Program(self.command, self.workdir or file_folder, self.env),
            inputs=tuple(Input((channel,), channel in monitored) for channel in channels),
            outputs=tuple(outputs),
            **settings,
        )


class _TaskbusTable(_ModuleTable, kw_only=True):
    """A Taskbus module, which has named pins."""

    module: str
    function: str | None = None
    values: dict[str, Any] = field(default_factory=dict, name="set")
    input_pins: dict[str, _Texts] = field(default_factory=dict, name="in")
    output_pins: dict[str, _Type] = field(default_factory=dict, name="out")
    instance: int | None = None  # by default, its number in the file
    timed_by: str | None = None
    unchecked: bool = False
    commands: bool | None = None
    commands_from: str | None = None
    commands_to: str | None = None

    def build(
        self, name: str, file_folder: Path, defaults: Mapping[str, Any], number: int
    ) -> Module:
        inputs, outputs = self.input_pins.items(), self.output_pins.items()
        settings, monitored = self.settings(name, defaults), self.monitored(self.input_pins)
        return build_taskbus_module(
            self.module,
            folder=self.workdir or file_folder,
            environment=self.env,
            function=self.function,
            instance=number if self.instance is None else self.instance,
            values=self.values,
            inputs=[Input(channels, pin in monitored, pin) for pin, channels in inputs],
            outputs=[Output(f"{name}/{pin}", payload, pin) for pin, payload in outputs],
            source=name,
            unchecked=self.unchecked,
            commands_from=self.commands_from,
            commands_to=None if self.commands_to is None else f"{name}/{self.commands_to}",
            **settings,
        )


class _PipelineFile(TomlTable):
    modules: dict[str, Any] = field(default_factory=dict)


KEYS = {"plain": _PlainTable.keys(), "taskbus": _TaskbusTable.keys()}


def load_pipeline(file: Path, defaults: Mapping[str, Any]) -> list[Module]:
    """Read a pipeline. `defaults` are settings for the modules that have none of their own."""
    text, file_folder = read_text(file, "pipeline"), file.parent.absolute()
    with prefix_errors(f"{file}"):
        if not (tables := load(_PipelineFile, parse_toml(text), file_folder, _hint).modules):
            raise InvalidArgument("it has no [modules.NAME]")
        modules = [
            _module(name, values, number, file_folder, defaults)
            for number, (name, values) in enumerate(tables.items(), 1)
        ]
        modules = [_with_patterns_resolved(each, modules) for each in modules]
        _check_wires(modules)
    return modules


def _module(
    name: str, values: Any, number: int, file_folder: Path, defaults: Mapping[str, Any]
) -> Module:
    place = f"modules.{name}"
    if not isinstance(values, dict) or ("command" in values) == ("module" in values):
        raise InvalidArgument(
            f"{place} needs either `command`, for a plain program, or `module`, for one of Taskbus"
        )
    if "command" in values:
        build = load(_PlainTable, values, file_folder, _hint, place).build
    else:
        build = partial(load(_TaskbusTable, values, file_folder, _hint, place).build, number=number)
    with prefix_errors(place):
        return build(writable_source_name(name), file_folder, defaults)


def _with_patterns_resolved(module: Module, modules: Sequence[Module]) -> Module:
    """Expand each input pattern that has a wildcard in its source, such as `*/out`.

    The pattern is replaced by the outputs of `modules` that it matches. If there are none, it
    stays.
    """
    written = [channel for each in modules for channel in each.written]

    def resolved(pattern: str) -> list[str]:
        found = [channel for channel in written if matches(Selection(pattern), channel)]
        return found if found and not producer_of(pattern, modules) else [pattern]

    inputs = (
        replace(pin, channels=tuple(each for text in pin.channels for each in resolved(text)))
        for pin in module.inputs
    )
    return replace(module, inputs=tuple(inputs))


def _check_wires(modules: Sequence[Module]) -> None:
    """Refuse an input that names a module of the pipeline, but none of that module's outputs.

    Also refuse a window on a module whose inputs all come from the pipeline's own modules.
    """
    names = {module.name for module in modules}
    written = [channel for module in modules for channel in module.written]
    for module in modules:
        patterns = [channel for pin in module.inputs for channel in pin.channels]
        if module.window and all(producer_of(pattern, modules) for pattern in patterns):
            raise InvalidArgument(f"modules.{module.name}: a window is for inputs from outside")
        for pattern in patterns:
            if source_of(pattern) in names and not producer_of(pattern, modules):
                raise InvalidArgument(
                    f"modules.{module.name}: {not_found('output', pattern, written)}"
                )


def _hint(key: str, keys: Collection[str]) -> str:
    """Return advice for an unknown key, which may belong to the other kind of module."""
    if key not in (*KEYS["plain"], *KEYS["taskbus"]) or (key == "module" and "modules" in keys):
        return near_keys(key, keys)
    if "modules" in keys:
        return "it belongs under [modules.NAME]"
    return "it is for " + ("plain programs" if key in KEYS["plain"] else "Taskbus modules")
