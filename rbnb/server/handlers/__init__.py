"""The handlers, which answer each call once it has been authorised.

- Write: `write` runs the session and drops resent frames, `append_checks` checks each append, and
  `write_acks` acknowledges it.
- Subscribe and Monitor: `subscribe` and `monitor`. The state of a Subscribe call is a `subscriber`
  or a `mirror_subscriber`, and all of them share `follower`.
- Request and Overview: `request`.
- ListSources and ListChannels: `listings`.
- ResizeRing, PreviewResize, ClearRing and DeleteRing: `ring_admin`.
- MoveCopy, for mirrors: `move_copy`.
- Call, CallAll and ListServices: `plugin_calls`. A worker's own call, Serve: `serve`.

GetStatus is in `rbnb.server.telemetry.status`, and the calls for jobs are in `rbnb.jobs`.
"""
