"""What a fused operator's own judge needs. Provenance cannot see into a compute task, so the operator must."""

import numpy as np

from ...scheduler.execution import Execution
from ...scheduler.findings import Finding
from ...scheduler.table.entries import Launch


def last_launches(execution: Execution, name: str) -> list[Launch]:
    """Each rank's last launch, if it is the operator's: the one whose values are still in memory."""
    last = {launch.input.rank: launch for launch in execution.launches}
    return [launch for _, launch in sorted(last.items()) if launch.operation.name == name]


def wrong_values(
    execution: Execution, launch: Launch, name: str, wrong: np.ndarray, found: np.ndarray, expected: np.ndarray, of: str
) -> Finding:
    place = np.unravel_index(wrong.argmax(), wrong.shape)
    return execution.finding(
        "wrong_result",
        f"rank {launch.output.rank}'s {name}[{', '.join(map(str, place))}] is {float(found[place]):g}, and {of} is "
        f"{float(expected[place]):g}; {np.count_nonzero(wrong):,} of its {wrong.size:,} elements differ",
        [launch.end],
    )
