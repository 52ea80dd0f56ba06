"""What correct scripts for GPUs do. None of it may fail, or be a finding."""

import concurrent.futures
import copy
import io
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.attention import SDPBackend, sdpa_kernel

local = int(os.environ["LOCAL_RANK"])
device = torch.device("cuda", local)
torch.cuda.set_device(local)
dist.init_process_group("nccl", device_id=device)
main = torch.cuda.current_stream()


def placement():
    x = torch.ones(2)
    made = [x.cuda(), x.to(local), x.to("cuda"), x.to(device, torch.half), torch.zeros(2, device=local)]
    made += [torch.tensor([1], device="cuda"), torch.as_tensor(x, device=device), torch.zeros_like(x, device="cuda")]
    made += [made[0].new_tensor([1]), made[0].new_ones(1), made[0] + 1, x.to(made[0]), x.type_as(made[0])]
    made += [copy.deepcopy(made[0]), nn.functional.one_hot(made[5]), nn.Linear(1, 1, device=device).weight]
    made += [torch.cuda.FloatTensor([1]), x.type(torch.cuda.LongTensor), x.to(torch.device(local)), made[-1].data]
    assert torch.device(local) == device and isinstance(device, torch.device)
    with torch.device("cuda"):
        made += [torch.arange(2), torch.tensor([1.0]), torch.Tensor([1.0]).cuda()]
    assert [(each.device, each.is_cuda) for each in made] == [(device, True)] * len(made)
    y = made[0]
    assert y.cuda() is y and torch.as_tensor(y, device="cuda") is y and x.cpu() is x
    y.add_(1)
    y.cpu().add_(1)
    assert (x.tolist(), y.tolist(), x.device.type, y.cpu().is_cpu) == ([1, 1], [2, 2], "cpu", True)
    assert torch.empty_like(y, device="cpu").is_cpu and torch.as_tensor(y).is_cuda
    assert x.pin_memory().is_pinned() and not x.is_pinned() and torch.empty(1, pin_memory=True).is_pinned()
    torch.save(y, file := io.BytesIO())
    file.seek(0)
    assert torch.load(file, map_location=device).device == device


def mixed_precision():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.LayerNorm(4)).cuda()
    model = nn.parallel.DistributedDataParallel(model, device_ids=[local], static_graph=True)
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler(init_scale=4)
    for _ in range(3):
        with torch.autocast("cuda"):
            assert model.module[0](torch.ones(4, device=device)).dtype is torch.half
            loss = torch.compile(model)(torch.randn(2, 4, device=device)).sum()
        scaler.scale(loss).backward()
        assert all(each.grad.device == device for each in model.parameters())
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def compressed_gradients():
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4).cuda(), device_ids=[local])
    model.register_comm_hook(None, fp16_compress_hook)
    for _ in range(2):
        model.zero_grad()
        model(torch.full((4,), float(dist.get_rank()), device=device)).sum().backward()
    assert model.module.weight.grad.tolist() == [[0.5] * 4] * 4
    with torch.inference_mode():
        dist.all_reduce(y := model.module(torch.ones(2, 4, device=device)).T.reshape(-1).half())
    assert y.is_cuda


def synchronized_norm():
    """Against plain batch norm of both ranks' rows."""
    torch.manual_seed(0)
    whole, weights = torch.randn(2, 6, 3, 5)
    rows = slice(0, 2) if dist.get_rank() == 0 else slice(2, 6)
    part, ours, plain = whole[rows].cuda().requires_grad_(), nn.SyncBatchNorm(3).cuda(), nn.BatchNorm1d(3)
    ((found := ours(part)) * weights[rows].cuda()).sum().backward()
    ((expected := plain(whole.requires_grad_())) * weights).sum().backward()
    pairs = [(found, expected[rows]), (part.grad, whole.grad[rows]), (ours.running_var, plain.running_var)]
    for own, theirs in zip(ours.parameters(), plain.parameters(), strict=True):
        dist.all_reduce(own.grad)
        pairs.append((own.grad, theirs.grad))
    for own, theirs in pairs:
        torch.testing.assert_close(own.cpu(), theirs)


def prefetching():
    side, total = torch.cuda.Stream(), torch.zeros(4, device=device)
    for batch in torch.utils.data.DataLoader(torch.ones(8, 4), batch_size=2, pin_memory=True, num_workers=1):
        with torch.cuda.stream(side):
            moved = batch.to(device, non_blocking=True)
        main.wait_stream(side)
        moved.record_stream(main)
        total += moved.sum(0)
    result = total.to("cpu", non_blocking=True)
    main.record_event().synchronize()
    assert result.tolist() == [8] * 4


def forks_and_joins():
    """No record_stream is needed where a stream waits for the other before it allocates again."""
    side, x = torch.cuda.Stream(), torch.ones(4, device=device)
    for _ in range(3):
        side.wait_stream(main)
        with torch.cuda.stream(side):
            y = x * 2
        main.wait_stream(side)
        x = y + 1
        del y
    assert x.tolist() == [15] * 4


def columns():
    streams, matrix = [torch.cuda.Stream(), torch.cuda.Stream()], torch.zeros(4, 2, device=device)
    torch.cuda.synchronize()
    fresh = torch.empty(4, device=device)
    with streams[0]:
        fresh.zero_()
    for column, stream in enumerate(streams):
        with stream:
            matrix[:, column] += column
    torch.accelerator.synchronize()
    assert matrix.tolist() == [[0, 1]] * 4


def forward_on_a_side_stream():
    side, weight = torch.cuda.Stream(), torch.ones(4, device=device, requires_grad=True)
    for _ in range(2):
        side.wait_stream(main)
        with torch.cuda.stream(side):
            loss = (weight * 2).exp().sum()
        loss.backward()
    assert weight.grad.is_cuda


def host_waits():
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x = torch.ones(1, device=device)
        assert x.item() == 1
    work = dist.all_reduce(x, async_op=True)
    while not work.is_completed():
        pass
    with torch.cuda.stream(side):
        assert x.item() == 2
    dist.all_reduce(x, async_op=True)
    torch.cuda.synchronize()
    assert x.item() == 4
    dist.all_reduce(torch.ones(1, device=device), async_op=True)  # PyTorch keeps the tensor alive
    torch.zeros(1, device=device)
    dist.barrier(device_ids=[local])


def generators():
    torch.manual_seed(1)
    torch.cuda.manual_seed(dist.get_rank() + 10)
    draws = torch.cat([torch.rand(1, device=device), torch.rand(1).cuda()])
    dist.all_gather(both := [draws.clone(), draws.clone()], draws)
    assert both[0][0] != both[1][0] and both[0][1] == both[1][1]
    with torch.random.fork_rng([local]):
        first = torch.rand(1, device=device)
    assert first == torch.rand(1, device=device) != torch.rand(1, device=device)
    assert torch.randn(1, device=device, generator=torch.Generator(device).manual_seed(1)).is_cuda


def threads():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.ones, 1, device=device).result().is_cuda


def checkpoints():
    torch.save(torch.ones(1, device="cuda:0"), file := io.BytesIO())
    file.seek(0)
    dist.all_reduce(steps := torch.load(file, map_location={"cuda:0": str(device)}))
    assert (steps.device, steps.item()) == (device, 2)
    model = fully_shard(nn.Linear(2, 2, bias=False))
    whole = {"weight": torch.eye(2)} if dist.get_rank() == 0 else {}
    set_model_state_dict(model, whole, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=True))
    assert model.weight.full_tensor().tolist() == [[1, 0], [0, 1]]


def host_and_device():
    on_host, on_device = torch.ones(2, requires_grad=True), torch.ones(2, device=device, requires_grad=True)
    (on_host.cuda().sum() + on_device.cpu().sum()).backward()
    assert on_host.grad.is_cpu and on_device.grad.is_cuda and on_device.new([1]).is_cuda
    assert (on_device[torch.tensor([1])] * torch.tensor(2.0)).numpy(force=True) == 2
    packed = nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2, 1, device=device), [3, 2])
    padded, lengths = nn.utils.rnn.pad_packed_sequence(nn.GRU(1, 1).cuda()(packed)[0])
    assert padded.is_cuda and lengths.is_cpu and lengths.tolist() == [3, 2]
    dist.all_reduce(count := torch.ones(1), group=dist.new_group(backend="gloo"))
    assert count == 2


def split_sizes_on_one_rank():
    rank = dist.get_rank()
    sent = torch.arange(2 + rank, device=device) + 10 * rank
    dist.all_to_all_single(received := torch.empty_like(sent), sent, *[[1, 2], [1, 2]] if rank else [])
    assert received.tolist() == [[0, 10], [1, 11, 12]][rank]


def sparse():
    edges = torch.sparse_coo_tensor([[0, 1], [1, 0]], [1.0, 2.0], device=device, check_invariants=True)
    for matrix in (edges, edges.cpu().cuda(), edges.to_sparse_csr()):
        assert (matrix @ torch.ones(2, 1, device=matrix.device) + edges.to_dense()).tolist() == [[1, 2], [4, 2]]
        assert matrix.device == device and matrix.cpu().is_cpu
    table = nn.Embedding(2, 1, sparse=True).cuda()
    table(torch.tensor([1], device=device)).sum().backward()
    torch.optim.SparseAdam(table.parameters()).step()
    assert table.weight.grad.is_cuda


def tuning():
    x = torch.ones(1, 1, 2, 8, device=device)
    torch.cuda.memory.reset_peak_memory_stats()
    torch.cuda.profiler.start()
    with torch.cuda.device_of(x), sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert nn.functional.scaled_dot_product_attention(x, x, x).equal(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        x.sum()
    assert "aten::sum" in profile.key_averages().table() and dist.group.WORLD.bound_device_id == device


def sharded_optimizer():
    """Importing it compiles TorchScript."""
    model = nn.Linear(2, 2).cuda()
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=1)
    before = model.bias.detach().clone()
    model(torch.ones(2, device=device)).sum().backward()
    optimizer.step()
    assert model.bias.is_cuda and not model.bias.equal(before)


def scripted():
    @torch.jit.script
    def shifted(x):
        return x + torch.tensor(1, device=x.device) + torch.as_tensor(2, device=torch.device("cpu"))

    assert shifted(torch.ones(1, device=device)).item() == 4


habits = [placement, mixed_precision, compressed_gradients, synchronized_norm, prefetching, forks_and_joins, columns]
habits += [forward_on_a_side_stream, host_waits, generators, threads, checkpoints, host_and_device]
for habit in [*habits, split_sizes_on_one_rank, sparse, tuning, sharded_optimizer, scripted]:
    habit()
dist.destroy_process_group()
