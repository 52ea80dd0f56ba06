"""What `plan` says of a fused operator on a real device: its limits, and the memory that it needs."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...devices.topology import Topology
from . import fused_named
from .moe_shape import MoeShape
from .params import Usual
from .window_sizes import MIB, up

_SYSTEM_MIB = 16
_SHARED_LIMITS: dict[str, Sequence[Any]] = {
    "hidden": range(1024, 8192 + 1, 512),
    "top_k": range(1, 16 + 1),
    "experts": range(1, 1024 + 1),
}
_A2_A3_LIMITS: dict[str, Sequence[Any]] = {
    "dtype": ("bf16",),
    "ep": (2, 4, 8, 16, 32, 64),
    "tokens": range(1, 4096 + 1),
    **_SHARED_LIMITS,
    "intermediate": range(1024, 3072 + 1, 512),
    "experts_per_rank": range(1, 128 + 1),
}
_A5_LIMITS: dict[str, Sequence[Any]] = {"ep": range(2, 768 + 1), "tokens": range(1, 512 + 1), **_SHARED_LIMITS}


def device_plan(
    name: str, topology: Topology, params: Mapping[str, Any], *, dtype: str = "bf16", count: int | None = None
) -> dict[str, Any]:
    """Plain data for JSON, and empty for any target but `mega_moe`. It runs nothing, so it also serves `soc=a5`.

    `limits` has an entry for each size, with its `value`, what is `allowed`, and whether it is `ok`.
    """
    if name != "mega_moe":
        return {}
    moe = MoeShape.read(topology.size, Usual() if count is None else count, fused_named(name).bind(params))
    soc, memory = moe.soc(topology), moe.memory
    moe.require_window(soc)
    values: dict[str, list[Any]] = {
        "dtype": [dtype],
        "ep": [moe.ranks],
        "tokens": [max(moe.tokens), min(moe.tokens)],
        "hidden": [moe.params.hidden],
        "intermediate": [moe.params.intermediate],
        "top_k": [moe.top_k],
        "experts": [moe.experts],
        "experts_per_rank": [moe.local_experts],
    }
    limits = {
        key: _limit(values[key], allowed) for key, allowed in (_A5_LIMITS if soc == "a5" else _A2_A3_LIMITS).items()
    }
    # Whichever side of the dispatch a peer does not touch is private, and so are the experts' results.
    private_mib = up(memory.outbox + (memory.sorted if soc == "a2" else memory.inbox), MIB) // MIB
    return {
        "soc": soc,
        "runs": soc != "a5",
        "within_limits": all(limit["ok"] for limit in limits.values()),
        "limits": limits,
        "max_recv_tokens": moe.max_recv_tokens,
        "window_mib": moe.least_window_mib(soc),
        "private_workspace_mib": private_mib,
        "system_workspace_mib": _SYSTEM_MIB,
        "workspace_mib": private_mib + _SYSTEM_MIB,
    }


def _limit(values: Sequence[Any], allowed: Sequence[Any]) -> dict[str, Any]:
    value = next((each for each in values if each not in allowed), values[0])
    if isinstance(allowed, range):
        words = f"{allowed[0]} to {allowed[-1]}" + (f" in steps of {allowed.step}" if allowed.step > 1 else "")
    else:
        words = ", ".join(map(str, allowed))
    return {"value": value, "allowed": words, "ok": value in allowed}


def plan_lines(plan: Mapping[str, Any]) -> list[str]:
    """A `device_plan`, for people."""
    if not plan:
        return []
    verdict = "within" if plan["within_limits"] else "outside"
    still = "" if plan["within_limits"] or not plan["runs"] else " (Rankloom still runs it)"
    return [
        f"{verdict} the limits of {plan['soc']}{still}:",
        *(
            f"  {name:<17}{limit['value']!s:>6}  {'ok ' if limit['ok'] else 'NOT'}  {limit['allowed']}"
            for name, limit in plan["limits"].items()
        ),
        f"window: at least {plan['window_mib']:,} MiB in each of two (max_recv_tokens {plan['max_recv_tokens']:,})",
        f"workspace: {plan['workspace_mib']:,} MiB, of which {plan['system_workspace_mib']} are the system's",
    ]
