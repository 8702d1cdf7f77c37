"""A pipeline's TOML file as a graph. Paths in it are relative to the file."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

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
from rbnb.config.toml import Table, near_keys, parse_toml, read_text, to_path
from rbnb.model.address import to_addresses
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import not_found, source_of, writable_source_name
from rbnb.model.patterns import Selection
from rbnb.model.times import to_time
from rbnb.system.processes import Program

# Those that a `Module` takes as they are.
_PASSED = {
    "nice": int,
    "restart": str,
    "grace": object,
    "patience": object,
    "max_lag": object,
    "timing": str,
}
_SHARED = (
    *_PASSED,
    *RING_KEYS,
    *("folder", "env", "server", "token_env", "tls", "stderr", "record", "max_restarts"),
    *("monitor", "start", "end", "last", "follow", "every"),
)
KEYS = {
    "plain": ("command", "from", "to", "type", "frame_size", "byte_order", "lines", *_SHARED),
    "taskbus": (
        *("module", "function", "set", "in", "out", "instance", "timed_by", "unchecked"),
        *("commands", "commands_from", "commands_to", *_SHARED),
    ),
}


def load_pipeline(file: Path, defaults: Mapping[str, Any]) -> list[Module]:
    """`defaults` are settings for the modules that have none of their own."""
    text = read_text(file, "pipeline")
    try:
        top = Table(parse_toml(text), "", ["modules"], _hint)
        tables = top.get("modules", dict)
        if not tables:
            raise InvalidArgument("it has no [modules.NAME]")
        modules = [
            _module(name, values, number, file.parent.absolute(), defaults)
            for number, (name, values) in enumerate(tables.items(), 1)
        ]
        modules = [_with_patterns_resolved(each, modules) for each in modules]
        _check_wires(modules)
    except InvalidArgument as error:
        raise InvalidArgument(f"{file}: {error}") from None
    return modules


def _module(name: str, values: Any, number: int, home: Path, defaults: Mapping[str, Any]) -> Module:
    place = f"modules.{name}"
    if not isinstance(values, dict) or ("command" in values) == ("module" in values):
        raise InvalidArgument(
            f"{place} needs either `command`, for a plain program, or `module`, for one of Taskbus"
        )
    table = Table(values, place, KEYS["taskbus" if "module" in values else "plain"], _hint)
    path = partial(to_path, folder=home)
    try:
        source = writable_source_name(name)
        settings = {key: table.get(key, kind) for key, kind in _PASSED.items()} | {
            "ring": {key: values.get(key, defaults["ring"].get(key)) for key in RING_KEYS},
            "server": _server(table, home),
            "stderr": table.get("stderr", str, lambda channel: f"{source}/{channel}"),
            "record": table.get("record", str, path),
            "max_restarts": table.get("max_restarts", object, _number),
            "every": table.get("every", object, lambda value: parse_rate(str(value), "it")),
        }
        if "from" in values or "module" in values:
            settings["follow"] = table.get("follow", bool)
            settings["window"] = parse_window(values)
        elif values.keys() & {"end", "last", "follow", "monitor"}:
            raise InvalidArgument("end, last, follow and monitor need `from`")
        else:
            settings["anchor"] = table.get("start", object, to_time)
        settings = {**defaults, **_given(settings)}
        folder = table.get("folder", str, path) or home
        environment = table.get("env", dict, _environment) or {}
        if "module" in values:
            return _taskbus_module(source, table, number, folder, environment, settings)
        program = Program(table.require("command", object, _command), folder, environment)
        return _plain_module(source, table, program, settings)
    except InvalidArgument as error:
        named = str(error).startswith(f"{place}.")
        raise InvalidArgument(str(error) if named else f"{place}: {error}") from None


def _plain_module(name: str, table: Table, program: Program, settings: dict[str, Any]) -> Module:
    channels = table.get("from", object, _texts) or ()
    payload, to = table.get("type", str, parse_type), table.get("to", str)
    outputs = []
    if payload or to or not channels:
        outputs.append(
            Output(f"{name}/{to or 'out'}", payload or (PayloadType() if channels else BLOBS))
        )
    fresh = _monitored(table, channels)
    inputs = [Input((channel,), channel in fresh) for channel in channels]
    for key, kind in {"frame_size": int, "byte_order": str, "lines": bool}.items():
        settings[key] = table.get(key, kind)
    return Module(
        name=name, program=program, inputs=tuple(inputs), outputs=tuple(outputs), **_given(settings)
    )


def _taskbus_module(
    name: str,
    table: Table,
    number: int,
    folder: Path,
    environment: dict[str, str],
    settings: dict[str, Any],
) -> Module:
    def pins(key: str, kind: type, parse: Any) -> dict[str, Any]:
        values = table.get(key, dict) or {}
        inner = Table(values, f"modules.{name}.{key}", values)
        return {pin: inner.get(pin, kind, parse) for pin in values}

    inputs, outputs = pins("in", object, _texts), pins("out", str, parse_type)
    fresh = _monitored(table, inputs)
    kinds = {"timed_by": str, "commands": bool, "commands_from": str, "unchecked": bool}
    settings |= {key: table.get(key, kind) for key, kind in kinds.items()}
    settings["commands_to"] = table.get("commands_to", str, lambda channel: f"{name}/{channel}")
    instance = table.get("instance", int)
    return build_taskbus_module(
        table.require("module", str, str),
        folder=folder,
        environment=environment,
        function=table.get("function", str),
        instance=number if instance is None else instance,
        values=table.get("set", dict) or {},
        inputs=[Input(channels, pin in fresh, pin) for pin, channels in inputs.items()],
        outputs=[Output(f"{name}/{pin}", payload, pin) for pin, payload in outputs.items()],
        source=name,
        **_given(settings),
    )


def _monitored(table: Table, inputs: Collection[str]) -> Collection[str]:
    def chosen(value: Any) -> Collection[str]:
        if isinstance(value, bool):
            return inputs if value else ()
        if unknown := set(_texts(value)).difference(inputs):
            raise InvalidArgument(f"{min(unknown)!r} is not one of its inputs")
        return _texts(value)

    return table.get("monitor", object, chosen) or ()


def _server(table: Table, home: Path) -> ServerSpec | None:
    def token(variable: str) -> str:
        if variable not in os.environ:
            raise InvalidArgument(f"${variable} is not set")
        return os.environ[variable]

    def tls(value: Any) -> Any:
        return value if isinstance(value, bool) else to_path(str(value), home)

    address = table.get("server", str, lambda text: ",".join(to_addresses(text)))
    server = ServerSpec(address, table.get("token_env", str, token), table.get("tls", object, tls))
    if address is None and server != ServerSpec(None):
        raise InvalidArgument("token_env and tls go with server")
    return server if address else None


def _with_patterns_resolved(module: Module, modules: Sequence[Module]) -> Module:
    """A pattern for several sources stands for the modules' outputs that it matches, if any."""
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
    """A misspelt output of another module would be waited for without end."""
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
    if key not in (*KEYS["plain"], *KEYS["taskbus"]) or (key == "module" and "modules" in keys):
        return near_keys(key, keys)
    if "modules" in keys:
        return "it belongs under [modules.NAME]"
    return "it is for " + ("plain programs" if key in KEYS["plain"] else "Taskbus modules")


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _command(value: Any) -> tuple[str, ...]:
    if not (
        isinstance(value, list) and value and all(type(each) in (str, int, float) for each in value)
    ):
        raise InvalidArgument('no shell runs it, so it must be a list such as ["sox", "-q"]')
    return tuple(map(str, value))


def _texts(value: Any) -> tuple[str, ...]:
    texts = value if isinstance(value, list) else [value]
    if not (texts and all(isinstance(each, str) for each in texts)):
        raise InvalidArgument("it must be text in quotes, or a list of such")
    return tuple(texts)


def _number(value: Any) -> float:
    if type(value) not in (int, float):
        raise InvalidArgument("it must be a number, or inf")
    return float(value)


def _environment(values: dict[str, Any]) -> dict[str, str]:
    for name, value in values.items():
        if not name or "=" in name or type(value) not in (str, int) or "\0" in f"{name}{value}":
            raise InvalidArgument(f"{name!r} must be a variable's name, with text as its value")
    return {name: str(value) for name, value in values.items()}
