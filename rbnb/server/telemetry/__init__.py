"""What the server reports about itself.

`status` answers GetStatus and measures the metrics, `log_buffer` collects the log, and
`own_sources` writes both to the sources `_metrics` and `_log`.
"""
