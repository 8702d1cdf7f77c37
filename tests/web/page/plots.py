"""Helpers that make addresses to open the page at, and inspect what it has drawn there."""

import io

import numpy as np
import PIL.Image

START = np.datetime64("2025-03-01T12:00:00", "ns")
SECONDS = 1_740_830_400
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def at(seconds, span):
    """Return the part of the page's address for a window that starts this long after START."""
    return f"span={span}s&end={START + np.timedelta64(round((seconds + span) * 1e9), 'ns')}Z"


def picture(kind, size):
    PIL.Image.new("RGB", size).save(file := io.BytesIO(), kind)
    return file.getvalue()


def of_kind(drawn, kind):
    return [each for each in drawn if each["kind"] == kind]


def highest(drawn):
    values = (y for each in drawn for y in each.get("high") or each.get("y") or ())
    return max((y for y in values if y is not None), default=None)
