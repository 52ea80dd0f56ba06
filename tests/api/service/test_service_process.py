"""The server as a process: starting, the token, limits, workers that die, and stopping."""

import concurrent.futures
import os
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest
from serving import COMMAND, ENDLESS, PATIENCE_S, SMALL, is_gone, serving, until

from rankloom.cli import invoke


@pytest.fixture
def nothing_binds(monkeypatch):
    monkeypatch.delenv("RANKLOOM_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *args, **kwargs: pytest.fail("it tried to listen"))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "localhost.example"])
def test_any_address_but_loopback_needs_a_token(host, nothing_binds, capsys):
    assert invoke(["serve", "--host", host]) == 2
    assert "needs a token" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["--token", " "], ["--port", "70000"], ["--workers", "0"], ["--max-time-s", "0"]])
def test_bad_options_are_named(words, nothing_binds, capsys):
    assert invoke(["serve", *words]) == 2
    assert words[0][2:].replace("-", "_") in capsys.readouterr().err


def test_a_missing_extra_is_named(nothing_binds, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "hypercorn", None)
    assert invoke(["serve"]) == 2
    assert "needs the extra `serve`: in a checkout of Rankloom, run pip install '.[serve]'" in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert invoke(["serve", "--port", str(taken.getsockname()[1])]) == 2
    assert "already in use" in capsys.readouterr().err


def test_the_server_itself_loads_no_numpy():
    script = "import sys, rankloom.cli.serve, rankloom.service.server; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_workers_that_cannot_start_stop_the_server(tmp_path):
    (tmp_path / "numba.py").write_text("raise SystemExit(7)")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([*COMMAND, "--port", "0"], env=env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert (done.returncode, "cannot start" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_a_token_guards_every_call_but_the_page():
    with serving("--allow-host", "Rankloom.example", token="sesame") as server:
        id = server.finish(SMALL | {"action": "run"})["id"]
        paths = server.http.get("/openapi.json").json()["paths"]
        calls = [(method, path) for path in paths for method in paths[path] if method != "parameters"]
        with httpx.Client(base_url=server.url, trust_env=False) as stranger:
            for given in (b"", b"Bearer", b"Bearer sesam", b"Bearer sesame2", b"Basic sesame", b"Bearer s\xe9same"):
                for method, path in calls:
                    answer = stranger.request(method, path.format(id=id), headers={b"authorization": given})
                    assert answer.status_code == (200 if path == "/" else 401), (given, method, path)
        proxied = {"host": "rankloom.example", "origin": "https://rankloom.example"}
        assert server.http.get("/health", headers=proxied).status_code == 200
        assert server.http.get("/health", headers={"host": "other.example"}).status_code == 403
        assert not any("sesame" in worker.environ().values() for worker in server.workers())


def test_a_worker_that_dies_fails_its_job_alone():
    with serving("--workers", "2") as server:
        running, waiting = [server.started(ENDLESS), server.started(ENDLESS)], server.submit(SMALL)
        server.workers("runner")[0].kill()
        assert server.job(waiting, PATIENCE_S - 1)["result"]["ok"]
        failed, other = sorted(map(server.job, running), key=lambda job: job["state"])
        assert (failed["state"], other["state"]) == ("failed", "running")
        assert "worker process died (signal 9" in failed["error"]
        server.http.delete(f"/jobs/{other['id']}")

        until(lambda: server.health()["ready"] == 2 and len(server.workers("runner")) == 2)
        idle = server.workers()
        for worker in idle:
            worker.kill()
        until(lambda: not any(worker.is_running() for worker in idle))
        assert server.result(SMALL)["ok"]


def test_a_request_that_one_reader_is_slow_over_goes_to_the_other():
    with serving() as server:
        assert server.result(SMALL)["ok"]
        (reader,) = server.workers("reader")
        reader.suspend()
        assert server.result(SMALL)["ok"]
        until(lambda: is_gone(reader))


def test_a_full_queue_answers_429_and_cancelling_makes_room():
    with serving("--max-queued", "2") as server:
        done = server.finish(SMALL)["id"]
        running, (runner,) = server.started(ENDLESS), server.workers("runner")
        first, second = server.submit(SMALL), server.submit(SMALL)
        for answer in (server.http.post("/jobs", json=SMALL), server.http.get(f"/jobs/{done}/report")):
            assert (answer.status_code, answer.headers["retry-after"]) == (429, "1")
        assert server.http.delete(f"/jobs/{first}").json()["state"] == "cancelled"
        third = server.submit(SMALL)
        assert server.job(running)["state"] == "running"
        assert server.http.delete(f"/jobs/{running}").json()["state"] == "cancelled"
        assert [server.job(id, PATIENCE_S - 1)["state"] for id in (first, second, third)] == [
            "cancelled",
            "done",
            "done",
        ]
        assert is_gone(runner)


def test_large_requests_fill_the_queue_by_their_bytes():
    with serving("--max-body", "1K") as server:
        server.started(ENDLESS)
        body = b'{"action": "check", "target": "all_reduce"}'.ljust(1024)
        assert [server.http.post("/jobs", content=body).status_code for _ in range(17)] == [202] * 16 + [429]


def test_a_job_is_held_to_its_time():
    with serving("--max-time-s", "0.5") as server:
        job = server.finish(ENDLESS)
        assert (job["state"], job["error"]) == ("failed", "it passed the time limit of 0.5 s")


def test_a_job_is_held_to_its_memory():
    with serving("--max-memory", "64MiB") as server:
        job = server.finish({"action": "check", "target": "all_reduce/ring", "topology": "flat:512"})
        assert (job["state"], job["error"]) == ("failed", "it passed the memory limit of 64 MiB")
        assert server.result(SMALL | {"action": "run", "scratch_bytes": "1GiB"})["ok"]


def test_the_oldest_finished_jobs_go_first():
    def kept():
        return [server.http.get(f"/jobs/{id}").status_code == 200 for id in ids]

    with serving("--keep-jobs", "3", "--keep-bytes", "32K") as server:
        ids = [server.finish(SMALL)["id"] for _ in range(5)]
        assert kept() == [False, False, True, True, True]
        ids.append(server.finish(SMALL | {"op": "sum".ljust(2**15)})["id"])
        assert kept() == [False] * 5 + [True]


def test_clients_at_once_each_get_their_own_result():
    def tasks(ranks):
        return server.result({"action": "check", "target": "all_reduce/ring", "topology": f"flat:{ranks}"})["ranks"]

    sizes = [2 + each % 7 for each in range(64)]
    with serving("--workers", "2") as server, concurrent.futures.ThreadPoolExecutor(8) as clients:
        assert list(clients.map(tasks, sizes)) == sizes
        assert [server.health()[name] for name in ("queued", "running", "finished")] == [0, 0, 64]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_stopping_leaves_no_process_and_no_file(number, tmp_path):
    with serving(env={"TMPDIR": str(tmp_path)}) as server:
        assert server.http.get(f"/jobs/{server.finish(SMALL | {'action': 'run'})['id']}/trace").json()["traceEvents"]
        events = server.events(server.started(ENDLESS))
        next(events)
        workers = server.workers()
        assert len(workers) == 2
        server.process.send_signal(number)
        status = server.process.wait(PATIENCE_S)
        if number == signal.SIGKILL:
            until(lambda: all(map(is_gone, workers)))
            events.close()
        else:
            assert (status, list(events)[-1]["state"]) == (0, "cancelled")
            assert not any(worker.is_running() for worker in workers)
    assert not list(tmp_path.iterdir())


def test_a_server_killed_as_it_starts_leaves_no_process():
    with serving() as server:
        workers = until(lambda: len(found := server.workers()) == 2 and found)
        server.process.kill()
        until(lambda: all(map(is_gone, workers)))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker ends once it is back in Python")
def test_a_worker_ends_with_the_server_even_inside_compiled_code():
    script = (
        "import rankloom.jobs.service.worker as w; w._end_with_the_service(); print(flush=True); sum(range(10**15))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            used_s = psutil.Process(worker.pid).cpu_times().user
            until(lambda: psutil.Process(worker.pid).cpu_times().user > used_s + 0.05)
            worker.stdin.close()
            assert worker.wait(PATIENCE_S) == -signal.SIGIO
        finally:
            worker.kill()


def test_a_client_that_reads_nothing_cannot_keep_the_server_alive():
    with serving() as server, socket.create_connection(("127.0.0.1", server.port)) as connection:
        id = server.finish({"action": "run", "target": "all_reduce/ring", "topology": "flat:128"})["id"]
        connection.sendall(f"GET /jobs/{id}/trace HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 200"
        server.process.terminate()
        assert server.process.wait(PATIENCE_S) == 0
