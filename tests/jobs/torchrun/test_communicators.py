"""Groups that ranks do not make alike, and ranks that share a device."""

import textwrap

import pytest
from torch_scripts import needs_torch, sources

from rankloom import torchrun_sync

pytestmark = needs_torch
START = """\
import os, torch, torch.distributed as dist
rank, local = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
"""
INIT = 'dist.init_process_group("nccl")\nx = torch.ones(8, device=local)\n'


def findings_of(folder, *parts, ranks=4, nodes=1):
    (folder / "script.py").write_text(START + "".join(map(textwrap.dedent, parts)))
    return torchrun_sync(folder / "script.py", nproc_per_node=ranks // nodes, nnodes=nodes).findings


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('dist.all_reduce(torch.ones(8, device="cuda"))', "ranks 0 and 1 both use device 0 of node 0"),
        ("dist.all_reduce(x), dist.all_gather_object([None] * 4, rank)", "ranks 0 and 1 both use device 0 of node 0"),
        (
            "rank > 1 and (dist.send if rank == 2 else dist.recv)(x.cuda(1), 5 - rank)",
            "2 and 3 both use device 1 of node 1",
        ),
    ],
)
def test_two_ranks_on_one_device(tmp_path, line, words):
    (finding,) = findings_of(tmp_path, INIT, line, nodes=2)
    assert finding.kind == "task_failed" and words in finding.message
    assert sources(finding) == [line, line] and "set_device" in finding.help


def test_ways_to_have_a_device_of_ones_own_without_set_device(tmp_path):
    body = """
        dist.barrier()
        dist.all_reduce(torch.ones(8, device="cuda"), group=dist.new_group(backend="gloo"))
        dist.all_reduce(torch.ones(8, device="cuda").to(local))
        model = torch.nn.Sequential(torch.nn.Linear(8, 2), torch.nn.BatchNorm1d(1)).to(local)
        model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[local], find_unused_parameters=True)
        assert all(parameter.device == torch.device('cuda', local) for parameter in model.parameters())
        for _ in range(3):
            model(x.expand(2, 1, 8))[0, :, 1:].sum().backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
        os.environ["CUDA_VISIBLE_DEVICES"] = str(local)
        dist.all_reduce(torch.ones(8, device="cuda:0"))
        del os.environ["CUDA_VISIBLE_DEVICES"]
        dist.init_device_mesh("cuda", (4,))
        dist.all_reduce(torch.ones(8, device="cuda"))
    """
    assert findings_of(tmp_path, INIT, body, nodes=2) == []


@pytest.mark.parametrize("then", ["pass", "dist.barrier()"])
def test_a_rank_that_never_joins(tmp_path, then):
    (finding,) = findings_of(tmp_path, f'if rank != 2:\n    dist.init_process_group("nccl")\n    {then}')
    assert (finding.kind, finding.culprit, finding.victims) == ("mismatch", 2, [0, 1, 3])
    assert finding.message == "`init_process_group` is called by ranks 0, 1, 3 and never by rank 2"


@pytest.mark.parametrize(
    ("body", "words", "culprit"),
    [
        (
            "rank < 3 and dist.new_group([0, 1, 2])\ndist.all_reduce(x, group=dist.new_group())",
            "members of group '1': it has ranks 0-2 on rank 0, and ranks 0-3 on rank 3",
            None,
        ),
        (
            "dist.all_reduce(x, group=dist.new_group([0, 1] if rank < 2 else [2, 3]))",
            "it has ranks 0, 1 on rank 0, and ranks 2, 3 on rank 2",
            None,
        ),
        (
            "0 < rank < 3 and dist.new_group([0])\nrank and dist.all_reduce(x, group=dist.new_group([1, 2, 3]))",
            "that of ranks 1-3 is '2' on ranks 1, 2, and '1' on rank 3",
            3,
        ),
        ("rank and dist.new_group(backend='gloo')", "group '1' is made by ranks 1-3 and never by rank 0", 0),
    ],
)
def test_a_skipped_new_group(tmp_path, body, words, culprit):
    (finding,) = findings_of(tmp_path, INIT, body)
    assert (finding.kind, finding.culprit) == ("mismatch", culprit) and words in finding.message
    assert "every rank must call `new_group`" in finding.help and "new_group" in sources(finding)[0]


def test_groups_that_need_not_be_made_by_all(tmp_path):
    body = """
        pair = dist.new_group([0, 1] if rank < 2 else [2, 3], use_local_synchronization=True)
        dist.all_reduce(x, group=pair)
        dist.all_reduce(x, group=dist.new_group())
        dist.destroy_process_group()
        dist.init_process_group("nccl")
        if rank < 2:
            dist.all_reduce(x, group=dist.new_group([0, 1]))
    """
    assert findings_of(tmp_path, INIT, body) == []


def test_a_rank_that_is_stuck_before_new_group_is_not_said_to_skip_it(tmp_path):
    (finding,) = findings_of(tmp_path, INIT, "rank or dist.barrier()\ndist.all_reduce(x, group=dist.new_group())")
    assert "new_group" not in finding.help
