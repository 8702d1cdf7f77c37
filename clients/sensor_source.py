"""Push ten readings a second to the source `sensor`, until Ctrl-C.

The server is $RBNB_SERVER, or else 127.0.0.1:3333.
"""

import itertools
import math
import time
from contextlib import suppress

import rbnb


def read_sensor(step: int) -> dict[str, float]:
    """Put your instrument here."""
    return {
        "temperature": round(20 + 2 * math.sin(step / 20), 2),
        "humidity": round(45 + 5 * math.cos(step / 20), 2),
    }


def main() -> None:
    with rbnb.Source("sensor", max_age="24h") as source:
        source.register("temperature", unit="°C")
        source.register("humidity", unit="%")
        for step in itertools.count():
            source.flush(read_sensor(step))  # one frame, stamped now
            time.sleep(0.1)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
