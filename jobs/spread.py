"""Does many independent runs, and returns their outcomes in order."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from .check import Progress
from .spread_options import SpreadOptions

Outcome = TypeVar("Outcome")


async def spread(
    work: Callable[[int], Awaitable[Outcome]], count: int, options: SpreadOptions, progress: Progress | None
) -> list[Outcome]:
    """`work(0)` to `work(count - 1)`."""
    outcomes = []
    for index in range(count):
        await trio.lowlevel.checkpoint()
        outcomes.append(await work(index))
        if progress:
            progress(index + 1, count)
    return outcomes
