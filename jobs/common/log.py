"""Logs go through structlog to the standard `rankloom` logger, which is silent until someone turns it on."""

import functools
import logging
from typing import Any

from ...devices.files import one_line

_logger = logging.getLogger("rankloom")


@functools.cache
def _structured() -> Any:
    import structlog  # slow to import, and seldom wanted

    renderer = structlog.processors.LogfmtRenderer(key_order=["timestamp", "event"])
    processors: list[Any] = [structlog.processors.TimeStamper("iso"), renderer, lambda _, __, line: one_line(line)]
    return structlog.wrap_logger(_logger, processors=processors)


def log(event: str, **facts: Any) -> None:
    if _logger.isEnabledFor(logging.INFO):
        _structured().info(event, **facts)


def log_to_stderr() -> None:
    _logger.addHandler(logging.StreamHandler())
    _logger.setLevel(logging.INFO)
