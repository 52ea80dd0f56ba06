"""One training step of a 70-billion-parameter transformer, with tensor, pipeline and data parallel groups.

    rankloom run examples/training_step.py --breakdown
    rankloom run examples/training_step.py --param overlap=false
    rankloom check examples/training_step.py

The 64 ranks are 4 pipeline stages of one server each; a stage is 2 replicas of 8 tensor-parallel ranks.
With overlap=false, nothing is computed while the gradients are averaged.
"""

import rankloom

HIDDEN, FEED_FORWARD, KEY_VALUE = 8192, 28672, 1024
#: The parameters of a layer's two blocks. Each block ends in an all-reduce over the tensor group.
BLOCKS = {"attention": 2 * HIDDEN * (HIDDEN + KEY_VALUE), "feed-forward": 3 * HIDDEN * FEED_FORWARD}
#: Adam reads and writes two moments and a master copy in fp32, reads the gradient and writes the weight.
OPTIMIZER_BYTES_PER_PARAMETER = 28


@rankloom.program(topology="a3:64", dtype="bf16", data=False, launches=1)
async def training_step(
    rank: rankloom.ProgramRank,
    layers: int = 80,
    tokens: int = 4096,
    micro_batches: int = 4,
    tensor_size: int = 8,
    stages: int = 4,
    overlap: bool = True,
) -> None:
    if min(layers, micro_batches, tensor_size, stages) < 1 or rank.size % (tensor_size * stages) or layers % stages:
        raise rankloom.Unsupported(
            f"{rank.size} ranks and {layers} layers do not make {stages} stages of tensor groups of {tensor_size}"
        )
    per_stage, main = rank.size // stages, rank.main
    stage, shard = rank.id // per_stage, rank.id % tensor_size
    tensor = rank.group(range(rank.id - shard, rank.id - shard + tensor_size), "tensor")
    data = rank.group(range(stage * per_stage + shard, (stage + 1) * per_stage, tensor_size), "data")
    pipeline = rank.group(range(rank.id % per_stage, rank.size, per_stage), "pipeline")

    blocks = {name: size // tensor_size for name, size in BLOCKS.items()}
    weights = [rank.alloc(sum(blocks.values()), name="weights") for _ in range(layers // stages)]
    gradients = [rank.alloc(len(weight), name="gradients") for weight in weights]
    activations = [rank.alloc(tokens * HIDDEN, name="activations") for _ in range(micro_batches)]
    errors = [rank.alloc(tokens * HIDDEN, name="errors") for _ in range(micro_batches)]

    for hidden in activations:
        if stage > 0:
            pipeline.recv(hidden, stage - 1).wait()
        for weight in weights:
            for name, size in blocks.items():
                main.compute(reads=[weight], writes=[hidden], flops=2 * size * tokens, name=name)
                tensor.all_reduce(hidden).wait()
        if stage < stages - 1:
            pipeline.send(hidden, stage + 1)

    # Gradients share a die's port with the tensor group, so they slow the backward pass that they overlap. That pays
    # only in the first stage, which ends last. The others average theirs afterwards, while they would stand idle.
    early, averaging = overlap and stage == 0, []
    backwards = list(zip(weights, gradients, strict=True))[::-1]
    for error in errors:
        if stage < stages - 1:
            pipeline.recv(error, stage + 1).wait()
        for weight, gradient in backwards:
            for name, size in reversed(blocks.items()):
                main.compute(reads=[weight], writes=[error, gradient], flops=4 * size * tokens, name=f"{name} backward")
                tensor.all_reduce(error).wait()
            if early and error is errors[-1]:
                # This layer's gradient is complete. It travels while the main stream computes the next layer's.
                averaging.append(data.all_reduce(gradient))
        if stage > 0:
            sent = pipeline.send(error, stage - 1)
    if stage > 0:
        sent.wait()  # the stage before needs this error first
    if not early:
        averaging = [data.all_reduce(gradient, stream=None if overlap else main) for _, gradient in backwards]

    for work, (weight, gradient) in zip(averaging, backwards, strict=True):
        work.wait()
        size_bytes = OPTIMIZER_BYTES_PER_PARAMETER * len(weight)
        main.compute(reads=[gradient], writes=[weight], size_bytes=size_bytes, name="optimizer")
