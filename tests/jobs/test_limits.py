"""Past a limit, a command says so before the work starts. So it does for an output that it must not write."""

import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rankloom
from rankloom.cli import invoke
from rankloom.devices import memory
from rankloom.devices.lookup import preset_path

ROOT = Path(__file__).parents[2]


def refusal(capsys, line):
    assert invoke(shlex.split(line)) == 2
    out, err = capsys.readouterr()
    assert not out
    return err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("check all_reduce --ranks 2..99999999", "4,096 values"),
        ("check all_reduce --ranks 131000..132000", "ranks: must be from 1 to 131,072"),
        ("check all_reduce/ring --ranks 2..4096", "use fewer ranks"),
        ("check all_reduce/ring --topology a3:16384 --detail full", "use fewer ranks"),
        ("run all_to_all --topology flat:16384 --no-data --detail full", "up to 4,096 ranks"),
        ("run all_to_all/mesh --topology a3:16384 --no-data", "needs 16,384 streams on each"),
        ("run all_reduce/ring --topology flat:1024 --launches 10000 --no-data", "the limit is 64,000,000"),
        ("run broadcast/star --topology flat:4096 --launches 10000 --no-data", "the limit is 64,000,000"),
        ("run all_reduce/mesh --size 2G --scratch-bytes 4K --no-data", "use more scratch"),
        ("run all_reduce/ring --size 1T", "use --no-data"),
        ("run all_reduce/ring --size 9T --no-data", "smaller than 8 TiB"),
        ("run all_reduce --launches 99999999999", "from 1 to 10,000"),
        ("stress all_reduce --seeds 99999999999", "from 1 to 1,000,000"),
        ("sweep all_reduce -b 1 -e 1T -i 1", "take larger steps"),
        ("run all_reduce --count 4,096", "separators of thousands"),
        ("run all_reduce --trace-ranks 0..3", "add --trace"),
        ("run rhd", "all_reduce/rhd"),
    ],
)
def test_past_a_limit(capsys, line, cause):
    assert cause in refusal(capsys, line)


def test_a_heavy_first_launch_does_not_stand_for_the_others():
    @rankloom.executor()
    async def sets_up(rank):
        for _ in range(1 if rank.launch else 4000):
            rank.main.sleep(1)

    assert rankloom.run_sync(sets_up, topology="flat:4", launches=4096, data=False).tasks == 4 * (4000 + 4095)


def test_a_containers_limit_on_memory_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_CONTAINER_LIMIT", limit := tmp_path / "memory.max")
    limit.write_text("max\n")
    memory.require_memory(memory.ALWAYS_FITS_BYTES + 1)
    limit.write_text(f"{memory.ALWAYS_FITS_BYTES}\n")
    with pytest.raises(rankloom.UsageError, match="--no-data"):
        memory.require_memory(memory.ALWAYS_FITS_BYTES + 1)


@pytest.mark.parametrize(
    "line",
    [
        "run ring.py:ring --trace ring.py",
        "check ring.py --report link",
        "run all_reduce --topology my.toml:4 --report ./my.toml",
        "sweep all_reduce ring.py --csv ring.py",
        "run all_gather_v --counts m.csv --trace m.csv",
        "export ring.py --output ring.py",
        "calibrate m.csv --output m.csv",
        "calibrate m.csv --topology my.toml --output my.toml",
    ],
)
def test_an_output_never_overwrites_an_input(capsys, monkeypatch, tmp_path, line):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples" / "ring.py", "ring.py")
    shutil.copy(preset_path("a2"), "my.toml")
    Path("m.csv").write_text("1,2\n")
    Path("link").symlink_to("ring.py")
    assert "would overwrite an input" in refusal(capsys, line)


def test_two_outputs_cannot_share_a_file(capsys, tmp_path):
    assert "two outputs" in refusal(capsys, f"run all_reduce --trace {tmp_path}/x --report {tmp_path}/./x")
    assert not list(tmp_path.iterdir())


def test_ctrl_c_in_a_finalizer_is_not_lost(tmp_path):
    (tmp_path / "lost.py").write_text(
        "class Dying:\n    def __del__(self): raise KeyboardInterrupt\nDying()\nprint('carried on')\n"
    )
    done = subprocess.run([sys.executable, "-m", "rankloom", "run", "lost.py"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"rankloom: interrupted\n")


def test_ctrl_c_ends_compiled_code(tmp_path):
    (tmp_path / "spins.py").write_text(
        "from rankloom.scheduler.jit import apart\n"
        "import numba\n"
        "@apart\n"
        "def turn(x): return x * 6364136223846793005 + 1\n"
        "@numba.njit('int64(int64)', nogil=turn.targetoptions['nogil'])\n"
        "def spin(x):\n"
        "    while x != 1: x = turn(x)\n"
        "    return x\n"
        "print('spinning', flush=True)\n"
        "spin(2)\n"
    )
    command = [sys.executable, "-m", "rankloom", "run", "spins.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes
    ) as process:
        try:
            assert process.stdout.readline() == b"spinning\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            process.send_signal(signal.SIGINT)
            assert (process.wait(5), process.stderr.read()) == (130, b"rankloom: interrupted\n")
        finally:
            process.kill()
