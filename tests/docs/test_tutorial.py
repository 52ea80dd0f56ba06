"""Follows docs/guides/tutorial.md in an empty folder: saves its files, applies its changes and runs its commands."""

import re
import subprocess
import sys
from pathlib import Path

from manual import ROOT, command_and_output

BLOCK = re.compile(r"(?:`(?P<file>\w+\.py)`:\n\n)?^```(?P<kind>\w+)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)


def apply_diff(path, diff):
    text = path.read_text()
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != left_out) for left_out in "+-")
        assert text.count(old) == 1, f"this does not fit {path.name} in one place:\n{hunk}"
        text = text.replace(old, new)
    path.write_text(text)


def run_command(folder, session):
    (program, *arguments), quoted = command_and_output(session)
    done = subprocess.run(
        [Path(sys.executable).with_name(program), *arguments], cwd=folder, capture_output=True, text=True, timeout=300
    )
    output = done.stderr if done.returncode == 2 else done.stdout
    assert quoted.fullmatch(output), f"{session}\nbut it printed:\n{done.stdout}{done.stderr}"
    return done.returncode


def test_the_tutorial_does_what_it_shows_and_ends_in_the_example(tmp_path):
    statuses = []
    for block in BLOCK.finditer((ROOT / "docs" / "guides" / "tutorial.md").read_text()):
        if block["kind"] == "python":
            (tmp_path / block["file"]).write_text(block["body"])
        elif block["kind"] == "diff":
            apply_diff(tmp_path / "torus.py", block["body"])
        elif block["kind"] == "console":
            statuses.append(run_command(tmp_path, block["body"]))

    assert statuses == [1, 0, 1, 0, 2, 0, 0, 0, 0, 0]
    assert (tmp_path / "torus.html").is_file()
    for name in ("torus.py", "test_torus.py"):
        assert (tmp_path / name).read_text() == (ROOT / "examples" / "torus" / name).read_text()
