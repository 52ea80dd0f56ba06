"""A group for calls that are read from a record, such as a trace or a script's log, rather than made by Python."""

from ...scheduler.stream import Stream
from .calls import Call, Work
from .dispatch import Dispatcher
from .group import Group, How
from .inline import InlineCall


class RecordedGroup(Group):
    """Set `site` before each call: the Python line that makes it would tell a user nothing."""

    def __init__(
        self, dispatcher: Dispatcher, main: Stream, ranks: tuple[int, ...], name: str, *, check_buffers: bool
    ) -> None:
        super().__init__(dispatcher, main, ranks, name, [], check_buffers)
        self.site = 0
        self._latest: Call | None = None

    def latest_as_inline(self) -> InlineCall | None:
        """The quick way to make the latest collective call again, if the run has one."""
        return self._new_inline(self._latest) if self._latest and self._dispatcher.early else None

    def _site(self, depth: int = 0) -> int:
        return self.site

    def _collective(self, how: How, call: Call) -> Work:
        self._latest = call
        return super()._collective(how, call)
