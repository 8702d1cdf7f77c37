"""The routes that list, show, cancel and retry jobs, and list their agents."""

from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import PlainTextResponse

from rbnb.model.jobs import as_json
from rbnb.web.arguments import JobListArguments, NoArguments
from rbnb.web.responses import ResponseParts, StreamedResponse, json_list
from rbnb.web.web_client import Authenticated, WebClient
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.jobs import decode_agent, decode_job, log_of
from rbnb.wire.links import replies_of

router = APIRouter(prefix="/api")
page_router = APIRouter(prefix="/page")

_PART_BYTES = 64 << 10

Id = Annotated[int, Path(ge=1, lt=2**63)]
_Count = Annotated[int, Query(ge=0, lt=2**32)]


@router.get("/jobs", response_model=list[dict[str, Any]])
async def jobs(client: Authenticated, given: Annotated[JobListArguments, Query()]) -> Response:
    """The jobs, oldest first, as `rbnb jobs ls --json` prints them."""
    request = pb.ListJobsRequest(states=given.state, task=given.task, limit=given.limit)
    return json_list(client.replies("ListJobs", request), lambda reply: map(_job_json, reply.jobs))


@router.get("/jobs/{id}")
async def job(client: Authenticated, id: Id, given: NoArguments) -> dict[str, Any]:
    """One job, as `rbnb jobs show --json` prints it."""
    [reply] = await replies_of(client, "WatchJob", pb.WatchJobRequest(id=id))
    return _job_json(reply.job)


@router.get("/jobs/{id}/log", response_class=PlainTextResponse)
async def job_log(client: Authenticated, id: Id, given: NoArguments) -> Response:
    """The stdout and stderr of the job's last three attempts, so far."""
    return StreamedResponse(_log(client, id))


@router.post("/jobs/{id}/cancel")
async def cancel_job(client: Authenticated, id: Id, given: NoArguments) -> dict[str, Any]:
    """Cancel a job that has not finished. If it runs, its agent ends all its processes."""
    return await _change(client, "CancelJob", id)


@router.post("/jobs/{id}/retry")
async def retry_job(client: Authenticated, id: Id, given: NoArguments) -> dict[str, Any]:
    """Run a finished job again, or end the pause before a job's next attempt."""
    return await _change(client, "RetryJob", id)


@router.get("/agents", response_model=list[dict[str, Any]])
async def agents(client: Authenticated, given: NoArguments) -> Response:
    """The agents and what they offer, as `rbnb jobs agents --json` prints them."""
    replies = client.replies("ListAgents", pb.AgentsRequest())
    return json_list(replies, lambda reply: [as_json(decode_agent(reply))])


@page_router.get("/jobs/{id}")
async def news(client: Authenticated, id: Id, attempt: _Count = 0, number: _Count = 0) -> Response:
    """Return the job's output from this attempt and piece on, and then the job itself.

    The page polls this, so that it need not fetch the whole log each time.
    """

    def items(reply: pb.WatchJobReply) -> list[Any]:
        if reply.HasField("job"):
            return [_job_json(reply.job)]
        return [[reply.output.attempt, reply.output.number, reply.output.text]]

    request = pb.WatchJobRequest(id=id, output=True, attempt=attempt, number=number)
    return json_list(client.replies("WatchJob", request), items)


def _job_json(message: pb.JobInfo) -> dict[str, Any]:
    return as_json(decode_job(message))


async def _change(client: WebClient, method: str, job_id: int) -> dict[str, Any]:
    [reply] = await replies_of(client, method, pb.JobId(id=job_id))
    return _job_json(reply)


async def _log(client: WebClient, job_id: int) -> ResponseParts:
    request, outputs = pb.WatchJobRequest(id=job_id, output=True), []
    async with aclosing(client.replies("WatchJob", request)) as replies:
        while (reply := await anext(replies)).HasField("output"):
            outputs.append(reply.output)
        text = "".join(log_of(outputs)).encode()
        outputs.clear()
        # Sent within the call, so that a stalled download counts against its client's limit.
        yield {"Content-Type": "text/plain; charset=utf-8"}
        for first in range(0, len(text), _PART_BYTES):
            yield text[first : first + _PART_BYTES]
