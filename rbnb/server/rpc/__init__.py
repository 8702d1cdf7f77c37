"""What the handlers of all calls share.

`call` reads and sends a call's messages, `quotas` bounds what a client may hold, and `in_process`
makes calls without gRPC. `window_replies` builds the replies of a Request, and `listen_address`
binds the server's ports.
"""
