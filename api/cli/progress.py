"""The bar that a terminal shows during long work."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..jobs.common.progress import watcher

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_S = 1
_REDRAW_S = 0.1


class _Bar:
    """A thread draws it, so that it also appears during work that reports nothing, such as compiling."""

    def __init__(self, what: str) -> None:
        self._what, self._is_counted = what, False
        self._state = what, 0, 0
        self.ended = threading.Event()

    def count(self, done: int, total: int) -> None:
        self._is_counted, self._state = True, (self._what, done, total)

    def follow_stage(self, stage: str, done: int, total: int) -> None:
        if not self._is_counted:
            self._state = stage, done, total

    def draw(self) -> None:
        if self._goes_on(_PATIENCE_S):
            with _display() as display:
                self._redraw(display)

    def _redraw(self, display: "Progress") -> None:
        task, shown = display.add_task(self._what, total=None), (self._what, False)
        while self._goes_on(_REDRAW_S):
            stage, done, total = self._state
            if (stage, bool(total)) != shown:  # with no total it pulses, and a task cannot lose its total
                display.remove_task(task)
                task, shown = display.add_task(stage, total=total or None), (stage, bool(total))
            display.update(task, completed=done, total=total or None, refresh=True)

    def _goes_on(self, after_s: float) -> bool:
        """It would draw over the prompt of a `breakpoint()` in an executor."""
        return not self.ended.wait(after_s) and "pdb" not in sys.modules


def _display() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)


@contextlib.contextmanager
def progress_bar(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of work done and work in all. Once work has taken a while, a terminal shows a bar.

    Until that function is called, the bar follows the stages of single runs.
    """
    bar = _Bar(what)
    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty():
            drawer = threading.Thread(target=bar.draw, daemon=True)
            drawer.start()
            stack.callback(drawer.join)
            stack.callback(bar.ended.set)
            stack.callback(watcher.reset, watcher.set(bar.follow_stage))
        yield bar.count
