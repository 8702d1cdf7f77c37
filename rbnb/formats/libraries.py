"""pyarrow and soundfile, which come with the extra `files`. Ask here before importing one."""

import sys
from importlib import import_module
from importlib.util import find_spec

from rbnb.model.errors import InvalidArgument, MissingExtra

# pyarrow has no wheels for 32 bits, so such a machine must not be told to install the extra.
_IS_32_BIT = sys.maxsize < 2**32


class UnavailableFormat(InvalidArgument, ImportError):
    """A format needs a library that is missing. In a config file, that is a bad setting."""


def require_pyarrow(feature: str) -> None:
    if not find_spec("pyarrow"):
        raise _missing(
            feature,
            "pyarrow, which has no build for a 32-bit Python: run the command on a 64-bit machine",
        )


def require_soundfile(feature: str) -> None:
    try:
        import_module("soundfile")
    except ImportError:
        raise _missing(feature, "soundfile: run pip install soundfile") from None
    except OSError:  # soundfile's wheels include libsndfile only for the common machines
        raise UnavailableFormat(
            f"{feature} needs the libsndfile library: on Debian, run apt install libsndfile1"
        ) from None


def _missing(feature: str, on_32_bits: str) -> UnavailableFormat:
    if _IS_32_BIT:
        return UnavailableFormat(f"{feature} needs {on_32_bits}")
    return UnavailableFormat(str(MissingExtra(feature, "files")))
