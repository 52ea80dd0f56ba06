"""A folded collective moves no data itself, so in a run with data its outputs are worked out from its claim."""

from collections.abc import Sequence

import numpy as np

from ...checks.provenance.claims import EVERY_RANK
from ...checks.provenance.values import Parts
from ...devices.elements import UFUNCS


@np.errstate(all="ignore")
def deliver(parts: Parts, op: int, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
    """Reductions are made in the order of the members."""
    if any(np.may_share_memory(input, output) for input, output in zip(inputs, outputs, strict=True)):
        inputs = [input.copy() for input in inputs]
    total = _total(op, inputs) if (parts["source"] == EVERY_RANK).any() else inputs[0]
    for rank, offset, count, source, source_offset in parts.tolist():
        values = (total if source == EVERY_RANK else inputs[source])[source_offset : source_offset + count]
        outputs[0 if rank == EVERY_RANK else rank][offset : offset + count] = values
    if (parts["rank"] == EVERY_RANK).any():  # then all parts are, in the collectives that can be folded
        for output in outputs[1:]:
            output[:] = outputs[0]


def _total(op: int, inputs: Sequence[np.ndarray]) -> np.ndarray:
    total = inputs[0].copy()
    for other in inputs[1:]:
        UFUNCS[op](total, other, out=total)
    return total
