"""A worker that speaks the protocol itself, as one in another language would."""

import queue

import grpc

from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import rbnb_pb2_grpc


class RawWorker:
    def __init__(self, server, metadata=(), **offer):
        self.channel = grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])
        self.rings = rbnb_pb2_grpc.RingsStub(self.channel)
        self._requests = queue.SimpleQueue()
        usual = {"context": "raw", "computes": True, "takes_calls": True, "concurrency": 1}
        self.send(offer=pb.Offer(**usual | offer))
        serve = rbnb_pb2_grpc.BusStub(self.channel).Serve
        self.replies = serve(iter(self._requests.get, None), timeout=60, metadata=metadata)

    def send(self, **fields):
        self._requests.put(pb.ServeRequest(**fields))

    def next_job(self):
        return next(reply.job for reply in self.replies if reply.HasField("job"))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._requests.put(None)
        self.channel.close()
