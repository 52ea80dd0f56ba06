"""The timeline as the report page reads it: columns of numbers that compress well, and tables of words."""

from typing import Any

import numpy as np

from ..devices.files import plain
from ..scheduler.state import Outcome
from ..scheduler.table.addresses import offset_of, region_of
from ..scheduler.table.kinds import Kind, is_move, is_sized
from ..scheduler.table.records import Ints
from ..scheduler.table.rows import NONE
from .critical import wait_for_members_ps
from .folded import folded_traffic
from .page import packed
from .spans import Spans, place_of, renumbered

_MOST_TRAFFIC_CELLS = 128


def pack_timeline(spans: Spans, path: Ints) -> dict[str, Any]:
    """`path` is the tasks of the critical path, in order. tasks.js undoes the differences that are taken here."""
    own, sized, moves = np.arange(len(spans)), is_sized(spans.kinds), is_move(spans.kinds)
    records, waits = spans.arrows
    cause, remark = np.zeros(len(spans), np.int64), np.full(len(spans), NONE)
    cause[waits] = records - waits
    remarks = list(dict.fromkeys(spans.remarks.values()))
    remark[list(spans.remarks)] = list(map(remarks.index, spans.remarks.values()))
    buffers, operands = _operands(spans, np.stack([sized, moves]))
    on_path = spans.of_task[path]
    block = -(-spans.execution.topology.size // _MOST_TRAFFIC_CELLS)
    columns = {
        "gap": spans.start_ps - np.append(0, spans.end_ps)[own],
        "length": spans.end_ps - spans.start_ps,
        "early": wait_for_members_ps(spans.execution, spans.tasks),
        "index": np.diff(spans.steps["index"], prepend=0),
        "kind": spans.kinds,
        "site": spans.sites[1],
        "peer": spans.peers,
        "label": spans.labels[1],
        "size": spans.sizes,
        "cause": cause,
        "remark": remark,
        "stuck": spans.stuck,
        "done": spans.steps["outcome"] == Outcome.DONE,
        "path": np.diff(on_path[on_path != NONE], prepend=0),
        "laneRank": spans.lane_ranks,
        "laneFirst": spans.lane_firsts,
        **operands,
    }
    return {
        "timed": spans.execution.timeline.timed,
        "ranks": spans.execution.topology.size,
        "trafficBlock": block,
        "foldedTraffic": folded_traffic(spans.execution, block),
        "columns": {name: _column(values) for name, values in columns.items()},
        "kinds": [kind.word for kind in Kind],
        "lanes": list(map(plain, spans.lane_names)),
        "sites": [(plain(place_of(site)), plain(site.text)) for site in spans.sites[0]],
        "labels": list(map(plain, spans.labels[0])),
        "remarks": remarks,
        "buffers": buffers,
    }


def _operands(spans: Spans, present: Ints) -> tuple[list[tuple[str, int]], dict[str, Ints]]:
    """Each buffer's name and element size; and for each span's dst and src, its buffer and offset in bytes."""
    addresses, regions = np.stack([spans.rows["dst"], spans.rows["src"]]) * present, spans.execution.table.regions
    used, places = renumbered(region_of(addresses[present]))
    buffers: dict[tuple[str, int], int] = {}
    keys = ((plain(regions[region].name), regions[region].element.size_bytes) for region in used.tolist())
    numbers = np.full(present.shape, NONE)
    numbers[present] = np.array([buffers.setdefault(key, len(buffers)) for key in keys], np.int64)[places]
    offsets = offset_of(addresses)
    return list(buffers), {"dst": numbers[0], "src": numbers[1], "dstOffset": offsets[0], "srcOffset": offsets[1]}


def _column(values: Ints) -> tuple[str, str]:
    """The narrowest typed array that holds the values, and its bytes."""
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    bits = next((bits for bits in (8, 16, 32) if largest < 2 ** (bits - 1)), None)
    name, dtype = (f"Int{bits}Array", f"<i{bits // 8}") if bits else ("Float64Array", "<f8")
    return name, packed(values.astype(dtype).tobytes())
