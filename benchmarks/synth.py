"""How close synthesised schedules come to the links' limit at 1 GiB, and how long the search takes."""

import numpy as np
from figures import best_seconds, figure

import rankloom

#: The target for the search is half of the time that TACOS takes for it.
SEARCH_TARGET = "0.17 s"


def random_graph(ranks, links, seed):
    """A random tree and further random links, each of 12.5, 25, 50 or 100 GB/s."""
    random = np.random.default_rng(seed)
    pairs = {(int(random.integers(rank)), rank) for rank in range(1, ranks)}
    while len(pairs) < links:
        pairs.add(tuple(sorted(random.choice(ranks, 2, replace=False).tolist())))
    listed = [
        {"between": list(pair), "bandwidth_gbps": float(random.choice([12.5, 25, 50, 100])), "latency_us": 1}
        for pair in sorted(pairs)
    ]
    return {"name": f"random, {links} links", "ranks": ranks, "links": listed}


def random_switches(ranks, switches, links, seed):
    """A random graph of switches, with a port of 50 GB/s for each rank."""
    trunks = random_graph(switches, links, seed)["links"]
    listed = [each | {"between": [f"s{end}" for end in each["between"]]} for each in trunks]
    listed += [
        {"between": [rank, f"s{rank % switches}"], "bandwidth_gbps": 50, "latency_us": 1} for rank in range(ranks)
    ]
    return {"name": f"{switches} random switches", "ranks": ranks, "links": listed}


def reach(collective, topology, target="", **options):
    seconds, result = best_seconds(
        lambda: rankloom.synth_sync(collective, topology=topology, size="1GiB", **options), 1
    )
    beside = f"{result.built_in_us / result.time_us:.2f}x the best built-in, in {seconds:.1f} s"
    chunks = f", {options['chunks']} chunks" if options else ""
    figure(f"{collective} on {result.topology}{chunks}", f"{result.of_limit:.1%} of the limit", beside, target)


def search_speed():
    options = {"topology": "torus:16x16", "size": "1GiB", "chunks": 1}
    runs = [best_seconds(lambda: rankloom.synth_sync("all_gather", **options), 1) for _ in range(2)]
    search_s, whole_s = min(result.search_s for _, result in runs), min(seconds for seconds, _ in runs)
    figure("search on torus:16x16, one chunk a rank, and its timing", f"{search_s:.3f} s", "", SEARCH_TARGET)
    figure("the same with the built-in algorithms, check and file", f"{whole_s:.2f} s", "", "5 s")


if __name__ == "__main__":
    rankloom.synth_sync("all_reduce", topology="dgx1", size="1MiB")
    for regular in ("torus:4x4", "torus:8x8", "torus:4x4x4", "torus:8x8,wrap=false", "torus:16x16"):
        reach("all_gather", regular, "97%, aim 99%")
    reach("all_gather", "torus:16x16", "97%, aim 99%", chunks=2)
    graphs = [random_graph(16, 64, seed=11), random_graph(32, 160, seed=12)]
    for uneven in (*graphs, "torus:4x4,wrap=false,missing=5-6", "dgx1", "mi300x:16"):
        for collective in ("all_gather", "reduce_scatter"):
            reach(collective, uneven, "90%")
    for collective in ("all_gather", "reduce_scatter", "all_reduce"):
        reach(collective, random_switches(32, 8, 16, seed=13), "90%")
    reach("all_reduce", "dgx1,slow=0-1/10", "1.5x")
    for collective in ("broadcast", "reduce", "all_to_all"):
        reach(collective, "dgx1")
    search_speed()
