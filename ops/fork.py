"""Fork and join of sub streams."""

from ..devices.errors import UsageError
from ..scheduler.rows import NONE, Kind, pack_signal
from ..scheduler.stream import Stream
from .resources import Notifies

_RECORD, _WAIT = int(Kind.RECORD), int(Kind.WAIT)


class Fork:
    """Inside the block, the sub streams follow all that `main` had queued. After it, `main` follows them."""

    def __init__(self, site: int, main: Stream, subs: list[Stream], notifies: Notifies) -> None:
        for sub in subs:
            if not isinstance(sub, Stream) or sub.rank != main.rank or sub is main:
                raise UsageError(f"fork takes sub streams of rank {main.rank}, not {sub!r}")
        self._site, self._main, self._subs, self._notifies = site, main, subs, notifies

    def _signal(self, name: str, forking: bool) -> None:
        table, site, main = self._main.table, self._site, self._main.id
        for sub in self._subs:
            notify = self._notifies[name, table.stream_numbers[sub.id] - 1].id
            first, second = (main, sub.id) if forking else (sub.id, main)
            table.tail.extend(pack_signal(_RECORD, first, site, notify, NONE))
            table.tail.extend(pack_signal(_WAIT, second, site, notify, NONE))

    def __enter__(self) -> list[Stream]:
        self._signal("fork", forking=True)
        return self._subs

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self._signal("join", forking=False)
