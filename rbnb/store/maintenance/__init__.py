"""Backing up, compacting and rebuilding an archive, for `rbnb archive`.

`backup` makes backups and compacts, by running `copier` as a child process. `repair` rebuilds
summaries and late layers, and erases rings that cannot be opened.
"""
