"""The handler of `rbnb plugin command`, which runs an ordinary program once for each call."""

import io
import json
import os
import selectors
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import rbnb
from rbnb.formats.save import ExportOptions, write
from rbnb.system.child_process import ChildProcess, resolve_program
from rbnb.system.processes import Program, describe_exit
from rbnb.wire.bus import MAX_PAYLOAD_BYTES

_POLL_SECONDS = 0.02
_READ_BYTES = 1 << 16
_STDERR_BYTES = 1_000  # how much of the end of stderr is kept for an error message


class Command:
    """A handler that gives a call's payload to a program's stdin, and answers with its stdout.

    `answer` says what the stdout becomes: "bytes", "text" or "json".
    """

    def __init__(self, argv: Sequence[str], answer: str) -> None:
        self._program = resolve_program(Program(tuple(argv)))
        self._name = Path(argv[0]).name
        self._answer = answer
        # Every caller can see a handler's docstring, so it leaves out the program's arguments.
        self.__doc__ = f"Runs {self._name}."

    def __call__(self, call: rbnb.Call) -> Any:
        sender = {"RBNB_SENDER": call.sender.name, "RBNB_SENDER_PEER": call.sender.peer}
        program, given = self._program._replace(environment=sender), _to_stdin(call.payload)
        try:
            child = ChildProcess(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except rbnb.InvalidArgument as error:  # no fault of the caller's
            raise rbnb.PluginError(str(error)) from None
        with child:
            out, err = self._communicate(child, given, call)
        if child.status:
            stderr = " ".join(err.decode(errors="replace").split())
            raise rbnb.PluginError(
                f"{self._name} ended with {describe_exit(child.status)}"
                + f": {stderr}" * bool(stderr)
            )
        try:
            if self._answer == "json":
                return json.loads(out)
            return out.decode() if self._answer == "text" else out
        except (ValueError, RecursionError) as error:
            text = f"the output of {self._name} is not {self._answer}: {error}"
            raise rbnb.PluginError(text) from None

    def _communicate(
        self, child: ChildProcess, given: bytes, call: rbnb.Call
    ) -> tuple[bytes, bytes]:
        """Write `given` to the child, and return its stdout and the end of its stderr.

        This ends when the child exits, and not at end of file, since something that the child has
        started may hold the pipes open.
        """
        rest, received = memoryview(given), {child.stdout: bytearray(), child.stderr: bytearray()}
        with selectors.DefaultSelector() as pipes, ExitStack() as stack:
            stack.callback(_close_all, pipes)
            pipes.register(child.stdin, selectors.EVENT_WRITE)
            for pipe in received:
                pipes.register(pipe, selectors.EVENT_READ)
            while not call.cancelled:
                ended = child.status is not None
                seconds = 0 if ended else _POLL_SECONDS if pipes.get_map() else _POLL_SECONDS / 20
                if not (ready := pipes.select(seconds)) and ended:
                    return bytes(received[child.stdout]), bytes(received[child.stderr])
                for pipe in (key.fd for key, _ in ready):
                    if pipe == child.stdin:
                        goes_on = bool(rest := _write_some(pipe, rest))
                    else:
                        received[pipe] += (data := os.read(pipe, _READ_BYTES))
                        goes_on = bool(data)
                    if not goes_on:
                        pipes.unregister(pipe)
                        os.close(pipe)
                del received[child.stderr][:-_STDERR_BYTES]
                if len(received[child.stdout]) > MAX_PAYLOAD_BYTES:
                    raise rbnb.PluginError(f"{self._name} wrote over {MAX_PAYLOAD_BYTES:,} bytes")
        raise rbnb.Closed("the call is cancelled")


def _close_all(pipes: selectors.BaseSelector) -> None:
    for key in pipes.get_map().values():
        os.close(key.fd)


def _write_some(pipe: int, data: memoryview) -> memoryview:
    """Write what the pipe takes, and return the rest. A program need not read its input."""
    try:
        return data[os.write(pipe, data) :]
    except BlockingIOError:
        return data
    except BrokenPipeError:
        return data[:0]


def _to_stdin(payload: Any) -> bytes:
    """Encode a payload: bytes and text as they are, a `ChannelMap` as CSV, and others as JSON."""
    if isinstance(payload, rbnb.ChannelMap):
        write([payload], file := io.BytesIO(), ExportOptions("csv"))
        return file.getvalue()
    if isinstance(payload, bytes):
        return payload
    text = payload if isinstance(payload, str) else json.dumps(payload) + "\n"
    return b"" if payload is None else text.encode()
