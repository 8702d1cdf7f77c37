"""Schedules the work items of one context on its workers.

A work item is a call to a plugin, or the read of a computed channel. The proto calls it a `Job`.

- An item runs in steps. Each step is one message to its worker and one result. A call has one step,
  and a read has one for each part of its answer.
- A worker has as many slots as its concurrency, and only a running step takes one. So a slow sink
  holds up nobody, and one worker can serve the many channels of one request.
- A step keeps its slot until its result comes, even if it is no longer wanted. So a worker that is
  stuck gets no more work.
- A step that waits for another computed channel lends its slot, but only to nested items: the reads
  that other items make. So chains cannot deadlock, whatever the order of their plugins.
- No step waits while a worker could take it.
"""

import asyncio
import math
import secrets
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from time import monotonic
from typing import NamedTuple

from rbnb.model.errors import Error, NoPlugin, NoResponse, WorkerTimeout
from rbnb.model.rights import Caller
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb

MAX_WAITING = 500  # work items in one context's queue
WORK_ITEM_ENDED = "the job for which this is fetched has ended"

_item_ids = count(1)


class Requester(NamedTuple):
    """The client that a work item is done for."""

    caller: Caller
    peer: str
    depth: int = 0  # how many plugins on other servers of a cluster wait for it, in a chain


class Worker:
    """The scheduler's record of one connected worker."""

    def __init__(self, address: str, offer: pb.Offer, requester: Requester) -> None:
        self.address = address
        self.offer = offer
        self.caller, self.peer = requester.caller, requester.peer
        # The items that it has begun and not finished, by id. `running` has those with a step under
        # way.
        self.held: dict[int, WorkItem] = {}
        self.running: set[WorkItem] = set()
        self.answered = 0  # how many items it has finished
        # It has asked to leave, and only finishes what it has.
        self.leaving = False
        self.progressed = monotonic()  # when a step last began, fetched or ended
        # The messages to send to it, where None ends its call. The queue is bounded, since each
        # item has at most one step and one cancellation here.
        self.send_queue = asyncio.Queue[pb.ServeReply | None]()

    def __str__(self) -> str:
        return f"worker {self.address} of {self.offer.context!r}"

    def suits(self, item: "WorkItem") -> bool:
        """Whether the worker takes this kind of item: reads, or calls."""
        return self.offer.computes if item.is_read else self.offer.takes_calls

    def has_free_slot(self, *, or_lent: bool) -> bool:
        """Whether it can take another step. With `or_lent`, lent slots count as free."""
        lent = sum(bool(each.lent_slots) for each in self.running) if or_lent else 0
        return len(self.running) - lent < self.offer.concurrency

    @property
    def load(self) -> tuple[float, int, float]:
        """The key by which the least busy worker is chosen."""
        return len(self.running) / self.offer.concurrency, len(self.held), self.progressed


class Scheduler:
    """Gives the steps of one context's work items to its workers, and queues the rest."""

    def __init__(self, context: str) -> None:
        self.context = context
        self.workers: list[Worker] = []  # the newest last
        self.waiting = deque["WorkItem"]()

    @property
    def computes(self) -> bool:
        return any(worker.offer.computes for worker in self.workers)

    def candidates(self, item: "WorkItem") -> list[Worker]:
        """Return the workers that could run the item, whether or not they have a free slot."""
        if item.worker:
            return [item.worker] if item.worker in self.workers else []
        suited = [worker for worker in self.workers if worker.suits(item)]
        # A leaving worker still takes nested items: one that it holds may need it again, further
        # down the chain.
        return [each for each in suited if not each.leaving] or (suited if item.is_nested else [])

    def submit(self, item: "WorkItem") -> None:
        """Begin the item's next step, or queue it. A new item is refused if the queue is full."""
        if self._try_to_begin(item):
            return
        if not item.begun and len(self.waiting) >= MAX_WAITING:
            text = f"{MAX_WAITING} jobs wait for {self.context!r} already: add workers"
            item.resolve(NoResponse(text, "busy"))
        elif item.is_nested:
            self.waiting.appendleft(item)  # it goes first, since another worker waits for it
        else:
            self.waiting.append(item)

    def withdraw(self, item: "WorkItem") -> None:
        if item in self.waiting:
            self.waiting.remove(item)

    def add(self, worker: Worker) -> None:
        self.workers.append(worker)
        self.dispatch()

    def retire(self, worker: Worker) -> None:
        """Let a worker leave once it is done. It gets the queued items that no other can run."""
        worker.leaving = True
        for item in self.waiting:
            if not item.worker and not self.candidates(item) and worker.suits(item):
                item.worker = worker
        self.dispatch()

    def remove(self, worker: Worker, how: str) -> None:
        """Remove a worker that has gone. Fail the items that it held, and reassign queued ones."""
        self.workers.remove(worker)
        for item in [*worker.held.values()]:
            item.lose(how)
        for item in self.waiting:
            if item.worker is worker and not item.is_addressed:
                item.worker = None
        items, self.waiting = self.waiting, deque()
        self.waiting.extend(item for item in items if not self._try_to_begin(item))
        self.dispatch()

    def dispatch(self) -> None:
        """Begin the steps that can begin, and release the leaving workers that are done.

        This must be called after every change that may free a slot.
        """
        still_waiting = []
        while self.waiting and any(worker.has_free_slot(or_lent=True) for worker in self.workers):
            if not self._try_to_begin(item := self.waiting.popleft()):
                still_waiting.append(item)
        self.waiting.extendleft(reversed(still_waiting))
        for worker in self.workers:
            if worker.leaving and not self._is_needed(worker):
                worker.send_queue.put_nowait(None)

    def _is_needed(self, worker: Worker) -> bool:
        items = (*worker.held.values(), *self.waiting)
        return any(item.worker is worker and not item.closed for item in items)

    def _try_to_begin(self, item: "WorkItem") -> bool:
        """Begin the item's step, or fail it if no worker suits. Return False if it must wait."""
        if not (workers := self.candidates(item)):
            item.resolve(self.no_worker_error(item.is_read, item.worker))
        elif free := [worker for worker in workers if worker.has_free_slot(or_lent=item.is_nested)]:
            item.begin(min(free, key=lambda worker: worker.load))
        else:
            return False
        return True

    def no_worker_error(self, is_read: bool, worker: Worker | None = None) -> NoResponse:
        """Return the error that explains why no worker can take a read or a call."""
        if is_read:
            return NoPlugin(f"no worker computes {self.context!r}")
        if worker:
            return NoResponse(f"{worker} has gone", "no worker")
        if any(not each.leaving for each in self.workers):
            text = f"{self.context!r} computes channels, and takes no calls: those need on_call="
            return NoResponse(text, "no worker")
        return NoResponse(f"no worker serves {self.context!r}", "no worker")


class WorkItem:
    """One call or one read, which a worker answers step by step.

    Its owner awaits `step` for each result, and must `close` it in the end. `deadline` is on the
    monotonic clock. With `worker`, the item is addressed to that worker alone.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        request: pb.Payload | pb.Read,
        requester: Requester,
        deadline: float,
        *,
        parent: "WorkItem | None" = None,
        worker: Worker | None = None,
    ) -> None:
        self.id = next(_item_ids)
        # The worker presents this to fetch the item's input with the requester's rights.
        self.ticket = f"{self.id}.{secrets.token_hex(16)}"
        self.scheduler = scheduler
        self.request = request
        self.is_read = isinstance(request, pb.Read)
        self.requester = requester
        self.parent = parent  # the item whose worker has asked for this read
        self.is_nested = bool(parent or requester.depth)
        self.worker = worker  # set once the item is bound to a worker
        self.is_addressed = worker is not None
        self.begun = self.closed = False
        self.lent_slots = 0  # how many `lending` contexts are open
        self.loss: NoResponse | None = None  # set once its worker has gone
        self._deadline = deadline
        self._progressed = 0.0  # when it last showed activity, on the monotonic clock
        self._nested_steps = 0  # steps of nested reads under way, which have their own timeouts
        self._outcome: asyncio.Future[object] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_wanted(self) -> bool:
        """Whether a worker holds the item, and its requester still waits for the answer."""
        held = self.worker is not None and self.id in self.worker.held
        return held and not (self.closed or self.loss)

    async def step(self) -> object:
        """Run the next step and return the worker's result, or raise its error."""
        if self.loss:
            raise self.loss
        self._outcome = outcome = asyncio.get_running_loop().create_future()
        self._progressed = monotonic()
        if self.parent:
            self.parent._nested_steps += 1
        try:
            self.scheduler.submit(self)
            if not outcome.done():
                self._check_timeout()
            result = await outcome
        finally:
            self._outcome = None
            if self._timer:
                self._timer.cancel()
            if self.parent:
                self.parent._nested_steps -= 1
                self.parent.progress()
        if isinstance(result, Error):
            raise result
        return result

    def close(self) -> None:
        """Cancel whatever is left of the item. A running step keeps its slot until it ends."""
        if self.closed:
            return
        self.closed, worker = True, self.worker
        self.scheduler.withdraw(self)
        if worker and self.id in worker.held:
            worker.send_queue.put_nowait(pb.ServeReply(cancel=self.id))
            if self not in worker.running:
                del worker.held[self.id]
        if worker and worker.leaving:
            self.scheduler.dispatch()

    def progress(self) -> None:
        """Note activity, which restarts the timeout of this item and of those that wait for it."""
        self._progressed = monotonic()
        if self.worker:
            self.worker.progressed = self._progressed
        if self.parent:
            self.parent.progress()

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Lend the step's slot to nested items while this context is open."""
        self.lent_slots += 1
        try:
            self.scheduler.dispatch()
            yield
        finally:
            self.lent_slots -= 1

    # The scheduler and the worker's Serve call use the rest.

    def begin(self, worker: Worker) -> None:
        """Send the next step to this worker, and take one of its slots."""
        if self.begun:
            message = pb.ServeReply(more=self.id)
        else:
            message = pb.ServeReply()
            item = message.job
            item.id, item.ticket = self.id, self.ticket
            item.token_name, item.peer = self.requester.caller.name, self.requester.peer
            (item.read if self.is_read else item.call).CopyFrom(self.request)  # type: ignore[arg-type]
        self.worker, self.begun = worker, True
        worker.held[self.id] = self
        worker.running.add(self)
        worker.send_queue.put_nowait(message)
        self.progress()

    def answer(self, outcome: object, *, continues: bool) -> None:
        """End the running step with the worker's result, and free its slot.

        `continues` is true if the item has more steps.
        """
        worker = self.worker
        assert worker is not None
        worker.running.remove(self)
        if self.closed or not continues:
            del worker.held[self.id]
            worker.answered += 1
        self.progress()
        self.resolve(outcome)
        self.scheduler.dispatch()

    def lose(self, how: str) -> None:
        """Fail the item because its worker has gone."""
        self.loss = NoResponse(f"{self.worker} {how} before it had answered", "died")
        self.scheduler.withdraw(self)
        self.resolve(self.loss)

    def resolve(self, outcome: object) -> None:
        """End the step with this outcome. If it is an `Error`, `step` raises it."""
        if self._outcome and not self._outcome.done():
            self._outcome.set_result(outcome)

    def _check_timeout(self) -> None:
        """Fail the step if it has timed out, and otherwise set a timer to check again.

        The limit is the item's deadline. A read also fails if it makes no progress for as long as
        `patience`, the timeout that its workers gave when they connected.
        """
        running = self.worker is not None and self in self.worker.running
        limit, within = self._deadline, "within the timeout"
        if self.is_read and (workers := self.scheduler.candidates(self)):
            patience = max(worker.offer.patience / SECOND or math.inf for worker in workers)
            # For a queued step, the progress of any worker counts, since the queue is moving.
            since = max([self._progressed, *(each.progressed for each in workers if not running)])
            since = monotonic() if self._nested_steps else since
            if since + patience < limit:
                limit, within = since + patience, f"for {patience:g} s, which is its `patience`"
        if (left := limit - monotonic()) > 0:
            if left < math.inf:
                loop = asyncio.get_running_loop()
                self._timer = loop.call_later(min(left, 3600), self._check_timeout)
        elif running:
            self.resolve(WorkerTimeout(f"{self.worker} did not answer {within}"))
        else:
            # Withdraw it at once, since its requester is told that no worker became free.
            self.scheduler.withdraw(self)
            text = f"no worker of {self.scheduler.context!r} became free {within}"
            self.resolve(WorkerTimeout(text))
