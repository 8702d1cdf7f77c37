"""The workers of one context, and the jobs that wait for them.

- A job goes in steps, each a message to its worker and one result. A call has one step, and a read
  one for each part.
- Only a step takes one of a worker's places. So a slow sink holds up nobody, and one worker can
  serve the many channels of one request.
- A step keeps its place until its result comes, even if it is no longer wanted. So a worker that is
  stuck gets no more.
- A step that waits for a computed channel lends its place, but only to the reads that jobs make.
  So chains cannot deadlock, whatever the order of their plugins.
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

MAX_WAITING = 500
WORK_ITEM_ENDED = "the job for which this is fetched has ended"

_numbers = count(1)


class Requester(NamedTuple):
    caller: Caller
    peer: str
    depth: int = 0  # as for its call


class Worker:
    def __init__(self, address: str, offer: pb.Offer, requester: Requester) -> None:
        self.address = address
        self.offer = offer
        self.caller, self.peer = requester.caller, requester.peer
        self.held: dict[int, WorkItem] = {}
        self.running: set[WorkItem] = set()
        self.answered = 0
        self.leaving = False
        self.progressed = monotonic()  # when a step last began, fetched or ended
        # Bounded by its jobs, each of which has at most a step and a cancel here. None is the end.
        self.outbox = asyncio.Queue[pb.ServeReply | None]()

    def __str__(self) -> str:
        return f"worker {self.address} of {self.offer.context!r}"

    def suits(self, item: "WorkItem") -> bool:
        return self.offer.computes if item.is_read else self.offer.takes_calls

    def has_place(self, *, or_lent: bool) -> bool:
        lent = sum(bool(each.lends) for each in self.running) if or_lent else 0
        return len(self.running) - lent < self.offer.concurrency

    @property
    def load(self) -> tuple[float, int, float]:
        return len(self.running) / self.offer.concurrency, len(self.held), self.progressed


class Scheduler:
    def __init__(self, context: str) -> None:
        self.context = context
        self.workers: list[Worker] = []  # the newest last
        self.waiting = deque["WorkItem"]()

    @property
    def computes(self) -> bool:
        return any(worker.offer.computes for worker in self.workers)

    def candidates(self, item: "WorkItem") -> list[Worker]:
        if item.worker:
            return [item.worker] if item.worker in self.workers else []
        suited = [worker for worker in self.workers if worker.suits(item)]
        # What a leaving worker holds may need it once more, further down the chain.
        return [each for each in suited if not each.leaving] or (suited if item.is_nested else [])

    def submit(self, item: "WorkItem") -> None:
        if self._place(item):
            return
        if not item.begun and len(self.waiting) >= MAX_WAITING:
            text = f"{MAX_WAITING} jobs wait for {self.context!r} already: add workers"
            item.settle(NoResponse(text, "busy"))
        elif item.is_nested:
            self.waiting.appendleft(item)  # it holds up another worker
        else:
            self.waiting.append(item)

    def withdraw(self, item: "WorkItem") -> None:
        if item in self.waiting:
            self.waiting.remove(item)

    def add(self, worker: Worker) -> None:
        self.workers.append(worker)
        self.review()

    def retire(self, worker: Worker) -> None:
        """The last worker also finishes what is waiting now."""
        worker.leaving = True
        for item in self.waiting:
            if not item.worker and not self.candidates(item) and worker.suits(item):
                item.worker = worker
        self.review()

    def remove(self, worker: Worker, how: str) -> None:
        self.workers.remove(worker)
        for item in [*worker.held.values()]:
            item.lose(how)
        for item in self.waiting:
            if item.worker is worker and not item.is_addressed:
                item.worker = None
        items, self.waiting = self.waiting, deque()
        self.waiting.extend(item for item in items if not self._place(item))
        self.review()

    def review(self) -> None:
        """After any change: begin the steps that can, and let go the workers that are done."""
        passed = []
        while self.waiting and any(worker.has_place(or_lent=True) for worker in self.workers):
            if not self._place(item := self.waiting.popleft()):
                passed.append(item)
        self.waiting.extendleft(reversed(passed))
        for worker in self.workers:
            if worker.leaving and not self._is_needed(worker):
                worker.outbox.put_nowait(None)

    def _is_needed(self, worker: Worker) -> bool:
        items = (*worker.held.values(), *self.waiting)
        return any(item.worker is worker and not item.closed for item in items)

    def _place(self, item: "WorkItem") -> bool:
        """Returns whether it need not wait."""
        if not (workers := self.candidates(item)):
            item.settle(self.absence(item.is_read, item.worker))
        elif free := [worker for worker in workers if worker.has_place(or_lent=item.is_nested)]:
            item.begin(min(free, key=lambda worker: worker.load))
        else:
            return False
        return True

    def absence(self, is_read: bool, worker: Worker | None = None) -> NoResponse:
        if is_read:
            return NoPlugin(f"no worker computes {self.context!r}")
        if worker:
            return NoResponse(f"{worker} has gone", "no worker")
        if any(not each.leaving for each in self.workers):
            text = f"{self.context!r} computes channels, and takes no calls: those need on_call="
            return NoResponse(text, "no worker")
        return NoResponse(f"no worker serves {self.context!r}", "no worker")


class WorkItem:
    """`close` it in the end, which cancels what is left of it. `deadline` is monotonic."""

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
        self.id = next(_numbers)
        self.ticket = f"{self.id}.{secrets.token_hex(16)}"
        self.scheduler = scheduler
        self.request = request
        self.is_read = isinstance(request, pb.Read)
        self.requester = requester
        self.parent = parent  # the job that has asked for this read
        self.is_nested = bool(parent or requester.depth)
        self.worker = worker  # once it is bound to one
        self.is_addressed = worker is not None
        self.begun = self.closed = False
        self.lends = 0
        self.loss: NoResponse | None = None  # once its worker has gone
        self._deadline = deadline
        self._progressed = 0.0
        self._awaited = 0  # steps of its own reads, which have their own patience
        self._outcome: asyncio.Future[object] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_wanted(self) -> bool:
        held = self.worker is not None and self.id in self.worker.held
        return held and not (self.closed or self.loss)

    async def step(self) -> object:
        """What its worker gives next."""
        if self.loss:
            raise self.loss
        self._outcome = outcome = asyncio.get_running_loop().create_future()
        self._progressed = monotonic()
        if self.parent:
            self.parent._awaited += 1
        try:
            self.scheduler.submit(self)
            if not outcome.done():
                self._watch()
            result = await outcome
        finally:
            self._outcome = None
            if self._timer:
                self._timer.cancel()
            if self.parent:
                self.parent._awaited -= 1
                self.parent.progress()
        if isinstance(result, Error):
            raise result
        return result

    def close(self) -> None:
        if self.closed:
            return
        self.closed, worker = True, self.worker
        self.scheduler.withdraw(self)
        if worker and self.id in worker.held:
            worker.outbox.put_nowait(pb.ServeReply(cancel=self.id))
            if self not in worker.running:
                del worker.held[self.id]
        if worker and worker.leaving:
            self.scheduler.review()

    def progress(self) -> None:
        """A step that fetches is not silent, and nor are those that wait for it."""
        self._progressed = monotonic()
        if self.worker:
            self.worker.progressed = self._progressed
        if self.parent:
            self.parent.progress()

    @contextmanager
    def lending(self) -> Iterator[None]:
        self.lends += 1
        try:
            self.scheduler.review()
            yield
        finally:
            self.lends -= 1

    # For its crew and its worker.

    def begin(self, worker: Worker) -> None:
        if self.begun:
            message = pb.ServeReply(more=self.id)
        else:
            caller, peer, _ = self.requester
            message = pb.ServeReply()
            item = message.job
            item.id, item.ticket, item.token_name, item.peer = (
                self.id,
                self.ticket,
                caller.name,
                peer,
            )
            (item.read if self.is_read else item.call).CopyFrom(self.request)  # type: ignore[arg-type]
        self.worker, self.begun = worker, True
        worker.held[self.id] = self
        worker.running.add(self)
        worker.outbox.put_nowait(message)
        self.progress()

    def answer(self, outcome: object, *, continues: bool) -> None:
        worker = self.worker
        assert worker is not None
        worker.running.remove(self)
        if self.closed or not continues:
            del worker.held[self.id]
            worker.answered += 1
        self.progress()
        self.settle(outcome)
        self.scheduler.review()

    def lose(self, how: str) -> None:
        self.loss = NoResponse(f"{self.worker} {how} before it had answered", "died")
        self.scheduler.withdraw(self)
        self.settle(self.loss)

    def settle(self, outcome: object) -> None:
        """End the step. An `Error` is raised."""
        if self._outcome and not self._outcome.done():
            self._outcome.set_result(outcome)

    def _watch(self) -> None:
        running = self.worker is not None and self in self.worker.running
        limit, within = self._deadline, "within the timeout"
        if self.is_read and (workers := self.scheduler.candidates(self)):
            patience = max(worker.offer.patience / SECOND or math.inf for worker in workers)
            # A queue that moves is no silence.
            since = max([self._progressed, *(each.progressed for each in workers if not running)])
            since = monotonic() if self._awaited else since
            if since + patience < limit:
                limit, within = since + patience, f"for {patience:g} s, which is its `patience`"
        if (left := limit - monotonic()) > 0:
            if left < math.inf:
                self._timer = asyncio.get_running_loop().call_later(min(left, 3600), self._watch)
        elif running:
            self.settle(WorkerTimeout(f"{self.worker} did not answer {within}"))
        else:
            # Here and now, since its sender is told that no worker has had it.
            self.scheduler.withdraw(self)
            self.settle(
                WorkerTimeout(f"no worker of {self.scheduler.context!r} became free {within}")
            )
