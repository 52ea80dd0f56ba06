"""Calls are folded on trust, before the rest of the run is known. Where that was wrong, the run starts over."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from ...devices.errors import UsageError


class StartOver(UsageError):
    """Something has been folded that the run's `Restrictions` now forbid."""


@dataclass
class Restrictions:
    """What the attempts at one run have learnt. Each that starts over has added to it, so there is a last one."""

    #: Whether a call that is waited for at once may be a single task on its caller's stream.
    inline: bool = True
    #: Whether the first rank may be stopped at its share of the tasks, to refuse a run that cannot fit.
    cut_short: bool = True
    #: Whether to fold from the first call on, instead of once the run has turned out to be slow.
    from_start: bool = False
    #: Whether a run without data reads values, so that its folded collectives must pass on those that are known.
    follows_values: bool = False
    #: The terms of calls whose members' buffers lie in different ways. They are folded only once all have called.
    late: set[Hashable] = field(default_factory=set)
    #: The algorithms of one's own that stay in full, by name, each with the reason.
    in_full: dict[str, str] = field(default_factory=dict)
    #: Whether the present attempt has folded something that these have since come to forbid.
    are_broken: bool = False

    @property
    def notes(self) -> list[str]:
        return [f"{name} is not folded, since {why}" for name, why in self.in_full.items()]
