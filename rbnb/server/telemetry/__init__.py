"""What the server reports of itself: its status, and its sources `_log` and `_metrics`."""
