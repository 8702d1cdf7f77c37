"""Checks for the optional libraries pyarrow and soundfile, which the extra `files` installs.

Call a library's `require_` function before importing it, so that the user is told how to get it.
"""

import sys
from importlib import import_module
from importlib.util import find_spec

from rbnb.model.errors import InvalidArgument, MissingExtra

# pyarrow has no wheels for 32 bits, so such a machine must not be told to install the extra.
_IS_32_BIT = sys.maxsize < 2**32


class UnavailableFormat(InvalidArgument, ImportError):
    """A format needs a library that is missing.

    It is an `InvalidArgument`, so that a config file that asks for the format is reported as wrong.
    """


def require_pyarrow(feature: str) -> None:
    _require("pyarrow", feature, "it has no build for 32 bits, so use a 64-bit Python")


def require_soundfile(feature: str) -> None:
    try:
        _require("soundfile", feature, "run pip install soundfile")
    except OSError:  # soundfile's wheels include libsndfile only for the common machines
        raise UnavailableFormat(
            f"{feature} needs the libsndfile library: on Debian, run apt install libsndfile1"
        ) from None


def _require(library: str, feature: str, advice_on_32_bits: str) -> None:
    try:
        import_module(library)
    except ImportError as error:
        if find_spec(library):  # as when pip has paired a new pyarrow with an old NumPy
            text = f"{feature} needs {library}, which is installed but does not load: {error}"
        elif _IS_32_BIT:
            text = f"{feature} needs {library}: {advice_on_32_bits}"
        else:
            text = str(MissingExtra(feature, "files"))
        raise UnavailableFormat(text) from None
