"""How a job tells its caller how far it has come."""

import contextvars
from collections.abc import Callable

#: Told how much of the work is done, and how much there is.
Progress = Callable[[int, int], None]
#: Told, in long work, what is being done, how much is done and how much there is.
watcher = contextvars.ContextVar[Callable[[str, int, int], None]]("watcher", default=lambda what, done, total: None)


def no_progress(done: int, total: int) -> None:
    """For a caller that shows none."""
