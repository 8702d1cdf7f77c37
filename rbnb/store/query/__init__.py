"""Answering requests and overviews, in steps of bounded size.

`request` reads a window in chunks, with a `span_reader` for each channel. `overview` reduces a
window to buckets, with a `bucket_reader` for each channel, and `late_buckets` for its late samples.
"""
