"""What `rank.expect` claims, as plain data. It holds no address, so it serves any launch of the same shape."""

import msgspec

from ...devices.elements import reduction_of


class Expectation(msgspec.Struct, frozen=True):
    """A buffer holds the reduction `op` of one term for each entry of `members`, which are places in the launch."""

    members: tuple[int, ...]
    #: For each term, where it starts in that member's input, or in what the compute task wrote. Empty: anywhere.
    offsets_bytes: tuple[int, ...]
    op: int
    #: The name of a compute task. None: the terms are ranges of inputs.
    made_by: str | None = None
    #: For `avg`, the number of terms.
    divisor: int = 1

    @property
    def reduction(self) -> str:
        return reduction_of(self.op, self.divisor)
