"""The manual's examples do what it says. Their Python holds its own assertions."""

import pytest
from manual import ROOT, blocks, command_and_output

import rankloom
from rankloom.cli import invoke


def run_python(page):
    code, names = "\n".join(blocks(page, "python")), {}
    assert "assert " in code or "raise_if_failed()" in code
    exec(code, names)
    return names


@pytest.mark.parametrize("page", ["groups.md", "graph-mode.md", "kernels.md", "runtime.md"])
def test_the_python_runs(page):
    run_python(f"docs/reference/{page}")


def test_the_fused_operator_gives_its_sum():
    names = run_python("docs/reference/fused.md")
    assert names["result"].ok
    assert (names["c"][1] == 2).all()


@pytest.mark.parametrize(
    ("page", "status"),
    [
        ("README.md", 1),
        ("docs/guides/files.md", 1),
        ("docs/guides/sweeps.md", 0),
        ("docs/guides/traces.md", 0),
        ("docs/reference/checking.md", 1),
        ("docs/reference/faults.md", 1),
        ("docs/reference/graph-mode.md", 0),
    ],
)
def test_the_first_command_prints_what_is_shown(page, status, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    words, quoted = command_and_output(blocks(page, "console")[0])
    assert invoke(words[1:]) == status
    printed = capsys.readouterr().out
    assert quoted.fullmatch(printed), printed


def test_help_says_that_false_is_what_turns_data_off():
    assert "\ndata: false: move no data" in rankloom.run.__doc__
    assert "\ndata: move real data" in rankloom.sweep.__doc__
