"""The routes for jobs and agents."""

from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import PlainTextResponse

from rbnb.model.jobs import as_json
from rbnb.web.routes.arguments import Arguments, JobListing
from rbnb.web.streaming import Parts, Streamed, json_list
from rbnb.web.visitors import Identified, Visitor
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.jobs import decode_agent, decode_job, log_of

router = APIRouter(prefix="/api")
page_router = APIRouter(prefix="/page")

_PART_BYTES = 64 << 10

Id = Annotated[int, Path(ge=1, lt=2**63)]
Plain = Annotated[Arguments, Query()]
_Count = Annotated[int, Query(ge=0, lt=2**32)]


@router.get("/jobs", response_model=list[dict[str, Any]])
async def jobs(visitor: Identified, given: Annotated[JobListing, Query()]) -> Response:
    """The jobs, oldest first, as `rbnb jobs ls --json` prints them."""
    request = pb.ListJobsRequest(states=given.state, task=given.task, limit=given.limit)
    parts = json_list(visitor.replies("ListJobs", request), lambda reply: map(_plain, reply.jobs))
    return Streamed(parts, visitor.reception)


@router.get("/jobs/{id}")
async def job(visitor: Identified, id: Id, given: Plain) -> dict[str, Any]:
    """One job, as `rbnb jobs show --json` prints it."""
    [reply] = [each async for each in visitor.replies("WatchJob", pb.WatchJobRequest(id=id))]
    return _plain(reply.job)


@router.get("/jobs/{id}/log", response_class=PlainTextResponse)
async def job_log(visitor: Identified, id: Id, given: Plain) -> Response:
    """What its last three attempts have written so far, to stdout and stderr."""
    return Streamed(_log(visitor, id), visitor.reception)


@router.post("/jobs/{id}/cancel")
async def cancel_job(visitor: Identified, id: Id, given: Plain) -> dict[str, Any]:
    """Cancel a job that has not finished. If it runs, its agent ends all its processes."""
    return await _change(visitor, "CancelJob", id)


@router.post("/jobs/{id}/retry")
async def retry_job(visitor: Identified, id: Id, given: Plain) -> dict[str, Any]:
    """Run a finished job again, or end the pause before a job's next attempt."""
    return await _change(visitor, "RetryJob", id)


@router.get("/agents", response_model=list[dict[str, Any]])
async def agents(visitor: Identified, given: Plain) -> Response:
    """The agents and what they offer, as `rbnb jobs agents --json` prints them."""
    replies = visitor.replies("ListAgents", pb.AgentsRequest())
    parts = json_list(replies, lambda reply: [as_json(decode_agent(reply))])
    return Streamed(parts, visitor.reception)


@page_router.get("/jobs/{id}")
async def news(visitor: Identified, id: Id, attempt: _Count = 0, number: _Count = 0) -> Response:
    """The pieces of output from this one on, and then the job. So no poll repeats the whole log."""

    def items(reply: pb.WatchJobReply) -> list[Any]:
        if reply.HasField("job"):
            return [_plain(reply.job)]
        return [[reply.output.attempt, reply.output.number, reply.output.text]]

    request = pb.WatchJobRequest(id=id, output=True, attempt=attempt, number=number)
    return Streamed(json_list(visitor.replies("WatchJob", request), items), visitor.reception)


def _plain(message: pb.JobInfo) -> dict[str, Any]:
    return as_json(decode_job(message))


async def _change(visitor: Visitor, method: str, job_id: int) -> dict[str, Any]:
    [reply] = [each async for each in visitor.replies(method, pb.JobId(id=job_id))]
    return _plain(reply)


async def _log(visitor: Visitor, job_id: int) -> Parts:
    request, outputs = pb.WatchJobRequest(id=job_id, output=True), []
    async with aclosing(visitor.replies("WatchJob", request)) as replies:
        while (reply := await anext(replies)).HasField("output"):
            outputs.append(reply.output)
        text = "".join(log_of(outputs)).encode()
        outputs.clear()
        # Within the call, so that a stalled download counts against its client's limit.
        yield {"Content-Type": "text/plain; charset=utf-8"}
        for first in range(0, len(text), _PART_BYTES):
            yield text[first : first + _PART_BYTES]
