import msgspec
import numpy as np
import pytest

import rankloom
from rankloom.devices.elements import element_type
from rankloom.devices.lookup import PRESETS, load_topology, preset
from rankloom.devices.machine import Rule
from rankloom.devices.topology import Topology
from rankloom.ops.algorithms import ALGORITHMS
from rankloom.ops.algorithms.selector import usual_algorithm
from rankloom.ops.algorithms.vendor import LIBRARY_ALGORITHMS
from rankloom.ops.collectives.shape import Shape

MIB = 2**20
LIBRARY = [(collective, name) for collective, names in LIBRARY_ALGORITHMS.items() for name in names]


def always(algorithm, ranks):
    """Servers of three, whose library always runs this algorithm."""
    rules = (Rule(algorithm=algorithm, protocol="aicpu"),)
    return Topology.filled(msgspec.structs.replace(preset("a3"), ranks_per_server=3, usual=rules), ranks)


@pytest.mark.parametrize(("collective", "algorithm"), LIBRARY)
def test_library_algorithms_pass_check(collective, algorithm):
    for ranks in (1, 2, 3, 7, 8, 15):
        for count, scratch_bytes in ((0, MIB), (1, MIB), (1001, MIB), (1001, 2048)):
            shape = {"count": count, "scratch_bytes": scratch_bytes, "root": ranks // 2, "in_place": "both"}
            rankloom.check_sync(collective, topology=always(algorithm, ranks), **shape).raise_if_failed()


@pytest.mark.parametrize(("collective", "algorithm"), LIBRARY)
def test_library_algorithms_agree_with_numpy(collective, algorithm):
    inputs = list(np.random.default_rng(1).integers(-99, 99, (6, 6 * 211), dtype=np.int32))
    total = sum(inputs)
    expected = {
        "all_reduce": total,
        "all_gather": np.concatenate(inputs),
        "reduce_scatter": total[2 * 211 : 3 * 211],
        "all_to_all": np.concatenate([each[2 * 211 : 3 * 211] for each in inputs]),
        "broadcast": inputs[0],
        "reduce": total,
    }[collective]
    result = rankloom.run_sync(collective, topology=always(algorithm, 6), inputs=inputs, scratch_bytes=2048)
    assert result.ok
    np.testing.assert_array_equal(result.outputs[0 if collective == "reduce" else 2], expected)


@pytest.mark.parametrize("machine", PRESETS)
@pytest.mark.parametrize("collective", ALGORITHMS)
def test_every_bare_name_passes_check(machine, collective):
    for ranks in (6, (preset(machine).ranks_per_server or 8) + 2):
        for count in (5, 100_003, 3 * MIB):
            rankloom.check_sync(collective, topology=f"{machine}:{ranks}", count=count).raise_if_failed()


@pytest.mark.parametrize("machine", ["a2", "h100"])
@pytest.mark.parametrize("collective", ["broadcast", "reduce"])
def test_rooted_calls_cross_servers_on_many_links(machine, collective):
    size, one_link_gbps = 128 * MIB, preset(machine).levels[-1].bandwidth_gbps
    result = rankloom.run_sync(collective, topology=f"{machine}:16", size=size, root=11, data=False)
    assert 2 * one_link_gbps < size / result.time_us / 1000 < 8 * one_link_gbps


@pytest.mark.parametrize(
    ("topology", "members", "collective", "count", "expected"),
    [
        ("flat:8", range(8), "all_reduce", MIB, "ring"),
        ("a2:1984", range(1984), "all_to_all", 1, "mesh (all_to_all)"),
        ("a2:1985", range(1985), "all_to_all", 1, "one_peer (all_to_all)"),
        ("a3:1985", range(1985), "all_to_all", 1, "one_peer (aicpu)"),
        ("h100:8", range(8), "all_reduce", MIB, "ring (kernel)"),
        ("h100:8", range(8), "all_reduce", 64 * MIB, "switch (nvls)"),
        ("h100:8", range(4), "all_reduce", 64 * MIB, "ring (kernel)"),
        ("h100:16", range(8, 16), "all_reduce", 64 * MIB, "switch (nvls)"),
        ("h100:16", range(4, 12), "all_reduce", 64 * MIB, "nvls_tree (simple_nvls)"),
        ("a3:8", range(8), "all_gather", MIB // 2, "mesh (aiv)"),
        ("a3:8", range(8), "all_gather", MIB // 2 + 1, "server_rings (aicpu)"),
    ],
)
def test_the_first_rule_that_fits_applies(topology, members, collective, count, expected):
    shape = Shape(len(members), count, element_type("int8"))
    chosen = usual_algorithm(collective, load_topology(topology), tuple(members), shape)
    assert chosen.name == f"{collective}/{expected}"
