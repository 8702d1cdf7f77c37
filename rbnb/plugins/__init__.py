"""Workers on the bus: code that computes channels on request, or answers calls.

The server sends a worker work items, each of which is a read of a computed channel or a call. The
proto's name for a work item is `Job`.

`plugin` has the public class, which keeps one `session` with the server open. The session makes an
`invocation` of the handler for each work item. `handler_api` is what the handler is given,
`options` parses its options, and `parts` encodes what it returns for a read.

For `rbnb plugin`, `loader` imports a handler by its name, `worker_pool` runs several worker
processes, and `command` makes a handler of an ordinary program. `builtin` has the plugins that come
with rbnb.
"""
