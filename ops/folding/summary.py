"""What a result says of the collectives that were folded."""

import msgspec

from ...checks.wording import counted


class Folded(msgspec.Struct, frozen=True):
    """One shape that a run has folded."""

    collective: str
    algorithm: str
    ranks: int
    count: int
    #: On all groups together.
    launches: int
    #: On how many ranks the algorithm was judged in full: on `ranks`, unless that is too many.
    judged_ranks: int
    #: The numbers of ranks from which its time is extrapolated. Empty if its own transfers were timed.
    timed_ranks: tuple[int, ...]
    #: Whether it is the user's code, which is only taken to queue the same tasks in every launch.
    assumed_repeatable: bool = False

    def __str__(self) -> str:
        what = f"{counted(self.launches, 'launch')} of {self.algorithm} on {self.ranks:,} ranks, count {self.count:,}"
        judged = "once" if self.judged_ranks == self.ranks else f"on {self.judged_ranks} ranks only"
        timed = f"; time extrapolated from {', '.join(map(str, self.timed_ranks))} ranks" if self.timed_ranks else ""
        if self.timed_ranks == (self.ranks,):
            timed = "; time extrapolated from a part of its tasks"
        return f"{what}, judged in full {judged}{timed}"
