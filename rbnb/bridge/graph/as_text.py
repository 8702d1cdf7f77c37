"""A graph as text, for checking it by eye."""

import shlex
from collections.abc import Iterator, Sequence

from rbnb.bridge.graph.spec import Input, Module, Output, producer_of


def outline(modules: Sequence[Module]) -> Iterator[str]:
    for module in modules:
        notes = [f"on {module.server.server}"] if module.server else []
        notes += [f"nice {module.nice}"] * bool(module.nice)
        notes += [f"restart {module.restart}"] * (module.restart != "never")
        yield module.name + _remark(notes)
        argv = module.program.argv if module.program else ("",)
        yield f"  runs {shlex.join(argv)}" if argv[0] else "  is missing"
        for pin in module.inputs:
            for channel in pin.channels:
                outside = producer_of(channel, modules) is None
                notes = ["skips ahead"] * pin.monitor + ["from outside"] * outside
                yield f"  {_title(pin, 'stdin')} <- {channel}{_remark(notes)}"
        for out in module.outputs:
            yield f"  {_title(out, 'stdout')} -> {out.channel} ({out.payload})"
        if module.stderr:
            yield f"  stderr -> {module.stderr}"


def _title(pin: Input | Output, plain: str) -> str:
    return pin.pin or ("commands" if pin.subject else plain)


def _remark(notes: list[str]) -> str:
    return f" ({', '.join(notes)})" if notes else ""
