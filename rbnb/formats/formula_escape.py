"""Escapes text in CSV cells, so that a spreadsheet does not run it as a formula."""

import re

# Text that already starts with apostrophes gets one more, so that the escape can always be undone.
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
