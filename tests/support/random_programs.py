"""Random programs of overlapping collectives, messages and uneven compute, on sixteen ranks."""

import random

import rankloom

RANKS = 16
_GROUPS = {
    "all": lambda me: range(RANKS),
    "half": lambda me: range(me // 8 * 8, me // 8 * 8 + 8),
    "four": lambda me: range(me // 4 * 4, me // 4 * 4 + 4),
    "rail": lambda me: range(me % 4, RANKS, 4),
}


@rankloom.executor("all_gather")
async def own_ring(rank):
    me, p, n = rank.id, rank.size, rank.count
    left, right = rank.peer((me - 1) % p), rank.peer((me + 1) % p)
    rank.main.local_copy(rank.output[me * n : (me + 1) * n], rank.input)
    for step in range(p - 1):
        block = slice((me - step) % p * n, ((me - step) % p + 1) * n)
        rank.exchange(right.output[block], rank.output[block], to=right, source=left)


_ALGORITHMS = {
    "all_reduce": (None, None, "ring", "mesh", "rhd", "nhr", "hierarchical"),
    "all_gather": (None, "ring", own_ring, "nb"),
    "reduce_scatter": (None, "ring", "mesh"),
    "all_to_all": (None, "pairwise"),
    "broadcast": (None,),
    "shift": (None,),
}


def _call(group, name, algorithm, large, small, in_place):
    count = len(large) // group.size
    part, own_block = large[:count], slice(group.id * count, (group.id + 1) * count)
    if name == "shift":
        ahead, behind = (group.id + 1) % group.size, (group.id - 1) % group.size
        return group.batch_send_recv([("send", large, ahead), ("recv", small, behind)])
    buffers = {
        "all_gather": (small, small[own_block] if in_place else part),
        "reduce_scatter": (large[own_block] if in_place else small[:count], large),
        "all_to_all": (small, large),
    }
    if name == "all_reduce" and not in_place:
        return group.all_reduce(large, output=small, algorithm=algorithm)
    return getattr(group, name)(*buffers.get(name, (large,)), algorithm=algorithm)


def random_program(seed, *, steps=12, counts=(256, 2**14, 2**18, 2**21), careless=0.0):
    """A few calls, each made several times. With a chance of `careless`, a step leaves out a wait that it needs."""
    chance = random.Random(seed)
    calls = []
    for _ in range(4):
        name = chance.choice(list(_ALGORITHMS))
        calls.append((chance.choice(list(_GROUPS)), name, chance.choice(_ALGORITHMS[name]), chance.choice(counts)))
    plan = [
        {
            "call": chance.randrange(len(calls)),
            "repeats": chance.choice((1, 1, 4)),
            "delays_us": [chance.expovariate(1 / 30) for _ in range(RANKS)] if chance.random() < 0.4 else [5] * RANKS,
            "waits": chance.random() < 0.5,
            "careless": chance.random() < careless,
        }
        for _ in range(steps)
    ]

    # In some calls all members work in place, in some none does, and in the others they differ.
    shares = [chance.choice((0, 0.5, 1)) for _ in calls]
    in_place = [[chance.random() < share for _ in range(RANKS)] for share in shares]

    @rankloom.program
    async def program(rank):
        groups = {name: rank.group(members(rank.id), name, check_buffers=False) for name, members in _GROUPS.items()}
        buffers = [(rank.alloc(call[3]), rank.alloc(call[3])) for call in calls]
        works = {}
        for step in plan:
            number = step["call"]
            if number in works and not step["careless"]:
                works.pop(number).wait()
            rank.main.sleep(step["delays_us"][rank.id])
            rank.main.memset(buffers[number][0], rank.id + number)
            for _ in range(step["repeats"]):
                rank.main.compute(flops=1e9)
                group, name, algorithm, _ = calls[number]
                works[number] = _call(groups[group], name, algorithm, *buffers[number], in_place[number][rank.id])
                if step["waits"]:
                    works[number].wait()

    return program
