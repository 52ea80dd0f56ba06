"""What a collective sends, for the links' load where a delay stands for its transfers."""

import itertools
from collections.abc import Callable

import numpy as np

from ...devices.topology import Topology
from ...scheduler.table.kinds import has_peer
from ...scheduler.table.rows import Rows
from ...scheduler.table.schedule import Schedule, Traffic
from .stand_in import joining_level


def traffic_of(schedule: Schedule) -> Traffic:
    """One row for all that a member sends to one peer with one kind of task, sorted by member and peer."""
    members = np.arange(schedule.period).repeat(np.diff(schedule.track_starts[schedule.member_starts]))
    sent = has_peer(schedule.rows["kind"])
    rows = schedule.rows[sent]
    rows["stream"] = members[sent]
    keys = np.column_stack([rows[column] for column in ("stream", "ref", "kind", "options")])
    _, firsts, which = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    totals = rows[firsts]
    totals["amount"] = np.bincount(which.ravel(), rows["amount"], len(firsts))
    return Traffic(totals, schedule.period)


def grown_traffic(early: Traffic, late: Traffic, further: float) -> Traffic | None:
    """After `further` times the growth from `early` to `late`. None if those do not have the same peers."""
    if not np.array_equal(early.rows["ref"], late.rows["ref"]):
        return None
    rows = late.rows.copy()
    rows["amount"] += np.round((rows["amount"] - early.rows["amount"]) * further).astype(np.int64)
    return Traffic(rows, late.period)


def scaled_traffic(traffic: Callable[[], Traffic], factor: float) -> Traffic:
    rows, period, pair_bytes = traffic()
    rows = rows.copy()
    rows["amount"] = np.round(rows["amount"] * factor)
    return Traffic(rows, period, round(pair_bytes * factor))


def mesh_traffic(topology: Topology, to_one: Rows) -> Traffic:
    """Links carry the same if one server gets what a rank sends to all that are equally far.

    Where each pair of the machine has a link, that is too many to list, and only the one to the next rank is loaded.
    """
    machine, ranks = topology.machine, np.arange(topology.size)
    server = len(topology.servers[0]) if len(topology.servers) > 1 else 1
    widths = {1, machine.servers_per_super_pod, machine.network.servers_per_leaf} - {0}
    nested = [*sorted(width * server for width in widths if width * server < topology.size), topology.size]
    has_ports, peers, shares = joining_level(topology).sharing == "port", [], []
    for turn in range(1, server):
        peers.append(ranks - ranks % server + (ranks + turn) % server)
        shares.append(np.ones(topology.size))
    for inner, outer in itertools.pairwise(nested):
        first = ranks - ranks % outer
        group, own = np.minimum(topology.size - first, outer), np.minimum(topology.size - ranks + ranks % inner, inner)
        far = first + (ranks - first + inner) % group
        for turn in range(server):
            peers.append(far - far % server + (far + turn) % server)
            shares.append((group - own) / server if has_ports else np.ones(len(far)))
    rows = np.tile(to_one, (len(peers) * topology.size, 1))
    rows["stream"], rows["ref"] = np.tile(ranks, len(peers))[:, None], np.concatenate(peers)[:, None]
    rows["amount"] = np.round(rows["amount"] * np.concatenate(shares)[:, None])
    return Traffic(rows[rows["amount"] > 0], topology.size, int(to_one["amount"].sum()))
