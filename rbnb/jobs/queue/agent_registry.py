"""The agents that a server knows, and the rules by which one may take a job."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator

from rbnb.model.jobs import MAX_ATTEMPTS_HELD
from rbnb.model.rights import Caller
from rbnb.model.times import DAY
from rbnb.wire import rbnb_pb2 as pb

_MAX_OFFLINE = 1000  # the most offline agents with no attempts to remember
_REASONS_SHOWN = 3  # for how many agents a waiting job says why they do not take it


class KnownAgent:
    """The server's record of one `rbnb agent` process, which lasts across its reconnections."""

    def __init__(self, agent_id: str, name: str) -> None:
        self.id = agent_id
        self.offer = pb.AgentOffer(name=name)  # without its id, tasks and attempts
        self.tasks: dict[str, pb.TaskOffer] = {}
        self.peer = ""  # its network address
        self.caller = Caller("", {})  # of its last connection
        self.online = False
        self.heard = time.time_ns()  # when its last message arrived
        # Counted in housekeeping ticks, so that a server that was frozen does not time agents out.
        self.silent_seconds = 0.0
        # Its attempts, by key. A cancelled attempt still takes resources until it has ended.
        self.held: dict[str, pb.Attempt] = {}
        # Replies that wait to be sent: at most three for each attempt that it holds.
        self.reply_queue: list[pb.AgentReply] = []
        self.reloads = 0  # the number of the last request to reread its file
        # Wakes the agent's current `AgentSession`. Each new session puts its own event here, so a
        # session that finds another event knows that it has been replaced.
        self.changed = asyncio.Event()
        self.answered = asyncio.Event()  # set when it sends an offer, or goes offline

    def __str__(self) -> str:
        return f"agent {self.offer.name!r}"

    @property
    def free(self) -> int:
        """The resources that its attempts leave unused."""
        return max(self.offer.resources - sum(each.resources for each in self.held.values()), 0)

    def send(self, reply: pb.AgentReply) -> None:
        if self.online:
            self.reply_queue.append(reply)
            self.changed.set()

    def wait_reason(self, name: str) -> str:
        """Return why it cannot take a job of this task now, or "". It must offer the task."""
        offer, task = self.offer, self.tasks[name]
        if not self.online or offer.leaving:
            return f"{self} is offline"
        if offer.off_schedule:
            return f"{self} is outside its schedule, {offer.schedule!r}"
        if task.off_schedule:
            return f"the task is outside its schedule on {self}, {task.schedule!r}"
        if task.resources > offer.resources:
            return f"it needs {task.resources} resources, and {self} has only {offer.resources}"
        if task.resources > (free := self.free):
            return f"it needs {task.resources} resources, and {self} has {free} free"
        if sum(each.task == name for each in self.held.values()) >= task.max_instances:
            return f"{self} is at the task's max_instances, {task.max_instances}"
        if len(self.held) >= MAX_ATTEMPTS_HELD:
            return f"{self} runs {MAX_ATTEMPTS_HELD:,} jobs, which is the limit"
        return ""

    def describe(self, tasks: Collection[str], jobs: Collection[int]) -> pb.AgentInfo:
        """Return its state for a client, showing only the given tasks and jobs."""
        info = pb.AgentInfo(
            offer=self.offer,
            peer=self.peer,
            online=self.online,
            heard=self.heard,
            free_resources=self.free,
            jobs=sorted(jobs),
        )
        info.offer.tasks.extend(task for name, task in self.tasks.items() if name in tasks)
        return info


class AgentRegistry:
    """All agents that are online, or were so lately."""

    def __init__(self) -> None:
        self.agents: dict[str, KnownAgent] = {}  # by id

    def __iter__(self) -> Iterator[KnownAgent]:
        return iter(self.agents.values())

    def get_or_add(self, agent_id: str, name: str) -> KnownAgent:
        if agent_id not in self.agents:
            self.forget(name)
            self.agents[agent_id] = KnownAgent(agent_id, name)
        return self.agents[agent_id]

    def forget(self, name: str | None = None) -> None:
        """Drop the offline agents that hold no attempts and are no longer worth listing.

        An agent is dropped if it has this `name` or that of an online agent, if it has been silent
        for a day, or if there are `_MAX_OFFLINE` newer ones.
        """
        idle = [key for key, each in self.agents.items() if not (each.online or each.held)]
        online, oldest = {each.offer.name for each in self if each.online}, time.time_ns() - DAY
        for newer, key in enumerate(reversed(idle)):
            agent = self.agents[key]
            if agent.offer.name in (name, *online) or agent.heard < oldest or newer >= _MAX_OFFLINE:
                del self.agents[key]

    def wait_reason(self, task: str, may_run: Callable[[Caller], bool]) -> str:
        """Return why no agent takes a job of this task now."""
        offering = sorted((each for each in self if task in each.tasks), key=lambda a: not a.online)
        if not offering:
            return f"no agent that is online offers task {task!r}"
        if not (offering := [each for each in offering if may_run(each.caller)]):
            return f"no agent that offers task {task!r} has a token that may read its channels"
        reasons = [agent.wait_reason(task) for agent in offering[:_REASONS_SHOWN]]
        more = len(offering) - len(reasons)
        return "; ".join([*filter(None, reasons), *[f"{more} more cannot take it"] * bool(more)])
