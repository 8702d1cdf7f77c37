"""Regular expressions for the ways in which dates are written.

They match a cell's shape, in which every digit is replaced by 0. The groups are named as in
`strftime`. A date that could be in several orders has the groups `a`, `b` and `c`.
"""

import re

from rbnb.model.errors import InvalidArgument

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# For each order, the groups that hold the year, the month and the day.
ORDERS = {"dmy": ("c", "b", "a"), "mdy": ("c", "a", "b"), "ymd": ("a", "b", "c")}

_SPACE = r"[\s\xc2\xa0\xe2\x80\xaf]*"  # with the bytes of no-break spaces
_MONTH = rf"(?P<mon>(?:{'|'.join(MONTHS)})[a-z]*)\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_DAY = r"(?P<d>00?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<Y>0000|00)"
_SECOND = r"(?P<S>00?)(?:[.,](?P<f>0+))?"
_AM_PM = r"(?P<p>[ap])(?:\.?\s?m\.?|(?![a-z]))"
_ZONE = r"(?P<zone>z|[a-z]{3,5})?\s?(?:(?P<sign>[+-])(?P<zh>00?)(?::?(?P<zm>00))?)?"
_CLOCKS = (
    r"(?P<H>00?):(?P<M>00?)(?::(?P<S>00?)(?:(?:[.,]|:(?=000))(?P<f>0+))?)?",
    rf"(?P<H>00?)[.\-_](?P<M>00)[.\-_]{_SECOND}",  # 12.30 alone may be decimal hours
    r"(?P<H>00)(?:(?P<M>00)(?:(?P<S>00)(?:[.,](?P<f>0+))?)?)?",
    r"(?P<H>00?)",
    rf"(?P<H>00?)[h ](?P<M>00?)(?:[m ]{_SECOND}s?)?",
)
_DATES = (
    r"(?P<Y>0000)[-/. _](?P<m>00?)[-/. _](?P<d>00?)\.?",
    r"(?P<Y>0000)(?P<m>00)(?P<d>00)",
    r"(?P<a>00?)[-/.] ?(?P<b>00?)[-/.] ?(?P<c>0000|00)",
    rf"(?P<Y>0000)[-/. ]{_MONTH}[-/. ](?P<d>00?)",
    rf"{_DAY}[-/. ]*{_MONTH}[-/, ]*{_YEAR}",
    rf"{_MONTH}[-/ ]+{_DAY}[-/, ]+{_YEAR}",
)
_BETWEEN = r"(?:[\s,_T@-]+|\s+at\s+|:|(?<=0{8}))"
_DIRECTIVES = {
    "Y": _YEAR,
    "y": r"(?P<Y>00)",
    "m": r"(?P<m>00?)",
    "d": r"(?P<d>00?)",
    "j": r"(?P<j>0{1,3})",
    "b": _MONTH,
    "a": _WEEKDAY,
    "H": r"(?P<H>00?)",
    "M": r"(?P<M>00?)",
    "S": _SECOND,
    "f": r"(?P<f>0+)",
    "p": _AM_PM,
    "z": _ZONE,
    "%": "%",
}
_SYNONYMS = {"e": "%d", "B": "%b", "h": "%b", "A": "%a", "I": "%H", "Z": "%z"}
_SYNONYMS |= {"F": "%Y-%m-%d", "D": "%m/%d/%y", "T": "%H:%M:%S", "R": "%H:%M"}


def patterns_for(form: str | None) -> list[re.Pattern[str]]:
    """Return the patterns for a `strftime` format or, with None, for all usual forms.

    A time of day may follow a date, even if the format has none.
    """
    if form is None:
        texts = [each for date in _DATES for each in _with_clocks(rf"(?:{_WEEKDAY},?\s+)?{date}")]
        texts.append(rf"{_WEEKDAY} {_MONTH} +{_DAY} {_CLOCKS[0]} (?:{_ZONE} )?(?P<Y>0000)")
        texts.append(rf"{_CLOCKS[0].replace('00?', '0{1,6}', 1)}(?:{_SPACE}{_AM_PM})?")
    else:
        text = _translated(form)
        zone = "" if "<zone>" in text else rf"\s*{_ZONE}"
        texts = [text + zone] if re.search("<[HM]>", text) or not zone else _with_clocks(text)
    try:
        return [re.compile(rf"\s*{text}\s*", re.IGNORECASE) for text in texts]
    except re.error:
        raise InvalidArgument(f"--time-format {form!r} has a part of the time twice") from None


def _with_clocks(date: str) -> list[str]:
    """Return patterns for this date alone, and followed by each form of a time of day."""
    timed = [rf"{date}{_BETWEEN}{clock}(?:{_SPACE}{_AM_PM})?\s*{_ZONE}" for clock in _CLOCKS]
    return [rf"{date}(?:\s+(?P<zone>utc))?", *timed]


def _translated(form: str) -> str:
    """Translate a `strftime` format into a pattern."""
    plain = re.sub(r"%-?(.)", lambda found: _SYNONYMS.get(found[1], f"%{found[1]}"), form)
    directives = _DIRECTIVES | ({"S": r"(?P<S>00?)"} if "%f" in plain else {})
    parts = []
    for part in re.findall(r"%.?|\s+|.", plain.strip().encode().decode("latin-1"), re.ASCII):
        if part.startswith("%") and part[1:] not in directives:
            raise InvalidArgument(f"--time-format cannot have {part!r}")
        literal = r"\s+" if part[0] in " \t" else re.escape("0" if part in "123456789" else part)
        parts.append(directives[part[1]] if part.startswith("%") else literal)
    text = "".join(parts)
    if "<Y>" not in text and (re.search("<(?:m|d|j|mon)>", text) or not re.search("<[HM]>", text)):
        raise InvalidArgument(
            f"--time-format {form!r} is not a format with a year, such as '%d/%m/%Y %H:%M',"
            " nor dmy, mdy, ymd, excel, or a unit such as ms"
        )
    return text
