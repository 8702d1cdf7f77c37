"""`Sink.call` and `Sink.call_all`: messages to the workers on the bus, and their answers.

`calls` makes the calls, `payloads` encodes what they carry, and `call_streams` reuses gRPC streams.
"""
