"""Holds the values of a run's outputs to their claim, where Python code had the chance to change them.

Provenance follows what tasks declare. A compute function can also write through an array that it was only to read, or
that an earlier task kept.
"""

from collections.abc import Sequence

import numpy as np

from ...checks.provenance.claims import EVERY_RANK
from ...devices.elements import REDUCTIONS, UFUNCS, divided
from ...scheduler.findings import Finding
from ...scheduler.table.entries import Launch
from .execute import Performance

_HELP = "a compute function or callback changed memory that its task does not list in writes="


def wrong_values(performance: Performance) -> list[Finding]:
    """Judges the last launch. Call it only where provenance has found nothing."""
    execution, outputs = performance.execution, performance.outputs
    if outputs is None or not any(action.function for action in execution.table.actions):
        return []
    last = [each for each in execution.launches if each.borrowed and each.number == execution.replay.launches - 1]
    last.sort(key=lambda launch: launch.member)
    if len(last) != len(outputs) or (parts := last[0].operation.parts) is None:
        return []
    inputs = [_input_of(launch) for launch in last]
    for rank, offset, count, source, source_offset in parts.tolist():
        sources = inputs if source == EVERY_RANK else [inputs[source]]
        terms = [each[source_offset : source_offset + count] for each in sources]
        expected, slack = _reduced(terms, last[0])
        for launch in last if rank == EVERY_RANK else [last[rank]]:
            held = outputs[launch.member][offset : offset + count]
            if len(wrong := np.flatnonzero(_differs(held, expected, slack))):
                at = int(wrong[0])
                where = launch.output[offset + at : offset + at + 1]
                message = f"{where} holds {held[at]}, and should hold {expected[at]}"
                return [execution.finding("wrong_result", message, [launch.end], help=_HELP)]
    return []


def _input_of(launch: Launch) -> np.ndarray:
    values = np.empty(launch.input.count, launch.input.element.numpy)
    assert launch.load_input
    launch.load_input(values)
    return values


@np.errstate(all="ignore")
def _reduced(terms: Sequence[np.ndarray], launch: Launch) -> tuple[np.ndarray, np.ndarray | None]:
    """As `_summed`, and then divided for an `avg`. The sum's slack is wider than the divisions' own rounding."""
    (total, slack), operation = _summed(terms, launch), launch.operation
    if len(terms) == 1 or operation.divisor == 1:
        return total, slack
    if slack is None:
        return divided(total, operation.element, operation.divisor), None
    zero, one = operation.element.numpy.type(0), operation.element.numpy.type(1)
    return total / operation.divisor, slack + len(terms) * float(np.nextafter(zero, one))


@np.errstate(all="ignore")
def _summed(terms: Sequence[np.ndarray], launch: Launch) -> tuple[np.ndarray, np.ndarray | None]:
    """The reduction; and where it rounds, how far any order of it can be from that."""
    op, element = launch.operation.op, launch.operation.element
    if len(terms) == 1 or not element.is_float or REDUCTIONS[op] in ("max", "min"):
        return UFUNCS[op].reduce(terms, dtype=element.numpy), None
    wide = np.array(terms, np.float64)
    one, zero = element.numpy.type(1), element.numpy.type(0)
    epsilon, tiniest = float(np.nextafter(one, one + one) - one), float(np.nextafter(zero, one))
    slack = UFUNCS[op].reduce(np.abs(wide)) * ((1 + epsilon) ** len(terms) - 1)
    if REDUCTIONS[op] == "prod":  # a partial product may underflow, and the other factors then multiply what it lost
        slack += len(terms) * tiniest * np.maximum(np.abs(wide), 1).prod(axis=0)
    return UFUNCS[op].reduce(wide), slack


@np.errstate(all="ignore")
def _differs(held: np.ndarray, expected: np.ndarray, slack: np.ndarray | None) -> np.ndarray:
    if slack is None:
        return np.asarray((held != expected) & ~((held != held) & (expected != expected)))
    # Overflow is not a finding, and it depends on the order.
    wide = held.astype(np.float64)
    return np.asarray(np.isfinite(wide) & (np.abs(wide - expected) > slack))
