"""Backing up, compacting and rebuilding an archive, for `rbnb archive`."""
