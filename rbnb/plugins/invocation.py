"""Runs a handler for one work item, a step at a time, and encodes each step's result."""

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
    """A plugin's context and its functions: `compute` for reads, and `on_call` for calls."""

    context: str
    compute: Callable[..., Any] | None
    options: Options | None
    on_call: Callable[[Call], Any] | None


class Invocation:
    """One execution of a handler, for one work item. Only one thread may use it at a time.

    A call takes one step. A read takes one step for each part of its answer, and between steps it
    is a suspended generator, which holds no thread.
    """

    def __init__(self, message: pb.Job, handlers: Handlers, resources: PluginResources) -> None:
        self.id = message.id
        self.work_item = (Request if message.HasField("read") else Call)(message, resources)
        self.running = False  # a step is queued or under way
        self._message = message
        self._handlers = handlers
        self._slots, self._fetch_budget = resources.slots, resources.fetch_budget
        self._encoder: PartEncoder | None = None

    def step(self) -> tuple[bytes, bool]:
        """Run the next step. Return a serialized `ServeRequest`, and whether more will follow.

        This never raises: a failure becomes the result.
        """
        with self._slots:
            try:
                if self.work_item.cancelled:
                    raise Closed("the request or call is cancelled")
                outcome, continues = self._advance()
            except BaseException as error:  # `sys.exit` too, which would end only this thread
                failure = encode_failure(self._to_sender_error(error))
                outcome, continues = [pb.Result(failure=failure).SerializeToString()], False
        head = pb.Result(job=self.id).SerializeToString()
        return b"".join(field(pb.ServeRequest.RESULT_FIELD_NUMBER, head, *outcome)), continues

    def close(self) -> None:
        """Release the fetch budget, and close the handler's generator so that it cleans up."""
        self._fetch_budget.release(self.work_item)
        if self._encoder:
            with self._slots:
                try:
                    self._encoder.close()
                except BaseException as error:
                    self._to_sender_error(error)

    def _advance(self) -> tuple[Parts, bool]:
        """Run the handler for one step. Return the encoded outcome, and whether more follow."""
        work_item, (context, compute, options, on_call) = self.work_item, self._handlers
        if isinstance(work_item, Call):
            assert on_call is not None
            work_item.payload = decode_payload(self._message.call)
            answer = on_call(work_item)
            try:
                return [pb.Result(payload=encode_payload(answer)).SerializeToString()], False
            except InvalidArgument as fault:
                raise malformed(context, fault) from None
        if self._encoder is None:
            assert compute is not None and options is not None
            read = self._message.read
            values = options.parse(read.options)
            options.check_complete(values)
            self._encoder = PartEncoder(work_item, compute(work_item, **values), read.part_bytes)
        part, continues = self._encoder.next_part()
        return field(pb.Result.PART_FIELD_NUMBER, *part), continues

    def _to_sender_error(self, error: BaseException) -> Error:
        """Return the error that the sender gets for an exception in the handler.

        An unexpected exception is logged with its traceback, and the sender gets only its type and
        message. An rbnb error that is meant for the sender is not logged.
        """
        context, is_read = self._handlers.context, isinstance(self.work_item, Request)
        if declines(error):
            return NoResponse(f"{context!r} declined" + f": {error}" * bool(str(error)))
        if isinstance(error, Busy):
            error = NoResponse(str(error), "busy")
        # A call's handler that got no response from elsewhere has still run. So its sender must not
        # get `NoResponse`, which would suggest that the call was never delivered.
        if isinstance(error, NoResponse):
            return error if is_read else PluginError(f"{context!r} got no response: {error}")
        if isinstance(error, Error) and isinstance(error, (*PASSED_ON.values(), PluginError)):
            return error
        if not self.work_item.cancelled:
            log.error("the handler of %r failed on %r", context, self.work_item, exc_info=error)
        return PluginError(f"{context!r} raised " + "".join(format_exception_only(error)).strip())
