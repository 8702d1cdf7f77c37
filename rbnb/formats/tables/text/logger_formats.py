"""Special rules for the files of Campbell (TOA5) and HOBO loggers, and of NDBC buoys."""

import re
from collections import Counter

from rbnb.formats.tables.text.layout import SplitLine, TextLayout

_HOBO_LABEL = re.compile(
    r"(?P<name>.*?)(?:,\s*\(?(?P<unit>.*?)\)?)?(?:\s*\((?P<ids>(?:LGR|SEN) S/N.*)\))?"
)
_HOBO_TITLE = re.compile(r"Plot Title|Serial Number:")
_HOBO_HEADER = re.compile(r"LGR S/N|Date Time, GMT|^#\|Date-Time \(")
# NDBC's archived files fill a missing value's width with nines, so the marker depends on the
# column: 99 is a real direction, and 999 a real pressure.
_NDBC_MARKERS = {
    "99": "WSPD SPD GST GSP WVHT DPD APD VIS PTDY TIDE OTMP COND SAL O2PPM PH CLCON EH",
    "999": "WDIR WD DIR GDR MWD ATMP WTMP DEWP O2% TURB",
    "9999": "PRES BAR GTIME GMN SRAD1 SWRAD LWRAD HEIGHT PTIME WTIME",
}


def apply_logger_format(layout: TextLayout) -> None:
    """If the file is from a known logger, adjust the layout's names, units and missing markers."""
    labels = [each.label for each in layout.headings]
    starts = ["".join(line.cells[:1]) for line in layout.above]
    if "TOA5" in starts:
        _campbell(layout, layout.above[starts.index("TOA5") :])
    elif re.match(r"(YY|YYYY) MM DD hh ", " ".join(labels)):
        _ndbc(layout)
    elif any(map(_HOBO_TITLE.match, starts)) or _HOBO_HEADER.search("|".join(labels)):
        _hobo(layout)
    else:
        return
    layout.notes.clear()  # they are about guesses, and a known format needs none


def _campbell(layout: TextLayout, lines: list[SplitLine]) -> None:
    """Apply TOA5's header: lines for the station, names, units, and how values were processed."""
    processing = lines[3].cells if len(lines) > 3 else []
    for index, heading in enumerate(layout.headings):
        heading.missing = ("NAN",)
        heading.wanted = heading.label != "RECORD"
        heading.description = "".join(processing[index : index + 1]) or None


def _ndbc(layout: TextLayout) -> None:
    """Give each column of a buoy's file its markers for missing values."""
    marks = {name: mark for mark, names in _NDBC_MARKERS.items() for name in names.split()}
    for heading in layout.headings:
        # The columns of a spectrum are named by their frequencies, and a profile's are numbered.
        numbered = re.fullmatch(r"(?:DIR|SPD)?[.\d]+", heading.label)
        mark = "999" if numbered else marks.get(heading.label)
        heading.missing = ("MM", mark) if mark else ("MM",)


def _hobo(layout: TextLayout) -> None:
    """Take names and units from labels like `Temp, °F (LGR S/N: 1, SEN S/N: 2, LBL: attic)`."""
    layout.short_rows = layout.short_intervals = True
    parts = [_HOBO_LABEL.fullmatch(" ".join(each.label.split())) for each in layout.headings]
    uses = Counter(each["name"] for each in parts if each)
    for heading, found in zip(layout.headings, parts, strict=True):
        assert found
        heading.name = found["name"]
        heading.unit = found["unit"] or (None if found["ids"] else heading.unit)
        if uses[heading.name] > 1 and found["ids"]:
            heading.name += " " + found["ids"].rpartition(":")[2].strip()
        heading.description = heading.label
        heading.missing = ("-888.88",)
        heading.wanted = heading.label not in ("#", "Line#")
