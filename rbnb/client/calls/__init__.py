"""`Sink.call` and `Sink.call_all`: messages to plugins, and their answers."""
