"""The public helper for writing a Taskbus module in Python.

It must load neither numpy nor gRPC, so that a module starts quickly.
"""

import json
import os
import select
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rbnb.bridge.taskbus import packets
from rbnb.model.errors import InvalidArgument

_READ_BYTES = 1 << 20
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class TaskbusPacket(NamedTuple):
    """A packet that a `TaskbusModule` has received.

    Attributes
    ----------
    pin : str
        The name of the input that it came on.
    path : int
        Tells the streams on one pin apart. Pass it on with the answer.
    data : bytes
    """

    pin: str
    path: int
    data: bytes


class TaskbusModule:
    """Makes this program a Taskbus module: parses its arguments, and reads and writes packets.

    If the program was run with `--information`, this prints the descriptor and exits. Otherwise it
    reserves stdout for packets, and `print` goes to stderr. Iterating over the module yields each
    `TaskbusPacket`, until the host sends the quit command.

    Parameters
    ----------
    function : str
        The name by which projects know the module.
    parameters : dict, optional
        Names and defaults. A value from the command line gets its default's type.
    inputs, outputs : sequence of str
        The names of the pins.

    Attributes
    ----------
    parameters : dict
        Each parameter's value.
    instance : int
        The module's number in the project.
    commands : collections.deque of dict
        The fields of the last 100 commands from other modules, as they arrive.
    """

    def __init__(
        self,
        function: str,
        *,
        parameters: Mapping[str, str | float | bool] | None = None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
    ) -> None:
        defaults = dict(parameters or {})
        given = {key: value for key, _, value in (each.partition("=") for each in sys.argv[1:])}
        if "--information" in given:
            print(json.dumps({function: _descriptor(function, defaults, inputs, outputs)}))
            sys.exit(0)
        if "--instance" not in given:
            sys.exit(f"This is a Taskbus module. Try: rbnb bridge describe {sys.argv[0]}")
        self.instance: int = _argument(given, "instance", 0)
        self.parameters: dict[str, Any] = {
            name: _argument(given, name, default) for name, default in defaults.items()
        }
        self.commands = deque[dict[str, str]](maxlen=100)
        self._function = function
        self._pins = {_argument(given, pin, 0): pin for pin in inputs}
        self._subjects = {pin: _argument(given, pin, 0) for pin in outputs}
        self._parser = packets.PacketParser(lambda text: print(text, file=sys.stderr))
        self._arrived = deque[TaskbusPacket]()
        self._has_quit = False
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # stray text would break the packets
        sys.stdout = sys.stderr

    @property
    def running(self) -> bool:
        """False once the host has sent quit. It never blocks, so a source can loop on it."""
        if not (self._has_quit or self._arrived) and select.select([0], [], [], 0)[0]:
            self._read()
        return not self._has_quit

    def send(self, pin: str, data: Any, *, path: int | None = None) -> None:
        """Send bytes, or an array's bytes, as one packet. The path is the instance by default."""
        if pin not in self._subjects:
            raise InvalidArgument(f"{pin!r} is not one of the outputs {list(self._subjects)}")
        if subject := self._subjects[pin]:
            path = self.instance if path is None else path
            self._write(packets.pack(subject, path, memoryview(data).tobytes()))

    def command(self, function: str, *, destin: str = "all", **fields: object) -> None:
        """Send a command to other modules, as in `command("samplerate", sample_rate=8000)`."""
        source = f"{self.instance}.{self._function}.taskbus"
        fields = {"source": source, **fields, "function": function, "destin": destin}
        if any(";" in str(value) for value in fields.values()):
            raise InvalidArgument(f"a command's values cannot hold ';': {fields}")
        self._write(packets.pack_command(fields))

    def __iter__(self) -> Iterator[TaskbusPacket]:
        while self._arrived or not self._has_quit:
            if self._arrived:
                yield self._arrived.popleft()
            else:
                self._read()

    def _write(self, packet: bytes) -> None:
        self._out.write(packet)
        self._out.flush()

    def _read(self) -> None:
        data = os.read(0, _READ_BYTES)
        self._has_quit = not data
        for subject, path, payload in self._parser.feed(data):
            if subject != packets.CONTROL:
                if subject and subject in self._pins:
                    self._arrived.append(TaskbusPacket(self._pins[subject], path, payload))
            elif packets.is_quit(payload):
                self._has_quit = True
                return
            else:
                self.commands.append(packets.command_fields(packets.command_text(payload)))


def _argument(given: Mapping[str, str], name: str, default: Any) -> Any:
    """Return the value of `--name` in the type of `default`, or exit if it is not of that type."""
    text, kind = given.get(f"--{name}"), type(default)
    if text is None or (not text and kind is not str):
        return default
    try:
        return _TRUTHS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        sys.exit(f"--{name}={text} is not of type {kind.__name__}")


def _descriptor(
    function: str, defaults: Mapping[str, object], inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, object]:
    return {
        "name": function,
        "parameters": {
            name: {"type": type(value).__name__, "tooltip": name, "default": value}
            for name, value in defaults.items()
        },
        "input_subjects": {pin: {"type": "byte", "tooltip": pin} for pin in inputs},
        "output_subjects": {pin: {"type": "byte", "tooltip": pin} for pin in outputs},
    }
