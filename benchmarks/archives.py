"""Archives that are written once, and then read cold."""

import os

import rbnb

# In seconds. Samples follow at one a millisecond, and each of `c0` has its number as its value.
START = 1_700_000_000


def write_samples(server, name, count, *, channels=1, slowly=False):
    """One sample of each channel in a frame. `slowly` gives each frame a commit of its own."""
    frame = {f"c{number - channels // 2}": -1.0 for number in range(channels)}
    with rbnb.Source(name, server, archive="all") as source:
        for number in range(count):
            frame["c0"] = float(number)
            source.flush(frame, time=START + number / 1000)
            if slowly:
                source.sync()


def forget(folder):
    """Drop an archive from the kernel's cache, except for the pages that a server has touched."""
    with (folder / "data.mdb").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
