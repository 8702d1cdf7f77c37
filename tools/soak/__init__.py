"""The soak: `python -m tools.soak --minutes 10`. It reads /proc, and so needs Linux.

A real `rbnb serve` runs while its rings wrap and clients come and go. `visitor` is the clients,
`crowd` starts and kills them, `gauges` measures the server, and `flatness` judges the readings.
"""
