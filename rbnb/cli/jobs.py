"""`rbnb jobs`: adds, lists and changes jobs, and lists agents."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.output import note, print_json, print_table, printable, say

_ID = click.IntRange(1, 2**63 - 1)
_SUCCESSES = ("completed", "skipped")

_job_id = click.argument("job_id", type=_ID, metavar="ID")


@click.group()
def jobs() -> None:
    """Add jobs for agents to run, and look after them."""


@jobs.command()
@click.argument("task")
@click.argument("metadata", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--channels", multiple=True, metavar="PATTERN", help="The job's channels. May be repeated."
)
@options.start_and_end
@click.option("--duration", metavar="DURATION", help="Its length, with --start or --end.")
@click.option("--last", metavar="DURATION", help="The window of this length that ends now.")
@click.option(
    "--wait", is_flag=True, help="Wait until it has finished, and fail unless it succeeded."
)
@options.server
def add(
    task: str,
    metadata: tuple[str, ...],
    channels: tuple[str, ...],
    wait: bool,
    server: options.Endpoint,
    **window: Any,
) -> None:
    """Add a job for a task that an agent's file names, and print its id."""
    pairs = options.pairs("metadata", metadata)
    if len(dict(pairs)) < len(pairs):
        raise click.UsageError("a metadata key is given twice")
    with rbnb.Jobs(server) as queue:
        job = queue.add(task, dict(pairs), channels=channels, **window)
        click.echo(job.id)
        if job.state == "waiting" and (wait or sys.stderr.isatty()):
            note(f"Job {job.id} waits: {job.reason}.")
        if wait:
            _check_success(queue.wait(job))


@jobs.command()
@click.option("--state", "states", multiple=True, help="Only jobs in this state.")
@click.option("--task", help="Only jobs of this task.")
@click.option("-n", "--limit", type=click.IntRange(1), help="Only so many of the newest.")
@options.as_json
@options.server
def ls(
    states: tuple[str, ...],
    task: str | None,
    limit: int | None,
    as_json: bool,
    server: options.Endpoint,
) -> None:
    """List the jobs, oldest first, and what holds them up."""
    with rbnb.Jobs(server) as queue:
        found = queue.list(state=states, task=task, limit=limit)
    if as_json:
        print_json([*map(_json_fields, found)], indent=2)
    elif found:
        rows = [
            [str(j.id), j.task, j.state, _time_text(j.history[-1]["time"]), j.reason] for j in found
        ]
        print_table(["ID", "TASK", "STATE", "SINCE", "REASON"], rows)
    else:
        note("There are no such jobs." if states or task else "There are no jobs.")


@jobs.command()
@_job_id
@options.as_json
@options.server
def show(job_id: int, as_json: bool, server: options.Endpoint) -> None:
    """Print all about one job."""
    with rbnb.Jobs(server) as queue:
        job = queue.get(job_id)
    fields = _json_fields(job)
    if as_json:
        print_json(fields, indent=2)
        return
    fields["metadata"] = [f"{key}={value}" for key, value in job.metadata.items()]
    fields["history"] = [
        f"{_time_text(each['time'])}  {each['state']:9}  {each['reason']}" for each in job.history
    ]
    for name, value in fields.items():
        label = name.replace("_", " ").capitalize() + ":"
        for line in value if isinstance(value, list) else [value] * (value not in (None, "")):
            say(f"{label:13}{line}".rstrip())
            label = ""


@jobs.command()
@_job_id
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has finished.")
@options.server
def log(job_id: int, follow: bool, server: options.Endpoint) -> None:
    """Print what a job has written to stdout and stderr."""
    with rbnb.Jobs(server) as queue:
        for text in queue.follow(job_id) if follow else [queue.log(job_id)]:
            # A terminal gets no escape sequence, and a file gets all as it was.
            click.echo(_for_terminal(text) if sys.stdout.isatty() else text, nl=False, color=True)


def _define_change_command(
    name: str, summary: str, change: Callable[[rbnb.Jobs, int], object], done: str
) -> None:
    """Define a command that applies `change` to jobs chosen by id or by state."""

    @jobs.command(name, help=summary)
    @click.argument("ids", nargs=-1, type=_ID, metavar="[ID]...")
    @click.option("--state", "states", multiple=True, help="Instead, all jobs in this state.")
    @click.option("--task", help="With --state: only those of this task.")
    @options.server
    def command(
        ids: tuple[int, ...], states: tuple[str, ...], task: str | None, server: options.Endpoint
    ) -> None:
        if bool(ids) == bool(states) or (task and ids):
            raise click.UsageError("give the ids of jobs, or else --state")
        refused = False
        with rbnb.Jobs(server) as queue:
            if not (chosen := ids or [job.id for job in queue.list(state=states, task=task)]):
                note("There are no such jobs.")
            for job_id in chosen:
                try:
                    change(queue, job_id)
                    click.echo(f"Job {job_id} {done}.")
                except (rbnb.InvalidArgument, rbnb.NotFound, rbnb.Denied) as error:
                    note(f"rbnb: {error}")
                    refused = True
        sys.exit(int(refused))


_define_change_command(
    "cancel",
    "Cancel jobs. One that runs has all its processes ended.",
    lambda queue, job: queue.cancel(job),
    "is cancelled",
)
_define_change_command(
    "retry",
    "Run finished jobs again, or end the pause before their next attempt.",
    lambda queue, job: queue.retry(job),
    "is back in the queue",
)
_define_change_command(
    "rm",
    "Remove jobs that do not run, with their output.",
    lambda queue, job: queue.remove(job),
    "is removed",
)


@jobs.command()
@options.as_json
@options.server
def agents(as_json: bool, server: options.Endpoint) -> None:
    """List the agents, and what they offer."""
    with rbnb.Jobs(server) as queue:
        found = queue.agents()
    if as_json:
        print_json([*map(_json_fields, found)], indent=2)
    elif found:
        _print_agents(found)
    else:
        note("There are no agents: `rbnb agent FILE` starts one.")


@jobs.command()
@click.argument("agent", required=False)
@options.server
def reload(agent: str | None, server: options.Endpoint) -> None:
    """Have an agent, or all of them, reread its file."""
    with rbnb.Jobs(server) as queue:
        found = queue.reload(agent)
    _print_agents(found)
    sys.exit(int(any(each.problem for each in found)))


def _print_agents(found: Sequence[rbnb.AgentInfo]) -> None:
    def state(agent: rbnb.AgentInfo) -> str:
        if not agent.online:
            return f"offline since {_time_text(agent.heard)}"
        return "online" if agent.within_schedule else "online, outside its schedule"

    def words(items: Iterable[object]) -> str:
        return " ".join(map(str, items)) or "-"

    rows = [
        [a.name, state(a), f"{a.free_resources}/{a.resources}", words(a.jobs), words(a.tasks)]
        for a in found
    ]
    print_table(["AGENT", "STATE", "FREE", "JOBS", "TASKS"], rows)
    for agent in found:
        if agent.problem:
            note(f"rbnb: agent {agent.name!r}: {agent.problem}")


def _check_success(job: rbnb.JobInfo) -> None:
    if job.state not in _SUCCESSES:
        has = "has failed" if job.state == "failed" else "did not finish"
        raise click.ClickException(f"job {job.id} {has}: {job.reason}")
    note(": ".join(filter(None, [f"Job {job.id} is {job.state}", job.reason])) + ".")


def _json_fields(info: rbnb.JobInfo | rbnb.AgentInfo) -> dict[str, Any]:
    from rbnb.model.jobs import as_json

    return as_json(info)


def _time_text(time: Any) -> str:
    """Format a time to the second."""
    return f"{time.astype('M8[s]')}Z"


def _for_terminal(text: str) -> str:
    return "".join(each if each in "\n\r\t" else printable(each) for each in text)
