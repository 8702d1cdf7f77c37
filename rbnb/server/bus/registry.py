"""The registry of the plugins' workers, by context and by address.

The name of a computed channel starts with its plugin's context, as that of a stored channel starts
with its source. So a plugin that computes channels and a source cannot have the same name.
"""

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

_MAX_FORMER = 1_000  # how many contexts `Registry.former` remembers


class Registry:
    """Knows which workers are connected, and holds a `Scheduler` for each of their contexts."""

    def __init__(self, hub: Hub, leases: Leases) -> None:
        self.id = secrets.token_hex(4)  # the first part of each worker's address
        self.schedulers: dict[str, Scheduler] = {}  # only for contexts that have a worker
        self.workers: dict[str, Worker] = {}  # by address
        # The contexts of computing workers that have left, the latest last. They let an error say
        # that a plugin is missing, and not just a channel.
        self.former: dict[str, None] = {}
        # Called when a worker joins or leaves.
        self.on_change: Callable[[], object] = lambda: None
        self._hub = hub
        self._leases = leases

    def scheduler(self, context: str) -> Scheduler:
        """Return the context's scheduler, or an empty one if it has no worker."""
        return self.schedulers.get(context) or Scheduler(context)

    def computes(self, name: str | None) -> bool:
        """Whether a worker computes channels under this name."""
        return name in self.schedulers and self.schedulers[name].computes

    def join(self, offer: pb.Offer, requester: Requester) -> Worker:
        """Register a worker and give it an address.

        A worker that computes channels is refused if a source has the name of its context.
        """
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
        """Unregister a worker. `how` says how it ended, for the errors of its work items."""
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
        """Refuse a source that has the name of a plugin that computes channels."""
        if self.computes(name):
            raise SourceBusy(f"source {name!r} would hide the plugin of that name: give it another")

    def check_followed(self, selection: Selection) -> None:
        """Refuse to subscribe to or monitor a computed channel: the stream would wait for ever."""
        for pattern in selection.patterns:
            if self.computes(pattern.source):
                raise InvalidArgument(
                    f"{pattern.text!r} is computed on request, and has no frames to follow:"
                    " request it, or compute it into a ring with `rbnb plugin run --from --to`"
                )

    def work_item_of(self, ticket: str, caller: Caller) -> WorkItem:
        """Return the work item that a ticket stands for, or raise `Denied`.

        A worker presents a ticket to fetch an item's input with the requester's rights. The ticket
        is valid only with that worker's token, and only while the item is still wanted.
        """
        number = ticket.partition(".")[0]
        if number.isdecimal() and len(number) < 20:
            for worker in self.workers.values():
                item = worker.held.get(int(number)) if worker.caller is caller else None
                if item and item.is_wanted and hmac.compare_digest(item.ticket, ticket):
                    return item
        raise Denied(WORK_ITEM_ENDED)


def hides_source(context: str) -> InvalidArgument:
    """Return the error for a plugin that has the name of a source."""
    return InvalidArgument(
        f"plugin {context!r} would hide the source of that name: give it another"
    )
