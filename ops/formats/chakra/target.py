"""A Chakra trace as a target: a program whose ranks queue their graphs."""

from collections.abc import Iterator

from ....checks.wording import ranks_phrase
from ....devices.errors import UsageError
from ....scheduler.table.sites import Site
from ...collectives.regular import NO_CLAIM
from ...executor.executor import Executor
from ...executor.rank import Rank
from ...groups.program import Program
from ..documents import Document, ImportOptions
from .folder import Trace, read_trace
from .nodes import HOST, MEMORY
from .queueing import TraceQueuer

_DEFAULTS = {"dtype": "bf16", "data": False, "launches": 1, "sized": False, "has_own_sizes": True}


def import_executors(document: Document, options: ImportOptions) -> list[Executor]:
    if options.collective:
        raise UsageError(f"--collective is not for {document.name}: a Chakra trace's nodes name their own")
    trace = read_trace(document)
    queuer: TraceQueuer | None = None

    async def queue(rank: Rank) -> None:
        nonlocal queuer
        if queuer is None or queuer.topology is not rank.main.table.topology:
            queuer = TraceQueuer(trace, rank.main.table.topology, options.algorithms or {})
        queuer.queue(rank)

    site, notes = Site(document.name, 0, "", imported=True), tuple(_notes(trace, options))
    return [Program(queue, NO_CLAIM, document.name, len(trace.files), _DEFAULTS, notes, site)]


def _notes(trace: Trace, options: ImportOptions) -> Iterator[str]:
    operations = {"send_recv" if work.is_message else work.operation for work in trace.nodes.works if work.operation}
    yield "a trace names no buffers, so races between its nodes cannot be seen"
    if "send_recv" in operations:
        yield "a send waits for its receive, as under NCCL; in ASTRA-sim it does not"
    if len(trace.files) == 1 and operations:
        yield "only rank 0 has a file: if the job had other ranks they are missing, and its collectives move nothing"
    if idle := [rank for rank, file in enumerate(trace.files) if not len(file.numbers)]:
        yield f"no nodes on {ranks_phrase(idle)}: taken as idle, though a file that is cut off would look the same"
    kernels = [node for node in trace.nodes.objects if node.work.lane not in ("", HOST, MEMORY)]
    if any(node.duration_us for node in kernels):
        yield "compute nodes keep their recorded times"
    if any(not node.duration_us and (node.work.flops or node.work.size_bytes) for node in kernels):
        yield "compute nodes with no duration_micros are timed from num_ops and tensor_size, at the device's rates"
    elif kernels and not any(node.duration_us for node in kernels):
        yield "no kernel has a duration_micros or num_ops, so the time is that of communication alone"
    for name in sorted((options.algorithms or {}).keys() - operations):
        yield f"the algorithm given for {name} changes nothing: the trace has no such node"
