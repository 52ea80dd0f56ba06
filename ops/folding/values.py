"""A folded collective moves no data itself, so its outputs are worked out from its claim."""

from collections.abc import Sequence

import numpy as np

from ...checks.provenance.claims import EVERY_RANK
from ...checks.provenance.values import Parts
from ...devices.elements import UFUNCS
from ...scheduler.effects import Memory, Store
from ...scheduler.table.handles import Buffer

#: Without data, the outputs of a launch are not known if its members' buffers are larger than this together.
_MOST_DERIVED_BYTES = 2**28


def deliver(store: Store, parts: Parts, op: int, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
    if isinstance(store, Memory):
        _work_out(parts, op, list(map(store.array, inputs)), list(map(store.array, outputs)))
    elif known := _known_inputs(store, parts, inputs, outputs):
        results = [np.zeros(output.count, output.element.numpy) for output in outputs]
        _work_out(parts, op, known, results)
        for output, result in zip(outputs, results, strict=True):
            store.put(output, result)
    else:
        for output in outputs:
            store.computed(output)


def _known_inputs(
    store: Store, parts: Parts, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> list[np.ndarray] | None:
    """None unless all that the claim uses are known. A receiver's input, which it does not use, is given as zeros."""
    if sum(buffer.size_bytes for buffer in (*inputs, *outputs)) > _MOST_DERIVED_BYTES:
        return None
    sources, known = set(parts["source"].tolist()), []
    for member, input in enumerate(inputs):
        is_used = member in sources or EVERY_RANK in sources
        if (values := store.get(input) if is_used else np.zeros(input.count, input.element.numpy)) is None:
            return None
        known.append(values)
    return known


@np.errstate(all="ignore")
def _work_out(parts: Parts, op: int, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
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
