"""The command line: exit status, what goes to which stream, and what it imports."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import rankloom
from rankloom.cli import COMMANDS, invoke

ROOT = Path(__file__).parents[2]
pytest_plugins = ["pytester"]


@pytest.fixture(autouse=True)
def _in_the_project(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(("word", "truth"), [("ON", True), ("yes", True), ("off", False), ("False", False)])
def test_options_and_parameters_take_the_same_words_for_true_and_false(capsys, tmp_path, word, truth):
    path = tmp_path / "told.py"
    body = "print(fast, rank.input.address == rank.output.address)"
    path.write_text(f"import rankloom\n@rankloom.executor()\nasync def f(rank, fast=None): {body}\n")
    assert invoke(["run", "--in-place", word, str(path), "--param", f"fast={word}", "--topology", "flat:1"]) == 0
    assert capsys.readouterr().out.startswith(f"{truth} {truth}\n")


def test_json_is_the_librarys_result_and_nothing_else(capsys, tmp_path):
    path = tmp_path / "chatty.py"
    path.write_text("import rankloom\nprint(1)\n@rankloom.executor()\nasync def f(rank, n=1): rank.main.sleep(n)\n")
    assert invoke(["run", "--in-place", f"{path}:f", "--param", "n=3", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == rankloom.run_sync(f"{path}:f", params={"n": 3}, in_place=True).as_json()
    assert (printed["ok"], printed["findings"], printed["ranks"], printed["tasks"], printed["time_us"]) == (
        True,
        [],
        8,
        8,
        3,
    )


def test_a_findings_replay_line_can_be_pasted(capsys):
    assert invoke(shlex.split("check examples/bugs/early_read.py:broken --ranks 3..4 --count edges --json")) == 1
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert finding["tasks"][0].keys() >= {"rank", "stream", "index", "kind", "file", "line"}
    assert invoke(shlex.split(finding["command"])[1:]) == 1
    assert capsys.readouterr().out.startswith("race: ")


def test_size_is_the_larger_of_input_and_output(capsys):
    assert invoke(shlex.split("run all_gather/ring --topology flat:4 --size 4MiB --dtype int8 --no-data --json")) == 0
    assert json.loads(capsys.readouterr().out)["time_us"] == pytest.approx(3 * (1 + 2**20 / 1e5))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("rnu", "did you mean 'run'"),
        ("run", "target"),
        ("run all_reduce/rnig", "did you mean 'all_reduce/ring'"),
        ("run alreduce", "did you mean 'all_reduce'"),
        ("run all_reduce --topolgy a3:8", "did you mean '--topology'"),
        ("run all_reduce --topology a3:999999999", "ranks"),
        ("run all_reduce --size 1PiB", "size"),
        ("run all_reduce --trace /no/such/folder/t.json", "cannot write"),
        ("run nothing.xml", "cannot read"),
        ("run nothing.py:f", "no such file"),
        ("run examples/ring.py:rign", "did you mean 'ring'"),
        ("run examples/bugs/no_join.py", "broken, mended"),
        ("run reduce_scatter/birs --topology a3:7", "even"),
        ("check all_reduce --ranks 5..2", "ranks"),
        ("check examples/bugs/early_read.py:broken --scratch-bytes 64", "early_read.py:12: [0:1024] is out of range"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(capsys, line, cause):
    assert invoke(shlex.split(line)) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


def test_a_file_that_does_not_import_is_bad_input(capsys, tmp_path):
    (tmp_path / "cut.py").write_text("import rankloom\nx = 1 / 0\n")
    assert invoke(["check", f"{tmp_path}/cut.py:f"]) == 2
    assert "cut.py:2: ZeroDivisionError" in capsys.readouterr().err


def test_help_and_the_plugin_import_nothing_heavy(tmp_path):
    script = (
        "import contextlib, sys, rankloom.pytest_plugin\nfrom rankloom.cli import invoke\n"
        f"for command in {list(COMMANDS)}:\n    with contextlib.suppress(SystemExit): invoke([command, '--help'])\n"
        "sys.exit(sorted({'numba', 'numpy'} & sys.modules.keys()) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.count("usage: ")) == (0, "", len(COMMANDS))


def test_every_public_name_loads():
    assert all(getattr(rankloom, name) is not None for name in rankloom.__all__)


def test_the_plugin_in_a_users_project(pytester):
    pytester.makepyfile(
        test_example=(ROOT / "examples" / "test_with_pytest.py").read_text(),
        test_failing=f"""
        import pytest, rankloom
        @pytest.mark.trio
        async def test_with_the_fixture(cluster):
            result = await cluster.run("all_reduce", faults=["hang:rank=1"])
            assert result.ok
        def test_plain_assert():
            report = rankloom.check_sync({str(ROOT / "examples/bugs/no_join.py:broken")!r})
            assert report.ok
        """,
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["timeout: rank 1*", "unjoined_stream: rank 0*", "*help: record a notify*"])
