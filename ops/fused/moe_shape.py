"""MegaMoE's parameters, and the sizes that follow from them."""

import dataclasses
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ...devices.errors import Unsupported, UsageError
from ...devices.topology import Topology
from ..collectives.shape import Layout, Shape
from .params import Usual, one_of, require_plain_call, whole
from .window_sizes import SOCS, mega_moe_window_mib, most_received, require_even_share, row_bytes, up

WEIGHTS = ("bf16", "int8", "int4")
ROUTINGS = ("random", "even", "skewed", "same")
BARRIERS = ("counting", "toggling")
USUAL_TOKENS, USUAL_HIDDEN = 16, 64
#: Token copies on all ranks. Routing is worked out on the host even without data; DeepSeek-V3 on 64 ranks has 2**21.
_MAX_COPIES = 2**26
#: Ranks times experts: each pair has its transfers and flags.
_MAX_PAIRS = 2**21


class BufferSizes(NamedTuple):
    """One rank's buffers, in bytes."""

    #: Its own tokens, sorted by expert; its experts' tokens; their results; and the results that come back.
    sorted: int
    inbox: int
    outbox: int
    returned: int


@dataclass(frozen=True, kw_only=True)
class MoeParams:
    #: For every rank, or a list with one for each.
    tokens: Any = ""
    hidden: int = USUAL_HIDDEN
    intermediate: int = 32
    #: On all ranks together. Two for each, unless given.
    experts: int | None = None
    top_k: int | None = None
    weights: str = "bf16"
    clamp: float | None = None
    routing: str = "random"
    routing_seed: int = 0
    #: Whether every launch has the first one's routing, so that the same tasks serve them all. `plan` turns it on.
    fixed_routing: bool = False
    #: The share of tokens that are masked.
    masked: float = 0.0
    max_recv_tokens: int = 0
    window_mib: int | None = None
    #: Whose window and limits apply. The topology's, unless given.
    soc: str = ""
    #: Streams for dispatch, and as many for the way back.
    lanes: int = 8
    #: The kind of the second barrier. The device's toggles.
    barrier: str = "counting"
    #: Whether a run with data is also compared with the plain layer.
    verify: bool = True
    #: A `moe_layer.Layer`, in place of generated routing and weights.
    layer: Any = None


@dataclass(frozen=True, eq=False)
class MoeShape:
    """Parameters that have been checked, with their defaults filled in."""

    params: MoeParams
    tokens: tuple[int, ...]
    experts: int
    top_k: int

    @classmethod
    def read(cls, ranks: int, count: int, given: dict[str, Any]) -> Self:
        params = _checked(MoeParams(**given))
        experts = 2 * ranks if params.experts is None else whole("experts", params.experts)
        top_k = min(2, experts) if params.top_k is None else whole("top_k", params.top_k)
        require_even_share(ranks, experts, top_k)
        return cls(params, _tokens(params, ranks, count), experts, top_k)

    @property
    def ranks(self) -> int:
        return len(self.tokens)

    @property
    def local_experts(self) -> int:
        return self.experts // self.ranks

    @property
    def quantised(self) -> bool:
        return self.params.weights != "bf16"

    @property
    def row_bytes(self) -> int:
        return row_bytes(self.params.hidden, self.quantised)

    @property
    def max_recv_tokens(self) -> int:
        return self.params.max_recv_tokens or most_received(self.ranks, self.experts, max(self.tokens), self.top_k)

    @property
    def memory(self) -> BufferSizes:
        sent, received, result = max(self.tokens) * self.top_k, self.max_recv_tokens, 2 * self.params.hidden
        return BufferSizes(sent * self.row_bytes, received * self.row_bytes, received * result, sent * result)

    def soc(self, topology: Topology) -> str:
        """Other machines are laid out as A2 is."""
        return self.params.soc or (topology.machine.name if topology.machine.name in SOCS else "a2")

    def runs_on(self, topology: Topology) -> bool:
        """A5's limits and window can be planned on any machine, but it runs only on its own."""
        return self.soc(topology) != "a5" or topology.machine.name == "a5"

    @property
    def sizes(self) -> dict[str, int]:
        """As the device's formulas name them."""
        return {
            "ep": self.ranks,
            "experts": self.experts,
            "tokens": max(self.tokens),
            "top_k": self.top_k,
            "hidden": self.params.hidden,
        }

    def least_window_mib(self, soc: str) -> int:
        limit = self.params.max_recv_tokens
        return mega_moe_window_mib(soc, **self.sizes, quantised=self.quantised, max_recv_tokens=limit)

    def require_window(self, soc: str) -> None:
        given, least = self.params.window_mib, self.least_window_mib(soc)
        if given is not None and given < least:
            raise UsageError(f"window_mib is {given}, and this shape needs {least} MiB in each window on {soc}")

    def require_runnable(self, topology: Topology) -> None:
        if not self.runs_on(topology):
            raise Unsupported(f"soc a5 is only planned on {topology.name}; run it on the topology a5:{self.ranks}")
        self.require_window(self.soc(topology))
        if (copies := sum(self.tokens) * self.top_k) > _MAX_COPIES:
            raise Unsupported(f"tokens x top_k is {copies:,} on all ranks, and the limit is {_MAX_COPIES:,}")
        if (pairs := self.ranks * self.experts) > _MAX_PAIRS:
            raise Unsupported(f"ranks x experts is {pairs:,}, and the limit is {_MAX_PAIRS:,}")

    def counts_offset(self, rank: int) -> int:
        """Where, after y, the output holds each local expert's token count as int32."""
        return up(self.tokens[rank] * self.params.hidden, 2)


def _checked(params: MoeParams) -> MoeParams:
    clamp, masked = params.clamp, params.masked
    if clamp is not None and not (_is_number(clamp) and clamp >= 0):
        raise UsageError(f"clamp must be a number, 0 or more, not {clamp!r}")
    if not (_is_number(masked) and 0 <= masked <= 1):
        raise UsageError(f"masked is a share of the tokens, from 0 to 1, not {masked!r}")
    for name in ("verify", "fixed_routing"):
        if getattr(params, name) not in (False, True):
            raise UsageError(f"{name} must be true or false, not {getattr(params, name)!r}")
    return dataclasses.replace(
        params,
        hidden=whole("hidden", params.hidden),
        intermediate=whole("intermediate", params.intermediate),
        weights=one_of("weights", params.weights, WEIGHTS),
        routing=one_of("routing", params.routing, ROUTINGS),
        routing_seed=whole("routing_seed", params.routing_seed, 0),
        max_recv_tokens=whole("max_recv_tokens", params.max_recv_tokens, 0),
        window_mib=None if params.window_mib is None else whole("window_mib", params.window_mib, 0),
        soc=params.soc and one_of("soc", params.soc, SOCS),
        barrier=one_of("barrier", params.barrier, BARRIERS),
        lanes=whole("lanes", params.lanes),
    )


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not math.isnan(value)


def _tokens(params: MoeParams, ranks: int, count: int) -> tuple[int, ...]:
    """`count` is the elements of x on the rank that has most."""
    given: Any = params.tokens
    if given is None or (isinstance(given, str) and not given):
        if not isinstance(count, Usual) and count % params.hidden:
            raise Unsupported(
                f"count is the elements of x, and {count} is not whole tokens of hidden {params.hidden}; "
                "give another count, or the parameter tokens"
            )
        return (USUAL_TOKENS if isinstance(count, Usual) else count // params.hidden,) * ranks
    if isinstance(given, str):
        given = [int(word) if word.strip().isdecimal() and len(word) < 20 else word for word in given.split(",")]
    tokens = tuple(whole("tokens", each, 0) for each in (given if isinstance(given, Iterable) else [given]))
    if len(tokens) not in (1, ranks):
        raise UsageError(f"tokens takes one number, or one for each of the {ranks} ranks, not {len(tokens)}")
    if not isinstance(count, Usual) and count != max(tokens) * params.hidden:
        raise UsageError(f"give tokens or count, not both: {max(tokens)} tokens of {params.hidden} are not {count}")
    return tokens * (ranks // len(tokens))


def prepare(shape: Shape) -> Shape:
    """Leaves the `MoeShape` in `counts`."""
    require_plain_call("mega_moe", shape, ("bf16", "fp16"))
    moe = MoeShape.read(shape.ranks, shape.count, dict(shape.params))
    return dataclasses.replace(shape, count=max(moe.tokens) * moe.params.hidden, counts=moe)


def layout(shape: Shape, rank: int) -> Layout:
    moe: MoeShape = shape.counts
    return Layout(moe.tokens[rank] * moe.params.hidden, moe.counts_offset(rank) + 2 * moe.local_experts)
