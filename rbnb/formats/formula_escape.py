"""Text in a CSV cell, kept from running as a formula in a spreadsheet."""

import re

# Text that already has such quotes gets one more, so that `unguard` always gives the original.
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")


def guard(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
