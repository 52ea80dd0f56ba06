"""Broken scripts: the kind of fault, the rank to blame, and the script's own lines."""

import re

import pytest
from torch_scripts import ROOT, SCRIPTS, needs_torch, run_script, sources

from rankloom import Unsupported, torchrun_sync

pytestmark = needs_torch
RACES = re.findall(r"^def (\w+)", (SCRIPTS / "races.py").read_text(), re.MULTILINE)[1:]


@pytest.mark.parametrize("names", [RACES[:8], RACES[8:]], ids=["first", "second"])
def test_each_race_is_one_finding_with_its_two_lines(names):
    findings = torchrun_sync(SCRIPTS / "races.py", names, nproc_per_node=2).findings
    by_name = {sources(finding)[0].rpartition("# ")[2]: finding for finding in findings}
    assert sorted(by_name) == sorted(names) and len(findings) == len(names)
    for name, finding in by_name.items():
        assert finding.kind == "race"
        assert len({source for source in sources(finding) if source.endswith(f"# {name}")}) == 2
    if "before_wait" in names:
        assert by_name["before_wait"].culprit == 1 and "work.wait()" in by_name["before_wait"].help
        assert "record_stream" in by_name["freed"].help
    else:
        assert "record_stream" in by_name["batch_not_recorded"].help


@pytest.mark.parametrize(
    ("example", "kind", "culprit", "line"),
    [
        ("bucket_refilled", "race", None, "bucket.copy_(gradient)"),
        ("two_producers", "race", None, "half.add_(1)"),
        ("both_send_first", "deadlock", None, "dist.send(outgoing, other)"),
        ("short_epoch", "mismatch", 3, "model(batch.to(device)).square().mean().backward()"),
    ],
)
def test_an_example_is_broken_until_it_is_mended(example, kind, culprit, line):
    script = ROOT / "examples" / "pytorch" / f"{example}.py"
    (finding,) = torchrun_sync(script, nproc_per_node=4).findings
    assert (finding.kind, finding.culprit) == (kind, culprit)
    assert line in sources(finding)
    torchrun_sync(script, ["--mended"], nproc_per_node=4).raise_if_failed()


def test_ranks_that_disagree_in_several_groups(tmp_path):
    body = """
        groups, y = [dist.new_group() for _ in range(5)], torch.ones(8, device="cuda")
        dist.all_reduce(x[: 4 if rank == 1 else 8].clone(), group=groups[0], async_op=True)
        dist.all_reduce(x.clone(), dist.ReduceOp.AVG if rank == 2 else dist.ReduceOp.SUM, groups[1], async_op=True)
        for each in (y, x) if rank == 0 else (x, y):
            dist.all_reduce(each, group=groups[2])
        for group in groups[:2:-1] if rank == 1 else groups[3:]:
            dist.barrier(group, async_op=True)
        torch.cuda.synchronize()
    """
    found = {finding.message: finding.culprit for finding in run_script(tmp_path, body).findings}
    for words, culprit in [
        ("4 on rank 1", 1),
        ("avg on rank 2", 2),
        ("different orders", 0),
        ("conflicting orders", 1),
    ]:
        assert [rank for message, rank in found.items() if words in message] == [culprit], found


def test_split_sizes_that_do_not_fit_are_a_finding(tmp_path):
    body = "dist.all_to_all_single(torch.empty_like(x), x, [4, 4], [4, 4] if rank else [3, 5])"
    (finding,) = run_script(tmp_path, body, ranks=2).findings
    assert finding.kind == "mismatch" and sources(finding) == [body]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("raise KeyError('lost')", "rank 1 raised KeyError: 'lost'"),
        ("os.kill(os.getpid(), 9)", "rank 1 was ended by a signal: Killed"),
    ],
)
def test_a_rank_that_fails_is_blamed_for_those_behind_it(tmp_path, line, message):
    (finding,) = run_script(tmp_path, f"if rank == 1:\n    {line}\ndist.all_reduce(x)").findings
    assert (finding.kind, finding.culprit, finding.victims) == ("task_failed", 1, [0, 2])
    assert finding.message.startswith(message)
    if "raise" in line:
        assert line in finding.traceback and "rankloom/jobs" not in finding.traceback


def test_a_race_is_reported_before_the_failure_that_it_leads_to(tmp_path):
    body = """
        work = dist.all_reduce(x, async_op=True)
        assert rank != 2 or x.sum() == 24
        work.wait()
        dist.barrier()
    """
    found = [(finding.kind, finding.culprit) for finding in run_script(tmp_path, body).findings]
    assert found == [("race", 2), ("task_failed", 2)]


def test_a_fault_strikes_the_replay(tmp_path):
    (finding,) = run_script(tmp_path, "dist.all_reduce(x)", faults=["hang:rank=2,task=write"]).findings
    assert (finding.kind, finding.culprit) == ("timeout", 2)


def test_what_cannot_be_modelled_is_refused_though_the_script_catches_it(tmp_path):
    with pytest.raises(Unsupported, match=r"script\.py:6: cannot model a CUDA graph"):
        run_script(tmp_path, "try:\n    torch.cuda.CUDAGraph()\nexcept BaseException:\n    pass", ranks=1)


def test_what_real_devices_reject_raises_as_it_does_there(tmp_path):
    body = """
        import pytest
        for call, error, words in [
            (lambda: dist.all_reduce(x.cpu()), RuntimeError, "No backend type associated with device type cpu"),
            (lambda: dist.all_gather([torch.ones(8)], x), RuntimeError, "No backend type"),
            (lambda: torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1)), RuntimeError, "No backend type"),
            (lambda: dist.all_reduce(x[::2]), ValueError, "must be contiguous"),
            (lambda: torch.nn.Linear(8, 1)(x), RuntimeError, "same device"),
            (lambda: x + torch.ones(8), RuntimeError, "same device"),
            (x.numpy, TypeError, "to numpy"),
        ]:
            with pytest.raises(error, match=words):
                call()
    """
    run_script(tmp_path, body, ranks=1).raise_if_failed()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "torch.distributed.init_process_group('nccl', rank=0, world_size=2)",
            "rank=0 and world_size=2 .* rank 1 of 2",
        ),
        ("torch.multiprocessing.spawn(print)", "ranks that the script starts"),
        ("torch.multiprocessing.Process(target=int).start()", "ranks that the script starts"),
    ],
)
def test_ranks_other_than_torchruns_are_refused(tmp_path, line, words):
    (tmp_path / "script.py").write_text(f"import torch\n{line}")
    with pytest.raises(Unsupported, match=rf"script\.py:2: cannot model .*{words}"):
        torchrun_sync(tmp_path / "script.py", nproc_per_node=2)
