"""The arithmetic of a mixture-of-experts layer, on plain arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

#: A sum of this many products of 8-bit numbers is below 2**24, so float32, which has BLAS, adds them exactly.
_EXACT_TERMS = 1024
INT4_OFFSET = 8


class Matrix(NamedTuple):
    """Quantised weights have a `scale` for each column. Those of int4 also have a `bias`."""

    values: np.ndarray
    scale: np.ndarray | None = None
    bias: np.ndarray | None = None


Expert = tuple[Matrix, Matrix]


class Routing(NamedTuple):
    """One rank's choices. A *copy* is one choice of one token, numbered token * top_k + k."""

    ids: np.ndarray
    weights: np.ndarray
    active: np.ndarray

    def copies(self) -> np.ndarray:
        """The copies of the active tokens, by expert and then by token."""
        copies = np.flatnonzero(self.active.repeat(self.ids.shape[1]))
        return copies[np.argsort(self.ids.ravel()[copies], kind="stable")]

    def counts(self, experts: int) -> np.ndarray:
        return np.bincount(self.ids[self.active].ravel(), minlength=experts)


class Tokens(NamedTuple):
    """Rows of activations: as they are, or as int8 with a float32 `scale` for each."""

    values: np.ndarray
    scale: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Tokens":
        return Tokens(self.values[rows], None if self.scale is None else self.scale[rows])


def encode(rows: np.ndarray, quantised: bool, dtype: np.dtype[Any]) -> Tokens:
    if not quantised:
        return Tokens(rows.astype(dtype, copy=False))
    rows = rows.astype(np.float32, copy=False)
    scale = np.abs(rows).max(axis=1, keepdims=True) / np.float32(127)
    # A row of zeros stays zeros. One with a NaN or an infinity carries that in its scale.
    steps = np.divide(rows, scale, out=np.zeros_like(rows), where=(scale > 0) & (scale < np.inf))
    return Tokens(np.clip(np.rint(steps, out=steps), -127, 127, out=steps).astype(np.int8), scale)


def project(tokens: Tokens, matrix: Matrix) -> np.ndarray:
    rows, weights = tokens.values.astype(np.float32), matrix.values.astype(np.float32)
    if tokens.scale is None:
        return np.asarray(rows @ weights)
    if matrix.bias is not None:
        rows -= INT4_OFFSET
    sums = np.zeros((len(rows), weights.shape[1]), np.int32)
    for first in range(0, len(weights), _EXACT_TERMS):
        sums += (rows[:, first : first + _EXACT_TERMS] @ weights[first : first + _EXACT_TERMS]).astype(np.int32)
    result: np.ndarray = sums.astype(np.float32)
    result *= matrix.scale
    if matrix.bias is not None:
        result += matrix.bias
    result *= tokens.scale
    return result


def forward(tokens: Tokens, expert: Expert, clamp: float | None, dtype: np.dtype[Any]) -> np.ndarray:
    """One expert on its rows. h is encoded as x is, and the result is rounded to `dtype`."""
    with np.errstate(all="ignore"):
        gate, up = np.split(project(tokens, expert[0]), 2, axis=1)
        if clamp is not None:
            gate, up = np.minimum(gate, np.float32(clamp)), np.clip(up, -np.float32(clamp), np.float32(clamp))
        h = gate / (1 + np.exp(-gate)) * up
        return project(encode(h, tokens.scale is not None, dtype), expert[1]).astype(dtype)


def combine(results: np.ndarray, routing: Routing, copies: np.ndarray, y: np.ndarray) -> None:
    """`results` has a row for each of `copies`. They are weighted and added in float32, in top-k order."""
    places = np.empty(routing.ids.size, np.intp)
    places[copies] = np.arange(len(copies))
    places, weights = places.reshape(routing.ids.shape)[routing.active], routing.weights[routing.active]
    total = np.zeros((len(places), y.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        for k in range(places.shape[1]):
            total += results[places[:, k]].astype(np.float32) * weights[:, k, None]
        y[~routing.active] = 0
        y[routing.active] = total.astype(y.dtype)


def plain_layer(
    xs: Sequence[np.ndarray],
    routings: Sequence[Routing],
    expert: Callable[[int], Expert],
    clamp: float | None,
    quantised: bool,
) -> list[np.ndarray]:
    """Each rank's y, worked out in one place with no communication."""
    x, routing = np.concatenate(xs), Routing(*map(np.concatenate, zip(*routings, strict=True)))
    tokens, copies = encode(x, quantised, x.dtype), routing.copies()
    results, y, first = np.empty((len(copies), x.shape[1]), x.dtype), np.empty_like(x), 0
    for number, count in enumerate(routing.counts(0).tolist()):
        if count:
            rows = tokens.take(copies[first : first + count] // routing.ids.shape[1])
            results[first : first + count] = forward(rows, expert(number), clamp, x.dtype)
        first += count
    combine(results, routing, copies, y)
    return np.split(y, np.cumsum([len(each) for each in xs])[:-1])
