"""On a terminal, long work shows a bar even if it reports nothing."""

import io
import sys
import time

import pytest

from rankloom.cli import progress
from rankloom.jobs.common.progress import watcher


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, text):
        deadline = time.monotonic() + 30
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.01)


@pytest.fixture(autouse=True)
def no_debugger(monkeypatch):
    monkeypatch.delitem(sys.modules, "pdb", raising=False)
    monkeypatch.setenv("TERM", "xterm")


def test_the_bar_appears_unasked_and_then_follows_stages_and_counts(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_PATIENCE_S", 0)
    with progress.progress_bar("exporting") as count:
        terminal.wait_for("exporting")
        watcher.get()("queueing", 1, 4)
        terminal.wait_for("25%")
        count(3, 4)
        watcher.get()("judging", 0, 0)
        terminal.wait_for("75%")
    assert "queueing" in terminal.getvalue() and "judging" not in terminal.getvalue()


def test_short_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_PATIENCE_S", 600)
    with progress.progress_bar("exporting") as count:
        count(1, 2)
    assert not terminal.getvalue()
