"""The values and rules that all of rbnb shares. This package needs only numpy, and does no I/O.

- Samples: a `block` holds consecutive frames, as a `frame_layout`, a `timing` and `column`s for
  each group of channels. `samples` converts users' values to columns, and `series` is what they
  read back. `channel` has a channel's type and metadata.
- Time: `times` converts times and durations, `window` has the rules of a request's window, and
  `clocks` decides between a source's clock and a server's.
- Summaries: `summary_cells` reduces samples to statistics, and `overview` puts those in buckets.
- Names and access: `names` checks the names of sources and channels, `patterns` matches them
  against wildcards, `address` parses `HOST:PORT`, and `rights` says what a token may do.
- Records: `limits` has a ring's limits, `info` and `jobs` have what listings return, `status`
  has a server's status, and `errors` the exceptions.
- Small helpers: `time_arguments` parses typed times and zones without numpy, `nesting` limits the
  depth of JSON and TOML values, and `plurals` words counts for messages.
"""
