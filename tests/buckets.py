"""Checks an overview against statistics that numpy computes from the same window's samples."""

import numpy as np


def check_overview(sink, channels, points, **window):
    overviews = sink.overview(channels, points=points, **window)
    compare_overview(overviews, sink.request(channels, **window), points)


def compare_overview(overviews, plain, points):
    assert list(overviews) == list(plain)
    for name, series in plain.items():
        assert overviews[name].truncated == series.truncated
        assert len(overviews[name]) <= points
        _check(overviews[name], series)


def _check(overview, series):
    starts, times = overview.times.view(np.int64), series.times.view(np.int64)
    assert len(set(np.diff(starts.astype(object)))) <= 1
    width = int(overview.width.view(np.int64))
    if len(times):
        assert starts[0] <= times[0]
        assert int(times[-1]) - int(starts[-1]) < width or width == 2**63 - 1
    values = series.values
    if values.dtype == object:
        values = np.zeros(len(values))
    elif values.dtype.kind == "c":
        values = np.where(np.isnan(values), np.nan, np.abs(values))
    values = values.astype(np.float64)

    expected = np.full((4, len(starts), *values.shape[1:]), np.nan)
    expected[2:] = 0
    buckets, present = np.searchsorted(starts, times, "right") - 1, ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        np.fmin.at(expected[0], buckets, values)
        np.fmax.at(expected[1], buckets, values)
        np.add.at(expected[2], buckets, np.where(present, values, 0))
        np.add.at(expected[3], buckets, present.astype(float))
        expected[2] /= expected[3]
    if series.values.dtype == object:
        expected[:3] = np.nan
    np.testing.assert_array_equal(overview.min, expected[0], strict=True)
    np.testing.assert_array_equal(overview.max, expected[1], strict=True)
    np.testing.assert_allclose(overview.mean, expected[2], rtol=1e-9, atol=1e-12)
    np.testing.assert_array_equal(overview.count, expected[3].astype(np.int64), strict=True)
