"""The handlers, which answer each call once it has been authorised.

- Write: `write` runs the session and drops resent frames, `append_checks` checks each append, and
  `write_acks` acknowledges it.
- Subscribe and Monitor: `subscribe` and `monitor`, which share `follower`.
- Request and Overview: `request`.
- ListSources and ListChannels: `listings`.
- ResizeRing, PreviewResize, ClearRing and DeleteRing: `ring_admin`.
- Call, CallAll and ListServices: `plugin_calls`. A worker's own call, Serve: `serve`.

GetStatus is in `rbnb.server.telemetry.status`, and the calls for jobs are in `rbnb.jobs`.
"""
