"""The server: it answers the gRPC calls from a store, and passes work on to plugins and peers.

A call goes through these, in this order:

- `auth.authentication` refuses it unless the server knows its token.
- `service` counts it against the client's limits, and reads its first message.
- `auth.authorization` checks that the token has the right that this call needs.
- `routing` splits it up, if other servers have part of the answer.
- `handlers` answers it, with a module for each kind of call. A frame that is written is checked in
  `handlers.append_checks`, and `handlers.write` recognises one that is resent.

The handlers rely on the rest:

- `hub` gives the event loop access to the store, and `leases` allows one writer for each source.
- `rpc` has the call object and the quotas, and `deliveries` encodes frames for streams.
- `bus` knows the plugins' workers and schedules their work, and `computed` reads the channels that
  they compute.
- `mirroring` has the rules for mirrors' calls, and `clock_watch` notices when the clock is set.

`telemetry` reports on all of this. `rbnb.server_lifecycle` starts and stops a server.
"""
