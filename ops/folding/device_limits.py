"""A folded collective takes none of a device's streams and notifies, so this counts what it would take in full."""

from collections import Counter, defaultdict

import numpy as np

from ...scheduler.execution import Execution
from ...scheduler.table.schedule import FoldedCollective

#: The wait for a call to start, the two ends of its launch, and the record that it is done.
_TASKS_AROUND_A_LAUNCH = 4


def limit_passed(execution: Execution) -> str | None:
    """A limit that some device may pass in full, such as "1,984 streams"."""
    table, device = execution.table, execution.table.device
    if device.max_streams or device.max_notifies:
        streams, notifies = map(np.array, table.spare_streams_and_notifies())
        communicators = defaultdict[int, list[FoldedCollective]](list)
        for folded in table.folded:
            communicators[folded.communicator].append(folded)
        for shapes in communicators.values():
            ranks = list(shapes[0].ranks)
            streams[ranks] -= np.max([np.resize(each.schedule.track_counts, len(ranks)) for each in shapes], 0) - 1
            notifies[ranks] -= _notifies_of_a_member(shapes)
        if streams.min() < 0:
            return f"{device.max_streams:,} streams"
        if notifies.min() < 0:
            return f"{device.max_notifies:,} notifies"
    if device.max_tasks_per_stream and _longest_queue(execution) > device.max_tasks_per_stream:
        return f"{device.max_tasks_per_stream:,} tasks on a stream"
    return None


def _notifies_of_a_member(shapes: list[FoldedCollective]) -> int:
    """On average. The shapes of one algorithm share its notifies."""
    most = Counter[str]()
    for each in shapes:
        count = -(-(each.schedule.notifies - each.schedule.credits) // each.schedule.period)
        most[each.name] = max(most[each.name], count)
    return most.total()


def _longest_queue(execution: Execution) -> int:
    """At most, if the host queues all of a communicator's launches before any runs."""
    tasks = Counter[int]()
    for folded, group in zip(execution.table.folded, execution.timeline.state.folds.groups, strict=False):
        longest = int(np.diff(folded.schedule.track_starts).max())
        tasks[folded.communicator] += int(group["launches"]) * (longest + _TASKS_AROUND_A_LAUNCH)
    return max(tasks.values())
