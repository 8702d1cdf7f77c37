"""Authorisation: checks that a call's token has the right that its RPC needs.

`RULES` has a rule for each RPC, and an RPC with no rule is not served. The service applies the rule
to the call's first message. The rule raises `Denied`, or returns what the call may act on: a
checked name, or a `Selection` that matches only what the caller may see. The handler acts on that
result, and never on the names in the message.
"""

from collections.abc import Callable
from typing import Any

from rbnb.model.errors import Denied, InvalidArgument
from rbnb.model.jobs import check_order_size, task_name
from rbnb.model.names import (
    call_target,
    context_name,
    routed_context,
    source_name,
    writable_source_name,
)
from rbnb.model.patterns import Selection
from rbnb.model.rights import Caller, Right
from rbnb.wire import rbnb_pb2 as pb

_RIGHTS_THAT_SEE_JOBS: tuple[Right, ...] = ("read", "admin", "submit", "agent")


def _write(caller: Caller, request: pb.WriteRequest) -> str:
    if not request.HasField("open"):
        raise InvalidArgument("a Write call must start with `open`")
    return caller.require("write", writable_source_name(request.open.source))


def _read(caller: Caller, request: pb.SubscribeRequest | pb.WindowRequest) -> Selection:
    return caller.selection(request.patterns)


def _overview(caller: Caller, request: pb.OverviewRequest) -> Selection:
    return caller.selection(request.window.patterns)


def _monitor(caller: Caller, request: pb.MonitorRequest) -> Selection:
    if not request.HasField("start") or request.start.max_lag < 0:
        raise InvalidArgument("a Monitor call must begin with `start`, and a max_lag of 0 or more")
    return caller.selection(request.start.patterns)


def _list(caller: Caller, request: Any) -> Selection:
    return caller.selection(request.patterns or ["**"])


def _admin(caller: Caller, request: Any) -> str:
    return caller.require("admin", source_name(request.source))


def _rename_ring(caller: Caller, request: pb.RenameRequest) -> str:
    source = caller.require("admin", writable_source_name(request.source))
    caller.require("admin", writable_source_name(request.new_name))
    return source


def _move_copy(caller: Caller, request: pb.MoveCopyRequest) -> str:
    """Check the right to the new name. The handler looks only under names that it may write."""
    return caller.require("write", writable_source_name(request.source))


def _status(caller: Caller, request: pb.StatusRequest) -> Selection:
    return caller.selection(["**", "_*/**"])


def _call_all(caller: Caller, request: pb.CallRequest) -> str:
    return caller.require("call", routed_context(request.context))


def authorize_call(caller: Caller, request: pb.CallRequest) -> str:
    """Check the right to call a context, and return the target.

    A target that starts with a dot is a worker's address. Only the bus knows that worker's context,
    so the handler checks the right in that case.
    """
    if request.context.startswith("."):
        return request.context
    return caller.require("call", call_target(request.context))


def _serve(caller: Caller, request: pb.ServeRequest) -> str:
    if not request.HasField("offer"):
        raise InvalidArgument("a Serve call must start with `offer`")
    return caller.require("serve", context_name(request.offer.context))


def _services(caller: Caller, request: pb.ListServicesRequest) -> Selection:
    """Select the contexts that the caller may see. A `Selection` treats each as a source's name."""

    def visible(context: str) -> bool:
        return any(caller.may(right, context) for right in ("call", "serve", "read"))

    for pattern in request.patterns:
        if "/" in pattern:
            raise InvalidArgument(
                f"pattern {pattern[:80]!r} can match no context, which has no '/'"
            )
    return Selection([f"{pattern}/*" for pattern in request.patterns or ["*"]], visible)


def _add_job(caller: Caller, request: pb.JobOrder) -> str:
    """Check the right to submit the task. The queue checks the rights to the job's sources."""
    task = caller.require("submit", task_name(request.task))
    check_order_size(request.ByteSize())
    return task


def _on_jobs(caller: Caller, request: Any) -> str:
    """Check that the token may see any job. The queue checks the rights to each one."""
    if not any(map(caller.rights.get, _RIGHTS_THAT_SEE_JOBS)):
        raise Denied(f"token {caller.name!r} sees no jobs: that takes read, submit or agent")
    return ""


def _run_jobs(caller: Caller, request: pb.AgentRequest) -> str:
    if not request.HasField("offer"):
        raise InvalidArgument("a RunJobs call must start with `offer`")
    if not caller.rights.get("agent"):
        raise Denied(f"token {caller.name!r} has no agent right")
    return ""


RULES: dict[str, Callable[[Caller, Any], str | Selection]] = {
    "Write": _write,
    "Subscribe": _read,
    "Monitor": _monitor,
    "Request": _read,
    "Overview": _overview,
    "ListSources": _list,
    "ListChannels": _list,
    "ResizeRing": _admin,
    "PreviewResize": _admin,
    "ClearRing": _admin,
    "DeleteRing": _admin,
    "RenameRing": _rename_ring,
    "MoveCopy": _move_copy,
    "DescribeChannels": _admin,
    "RenameChannel": _admin,
    "DropChannel": _admin,
    "Hide": _admin,
    "Unhide": _admin,
    "ListHidden": _list,
    "GetStatus": _status,
    "Call": authorize_call,
    "CallAll": _call_all,
    "ListServices": _services,
    "Serve": _serve,
    "AddJob": _add_job,
    "ListJobs": _on_jobs,
    "WatchJob": _on_jobs,
    "CancelJob": _on_jobs,
    "RetryJob": _on_jobs,
    "RemoveJob": _on_jobs,
    "ListAgents": _on_jobs,
    "ReloadAgents": _on_jobs,
    "RunJobs": _run_jobs,
}
