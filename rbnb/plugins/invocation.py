"""A job in a worker: its handler, run a step at a time, and each step's outcome as a result."""

import logging
from collections.abc import Callable
from traceback import format_exception_only
from typing import Any, NamedTuple

from rbnb.client.calls.payloads import decode_payload, encode_payload
from rbnb.model.errors import Busy, Closed, Error, InvalidArgument, NoResponse, PluginError
from rbnb.plugins.handler_api import Call, PluginResources, Request
from rbnb.plugins.options import Options
from rbnb.plugins.parts import PartEncoder
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import PASSED_ON, declines, encode_failure, malformed
from rbnb.wire.zero_copy import Parts, field

log = logging.getLogger("rbnb.plugin")


class Handlers(NamedTuple):
    context: str
    compute: Callable[..., Any] | None
    options: Options | None
    on_call: Callable[[Call], Any] | None


class Invocation:
    """For one thread at a time."""

    def __init__(self, message: pb.Job, handlers: Handlers, means: PluginResources) -> None:
        self.id = message.id
        self.job = (Request if message.HasField("read") else Call)(message, means)
        self.running = False
        self._message = message
        self._handlers = handlers
        self._turns, self._allowance = means.turns, means.allowance
        self._cutter: PartEncoder | None = None

    def step(self) -> tuple[bytes, bool]:
        """A `ServeRequest` with the result, and whether more will follow. It never raises."""
        with self._turns:
            try:
                if self.job.cancelled:
                    raise Closed("the job is cancelled")
                outcome, continues = self._advance()
            except BaseException as error:  # `sys.exit` too, which would end only this thread
                failure = encode_failure(self._explained(error))
                outcome, continues = [pb.Result(failure=failure).SerializeToString()], False
        head = pb.Result(job=self.id).SerializeToString()
        return b"".join(field(pb.ServeRequest.RESULT_FIELD_NUMBER, head, *outcome)), continues

    def close(self) -> None:
        """Let a generator clean up."""
        self._allowance.release(self.job)
        if self._cutter:
            with self._turns:
                try:
                    self._cutter.close()
                except BaseException as error:
                    self._explained(error)

    def _advance(self) -> tuple[Parts, bool]:
        job, (context, compute, options, on_call) = self.job, self._handlers
        if isinstance(job, Call):
            assert on_call is not None
            job.payload = decode_payload(self._message.call)
            answer = on_call(job)
            try:
                return [pb.Result(payload=encode_payload(answer)).SerializeToString()], False
            except InvalidArgument as fault:
                raise malformed(context, fault) from None
        if self._cutter is None:
            assert compute is not None and options is not None
            read = self._message.read
            values = options.parse(read.options)
            options.check_complete(values)
            self._cutter = PartEncoder(job, compute(job, **values), read.part_bytes)
        part, continues = self._cutter.next_part()
        return field(pb.Result.PART_FIELD_NUMBER, *part), continues

    def _explained(self, error: BaseException) -> Error:
        """Only what the sender cannot mend is logged here. Its traceback stays here too."""
        context, is_read = self._handlers.context, isinstance(self.job, Request)
        if declines(error):
            return NoResponse(f"{context!r} declined" + f": {error}" * bool(str(error)))
        if isinstance(error, Busy):
            error = NoResponse(str(error), "busy")
        # A call that fails for want of another's answer has run, so it must not pass for unsent.
        if isinstance(error, NoResponse):
            return error if is_read else PluginError(f"{context!r} got no response: {error}")
        if isinstance(error, Error) and isinstance(error, (*PASSED_ON.values(), PluginError)):
            return error
        if not self.job.cancelled:
            log.error("the handler of %r failed on %r", context, self.job, exc_info=error)
        return PluginError(f"{context!r} raised {_summary(error)}")


def _summary(error: BaseException) -> str:
    return "".join(format_exception_only(error)).strip()
