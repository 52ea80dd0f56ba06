"""Races that a run would seldom show. Each finding must have the two lines that end in the name of its function."""

import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

dist.init_process_group("cpu:gloo,cuda:nccl")
torch.cuda.set_device(dist.get_rank())
main, side = torch.cuda.current_stream(), torch.cuda.Stream()


def ones():
    x = torch.ones(8, device="cuda")
    torch.cuda.synchronize()
    return x


def before_wait():
    x = ones()
    work = dist.all_reduce(x, async_op=True)  # before_wait
    if dist.get_rank() == 1:
        print(x.tolist(), file=sys.stderr)  # before_wait
    work.wait()


def before_wait_on_the_cpu():
    parts = [torch.ones(8) for _ in range(dist.get_world_size())]
    work = dist.all_gather(parts, torch.ones(8), async_op=True)  # before_wait_on_the_cpu
    parts[1].sum()  # before_wait_on_the_cpu
    work.wait()


def wait_on_another_stream():
    x = ones()
    dist.all_reduce(x, async_op=True).wait()  # wait_on_another_stream
    with side:
        x.sum()  # wait_on_another_stream
    torch.cuda.synchronize()


def not_forked():
    x = ones()
    x.mul_(2)  # not_forked
    with side:
        x.sum()  # not_forked
    main.wait_stream(side)


def not_joined():
    x = ones()
    with side:
        x.mul_(2)  # not_joined
    x.sum()  # not_joined
    torch.cuda.synchronize()


def event_recorded_too_early():
    x, event = ones(), torch.cuda.Event()
    with side:
        event.record()
        x.mul_(2)  # event_recorded_too_early
    event.wait()
    event.record(side)
    x.sum()  # event_recorded_too_early
    torch.cuda.synchronize()


def freed():
    x = ones()
    with side:
        x.sum()  # freed
    del x  # freed
    torch.zeros(8, device="cuda")


def allocated_over_a_busy_tensor():
    ones().mul_(2)
    x = torch.empty(8, device="cuda")  # allocated_over_a_busy_tensor
    with side:
        x.zero_()  # allocated_over_a_busy_tensor
    torch.cuda.synchronize()


def freed_under_a_collective():
    x = ones()
    work = dist.all_reduce(x, async_op=True)  # freed_under_a_collective
    x.untyped_storage().resize_(0)  # freed_under_a_collective
    work.wait()


def copy_to_the_host():
    y = ones().to("cpu", non_blocking=True)  # copy_to_the_host
    y.sum()  # copy_to_the_host


def pinned_buffer_reused():
    staging = torch.ones(8).pin_memory()
    staging.to("cuda", non_blocking=True)  # pinned_buffer_reused
    staging.zero_()  # pinned_buffer_reused


def future_not_awaited():
    x = ones()
    future = dist.all_reduce(x, async_op=True).get_future()  # future_not_awaited
    x.sum()  # future_not_awaited
    future.wait()


def functional_input_changed():
    x = ones()
    gathered = functional.all_gather_single(x, 0, dist.group.WORLD)  # functional_input_changed
    x.zero_()  # functional_input_changed
    gathered.wait()


def running_statistics_updated():
    norm, x = torch.nn.BatchNorm1d(2).cuda(), ones().view(4, 2)
    torch.cuda.synchronize()
    with side:
        norm.running_mean.sum()  # running_statistics_updated
    norm.eval()(x)
    norm.train()(x)  # running_statistics_updated


def listed_before_wait():
    x = ones()
    work = dist.all_reduce(x, async_op=True)  # listed_before_wait
    torch.tensor([x[0], x[1]])  # listed_before_wait
    work.wait()


def batch_not_recorded():
    for _ in range(2):
        with side:
            batch = torch.ones(8).pin_memory().cuda(non_blocking=True)
        main.wait_stream(side)
        batch.sum()  # batch_not_recorded
        del batch  # batch_not_recorded


for name in sys.argv[1:]:
    globals()[name]()
    torch.cuda.synchronize()
