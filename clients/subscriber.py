"""Print every reading of sensor_source.py, from ten seconds back and then live, until Ctrl-C.

The server is $RBNB_SERVER, or else 127.0.0.1:3333.
"""

from contextlib import suppress

import rbnb


def main() -> None:
    with rbnb.Sink() as sink, sink.subscribe("sensor/**", last="10s") as stream:
        for frame in stream:
            late = " (late)" if frame.late else ""  # frames come in the order of their arrival
            for name, series in frame.items():
                for time, value in zip(series.times, series.values, strict=True):
                    print(f"{time}Z {name} {value} {series.unit}{late}")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
