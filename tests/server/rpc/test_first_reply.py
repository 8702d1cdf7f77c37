"""A call that fails while its first reply is on its way."""

import asyncio

import pytest

import rbnb
from rbnb.wire import rbnb_pb2 as pb


def test_it_still_ends_with_its_error(server, sink):
    async def handle(call, request, selection):
        sending = asyncio.create_task(call.send(pb.SourceInfo(name="lab")))
        await asyncio.sleep(0)
        sending.cancel()
        raise rbnb.Overrun("amid the reply")

    server._server._service.handlers["ListSources"] = handle
    with pytest.raises(rbnb.Overrun, match="amid the reply"):
        sink.sources()
