import csv
import json
import shlex
import sys
from pathlib import Path

import pytest

import rankloom
from rankloom.cli import invoke
from rankloom.jobs.sweep.options import SweepOptions

BIRS_READY = Path(__file__).parents[3] / "examples" / "bugs" / "birs_ready.py"
K, M = 2**10, 2**20


def gather_all(rank, chunk, ready=True):
    """Each rank writes its input to every other in turn, `chunk` elements at a time."""
    n, main = rank.count, rank.main
    main.local_copy(rank.output[rank.id * n : (rank.id + 1) * n], rank.input)
    for step in range(1, rank.size):
        to, source = rank.peer((rank.id + step) % rank.size), rank.peer((rank.id - step) % rank.size)
        if ready:
            main.record(source.notify(("ready", step)))
            main.wait(rank.notify(("ready", step)))
        for first in range(0, n, chunk):
            stop = min(first + chunk, n)
            main.write(to.output[rank.id * n + first : rank.id * n + stop], rank.input[first:stop])
        main.record(to.notify(("data", step)))
        main.wait(rank.notify(("data", step)))


@rankloom.executor("all_gather")
async def chunked(rank, chunk=2**30):
    gather_all(rank, chunk)


@rankloom.executor("all_gather")
async def hasty(rank):
    gather_all(rank, 2**30, ready=False)


def sweep(*targets, **options):
    return rankloom.sweep_sync(targets, workers=1, **options)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"min_bytes": 8, "max_bytes": "128", "step_factor": 4}, [8, 32, 128]),
        ({"min_bytes": "1K", "max_bytes": "7K"}, [K, 2 * K, 4 * K]),
        ({"min_bytes": 0, "max_bytes": "2K", "step_bytes": "1K"}, [0, K, 2 * K]),
        ({"min_bytes": "1M", "max_bytes": "3M", "step_factor": 1}, [M, 2 * M, 3 * M]),
        ({"min_bytes": 1, "max_bytes": 9, "step_factor": 3, "step_bytes": 1}, [1, 3, 9]),
        ({"min_bytes": "1G"}, [2**30]),
        ({"max_bytes": 64}, [64]),
        ({"min_bytes": 8, "max_bytes": 8, "step_bytes": 0}, [8]),
        ({"size": "3K"}, [3 * K]),
    ],
)
def test_sizes(options, sizes):
    assert SweepOptions(**options).sizes_bytes() == sizes


def test_a_ring_by_hand():
    # 6 steps, each 1 µs and then a quarter of 4 MB at 100 GB/s.
    [row] = sweep("all_reduce/ring", topology="flat:4", size=4_096_000).rows
    assert row.time_us == pytest.approx(6 * (1 + 10.24))
    assert row.algbw_gbps == pytest.approx(4.096e-3 / 67.44e-6)
    assert row.busbw_gbps == pytest.approx(row.algbw_gbps * 1.5)
    # It uses one of each rank's three links.
    assert row.limit_us == pytest.approx(6 * 10.24 / 3)
    assert row.of_limit == pytest.approx(20.48 / 67.44)


@pytest.mark.parametrize(
    ("collective", "count", "factor"),
    [
        *((name, 256, 3 / 4) for name in ("all_gather", "reduce_scatter", "all_to_all", "scatter", "gather")),
        *((name, 1024, 1) for name in ("broadcast", "reduce", "send_recv")),
        ("all_reduce", 1024, 3 / 2),
    ],
)
def test_bandwidths_are_nccl_tests(collective, count, factor):
    [row] = sweep(collective, topology="flat:4", size=4097).rows
    assert (row.size_bytes, row.used_bytes, row.count) == (4097, 4096, count)
    assert row.time_us == rankloom.run_sync(collective, topology="flat:4", count=count).time_us
    assert row.algbw_gbps == pytest.approx(4096 / row.time_us / 1000)
    assert row.busbw_gbps == pytest.approx(row.algbw_gbps * factor)


def test_launches_give_their_mean_and_data_changes_nothing():
    rows = [sweep("all_gather/ring", size="64K", **more).rows for more in ({}, {"launches": 3}, {"data": True})]
    assert rows[0][0].time_us == pytest.approx(rows[1][0].time_us)
    assert rows[0] == rows[2]


def test_the_winner_changes_with_size():
    @rankloom.executor("all_gather")
    async def steady(rank):
        await rankloom.ops.algorithms.ALGORITHMS["all_gather"]["mesh"](rank)
        rank.main.sleep(20)

    result = sweep("all_gather/ring", steady, topology="flat:4", min_bytes="1K", max_bytes="16M", step_factor=128)
    assert [row.name for row in result.winners] == ["all_gather/ring", "all_gather/ring", "steady"]
    assert "all_gather/ring wins from 1 KiB to 128 KiB" in str(result)
    assert "steady wins at 16 MiB" in str(result)


def test_each_collective_has_its_own_winner():
    result = sweep("all_reduce/ring", "all_gather/ring", size="1M")
    assert [row.winner for row in result.rows] == [True, True]


@pytest.mark.parametrize("values", ["1K, 4K,16K", [1024, 4096, 16384]])
def test_parameters_go_to_the_targets_that_take_them(values):
    result = sweep(chunked, "all_gather/ring", topology="flat:2", size="128K", params={"chunk": values})
    assert [row.params for row in result.rows] == [{"chunk": K}, {"chunk": 4 * K}, {"chunk": 16 * K}, {}]
    assert [row.time_us for row in result.rows] == pytest.approx([n + 0.65536 for n in (16, 4, 1, 1)], rel=1e-5)
    assert [row.params for row in result.winners] == [{"chunk": 16 * K}]


def test_brackets_keep_a_value_with_commas_whole():
    result = sweep("all_reduce/hierarchical", topology="a2:16", size="1M", params=["levels=[mesh,nhr], [ring,rhd],nb"])
    assert [row.params["levels"] for row in result.rows] == ["mesh,nhr", "ring,rhd", "nb"]


def test_a_race_that_the_timed_run_hides_never_wins():
    unchecked = sweep(chunked, hasty, topology="a3:4", size="4K", check=False)
    assert unchecked.ok and unchecked.winners[0].name == "hasty" and "not checked" in str(unchecked)
    result = sweep(chunked, hasty, topology="a3:4", max_bytes="4K")
    assert {row.name for row in result.winners} == {"chunked"}
    assert {(row.status, row.time_us) for row in result.rows if row.name == "hasty"} == {("failed", None)}
    assert "race" in {finding.kind for finding in result.findings}
    assert all(finding.notes[0] == "first in hasty at 1 KiB; in 3 rows" for finding in result.findings)
    with pytest.raises(rankloom.Failed, match="hasty is broken"):
        result.raise_if_failed()


def test_broken_at_one_size_wins_at_none(tmp_path):
    @rankloom.executor("all_gather")
    async def lazy(rank):
        if rank.count < 256:
            gather_all(rank, 2**30)

    result = sweep(lazy, chunked, topology="flat:2", max_bytes="2K", params={"chunk": 64})
    assert [(row.status, row.winner) for row in result.rows[:2]] == [("ok", False), ("failed", False)]
    assert len(result.winners) == 2
    result.write_report(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "chunked chunk=64</th>" in page and "lazy</th>" not in page


def test_a_findings_command_replays_it(capsys):
    result = sweep(f"{BIRS_READY}:broken", "reduce_scatter/birs", topology="a3:8", size="32K")
    assert result.winners[0].name == "reduce_scatter/birs"
    assert invoke([*shlex.split(result.findings[0].command)[1:], "--json"]) == 1
    assert result.findings[0].kind in [each["kind"] for each in json.loads(capsys.readouterr().out)["findings"]]


def test_skips():
    @rankloom.executor("all_gather")
    async def small(rank):
        if rank.count > 1:
            raise rankloom.Unsupported("too large")
        gather_all(rank, 1)

    result = sweep(small, topology="flat:4", min_bytes=8, max_bytes=32)
    assert result.ok
    assert [row.reason for row in result.rows] == ["less than one element for each part", None, "too large"]
    with pytest.raises(rankloom.Unsupported, match=r"nothing could be timed.*too large"):
        sweep(small, size="1K")


def test_counts_that_fix_the_size_give_one_row(tmp_path):
    (counts := tmp_path / "counts.txt").write_text("10 0 20 70")
    result = sweep("all_gather_v/ring", "all_gather_v/mesh", topology="flat:4", counts=counts)
    assert [(row.size_bytes, row.used_bytes) for row in result.rows] == [(400, 400)] * 2
    with pytest.raises(rankloom.UsageError, match="fix the size"):
        sweep("all_gather_v", topology="flat:4", counts=counts, max_bytes="1M")
    assert len({row.time_us for row in sweep("all_to_all_v", counts="skewed", max_bytes="4K").rows}) == 3


def test_no_claim_no_ranks_no_bytes():
    @rankloom.executor()
    async def idle(rank):
        pass

    result = sweep(idle, "all_reduce/ring", topology="flat:1", min_bytes=0, max_bytes=4, step_bytes=4)
    assert [(row.time_us, row.busbw_gbps, row.of_limit) for row in result.rows] == [(0, None, None)] * 4
    assert "idle: no claim" in str(result)
    json.dumps(result.as_json(), allow_nan=False)


def test_an_executors_mistake_names_its_row():
    @rankloom.executor()
    async def greedy(rank):
        rank.main.local_copy(rank.scratch[: rank.count], rank.input)

    with pytest.raises(rankloom.UsageError, match=r"^greedy at 4 KiB: "):
        sweep(greedy, scratch_bytes="2K")


def test_the_command_line_takes_nccl_tests_flags(capsys):
    short = "-b 1K -e 4K -f 4 -d half -o max -r 1 -n 2"
    long = "--minbytes 1K --maxbytes=4K --stepbytes 3K --datatype half --op max --root 1 --iters 2"
    options = {"dtype": "fp16", "op": "max", "root": 1, "launches": 2}
    expected = sweep("all_reduce/ring", "all_reduce/mesh", max_bytes="4K", step_factor=4, **options).as_json()
    for flags in (short, long):
        assert invoke(["sweep", "all_reduce/ring", *flags.split(), "all_reduce/mesh", "--json"]) == 0
        assert json.loads(capsys.readouterr().out) == expected
    assert [row["count"] for row in expected["rows"]] == [512, 2048] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-b 2K -e 1K", "above the largest"),
        ("-b 0", "never grow"),
        ("-i 0", "never grow"),
        ("-i 1", "limit of 4,096 sizes"),
        ("-f 0", "step_factor"),
        ("-f 1.5", "step_factor"),
        ("-b lots", "not a size"),
        ("--size 1K -e 2K", "not both"),
        ("-d fp7", "unknown element type"),
        ("-r 8", "root 8"),
        ("-g 8", "--topology"),
        ("--param chnk=1", "unknown parameter"),
        ("--workers 0", "workers"),
        ("--plot x.bmp", ".png"),
        ("--csv no/folder.csv", "no folder"),
        ("all_reduce/rng", "did you mean"),
    ],
)
def test_bad_input(flags, message, capsys):
    assert invoke(["sweep", "all_reduce/ring", *flags.split()]) == 2
    out, err = capsys.readouterr()
    assert not out and message in err and err.count("\n") == 1


def test_files_keep_users_text_as_text(tmp_path):
    async def body(rank, label=""):
        gather_all(rank, 2**30)

    body.__name__ = '=SUM(1,"2")$\\oops$<b>\x1b[2J'
    result = sweep(rankloom.executor("all_gather")(body), max_bytes="2K", params={"label": ["@x", " -1"]})
    assert "\x1b" not in str(result)
    result.write_csv(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["target"] for row in rows} == {'\'=SUM(1,"2")$\\oops$<b>\\x1b[2J'}
    assert [row["param_label"] for row in rows] == ["'@x", "'@x", "' -1", "' -1"]
    assert [float(row["time_us"]) for row in rows] == [row.time_us for row in result.rows]
    result.write_plot(tmp_path / "a.SVG")
    assert "$\\oops$" in (tmp_path / "a.SVG").read_text()
    result.write_report(tmp_path / "a.html")
    assert "$<b>" not in (tmp_path / "a.html").read_text()


def test_files_are_written_though_nothing_is_sound(tmp_path, capsys):
    names = {"--csv": "a.csv", "--plot": "a.png", "--report": "a.html"}
    flags = [word for flag, name in names.items() for word in (flag, str(tmp_path / name))]
    assert invoke(["sweep", f"{BIRS_READY}:broken", "--topology", "a3:8", "--size", "32K", *flags]) == 1
    assert "failed: race" in capsys.readouterr().out
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "race" in (tmp_path / "a.csv").read_text() and "race" in (tmp_path / "a.html").read_text()


def test_a_plot_without_matplotlib(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert invoke(["sweep", "all_reduce/ring", "--plot", str(tmp_path / "a.png")]) == 2
    assert "pip install '.[plot]'" in capsys.readouterr().err
