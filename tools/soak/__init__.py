"""The soak test: `python -m tools.soak --minutes 10`. It reads /proc, and so needs Linux.

A real `rbnb serve` runs while its rings wrap and clients connect, leave and are killed. `clients`
makes that load. `checks` measures the server's memory, descriptors, threads and archive, and fails
the run if any of them keeps growing.
"""
