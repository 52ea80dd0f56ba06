"""Where MegaMoE's routing and weights come from: a caller's arrays, or a seed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...devices.elements import element_type
from .moe_math import INT4_OFFSET, Expert, Matrix, Routing
from .moe_shape import MoeShape


@dataclass(frozen=True, eq=False, repr=False)
class GivenLayer:
    """The same in every launch."""

    routings: Sequence[Routing]
    experts: Sequence[Expert]
    description = "the given routing"

    def routing(self, rank: int, launch: int) -> Routing:
        return self.routings[rank]

    def expert(self, number: int) -> Expert:
        return self.experts[number]


@dataclass(frozen=True)
class GeneratedLayer:
    """Routing differs by rank and launch. Weights are made when they are needed, and not kept."""

    moe: MoeShape

    @property
    def description(self) -> str:
        params = self.moe.params
        masked = f", {params.masked:.0%} of tokens masked" if params.masked else ""
        return f"generated routing {params.routing!r} (routing_seed {params.routing_seed}{masked})"

    def routing(self, rank: int, launch: int) -> Routing:
        moe, params = self.moe, self.moe.params
        chance, shape = np.random.default_rng([params.routing_seed, launch, rank, 1]), (moe.tokens[rank], moe.top_k)
        if params.routing == "even":
            ids = (np.arange(shape[0] * shape[1]) + (sum(moe.tokens[:rank]) + launch) * moe.top_k) % moe.experts
        elif params.routing == "same":
            ids = np.tile(np.arange(moe.top_k), shape[0])
        else:
            ids = _draw(chance, self._popularity(), *shape)
        weights = chance.random(shape, np.float32) + np.float32(0.5)
        weights /= weights.sum(axis=1, keepdims=True)
        return Routing(ids.reshape(shape), weights, chance.random(shape[0]) >= params.masked)

    def _popularity(self) -> np.ndarray:
        """Skewed: the nth most popular expert has weight 1 / n, and the seed says which expert that is."""
        if self.moe.params.routing == "random":
            return np.ones(self.moe.experts)
        return 1 / (1 + np.random.default_rng(self.moe.params.routing_seed).permutation(self.moe.experts))

    def expert(self, number: int) -> Expert:
        chance, params = np.random.default_rng([number, 2]), self.moe.params
        return (
            _matrix(chance, params.weights, params.hidden, 2 * params.intermediate),
            _matrix(chance, params.weights, params.intermediate, params.hidden),
        )


Layer = GivenLayer | GeneratedLayer


def _draw(chance: np.random.Generator, popularity: np.ndarray, tokens: int, top_k: int) -> np.ndarray:
    """Distinct experts for each token: a choice that the token has made already is drawn again."""
    if 4 * top_k > len(popularity):  # too many would be
        return np.argsort(chance.exponential(size=(tokens, len(popularity))) / popularity, axis=1)[:, :top_k]
    edges, ids = popularity.cumsum()[:-1] / popularity.sum(), np.empty((tokens, top_k), np.int64)
    for k in range(top_k):
        left = np.arange(tokens)
        while len(left):
            ids[left, k] = edges.searchsorted(chance.random(len(left)))
            left = left[(ids[left, :k] == ids[left, k, None]).any(axis=1)]
    return ids


def _matrix(chance: np.random.Generator, weights: str, inputs: int, outputs: int) -> Matrix:
    """Of a size that keeps activations near 1."""
    size = np.float32(np.sqrt(3 / inputs))
    if weights == "bf16":
        return Matrix(
            ((2 * chance.random((inputs, outputs), np.float32) - 1) * size).astype(element_type("bf16").numpy)
        )
    limit = 128 if weights == "int8" else 8
    values = chance.integers(-limit, limit, (inputs, outputs), np.int8)
    scale = (chance.random(outputs, np.float32) + np.float32(0.5)) * size / limit
    return Matrix(values, scale, None if weights == "int8" else int4_bias(values, scale))


def int4_bias(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """What puts back the 8 that is taken off the activations."""
    return np.asarray(INT4_OFFSET * values.astype(np.int8).sum(axis=-2, dtype=np.float32) * scale, np.float32)
