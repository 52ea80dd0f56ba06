"""The happens-before graph of one execution."""

import numpy as np
from numpy.typing import ArrayLike

from ...scheduler.execution import Execution
from ...scheduler.gates import activations, host_gates
from ...scheduler.state import Outcome
from ...scheduler.table.records import Bools, Ints
from ...scheduler.table.rows import NONE
from ...scheduler.table.storage import grown
from .clocks import LANES, Clocks, run_clocks
from .folded import folded_edges
from .reach import EDGE, FRONT, NEVER, VERTEX, Answer, GraphArrays, add_edges, add_vertices, search

_FIRST_BUDGET = 64


def _tasks(tasks: ArrayLike) -> Ints:
    return np.ascontiguousarray(tasks, np.int32).ravel()


class Graph:
    """Starts with the order of streams, hosts, activation and folds. Signals' edges are added by their checks."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        tasks, streams = len(execution.rows), len(execution.stream_ranks)
        self._arrays = GraphArrays(
            np.empty(tasks, VERTEX), np.empty(0, EDGE), np.zeros(streams, FRONT), np.zeros(1, np.int32)
        )
        self._edges = 0
        self._queues = np.empty((2, tasks), np.int32)
        add_vertices(self._arrays, execution.rows, execution.steps)
        #: Edges that hold back the start of a task, as the one from its stream's previous task does.
        self._gates = _gate_edges(execution)
        self.add(*self._gates)
        self.add(*folded_edges(execution))

    def add(self, sources: ArrayLike, targets: ArrayLike) -> None:
        """Add edges. Each must hold in every interleaving, and so in the one that ran."""
        sources, targets = _tasks(sources), _tasks(targets)
        if len(sources):
            self._arrays = self._arrays._replace(edges=grown(self._arrays.edges, self._edges + len(sources)))
            add_edges(self._arrays, self._edges, sources, targets)
            self._edges += len(sources)

    @property
    def edges(self) -> Ints:
        """Two rows, sources and targets: every edge but those from one task of a stream to its next."""
        edges = self._arrays.edges[: self._edges]
        return np.array((edges["src"], edges["dst"]))

    def ordered(self, early: ArrayLike, late: ArrayLike) -> Bools:
        """For each pair of completed tasks, whether the first is the second or happens before it."""
        return self.answers(early, late) == Answer.YES

    def ordered_before_start(self, early: ArrayLike, late: ArrayLike) -> Bools:
        """Whether `early` happens before `late` is even reached. `late` need not have completed."""
        early, late = _tasks(early), _tasks(late)
        if not len(late):
            return np.zeros(0, bool)
        previous = self._arrays.vertices["previous"][late]
        result = np.zeros(len(late), bool)
        result[previous != NONE] = self.ordered(early[previous != NONE], previous[previous != NONE])
        if self._gates.size:
            sources, targets = self._gates
            for side, shift in (("left", 0), ("right", 1)):  # a task has at most two gates
                gate = np.minimum(targets.searchsorted(late, side) - shift, len(targets) - 1)
                asking = ~result & (targets[gate] == late)
                result[asking] = self.ordered(early[asking], sources[gate[asking]])
        return result

    def answers(self, early: ArrayLike, late: ArrayLike, *, enough: int | None = None) -> Ints:
        """An `Answer` for each pair. Once `enough` of them are NO, those that would be slow may stay UNKNOWN."""
        early, late = _tasks(early), _tasks(late)
        answers = np.empty(len(early), np.uint8)
        if not len(early):
            return answers
        search(self._arrays, early, late, answers, _FIRST_BUDGET, self._queues)
        budget, vertices = _FIRST_BUDGET, self._arrays.vertices
        while len(open_ := np.flatnonzero(answers == Answer.UNKNOWN)):
            if enough is not None and np.count_nonzero(answers == Answer.NO) >= enough:
                break
            streams = np.unique(vertices["stream"][early[open_]])
            # Search longer for as long as that, at its worst, costs less than the passes of vector clocks would.
            if len(open_) * budget * 8 < len(vertices) * -(-len(streams) // LANES):
                budget, part = budget * 8, answers[open_]
                search(self._arrays, early[open_], late[open_], part, budget, self._queues)
                answers[open_] = part
            else:
                batch = open_[vertices["stream"][early[open_]] <= streams[:LANES][-1]]
                batch = batch[np.argsort(vertices["position"][late[batch]], kind="stable")]
                answers[batch] = self._by_clocks(streams[:LANES], early[batch], late[batch])
        return answers

    def _by_clocks(self, streams: Ints, early: Ints, late: Ints) -> Ints:
        positions, edges = self._arrays.vertices["position"], self._edges
        assert positions[late[-1]] != NEVER, "only completed tasks can be compared"
        lanes = np.full(len(self._arrays.fronts), NONE, np.int32)
        lanes[streams] = np.arange(len(streams))
        in_flight = np.empty((edges, LANES), np.int32), np.full(edges, NONE, np.int32), np.empty(edges, np.int32)
        clocks = Clocks(lanes, np.zeros((len(lanes), LANES), np.int32), *in_flight)
        order = self._execution.timeline.order[positions[early].min() : positions[late[-1]] + 1]
        answers = np.empty(len(early), np.uint8)
        run_clocks(self._arrays, clocks, order, early, late, answers)
        return answers


def _gate_edges(execution: Execution) -> Ints:
    """From each `synchronize` and each activation to the first task that it held back on each stream, by target."""
    edges: list[Ints] = [np.empty((2, 0), np.int32)]
    if execution.table.host_waits:
        tasks = np.arange(len(execution.rows))
        edges.append(_first_behind(execution, tasks, host_gates(execution, tasks)))
    if not all(execution.table.stream_starts_active):
        edges.append(_first_behind(execution, execution.order, activations(execution, execution.order)))
    joined = np.concatenate(edges, axis=1, dtype=np.int32)
    return joined[:, np.argsort(joined[1], kind="stable")]


def _first_behind(execution: Execution, tasks: Ints, gates: Ints) -> Ints:
    """Two rows: the gates, and those of the tasks whose stream was not behind the same gate already."""
    of_task = np.full(len(execution.rows) + 1, NONE)  # the last entry is the one that NONE finds
    of_task[tasks] = gates
    first = (gates != NONE) & (of_task[execution.steps["previous"][tasks]] != gates)
    first[first] = execution.steps["outcome"][gates[first]] == Outcome.DONE
    return np.array((gates[first], tasks[first]))
