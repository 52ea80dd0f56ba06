"""A mixture-of-experts layer in float64, one token at a time, that shares no code with the operator."""

import numpy as np
from ml_dtypes import bfloat16


def random_layer(mode, tokens, *, local=2, top_k=2, hidden=40, intermediate=24, dtype=bfloat16, seed=0):
    """Keyword arguments for `mega_moe`."""
    chance, ranks = np.random.default_rng(seed), len(tokens)
    layer = {
        "x": [chance.normal(size=(count, hidden)).astype(dtype) for count in tokens],
        "topk_ids": [chance.random((count, ranks * local)).argsort()[:, :top_k] for count in tokens],
        "topk_weights": [chance.uniform(0.1, 1, (count, top_k)).astype(np.float32) for count in tokens],
        "weights": mode,
    }
    for name, inputs, outputs in (("w1", hidden, 2 * intermediate), ("w2", intermediate, hidden)):
        if mode == "bf16":
            layer[name] = chance.normal(0, inputs**-0.5, (ranks, local, inputs, outputs)).astype(bfloat16)
            continue
        limit = 128 if mode == "int8" else 8
        layer[name] = chance.integers(-limit, limit, (ranks, local, inputs, outputs), np.int8)
        scale = layer[f"{name}_scale"] = np.float32(chance.uniform(1, 3, (ranks, local, outputs)) / limit / inputs**0.5)
        if mode == "int4":
            layer[f"{name}_bias"] = np.float32(8 * (layer[name] * np.float64(scale)[:, :, None]).sum(axis=2))
    return layer


def quantised(row):
    """What a row stands for after it has been through int8."""
    row = np.float32(row)
    scale = np.abs(row).max() / np.float32(127)
    return np.float64(np.rint(row / scale)) * scale if scale else np.float64(row)


def reference(layer, rank, *, rounding):
    """y, and how far each element of the operator's y may be from it if nothing is rounded after x.

    With u the unit roundoff of x's type (2^-8 for bf16, 2^-11 for fp16), the bound is

        1.01 * (sum over k of |weight_k| * (slack @ |w2| + u * |out_k|) + u * |y|)

    `slack` is how far an element of h can move. With bf16 weights, h is rounded to x's type: u * |h|. With int8 or int4
    it is quantised, and moves by at most half a step: max|h| / 254. The bias of int4 cancels its offset. The other two
    terms are the rounding of each expert's result and of y, and the 1% is for float32.

    With `rounding`, y is rounded at the same points as in the operator, and 95% of the elements must then be identical.
    """
    x, mode, clamp = layer["x"][rank], layer["weights"], layer.get("clamp", np.inf)
    unit = 2.0**-8 if x.dtype == bfloat16 else 2.0**-11

    def rounded(values):
        return np.float64(values.astype(x.dtype)) if rounding else values

    def matrix(name, expert):
        at = divmod(expert, len(layer[name][0]))
        return layer[name][at].astype(np.float64) * (1 if mode == "bf16" else layer[f"{name}_scale"][at])

    y, bound = np.zeros((2, *x.shape))
    for token in np.flatnonzero(layer["active"][rank]) if "active" in layer else range(len(x)):
        row = x[token].astype(np.float64) if mode == "bf16" else quantised(x[token])
        for expert, weight in zip(layer["topk_ids"][rank][token], layer["topk_weights"][rank][token], strict=True):
            gate, up = np.split(row @ matrix("w1", expert), 2)
            gate, w2 = np.minimum(gate, clamp), matrix("w2", expert)
            h = gate / (1 + np.exp(-gate)) * np.clip(up, -clamp, clamp)
            slack = unit * np.abs(h) if mode == "bf16" else np.full(len(h), np.abs(h).max() / 254)
            out = (rounded(h) if mode == "bf16" else quantised(h) if rounding else h) @ w2
            y[token] += weight * rounded(out)
            bound[token] += abs(weight) * (slack @ np.abs(w2) + unit * np.abs(out))
    return rounded(y), 1.01 * (bound + unit * np.abs(y))
