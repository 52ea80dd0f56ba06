"""Small random programs, and a walk of all their interleavings that shares no code with `check`.

A program has, for each rank, a main stream and perhaps a sub stream: lists of
("record", rank, name), ("wait", name), ("copy" or "reduce", dst, src), where an operand is (rank, buffer, cell).
"""

import itertools
import random

import rankloom

BUFFERS = ("output", "scratch", "window")


def random_program(seed):
    """Mostly sound pieces, then perhaps one slip, so that safe and broken programs are both common."""
    chance = random.Random(seed)
    ranks = chance.choice((1, 2, 2, 2, 3))
    streams = {(rank, 0): [] for rank in range(ranks)}
    streams |= {(rank, 1): [] for rank in range(ranks) if ranks == 1 or chance.random() < 0.7 / ranks}

    def signal(sender, receiver, name):
        streams[sender].append(("record", receiver[0], name))
        streams[receiver].append(("wait", name))

    def cell(rank):
        return rank, chance.choice(BUFFERS), chance.randrange(2)

    subs = [stream for stream in streams if stream[1]]
    for sub in subs:
        signal((sub[0], 0), sub, "fork")
    for _ in range(chance.randint(1, 3)):
        one, other = chance.choice(list(streams)), chance.choice(list(streams))
        name = chance.choice(("a", "a", "b"))
        if one != other and chance.random() < 0.85:
            signal(other, one, ("ready", name))
        streams[one].append((chance.choice(("copy", "reduce")), cell(other[0]), cell(one[0])))
        if one != other and chance.random() < 0.9:
            signal(one, other, ("data", name))
    for sub in subs:
        signal(sub, (sub[0], 0), "join")
    tasks = chance.choice([each for each in streams.values() if each])
    at, slip = chance.randrange(len(tasks)), chance.randrange(8)
    if slip == 0:
        del tasks[at]
    elif slip == 1:
        tasks.insert(chance.randrange(len(tasks)), tasks.pop(at))
    elif slip == 2:
        tasks.insert(at, tasks[at])
    elif slip == 3 and (name := tasks[at][-1]) in ("fork", "join"):
        for each in streams.values():
            each[:] = [task for task in each if task[-1] != name]
    return streams


def as_executor(streams):
    @rankloom.executor()
    async def toy(rank):
        def operand(owner, buffer, cell):
            peer = rank.peer(owner)
            return (peer.window("w", 2) if buffer == "window" else getattr(peer, buffer))[cell : cell + 1]

        for (owner, number), tasks in streams.items():
            for kind, *rest in tasks if owner == rank.id else ():
                stream = rank.stream(0) if number else rank.main
                if kind == "record":
                    stream.record(rank.peer(rest[0]).notify(rest[1]))
                elif kind == "wait":
                    stream.wait(rank.notify(rest[0]))
                else:
                    (stream.write if kind == "copy" else stream.write_reduce)(operand(*rest[0]), operand(*rest[1]))

    return toy


def _touches(owner, task):
    """What a task reads, and what it writes."""
    if task[0] in ("begin", "end"):
        return set(), {(owner, buffer, cell) for buffer in ("output", "scratch") for cell in range(2)}
    if task[0] == "reduce" or (task[0] == "copy" and task[1] != task[2]):
        return {task[2]}, {task[1]}
    return {task[1]} if task[0] == "copy" else set(), set()


def kinds_by_brute_force(streams, launches):
    """Every kind of fault that some interleaving shows."""
    names = list(streams)
    queues = [
        [
            (launch, task)
            for launch in range(launches)
            for task in (streams[name] if name[1] else [("begin",), *streams[name], ("end",)])
        ]
        for name in names
    ]
    start = ((0,) * len(names), frozenset())
    seen, stack, kinds = {start}, [start], set()
    while stack:
        places, bits = stack.pop()
        heads = {at: queues[at][place] for at, place in enumerate(places) if place < len(queues[at])}
        ready = {at: task for at, (_, task) in heads.items() if task[0] != "wait" or (names[at][0], task[1]) in bits}
        if not ready:
            kinds |= {"deadlock"} if heads else {"unconsumed_notify"} if bits else set()
        for (one, first), (other, second) in itertools.combinations(ready.items(), 2):
            (reads, writes), (other_reads, other_writes) = (
                _touches(names[one][0], first),
                _touches(names[other][0], second),
            )
            if writes & (other_reads | other_writes) or other_writes & reads:
                kinds.add("race")
            if first[0] == "wait" and first == second and names[one][0] == names[other][0]:
                kinds.add("ambiguous_wait")
        for at, task in ready.items():
            after = bits
            if task[0] == "record":
                kinds |= {"lost_notify"} if task[1:] in bits else set()
                after = bits | {task[1:]}
            elif task[0] == "wait":
                after = bits - {(names[at][0], task[1])}
            elif task[0] == "end" and any(names[o] == (names[at][0], 1) and heads[o][0] <= heads[at][0] for o in heads):
                kinds.add("unjoined_stream")
            state = (*places[:at], places[at] + 1, *places[at + 1 :]), after
            if state not in seen:
                seen.add(state)
                stack.append(state)
    return kinds
