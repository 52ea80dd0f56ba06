"""Taking any one record and its wait out of a built-in algorithm is caught by `check`.

The exceptions are listed, each with the very notifies concerned: there, other signals imply a step's own. They
need more than 4 ranks, and stay to keep each step whole: BIRS's published handshakes between pairs and servers, one
data signal in some Bruck all-gathers, and some ready signals between the stages of a hierarchy or pipeline.
"""

import pytest
from pruning import needless_pairs

from rankloom.ops.algorithms import ALGORITHMS

GROUPINGS = {"hierarchical": "sizes", "pipeline": "size"}
EXECUTORS = {each.name: each for executors in ALGORITHMS.values() for each in executors.values()}


def needless_on_rank_0(name, ranks, **params):
    found, tried = needless_pairs(EXECUTORS[name], topology=f"flat:{ranks}", count=64, params=params)
    assert tried
    assert bool(found) == any(notify.rank == 0 for notify in found)
    return {notify.name for notify in found if notify.rank == 0}


@pytest.mark.parametrize("name", [name for name in EXECUTORS if name != "all_to_all_v/negotiated"])
def test_every_pair_is_needed(name):
    algorithm = name.partition("/")[2]
    for ranks in {"birs": (2, 4), "hierarchical": (4,), "pipeline": (4,), "mesh": (3,)}.get(algorithm, (3, 4)):
        params = {GROUPINGS[algorithm]: 2} if algorithm in GROUPINGS else {}
        assert not needless_on_rank_0(name, ranks, **params), ranks


@pytest.mark.parametrize(("name", "ranks"), [("all_gather/nb", 6), ("all_gather/nhr", 7), ("all_reduce/nhr", 5)])
def test_bruck_asks_only_those_that_it_has_not_heard_from(name, ranks):
    assert not needless_on_rank_0(name, ranks)


def test_birs_keeps_its_published_handshakes():
    """Rank 4 writes to rank 0 in one round, and is written to in the next: either signal implies the other."""
    assert needless_on_rank_0("reduce_scatter/birs", 6) == {("data", 4), ("ready", 4)}


def test_the_last_two_steps_of_bruck_on_five_ranks_cover_the_first():
    assert needless_on_rank_0("all_gather/nb", 5) == {("spread", 4)}


def test_a_mesh_asks_even_a_rank_that_has_just_handed_in_its_block():
    assert needless_on_rank_0("all_gather/hierarchical", 5, sizes=3) == {("sub-group 0,1,2", ("ready", 2))}
