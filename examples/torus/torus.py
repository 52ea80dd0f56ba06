import rankloom


def ring(rank, lane, members, buffer, reduce):
    """Reduce-scatter or all-gather `buffer(peer)` among `members`. Member i owns part i."""
    n, me = len(members), members.index(rank.id)
    right = rank.peer(members[(me + 1) % n])
    parts = rankloom.split(buffer(rank), n)
    link = rank.channel(to=right, source=rank.peer(members[me - 1]), stream=rank.stream(lane), name=lane)
    send = link.write_reduce if reduce else link.write
    first = me - 1 if reduce else me
    for step in range(n - 1):
        part = parts[(first - step) % n]
        send(buffer(right)[part], buffer(rank)[part])


def reduce_lane(rank, lane, share, outer, inner):
    """All-reduce `output[share]`: along `outer`, along `inner`, and back."""
    mine = rankloom.split(rank.output[share], len(outer))[outer.index(rank.id)]
    ring(rank, lane, outer, lambda peer: peer.output[share], reduce=True)
    ring(rank, lane, inner, lambda peer: peer.output[share][mine], reduce=True)
    ring(rank, lane, inner, lambda peer: peer.output[share][mine], reduce=False)
    ring(rank, lane, outer, lambda peer: peer.output[share], reduce=False)


@rankloom.executor("all_reduce")
async def torus(rank, columns=4, lanes=2):
    if rank.size % columns:
        raise rankloom.Unsupported(f"{rank.size} ranks do not fill rows of {columns}")
    x = rank.id % columns
    row = range(rank.id - x, rank.id - x + columns)
    column = range(x, rank.size, columns)
    rank.main.local_copy(rank.output, rank.input)
    orders = [(row, column), (column, row)]
    with rank.fork([rank.stream(lane) for lane in range(lanes)]):
        for lane, share in enumerate(rankloom.split(rank.output, lanes)):
            reduce_lane(rank, lane, share, *orders[lane % 2])
