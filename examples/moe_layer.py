"""Runs one expert-parallel layer on NumPy arrays: `python examples/moe_layer.py`."""

import numpy as np
from ml_dtypes import bfloat16

import rankloom

TOKENS = (24, 8, 0, 17)  # on each rank
LOCAL_EXPERTS, TOP_K, HIDDEN, INTERMEDIATE = 2, 2, 128, 64


def main() -> None:
    chance, ranks = np.random.default_rng(0), len(TOKENS)
    x = [chance.normal(size=(tokens, HIDDEN)).astype(bfloat16) for tokens in TOKENS]
    scores = [chance.dirichlet(np.ones(ranks * LOCAL_EXPERTS), tokens) for tokens in TOKENS]
    ids = [np.argsort(-each, axis=1)[:, :TOP_K] for each in scores]
    weights = [np.take_along_axis(each, chosen, axis=1) for each, chosen in zip(scores, ids, strict=True)]
    w1 = chance.normal(0, HIDDEN**-0.5, (ranks, LOCAL_EXPERTS, HIDDEN, 2 * INTERMEDIATE)).astype(bfloat16)
    w2 = chance.normal(0, INTERMEDIATE**-0.5, (ranks, LOCAL_EXPERTS, INTERMEDIATE, HIDDEN)).astype(bfloat16)

    y, expert_tokens, result = rankloom.mega_moe_sync(x, ids, weights, w1, w2, topology=f"a3:{ranks}", verify=True)
    for rank in range(ranks):
        print(f"rank {rank}: y is {y[rank].shape}, and its experts had {expert_tokens[rank]} tokens")
    print(result)


if __name__ == "__main__":
    main()
