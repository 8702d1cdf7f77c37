"""The plugin bus on the wire: its size limits, its failures as errors, and its listings."""

import json
from typing import Any

from rbnb.model import errors
from rbnb.model.info import ServiceInfo, WorkerInfo
from rbnb.wire import rbnb_pb2 as pb

# A payload of this size fits in a call's first message, with room for the other fields.
MAX_PAYLOAD_BYTES = 16_000_000
# Later requests on the same stream are not counted against the client's limits, so they must be
# small.
MAX_LATER_CALL_BYTES = 64 << 10
MAX_PART_BYTES = 4 << 20  # of one part of a computed channel's answer
MAX_CONCURRENCY = 1_000  # of one worker
_MAX_TEXT = 2_000  # characters of a failure's message

_REASONS = {
    pb.Failure.KIND_NO_WORKER: "no worker",
    pb.Failure.KIND_BUSY: "busy",
    pb.Failure.KIND_DECLINED: "declined",
    pb.Failure.KIND_DIED: "died",
    pb.Failure.KIND_TIMEOUT: "timeout",
}
# These errors are the request's fault, and reach the caller as the same class. Any other error of a
# handler becomes a `PluginError`.
PASSED_ON: dict[pb.Failure.Kind, type[errors.Error]] = {
    pb.Failure.KIND_INVALID_ARGUMENT: errors.InvalidArgument,
    pb.Failure.KIND_NOT_FOUND: errors.NotFound,
    pb.Failure.KIND_DENIED: errors.Denied,
    pb.Failure.KIND_OVERRUN: errors.Overrun,
    pb.Failure.KIND_DAMAGED: errors.Damaged,
}


def kind_of(error: errors.Error) -> pb.Failure.Kind:
    """Return the proto's kind of failure for an error."""
    if isinstance(error, errors.NoResponse):
        named = (kind for kind, reason in _REASONS.items() if reason == error.reason)
        return next(named, pb.Failure.KIND_DECLINED)
    passed = (kind for kind, family in PASSED_ON.items() if isinstance(error, family))
    return next(passed, pb.Failure.KIND_FAILED)


def encode_failure(error: errors.Error) -> pb.Failure:
    text = str(error)[:_MAX_TEXT].encode(errors="backslashreplace").decode()
    return pb.Failure(kind=kind_of(error), text=text)


def error_of(kind: pb.Failure.Kind, text: str, *, is_read: bool) -> errors.Error:
    """Return the error for a failure. `is_read` is true for a computed channel's request."""
    text = text[:_MAX_TEXT]
    if kind not in _REASONS:
        return PASSED_ON.get(kind, errors.PluginError)(text)
    error = errors.NoResponse(text, _REASONS[kind])
    if kind == pb.Failure.KIND_TIMEOUT:
        error = errors.WorkerTimeout(text)
    elif kind == pb.Failure.KIND_NO_WORKER and is_read:
        error = errors.NoPlugin(text)
    error._relayed = True
    return error


def declines(error: BaseException) -> bool:
    """Whether a handler that raised this error declines the request.

    It does not if the error came from a call that the handler itself made to another plugin.
    """
    return (
        isinstance(error, errors.NoResponse) and error.reason == "declined" and not error._relayed
    )


def malformed(context: str, fault: object) -> errors.PluginError:
    return errors.PluginError(f"the answer of {context!r} is malformed: {fault}")


def decode_options(offer: pb.Offer) -> dict[str, dict[str, Any]]:
    """Return the type and any default of each option of a plugin, by the option's name."""
    options: dict[str, dict[str, Any]] = {}
    for option in offer.options:
        options[option.name] = {"type": option.type}
        if option.HasField("default_json"):
            try:
                default = json.loads(option.default_json)
                json.dumps({default: default}, allow_nan=False)  # as a key, it must be a scalar
            except (TypeError, ValueError, RecursionError):
                text = f"the default of option {option.name!r} is not one JSON value"
                raise errors.InvalidArgument(text) from None
            options[option.name]["default"] = default
    return options


def decode_service_info(message: pb.ServiceInfo) -> ServiceInfo:
    offer = message.offer
    return ServiceInfo(
        context=offer.context,
        computes=offer.computes,
        takes_calls=offer.takes_calls,
        description=offer.description,
        options=decode_options(offer),
        workers=tuple(
            WorkerInfo(
                address=each.address,
                peer=each.peer,
                running=each.running,
                concurrency=each.concurrency,
                answered=each.answered,
                leaving=each.leaving,
            )
            for each in message.workers
        ),
        waiting=message.waiting,
    )
