"""Print all that a program can depend on, a fact to a line: `python -m tools.surface`.

tests/promises/surface.txt holds the released lines. A later release may only add to them.
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

import rbnb
from rbnb.bridge.graph import pipeline_file
from rbnb.cli import cli
from rbnb.config.server import KEYS
from rbnb.jobs.agent import config as agent_config
from rbnb.jobs.agent.attempt import variables_of
from rbnb.jobs.queue.event_frames import JobEvent
from rbnb.server.telemetry.status import METRIC_UNITS
from rbnb.web.app import make_app
from rbnb.web.arguments import MonitorArguments, SubscribeArguments
from rbnb.wire import rbnb_pb2

# The classes whose constructors' parameters are public.
_MADE_BY_USERS = (
    "Admin",
    "ChannelMap",
    "Jobs",
    "NoResponse",
    "Plugin",
    "Server",
    "Sink",
    "Source",
    "TLS",
    "TaskbusModule",
)
_PROTOCOLS = re.compile(r"__(a?(enter|exit|iter|next)|len|getitem|contains)__")


def surface() -> list[str]:
    return sorted({*_python(), *_command("rbnb", cli), *_settings(), *_http(), *_proto()})


def _python() -> Iterator[str]:
    for name in rbnb.__all__:
        kind = getattr(rbnb, name)
        title = f"python {name}"
        yield title
        for base in kind.__mro__[1:-1]:
            if base.__name__ in rbnb.__all__ or not base.__module__.startswith(("rbnb", "typing")):
                yield f"{title} is {base.__name__}"
        if name in _MADE_BY_USERS:
            yield from _parameters(title, kind)
        for owner in (each for each in kind.__mro__ if each.__module__.startswith("rbnb")):
            assigned = re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(owner))
            for member in {*vars(owner), *assigned}:
                if not member.startswith("_") or _PROTOCOLS.fullmatch(member):
                    yield f"{title}.{member}"
                    if callable(value := getattr(kind, member, None)) and member[0] != "_":
                        yield from _parameters(f"{title}.{member}", value)


def _parameters(title: str, function: Any) -> Iterator[str]:
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, each in enumerate(parameters):
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{title}({'*' if each.kind is each.KEYWORD_ONLY else place}: {each.name}{default})"


def _command(path: str, command: click.Command) -> Iterator[str]:
    yield f"command {path}"
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for place, each in enumerate(arguments):
        many, needed = "..." * (each.nargs < 0), " required" * each.required
        yield f"command {path} {place}: {each.human_readable_name.strip('[].')}{many}{needed}"
    for option in (each for each in command.params if isinstance(each, click.Option)):
        values = getattr(option.type, "choices", None) or ["" if option.is_flag else "VALUE"]
        values = [*values, *filter(str.islower, (option.metavar or "").split("|"))]
        for flag in (*option.opts, *option.secondary_opts):
            for value in values:
                yield f"command {path} {flag} {value}".rstrip() + " required" * option.required
    for name, child in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", child)


def _settings() -> Iterator[str]:
    for table, keys in KEYS.items():
        yield from (f"config {table}{'.' * bool(table)}{key}" for key in keys)
    for kind, keys in pipeline_file.KEYS.items():
        yield from (f"pipeline {kind} {key}" for key in keys)
    for table, keys in agent_config.KEYS.items():
        yield from (f"agent {table}{'.' * bool(table)}{key}" for key in keys)
    yield from (f"job variable {name}" for name in variables_of(rbnb_pb2.JobInfo()))
    yield from (f"channel _jobs/{name}" for name in JobEvent._fields)
    yield from (f"channel _metrics/{name}" for name in METRIC_UNITS)
    for path in Path(rbnb.__file__).parent.rglob("*.py"):
        names = re.findall(r'environ\.get\("(RBNB_\w+)"', path.read_text("utf-8"))
        yield from (f"environment {name}" for name in names)


def _http() -> Iterator[str]:
    for path, methods in make_app(None).openapi()["paths"].items():  # type: ignore[arg-type]
        for method, route in methods.items():
            yield f"http {method.upper()} {path}"
            yield from (
                f"http {method.upper()} {path} {each['name']}"
                for each in route.get("parameters", ())
            )
    for path, arguments in (("subscribe", SubscribeArguments), ("monitor", MonitorArguments)):
        yield from (f"websocket /api/{path} {name}" for name in arguments.model_fields)


def _proto() -> Iterator[str]:
    file = FileDescriptorProto.FromString(rbnb_pb2.DESCRIPTOR.serialized_pb)
    for service in file.service:
        for call in service.method:
            takes = "stream " * call.client_streaming + call.input_type
            gives = "stream " * call.server_streaming + call.output_type
            yield f"proto rpc {file.package}.{service.name}/{call.name}({takes}) {gives}"
    for enum in file.enum_type:
        yield from (f"proto {enum.name}.{each.name} = {each.number}" for each in enum.value)
    for outer in file.message_type:
        for message in (outer, *outer.nested_type):
            yield f"proto {message.name}"
            for enum in message.enum_type:
                title = f"proto {message.name}.{enum.name}"
                yield from (f"{title}.{each.name} = {each.number}" for each in enum.value)
            for field in message.field:
                kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
                if field.label == field.LABEL_REPEATED:
                    kind += ", repeated"
                elif field.proto3_optional:
                    kind += ", optional"
                elif field.HasField("oneof_index"):
                    kind += f", in {message.oneof_decl[field.oneof_index].name}"
                yield f"proto {message.name}.{field.name} = {field.number}: {kind}"


if __name__ == "__main__":
    print(*surface(), sep="\n")
