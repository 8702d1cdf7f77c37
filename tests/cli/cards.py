"""Writing a logger's card as a table, and reading back what an import has stored."""

from pathlib import Path

EPOCH = 1_740_830_400  # noon on 1 March 2025


def write(name, rows, columns="a", unit=None):
    """Write rows, each a second and its values, or just a second that is its own value."""
    rows = (row if isinstance(row, tuple) else (row, row) for row in rows)
    lines = (",".join(map(str, [EPOCH + second, *values])) + "\n" for second, *values in rows)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f"time,{columns}\n" + f"s,{unit}\n" * bool(unit) + "".join(lines))


def window(sink, name="a", **options):
    return sink.request(f"lab/{name}", last="inf", **options)[f"lab/{name}"]


def held(sink, name="a", **options):
    series = window(sink, name, **options)
    seconds = series.times.astype("M8[s]").astype(int) - EPOCH
    return [*zip(seconds.tolist(), series.values.tolist(), strict=True)]


def plain(*seconds):
    return [(second, second) for second in seconds]


def units(sink, *seconds):
    return [sink.request("lab/a", start=EPOCH + each)["lab/a"].unit for each in seconds]


def send(source, seconds, **more):
    for second in seconds:
        source.flush({"a": float(second), **more}, time=EPOCH + second)
    source.sync()


def state(sink, admin):
    return sink.sources("lab")[0].frames, admin.hidden("lab")
