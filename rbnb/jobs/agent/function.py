"""The program that calls the Python function of a task. It reads its job from stdin."""

import asyncio
import inspect
import signal
import sys

from rbnb.model.errors import InvalidArgument
from rbnb.plugins.loader import import_function
from rbnb.system.processes import exit_by_signal
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.jobs import decode_job


def main(name: str) -> None:
    job = decode_job(pb.Assignment.FromString(sys.stdin.buffer.read()).job)
    # Make SIGTERM raise an exception, so that the function's `with` and `finally` blocks run.
    signal.signal(signal.SIGTERM, exit_by_signal)
    try:
        function = import_function(name)
    except InvalidArgument as error:
        sys.exit(str(error))
    result = function(job) if inspect.signature(function).parameters else function()
    if inspect.iscoroutine(result):
        asyncio.run(result)
    elif inspect.isgenerator(result) or inspect.isasyncgen(result):
        sys.exit(f"{name} yields, so calling it has done nothing")


if __name__ == "__main__":
    main(sys.argv[1])
