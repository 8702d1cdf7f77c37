"""Plot the last seconds of some channels, live: `python live_plot.py [PATTERN...]`.

It needs matplotlib. With no pattern it shows sensor_source.py, or the weather of `rbnb demo`.
The server is $RBNB_SERVER, or else 127.0.0.1:3333. Closing the window ends it.
Text, blobs and long arrays are left out: the plot page shows those.
"""

import sys
from contextlib import suppress

import matplotlib.pyplot as plt
import numpy as np

import rbnb

WINDOW = np.timedelta64(10, "s")
SECOND = np.timedelta64(1, "s")
MAX_TRACES = 8  # of an array

plt.rcParams["text.parse_math"] = False  # a name may hold dollar signs


class Traces:
    """A channel's samples in the window. NaN breaks the line where some are missing."""

    def __init__(self, axes: plt.Axes, series: rbnb.Series) -> None:
        self.times = series.times[:0]
        self.values = np.empty((0, series.values[0].size))
        self.lines = axes.plot(self.values, marker="" if (series.rate or 0) > 20 else ".")
        for index, line in enumerate(self.lines):
            name = series.name + (f"[{index}]" if len(self.lines) > 1 else "")
            line.set_label(name + (f" ({series.unit})" if series.unit else ""))

    def extend(self, series: rbnb.Series, skipped: bool) -> None:
        times, values = series.times, series.values.reshape(len(series), -1)
        values = np.abs(values) if np.iscomplexobj(values) else values
        pause = (times[0] - self.times[-1]) / SECOND if len(self.times) else 0
        late = pause * (series.rate or 0) > 1.9
        breaks = [0] * bool(skipped or late) + series.gaps
        times = np.concatenate([self.times, np.insert(times, breaks, times[breaks])])
        values = np.concatenate([self.values, np.insert(values.astype(float), breaks, np.nan, 0)])
        kept = times >= times[-1] - WINDOW
        self.times, self.values = times[kept], values[kept]

    def draw(self, newest: np.datetime64) -> None:
        for line, values in zip(self.lines, self.values.T, strict=True):
            line.set_data((self.times - newest) / SECOND, values)


def main() -> None:
    patterns = sys.argv[1:] or ["sensor/**", "weather/wind"]
    figure, axes = plt.subplots(layout="constrained")
    axes.set(xlabel="seconds before the newest sample", xlim=(-WINDOW / SECOND, 0))
    channels: dict[str, Traces] = {}

    def redraw() -> None:
        while (frame := stream.get(timeout=0)) is not None:
            for name, series in frame.items():
                if series.dtype in ("text", "blob") or series.values[0].size > MAX_TRACES:
                    continue
                if name not in channels:
                    channels[name] = Traces(axes, series)
                    axes.legend(loc="upper left")
                channels[name].extend(series, frame.skipped != 0)
        if channels:
            newest = max(traces.times[-1] for traces in channels.values())
            for traces in channels.values():
                traces.draw(newest)
            axes.relim()
            axes.autoscale_view(scalex=False)
            figure.canvas.draw_idle()

    # A monitor skips what a slow window cannot draw in time, and so stays current.
    with rbnb.Sink() as sink, sink.monitor(patterns, max_lag=1) as stream:
        timer = figure.canvas.new_timer(interval=50)
        timer.add_callback(redraw)
        timer.start()
        plt.show()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
