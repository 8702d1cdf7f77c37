"""A call that fails while its first reply is on its way."""

import pytest

import rbnb
from rbnb.server.tasks import until_either
from rbnb.wire import rbnb_pb2 as pb


def test_it_still_ends_with_its_error(server, sink):
    async def fail():
        raise rbnb.Overrun("amid the reply")

    async def handle(call, request, selection):
        await until_either(call.send(pb.SourceInfo(name="lab")), fail())

    server._server._service._handlers["ListSources"] = handle
    with pytest.raises(rbnb.Overrun, match="amid the reply"):
        sink.sources()
