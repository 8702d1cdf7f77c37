"""Decoding of the job queue's messages: jobs, agents and a job's output."""

from collections.abc import Iterable, Iterator

from rbnb.model.jobs import AgentInfo, JobInfo
from rbnb.model.times import as_datetime64
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import optional_time

HEARTBEATS_IN_TIMEOUT = 5  # an agent is offline after this many heartbeat intervals of silence


def decode_job(message: pb.JobInfo) -> JobInfo:
    order = message.order
    return JobInfo(
        id=message.id,
        task=order.task,
        state=message.state,
        reason=message.reason,
        metadata=dict(sorted(order.metadata.items())),
        channels=tuple(order.channels),
        start=optional_time(order, "start"),
        end=optional_time(order, "end"),
        incomplete=tuple(message.incomplete),
        submitter=message.submitter or None,
        trigger=message.trigger or None,
        created=as_datetime64(message.created),
        started=optional_time(message, "started"),
        finished=optional_time(message, "finished"),
        attempts=message.attempts,
        agent=message.agent or None,
        exit_status=message.exit_status if message.HasField("exit_status") else None,
        history=tuple(
            {"time": as_datetime64(each.time), "state": each.state, "reason": each.reason}
            for each in message.history
        ),
    )


def decode_agent(message: pb.AgentInfo) -> AgentInfo:
    offer = message.offer
    return AgentInfo(
        name=offer.name,
        peer=message.peer,
        online=message.online,
        heard=as_datetime64(message.heard),
        resources=offer.resources,
        free_resources=message.free_resources,
        schedule=offer.schedule or None,
        within_schedule=not offer.off_schedule,
        tasks={
            task.name: {
                "resources": task.resources,
                "max_instances": task.max_instances,
                "schedule": task.schedule or None,
                "within_schedule": not task.off_schedule,
            }
            for task in offer.tasks
        },
        jobs=tuple(message.jobs),
        problem=offer.problem or None,
    )


def log_of(outputs: Iterable[pb.JobOutput]) -> Iterator[str]:
    """Yield the text of a job's output, with a heading line before each attempt after the first."""
    attempt, line_open = 1, False
    for output in outputs:
        if output.attempt != attempt:
            attempt = output.attempt
            yield "\n" * line_open + f"[attempt {attempt}]\n"
        yield output.text
        line_open = not output.text.endswith("\n")
