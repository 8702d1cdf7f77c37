"""Text in a CSV cell, kept from running as a formula in a spreadsheet."""

import re

# Text that already starts with apostrophes gets one more, so that the escape can always be undone.
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")


def escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
