"""The read path of subscriptions and monitors, from the connection to the user's loop.

1. `live_fetcher` receives replies in the thread that `fetcher` runs, and reconnects.
2. `delivery` decodes each reply into deliveries: consecutive frames of one source.
3. `inbox` holds the deliveries, and keeps the `position` that the user has reached.
4. `stream` has the public `Stream`, which takes frames from the inbox.

`rolling` has the public `Rolling`. Its `rolling_updater` keeps a subscription's newest samples in a
`rolling_buffer` for each channel.
"""
