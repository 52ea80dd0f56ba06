"""The families of kinds, the layout of records, and what mypy makes of them."""

import pathlib
import subprocess
import sys

import numpy as np
import pytest

from rankloom.scheduler.table import kinds
from rankloom.scheduler.table.kinds import Kind
from rankloom.scheduler.table.rows import ROW, pack_row
from rankloom.scheduler.table.storage import grown


def test_a_family_answers_alike_for_one_kind_and_for_an_array():
    every = np.array(list(Kind), np.uint8)
    waits = [kind for kind in Kind if "WAIT" in kind.name and kind != Kind.AWAIT_HOST]
    assert every[kinds.is_wait(every)].tolist() == waits
    assert [kind for kind in every if kinds.is_wait(kind)] == waits == list(filter(kinds.is_wait, Kind))


def test_every_signal_task_waits_or_updates():
    assert sorted(kinds.SIGNALS) == sorted(kinds.WAITS + kinds.UPDATES)
    assert max(Kind) < 64


def test_a_packed_row_is_the_record():
    assert ROW.itemsize == 40
    assert np.frombuffer(pack_row(*range(1, 11)), ROW)[0].item() == tuple(range(1, 11))


def test_a_large_array_grows_by_doubling():
    assert len(grown(np.zeros(10, ROW), 11)) == 80
    large = np.zeros(2**27, np.uint8)
    assert len(grown(large, len(large) + 1)) == 2 * len(large)


_MISUSES = """
from rankloom.scheduler.state import State, Steps
from rankloom.scheduler.table.rows import Rows


def takes_rows(rows: Rows) -> int:
    return rows[0].amount + rows[0]["dst"] + int(rows["src"].sum())


def misuses(state: State, steps: Steps, task: int) -> None:
    takes_rows(state.rows[steps["cause"] == task])
    takes_rows(steps)  # wrong
    takes_rows(state.rows["kind"])  # wrong
    state.rows[task].end_ps  # wrong
    steps["amount"]  # wrong
    steps[task]["amount"]  # wrong
    steps[1:]["amount"] = 0  # wrong
    state.order["kind"]  # wrong
"""


def test_mypy_catches_a_wrong_field_and_a_wrong_array():
    pytest.importorskip("mypy")
    root = pathlib.Path(__file__).parents[2]
    command = [sys.executable, "-m", "mypy", "-c", _MISUSES]
    said = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False).stdout
    found = {int(line.split(":")[1]) for line in said.splitlines() if line.startswith("<string>") and "error" in line}
    assert found == {number for number, line in enumerate(_MISUSES.splitlines(), 1) if line.endswith("# wrong")}, said
