"""Runs an object in a process of its own, so that a benchmark's clients do not share a GIL."""

import inspect
import multiprocessing
import traceback

import uvloop

import rbnb.wire.zero_copy  # noqa: F401 (it spares the process page faults, so every system gets it)


class Worker:
    """Creates `kind(*arguments)` in a new process, and calls its methods there.

    Methods may be coroutines. If the object has a method `open`, that is called first.
    """

    def __init__(self, kind, *arguments):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=_serve_calls, args=(theirs, kind, arguments), daemon=True
        )
        self.process.start()
        theirs.close()
        self.result()

    def start(self, method, *arguments):
        """Begin a call without waiting. `result` then waits for what it returns."""
        self._pipe.send((method, arguments))

    @property
    def done(self):
        return self._pipe.poll()

    def result(self):
        failure, result = self._pipe.recv()
        assert not failure, failure
        return result

    def call(self, method, *arguments):
        self.start(method, *arguments)
        return self.result()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.join()


def _serve_calls(pipe, kind, arguments):
    loop = uvloop.new_event_loop()

    def finished(result):
        return loop.run_until_complete(result) if inspect.iscoroutine(result) else result

    try:
        subject = kind(*arguments)
        pipe.send((None, finished(subject.open()) if hasattr(subject, "open") else None))
        while True:
            method, arguments = pipe.recv()
            pipe.send((None, finished(getattr(subject, method)(*arguments))))
    except Exception:
        pipe.send((traceback.format_exc(), None))
