"""Calls that queue in bulk give each stream the tasks that channels and forks give it one by one."""

import collections

import pytest

import rankloom
from rankloom.ops.algorithms import mesh
from rankloom.ops.executor.all_pairs import AllPairs
from rankloom.scheduler.table.kinds import is_signal
from rankloom.scheduler.table.storage import TooManyTasks

RANKS, COUNT = 11, 4


def tasks_by_stream(body):
    result = rankloom.run_sync(rankloom.executor()(body), topology=f"flat:{RANKS}", count=RANKS * COUNT, data=False)
    assert result.ok, result
    table, found = result.execution.table, collections.defaultdict(list)
    for row in table.rows:
        ref = repr(table.signals[row["ref"]]) if is_signal(int(row["kind"])) else row["ref"]
        stream = table.stream_ranks[row["stream"]], table.stream_numbers[row["stream"]]
        found[stream].append((row["kind"], ref, row["dst"], row["src"], row["amount"]))
    return found


PATTERNS = {"all": lambda a, b: True, "most": lambda a, b: (a + 2 * b) % 5 > 0, "few": lambda a, b: b == 3}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("named", ["never", "before", "after"])
def test_all_pairs_is_a_channel_on_each_forked_stream(pattern, named):
    writes_to = PATTERNS[pattern]

    def name_some_notifies(rank, when):
        """Whoever asks for one of a block by its name must get that very notify."""
        if named == when:
            ahead, behind = rank.peer((rank.id + 1) % RANKS), rank.peer((rank.id - 1) % RANKS)
            with rank.fork(1), rank.channel(ahead, behind):
                pass

    async def together(rank):
        name_some_notifies(rank, "before")
        links = AllPairs(rank)
        for peer in links.others:
            links.send(peer, peer.scratch, rank.input[: COUNT * writes_to(rank.id, peer.id)], at=rank.id * COUNT)
            links.recv(peer, COUNT * writes_to(peer.id, rank.id))
        links.start()
        links.join()
        name_some_notifies(rank, "after")

    async def one_by_one(rank):
        name_some_notifies(rank, "before")
        links = []
        for turn, (to, source) in enumerate(zip(rank.others(), reversed(rank.others()), strict=True)):
            to, source = to if writes_to(rank.id, to.id) else None, source if writes_to(source.id, rank.id) else None
            if to or source:
                links.append((to, rank.channel(to, source, rank.stream(turn))))
        with rank.fork(link.stream for _, link in links):
            for to, link in links:
                with link as stream:
                    if to:
                        stream.write(to.scratch[rank.id * COUNT : (rank.id + 1) * COUNT], rank.input[:COUNT])
        name_some_notifies(rank, "after")

    assert tasks_by_stream(together) == tasks_by_stream(one_by_one)


def test_sending_is_a_write_for_each_part():
    def ring(in_bulk):
        async def body(rank):
            ahead, parts = rank.others()[0], rankloom.split(rank.input, RANKS)
            link, numbers = rank.channel(ahead, rank.others()[-1]), [(rank.id - step) % RANKS for step in range(20)]
            with link.sending(ahead.scratch, rank.input, parts) as send:
                for number in numbers:
                    if in_bulk:
                        send(number)
                    else:
                        link.write(ahead.scratch[parts[number]], rank.input[parts[number]])

        return body

    assert tasks_by_stream(ring(True)) == tasks_by_stream(ring(False))


def test_a_mesh_makes_no_objects_for_its_streams_and_notifies_until_asked():
    seen = []

    @rankloom.executor("all_gather")
    async def body(rank):
        await mesh.all_gather(rank)
        seen.append((len(rank.resources.subs), len(rank.notifies), len(rank.activated)))

    assert rankloom.run_sync(body, topology="flat:5").ok
    assert seen == [(0, 0, 4)] * 5


def fork_and_join(rank, link):
    with rank.fork(1):
        pass


def exchange_with_all(rank, link):
    links = AllPairs(rank)
    links.recv(rank.peer(1), 1)
    links.run_in_turn()


WAYS_TO_QUEUE = {
    "record": lambda rank, link: rank.main.record(rank.notify("again")),
    "wait": lambda rank, link: rank.main.wait(rank.notify("again")),
    "write": lambda rank, link: link.write(rank.peer(1).output, rank.input),
    "write_parts": lambda rank, link: link.write_parts(rank.peer(1).output, rank.input, [slice(0, 1)] * 5000),
    "fork": fork_and_join,
    "all pairs": exchange_with_all,
}


@pytest.mark.parametrize("way", WAYS_TO_QUEUE)
def test_every_way_to_queue_stops_at_the_task_limit(way):
    queued = []

    @rankloom.executor()
    async def body(rank):
        if rank.id == 0:
            link = rank.channel(rank.peer(1), rank.peer(1))
            rank.main.table.limit_tasks(100)
            with pytest.raises(TooManyTasks):
                for _ in range(1000):
                    WAYS_TO_QUEUE[way](rank, link)
            queued.append(len(rank.main.table))
            raise rankloom.UsageError("enough")

    with pytest.raises(rankloom.UsageError, match="enough"):
        rankloom.run_sync(body, topology="flat:2", data=False)
    assert queued[0] <= 105


async def test_an_open_cluster_lists_the_sub_streams_that_a_mesh_made():
    async with rankloom.open_cluster(topology="flat:4") as cluster:
        assert (await cluster.run("all_gather/mesh")).ok
        assert [len(streams) for streams in cluster.activated] == [3] * 4
