"""The process group. Each of PyTorch's calls becomes transfers, with the checks of its arguments that NCCL's has."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from . import transfers
from .log import log
from .requirements import is_on_host, physical_device, require_contiguous, require_one_type
from .streams import Selection, Stream
from .transfers import Transfer
from .work import Completion, Work

Tensors = Sequence[torch.Tensor]
_REDUCTIONS = {"SUM": "sum", "PRODUCT": "prod", "MAX": "max", "MIN": "min", "AVG": "avg", "PREMUL_SUM": "premul_sum"}


class ProcessGroup(dist.ProcessGroup):
    supports_splitting, supports_coalescing, supports_time_estimate = False, True, False
    #: Kept from C++ code, which would look for the real device.
    bound_device_id: torch.device | None = None

    def __init__(self, store: dist.Store, rank: int, ranks: tuple[int, ...], name: str) -> None:
        super().__init__(rank, len(ranks))
        self._store, self._rank, self.members, self.title = store, rank, ranks, name
        self._name = self._description = ""
        #: The back end that the script has asked for, and the real one that this would give each type of device.
        self.backend_name = "rankloom"
        self.backends: dict[str, str] = {}
        #: The stream of the collectives and batches, and under its number, of the single messages of each peer.
        self._lanes: dict[int | None, Stream] = {}
        self._batch: list[tuple[Transfer, Work]] | None = None

    # What PyTorch's C++ code asks of a group that is written in Python

    def getBackendName(self) -> str:
        return "rankloom"  # under the name of one of its own, C++ code would look for that back end

    def name(self) -> str:
        return self.backend_name

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    def _get_backend(self, device: torch.device) -> "ProcessGroup":
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(each if each == "cpu" else Selection.kind) for each in self.backends]

    def __deepcopy__(self, memo: object) -> "ProcessGroup":
        return self

    def shutdown(self) -> None:
        """As `destroy_process_group` does with NCCL, wait for what is under way."""
        transfers.deliver_all(self._lanes.values())
        for lane in self._lanes.values():
            lane.synchronize()

    # Issuing

    def _lane(self, peer: int | None) -> Stream:
        if peer not in self._lanes:
            whose = "" if peer is None else f" for rank {self.members[peer]}"
            self._lanes[peer] = Stream(name=f"async stream of group {self.title!r}{whose}")
        return self._lanes[peer]

    def _start(self, batch: Sequence[Transfer], opts: Any = None, peer: int | None = None) -> Work:
        for transfer in batch:
            tensors = [*transfer.inputs, *transfer.outputs]
            require_one_type(transfer.name, tensors)
            if "cpu" not in self.backends and any(map(is_on_host, tensors)):
                raise RuntimeError("No backend type associated with device type cpu")
        work = Work([tensor for transfer in batch for tensor in transfer.outputs or transfer.inputs])
        if self._batch is not None:
            self._batch += [(transfer, work) for transfer in batch]
        else:
            self._issue(batch, [work], self._lane(peer), getattr(opts, "asyncOp", True))
        return work

    def _issue(self, batch: Sequence[Transfer], works: Sequence[Work], lane: Stream, beside: bool) -> None:
        tensors = [tensor for transfer in batch for tensor in (*transfer.inputs, *transfer.outputs)]
        device = None if {"nccl", "hccl"}.isdisjoint(self.backends.values()) else physical_device(tensors)
        flight, end, is_hosts = transfers.issue(self.members, self.title, batch, lane, beside, device)
        is_barrier = any(transfer.name == "barrier" for transfer in batch)
        completion = Completion(end, is_hosts or is_barrier)
        for work in works:
            work.begin(flight, completion)
        if not beside:
            transfers.deliver(flight)

    def _start_coalescing(self, device: torch.device | None = None) -> None:
        self._batch = []

    def _end_coalescing(self, device: torch.device | None = None) -> Work:
        batch, self._batch, whole = self._batch or [], None, Work([])
        self._issue([transfer for transfer, _ in batch], [whole, *(work for _, work in batch)], self._lane(None), True)
        return whole

    def _reducing(self, name: str, inputs: Tensors, outputs: Tensors, opts: Any, **fields: Any) -> Transfer:
        op = getattr(opts, "reduceOp", dist.ReduceOp.SUM if opts is None else opts)
        kind = getattr(op, "op", op).name
        if kind not in _REDUCTIONS:
            log.refuse(f"ReduceOp.{kind}, which NCCL and HCCL do not have")
        factor = op.factor if kind == "PREMUL_SUM" else 1 / len(self.members)
        return Transfer(name, inputs, outputs, _REDUCTIONS[kind], factor, **fields)

    def _require_contiguous(self, *tensors: torch.Tensor) -> None:
        if self.backends.get("cuda") == "nccl" and Selection.kind == "cuda":
            require_contiguous([tensor for tensor in tensors if tensor.is_cuda])

    def _require_blocks(self, name: str, whole: Tensors, block: torch.Tensor) -> None:
        if (count := sum(tensor.numel() for tensor in whole)) != block.numel() * len(self.members):
            raise ValueError(f"{name} needs {len(self.members)} times {block.numel()} elements, and is given {count}")

    def _counts(self, name: str, tensors: Tensors, own: torch.Tensor | None = None) -> list[int]:
        if len(tensors) != len(self.members):
            raise ValueError(f"{name} needs a list of {len(self.members)} tensors, and is given {len(tensors)}")
        if own is not None and own.numel() != tensors[self._rank].numel():
            raise ValueError(f"{name} is given {own.numel()} elements for this rank's {tensors[self._rank].numel()}")
        return [tensor.numel() for tensor in tensors]

    def _split_counts(self, tensor: torch.Tensor, sizes: Sequence[int] | None) -> list[int]:
        rows, members = len(tensor), len(self.members)
        sizes = sizes or [rows // members] * members
        if len(sizes) != members or sum(sizes) != rows or min(sizes) < 0:
            raise RuntimeError(f"split sizes {list(sizes)} do not divide {rows} rows among {members} ranks")
        return [size * tensor.shape[1:].numel() for size in sizes]

    def _member(self, member: int) -> int:
        if not 0 <= member < len(self.members):
            raise ValueError(f"there is no rank {member} in a group of {len(self.members)}")
        return member

    # Collectives

    def allreduce(self, tensors: Tensors | torch.Tensor, opts: Any = None) -> Work:
        tensors = [tensors] if isinstance(tensors, torch.Tensor) else tensors
        self._require_contiguous(*tensors)
        return self.allreduce_coalesced(tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        each_alone = [[tensor] for tensor in tensors]
        return self._start([self._reducing("all_reduce", one, one, opts) for one in each_alone], opts)

    def broadcast(self, tensors: Tensors | torch.Tensor, opts: Any = 0) -> Work:
        tensors = [tensors] if isinstance(tensors, torch.Tensor) else tensors
        self._require_contiguous(*tensors)
        root = self._member(getattr(opts, "rootRank", opts))
        inputs, outputs = (tensors, ()) if root == self._rank else ((), tensors)
        return self._start([Transfer("broadcast", inputs, outputs, member=root)], opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        self._require_contiguous(*tensors)
        root = self._member(opts.rootRank)
        outputs = tensors if root == self._rank else ()
        return self._start([self._reducing("reduce", tensors, outputs, opts, member=root)], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        pairs = list(zip(inputs, outputs, strict=True))
        for input, output in pairs:
            self._require_blocks("the output of all_gather", [output], input)
        return self._start([Transfer("all_gather", [input], [output]) for input, output in pairs], opts)

    def all_gather_single(self, output: torch.Tensor, input: torch.Tensor, opts: Any = None) -> Work:
        self._require_contiguous(output, input)
        return self.all_gather_single_coalesced([output], [input], opts)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        self._require_contiguous(*inputs)
        batch = []
        for blocks, input in zip(outputs, inputs, strict=True):
            counts = self._counts("all_gather", blocks, input)
            name = "all_gather" if len(set(counts)) == 1 else "all_gather_v"
            batch.append(Transfer(name, [input], blocks, recv_counts=counts))
        return self._start(batch, opts)

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        return self.allgather(list(zip(*outputs, strict=True)), inputs, opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        pairs = list(zip(inputs, outputs, strict=True))
        for input, output in pairs:
            self._require_blocks("the input of reduce_scatter", [input], output)
        return self._start([self._reducing("reduce_scatter", [input], [output], opts) for input, output in pairs], opts)

    def reduce_scatter_single(self, output: torch.Tensor, input: torch.Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        batch = []
        for output, blocks in zip(outputs, inputs, strict=True):
            counts = self._counts("reduce_scatter", blocks, output)
            name = "reduce_scatter" if len(set(counts)) == 1 else "reduce_scatter_v"
            batch.append(self._reducing(name, blocks, [output], opts, send_counts=counts))
        return self._start(batch, opts)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        root = self._member(opts.rootRank)
        if blocks := outputs[0] if root == self._rank else ():
            self._require_blocks("the list of gather", blocks, inputs[0])
        return self._start([Transfer("gather", inputs, blocks, member=root)], opts)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work:
        root = self._member(opts.rootRank)
        if blocks := inputs[0] if root == self._rank else ():
            self._require_blocks("the list of scatter", blocks, outputs[0])
        return self._start([Transfer("scatter", blocks, outputs, member=root)], opts)

    def all_to_all_single(
        self,
        output: torch.Tensor,
        input: torch.Tensor,
        output_sizes: list[int],
        input_sizes: list[int],
        opts: Any = None,
    ) -> Work:
        self._require_contiguous(output, input)
        sends, receives = self._split_counts(input, input_sizes), self._split_counts(output, output_sizes)
        name = "all_to_all_v" if output_sizes or input_sizes or sends != receives else "all_to_all"
        return self._start([Transfer(name, [input], [output], send_counts=sends, recv_counts=receives)], opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        sends, receives = self._counts("all_to_all", inputs), self._counts("all_to_all", outputs)
        return self._start([Transfer("all_to_all_v", inputs, outputs, send_counts=sends, recv_counts=receives)], opts)

    def barrier(self, opts: Any = None) -> Work:
        return self._start([Transfer("barrier")], opts)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    _allgather_base, allgather_into_tensor_coalesced = all_gather_single, all_gather_single_coalesced
    _reduce_scatter_base, reduce_scatter_tensor_coalesced = reduce_scatter_single, reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # Messages

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._start([Transfer("send", tensors, member=self._member(peer), tag=tag)], peer=peer)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._start([Transfer("recv", (), tensors, member=self._member(peer), tag=tag)], peer=peer)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        log.refuse("a recv from any rank, which NCCL and HCCL do not have; give src")
