"""Who is on the bus. A plugin that computes channels shares its names with the sources."""

import hmac
import secrets
from collections.abc import Callable

from rbnb.model.errors import Denied, InvalidArgument, SourceBusy
from rbnb.model.patterns import Selection
from rbnb.model.rights import Caller
from rbnb.server.bus.scheduler import WORK_ITEM_ENDED, Requester, Scheduler, Worker, WorkItem
from rbnb.server.hub import Hub
from rbnb.server.leases import Leases
from rbnb.wire import rbnb_pb2 as pb

_MAX_FORMER = 1_000


class Registry:
    def __init__(self, hub: Hub, leases: Leases) -> None:
        self.id = secrets.token_hex(4)
        self.schedulers: dict[str, Scheduler] = {}  # each has a worker
        self.workers: dict[str, Worker] = {}  # by address
        self.former: dict[str, None] = {}  # plugins that computed channels, the latest last
        self.on_change: Callable[[], object] = lambda: None  # a worker has joined or gone
        self._hub = hub
        self._leases = leases

    def scheduler(self, context: str) -> Scheduler:
        return self.schedulers.get(context) or Scheduler(context)

    def computes(self, name: str | None) -> bool:
        return name in self.schedulers and self.schedulers[name].computes

    def join(self, offer: pb.Offer, requester: Requester) -> Worker:
        context = offer.context
        # A source that is just opening has its lease, and no ring yet.
        if offer.computes and (context in self._hub.rings or self._leases.peer(context)):
            raise hides_source(context)
        worker = Worker(f".{self.id}.{secrets.token_hex(6)}", offer, requester)
        self.workers[worker.address] = worker
        self.schedulers.setdefault(context, Scheduler(context)).add(worker)
        self.on_change()
        return worker

    def remove(self, worker: Worker, how: str) -> None:
        context = worker.offer.context
        del self.workers[worker.address]
        self.on_change()
        self.schedulers[context].remove(worker, how)
        if not self.schedulers[context].workers:
            del self.schedulers[context]
        if worker.offer.computes:
            self.former.pop(context, None)
            self.former[context] = None
            if len(self.former) > _MAX_FORMER:
                del self.former[next(iter(self.former))]

    def check_source(self, name: str) -> None:
        if self.computes(name):
            raise SourceBusy(f"source {name!r} would hide the plugin of that name: give it another")

    def check_followed(self, selection: Selection) -> None:
        """A stream would wait for ever."""
        for pattern in selection.patterns:
            if self.computes(pattern.source):
                raise InvalidArgument(
                    f"{pattern.text!r} is computed on request, and has no frames to follow:"
                    " request it, or compute it into a ring with `rbnb plugin run --from --to`"
                )

    def work_item_of(self, ticket: str, caller: Caller) -> WorkItem:
        """A ticket is good only with its worker's token, and only while its job is wanted."""
        number = ticket.partition(".")[0]
        if number.isdecimal() and len(number) < 20:
            for worker in self.workers.values():
                item = worker.held.get(int(number)) if worker.caller is caller else None
                if item and item.is_wanted and hmac.compare_digest(item.ticket, ticket):
                    return item
        raise Denied(WORK_ITEM_ENDED)


def hides_source(context: str) -> InvalidArgument:
    return InvalidArgument(
        f"plugin {context!r} would hide the source of that name: give it another"
    )
