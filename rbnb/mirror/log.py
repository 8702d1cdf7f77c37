"""Where a mirror says what it has lost, and why it waits."""

import logging
from typing import Any


class MirrorLog(logging.LoggerAdapter[logging.Logger]):
    """`title` starts each line, where a log is shared."""

    def __init__(self, log: logging.Logger, title: str = "") -> None:
        super().__init__(log)
        self._title = title

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return f"{self._title}{msg}", kwargs
