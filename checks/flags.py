"""Flags under `check`."""

from ..devices.errors import Undecidable
from ..scheduler.execution import Execution
from ..scheduler.findings import Finding
from .graph import Graph


def require_plain_flags(execution: Execution) -> None:
    """Called for `run` and `check` alike."""


def order_flags(execution: Execution, graph: Graph) -> list[Finding]:
    """Add to the graph the edges that flags give in every interleaving. Returns the waits that can hang."""
    if execution.table.flags:
        raise Undecidable("check does not take flags")
    return []
