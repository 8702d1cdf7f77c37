"""The logger through which a mirror reports its losses and outages."""

import logging
from typing import Any


class MirrorLog(logging.LoggerAdapter[logging.Logger]):
    """Starts each message with `title`, which names the mirror in a log that others share."""

    def __init__(self, log: logging.Logger, title: str = "") -> None:
        super().__init__(log)
        self._title = title

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return f"{self._title}{msg}", kwargs
