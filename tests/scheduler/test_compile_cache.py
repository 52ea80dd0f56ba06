"""Whatever is wrong with the cache, the answer is right, and the next run is quick again."""

import numba
import pytest

from rankloom.scheduler import jit
from rankloom.scheduler.engine import commands, loop
from rankloom.scheduler.jit import kernel


def double(number):
    return 2 * number


def was_compiled():
    """A new dispatcher knows only what is on disk, as in a new process."""
    compiled = kernel(double)
    assert compiled(21) == 42
    return not compiled.stats.cache_hits


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKLOOM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-99], flipped])
def test_a_damaged_file_heals(cache, damage):
    assert [was_compiled(), was_compiled()] == [True, False]
    [file] = cache.glob("*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert [was_compiled(), was_compiled()] == [True, False]


def test_with_nowhere_to_write_it_compiles_each_time(cache):
    cache.write_text("not a folder")
    assert was_compiled() and was_compiled()


def test_a_numba_with_other_insides_compiles_each_time(monkeypatch):
    assert was_compiled()
    monkeypatch.delattr(numba.core.compiler.CompileResult, "_rebuild")
    monkeypatch.delattr(numba.core.compiler.CompileResult, "_reduce")
    assert was_compiled() and was_compiled()


def test_only_the_long_compilation_is_announced(monkeypatch, capsys):
    monkeypatch.setattr(jit._FirstCompile, "quiet", False)
    for dispatcher, announcements in [(commands.command, 0), (loop.advance, 1), (loop.advance, 0)]:
        with numba.core.event.trigger_event("numba:compile", data={"dispatcher": dispatcher}):
            assert capsys.readouterr().err.count("compiling") == announcements
