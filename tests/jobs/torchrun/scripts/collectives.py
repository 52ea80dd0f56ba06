"""Every call of torch.distributed, against answers worked out by hand. Its arguments are a back end and a device."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

backend, kind = sys.argv[1:]
dist.init_process_group(backend)
rank, size = dist.get_rank(), dist.get_world_size()
device = torch.device("cpu") if kind == "cpu" else torch.device(kind, int(os.environ["LOCAL_RANK"]))
if kind != "cpu":
    getattr(torch, kind).set_device(device)
everyone, total = list(range(size)), size * (size - 1) // 2
ahead, behind = (rank + 1) % size, (rank - 1) % size


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=device)


def expect(found, values):
    assert found.device == device, found.device
    assert found.tolist() == values, (found, values)


def reductions():
    op = dist.ReduceOp
    cases = [(op.SUM, total + size), (op.MAX, size), (op.MIN, 1), (op.PRODUCT, 24), (op.AVG, 2.5)]
    for reduction, result in [*cases, (dist._make_nccl_premul_sum(2.0), 20)]:
        x = tensor([rank + 1] * 3)
        dist.all_reduce(x, reduction)
        expect(x, [result] * 3)
    for dtype in (torch.bfloat16, torch.float16, torch.float64, torch.int8, torch.int64, torch.complex64):
        x = tensor(rank, dtype)
        dist.all_reduce(x, async_op=True).wait()
        expect(x, total)
    x = tensor([rank == 1, False], torch.bool)
    dist.all_reduce(x)
    expect(x, [True, False])
    x = tensor([rank + 1], torch.int32)
    dist.all_reduce(x, op.AVG)
    expect(x, [2])
    if backend != "nccl":  # which takes only contiguous tensors
        x = tensor([[rank, 1], [rank, 2]])
        dist.all_reduce(x[:, 0])
        expect(x, [[total, 1], [total, 2]])
    dist.all_reduce(tensor([]))


def rooted():
    x = tensor([rank])
    dist.broadcast(x, 2)
    expect(x, [2])
    x = tensor([rank])
    dist.reduce(x, 1)
    expect(x, [total if rank == 1 else rank])
    blocks = [tensor([0]) for _ in everyone] if rank == 3 else None
    dist.gather(tensor([rank]), blocks, 3)
    if blocks:
        expect(torch.cat(blocks), everyone)
    dist.scatter(x, [tensor([10 * each]) for each in everyone] if rank == 2 else None, 2)
    expect(x, [10 * rank])


def blocks():
    whole = tensor([-1] * size)
    whole[rank] = rank
    dist.all_gather_single(whole, whole[rank : rank + 1])
    expect(whole, everyone)
    dist.reduce_scatter_single(whole[rank : rank + 1], whole)
    expect(whole[rank], rank * size)
    parts = [tensor([0] * (each + 1)) for each in everyone]
    dist.all_gather(parts, tensor([rank] * (rank + 1)), async_op=True).wait()
    expect(torch.cat(parts), [each for each in everyone for _ in range(each + 1)])
    own = tensor([0] * (rank + 1))
    dist.reduce_scatter(own, parts)
    expect(own, [rank * size] * (rank + 1))
    dist.all_to_all_single(whole, tensor([10 * rank + each for each in everyone]))
    expect(whole, [10 * each + rank for each in everyone])
    rows = tensor([[0, 0]] * (rank * size)).view(-1, 2)
    dist.all_to_all_single(rows, tensor([[rank, rank]] * total), [rank] * size, everyone)
    expect(rows, [[each, each] for each in everyone for _ in range(rank)])
    received = [tensor([0]) for _ in everyone]
    dist.all_to_all(received, [tensor([rank - each]) for each in everyone])
    expect(torch.cat(received), [each - rank for each in everyone])


def in_a_row():
    """A group's operations run in order, so only the last needs a wait."""
    x, whole = tensor([rank]), tensor([0] * size)
    dist.all_reduce(x, async_op=True)
    dist.all_gather_single(whole, x, async_op=True).wait()
    expect(whole, [total] * size)
    future = dist.all_reduce(x, async_op=True).get_future().then(lambda done: done.value()[0] + 1)
    expect(future.wait(), [total * size + 1])
    with dist._coalescing_manager(async_ops=True) as batch:
        dist.all_reduce(x)
        dist.all_reduce(whole)
    batch.wait()
    expect(whole, [total * size] * size)


def messages():
    x = tensor([rank])
    if rank % 2:
        assert dist.recv(x, rank - 1) == rank - 1
    else:
        dist.send(x, rank + 1)
    expect(x, [rank // 2 * 2])
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, tensor([rank]), ahead), dist.P2POp(dist.irecv, x, behind)]
    ):
        work.wait()
    expect(x, [behind])


def groups_and_objects():
    evens, odds = dist.new_group(everyone[::2]), dist.new_group(everyone[1::2])
    x = tensor([rank])
    dist.broadcast(x, 3 if rank % 2 else 2, odds if rank % 2 else evens)
    expect(x, [2 + rank % 2])
    alone, _ = dist.new_subgroups(1)
    dist.all_reduce(x, group=alone)
    expect(x, [2 + rank % 2])
    names = [None] * size
    dist.all_gather_object(names, "x" * rank)
    assert names == ["x" * each for each in everyone]
    dist.broadcast_object_list(message := [{"from": rank}], 1)
    assert message == [{"from": 1}]
    dist.barrier()


def functionals():
    world = dist.group.WORLD
    expect(functional.all_reduce(tensor([rank]), "sum", world) + 0, [total])
    expect(functional.all_gather_single(tensor([rank]), 0, world) + 0, everyone)
    expect(functional.reduce_scatter_single(tensor(everyone), "max", 0, world) + 0, [rank])
    expect(functional.all_to_all_single(tensor([rank] * size), None, None, world) + 0, everyone)
    expect(functional.broadcast(tensor([rank]), 1, world) + 0, [1])
    expect(functional.all_gather_single_coalesced([tensor([rank])], world)[0] + 0, everyone)


assert (size, dist.get_backend()) == (4, backend)
for part in (reductions, rooted, blocks, in_a_row, messages, groups_and_objects, functionals):
    part()
dist.destroy_process_group()
print("rank", rank, "agrees")
