"""The Subscribe call: delivers every frame, as fast as the sink takes them."""

import asyncio

from rbnb.model.patterns import Selection
from rbnb.server.handlers.mirror_subscriber import MirrorSubscriber
from rbnb.server.handlers.subscriber import Subscriber
from rbnb.server.rpc.call import ServerCall
from rbnb.wire import rbnb_pb2 as pb


async def subscribe(call: ServerCall, request: pb.SubscribeRequest, selection: Selection) -> None:
    """Send the start position, and then new frames until the call is cancelled."""
    if request.HasField("mirror"):
        subscriber: Subscriber = MirrorSubscriber(call, selection, request.mirror)
    else:
        subscriber = Subscriber(call, selection)
    call.subject = subscriber
    with call.hub.watching(subscriber):
        await call.send((await subscriber.start(request)).encode())
        listening = asyncio.create_task(subscriber.listen(call))
        try:
            while True:
                await subscriber.changed.wait()
                await call.quota.room()
                reply = await subscriber.next_reply()
                if reply.deliveries:
                    await subscriber.send(call, reply)
        finally:
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)
