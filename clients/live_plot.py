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


def add_lines(axes: plt.Axes, series: rbnb.Series) -> list[plt.Line2D]:
    marker = "" if (series.rate or 0) > 20 else "."
    return axes.plot(np.empty((0, series.values[0].size)), marker=marker)


def draw(lines: list[plt.Line2D], series: rbnb.Series, newest: np.datetime64) -> None:
    """NaN breaks a line at each gap."""
    seconds, values = (series.times - newest) / SECOND, series.values.reshape(len(series), -1)
    values = np.abs(values) if np.iscomplexobj(values) else values
    seconds = np.insert(seconds, series.gaps, seconds[series.gaps])
    values = np.insert(values.astype(float), series.gaps, np.nan, 0)
    for index, (line, trace) in enumerate(zip(lines, values.T, strict=True)):
        line.set_data(seconds, trace)
        name = series.name + (f"[{index}]" if len(lines) > 1 else "")
        line.set_label(name + (f" ({', then '.join(series.units)})" if series.units else ""))


def is_plain(series: rbnb.Series) -> bool:
    numeric = series.dtype not in ("text", "blob")
    return numeric and len(series) > 0 and series.values[0].size <= MAX_TRACES


def main() -> None:
    patterns = sys.argv[1:] or ["sensor/**", "weather/wind"]
    figure, axes = plt.subplots(layout="constrained")
    axes.set(xlabel="seconds before the newest sample", xlim=(-WINDOW / SECOND, 0))
    lines: dict[str, list[plt.Line2D]] = {}

    def redraw() -> None:
        shown = {name: series for name, series in rolling.snapshot().items() if is_plain(series)}
        newest = max((series.times[-1] for series in shown.values()), default=None)
        for name in list(lines):  # a channel may be renamed, or come back with another shape
            if name not in shown or len(lines[name]) != shown[name].values[0].size:
                for line in lines.pop(name):
                    line.remove()
        for name, series in shown.items():
            if name not in lines:
                lines[name] = add_lines(axes, series)
            draw(lines[name], series, newest)
        axes.legend(handles=list(axes.lines), loc="upper left")
        axes.set_title("" if rolling.connected else "The server is away; reconnecting")
        axes.relim()
        axes.autoscale_view(scalex=False)
        figure.canvas.draw_idle()

    # The window is kept in the background, so a slow plot stays current and misses nothing.
    # A little more than is shown lets the lines reach the left edge.
    with (
        rbnb.Sink() as sink,
        sink.rolling(patterns, last=WINDOW + np.timedelta64(100, "ms")) as rolling,
    ):
        timer = figure.canvas.new_timer(interval=50)
        timer.add_callback(redraw)
        timer.start()
        plt.show()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
