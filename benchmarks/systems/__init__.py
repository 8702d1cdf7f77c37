"""The systems that are compared: rbnb (`ours`), Redis Streams, NATS JetStream and bare gRPC.

Each module has a context manager `serve`, a `Writer` and a `Reader`. Their methods are named after
the workloads, such as `small` and `bulk`, so one benchmark can drive any of them.
"""
