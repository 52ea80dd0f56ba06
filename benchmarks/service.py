"""The service on loopback: a small check's answer, and 32 clients with 2,000 jobs."""

import concurrent.futures
import contextlib
import http.client
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import threading
import time

import psutil
from figures import best_seconds, figure

SMALL = {"action": "check", "target": "all_reduce/ring", "topology": "a3:8"}
CLIENTS, JOBS = 32, 2000
TARGET = "50 ms"
#: Memory is compared between this job and the last, so that first uses do not count.
SETTLED_JOBS = 200


class Client:
    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def call(self, method, path, request=None):
        self._connection.request(method, path, request and json.dumps(request).encode())
        return json.loads(self._connection.getresponse().read())

    def finish(self, request):
        """The finished job, or the refusal."""
        answer = self.call("POST", "/jobs", request)
        return self.call("GET", f"/jobs/{answer['id']}?wait=100") if "id" in answer else answer


@contextlib.contextmanager
def served():
    """Yields the server's process and port, once its workers are warm."""
    command = [sys.executable, "-m", "rankloom", "serve", "--port", "0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"RANKLOOM_TOKEN": ""}
    ) as server:
        try:
            port = int(server.stderr.readline().rpartition(":")[2])
            client = Client(port)
            while client.call("GET", "/health")["status"] != "ok":
                time.sleep(0.1)
            yield psutil.Process(server.pid), port
        finally:
            server.terminate()


def timed_ms(work):
    return best_seconds(work, repeats=1)[0] * 1000


def small_check(port):
    import rankloom

    client = Client(port)

    def in_process():
        return rankloom.check_sync(SMALL["target"], topology=SMALL["topology"]).as_json()

    first_ms = timed_ms(lambda: client.finish(SMALL))
    assert client.finish(SMALL)["result"] == in_process()
    pairs = [(timed_ms(lambda: client.finish(SMALL)), timed_ms(in_process)) for _ in range(200)]
    served_ms, library_ms = map(statistics.median, zip(*pairs, strict=True))
    beside = f"{library_ms:.1f} ms in process: {served_ms / library_ms:.1f}x"
    figure("a small check, from POST to result (median)", f"{served_ms:.1f} ms", beside, TARGET)
    figure("  the first, and the worst of 200 more", f"{first_ms:.1f} ms, {max(pairs)[0]:.1f} ms", target=TARGET)


def watch_health(port, pipe):
    """In a process of its own, so that the clients' threads do not count as the server's delay."""
    client, times_ms = Client(port), []
    pipe.send(statistics.median(timed_ms(lambda: client.call("GET", "/health")) for _ in range(50)))
    while not pipe.poll(0.01):
        times_ms.append(timed_ms(lambda: client.call("GET", "/health")))
    pipe.send(times_ms)


def resident_mib(server):
    return sum(each.memory_info().rss for each in (server, *server.children())) / 2**20


def load(server, port):
    mine = threading.local()

    def one(number):
        """Whether this job came back, and with its own result."""
        mine.client = getattr(mine, "client", None) or Client(port)
        ranks, count = 2 + number % 7, 1000 + number
        request = SMALL | {"action": ("check", "run")[number % 2], "topology": f"a3:{ranks}", "count": count}
        result = mine.client.finish(request).get("result") or {}
        return bool(result.get("ok")) and f"a3:{ranks}, count {count} " in result["target"]

    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    watcher = context.Process(target=watch_health, args=(port, theirs), daemon=True)
    watcher.start()
    idle_ms, started = pipe.recv(), time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as clients:
        right, settled_mib = 0, 0
        for number, is_right in enumerate(clients.map(one, range(JOBS)), 1):
            right += is_right
            settled_mib = resident_mib(server) if number == SETTLED_JOBS else settled_mib
    seconds, last_mib = time.perf_counter() - started, resident_mib(server)
    pipe.send("stop")
    health_ms = pipe.recv()
    watcher.join()
    figure(f"{CLIENTS} clients, {JOBS:,} jobs", f"{JOBS - right} lost", f"at {JOBS / seconds:.0f} jobs/s", "none lost")
    beside = f"{settled_mib:.0f} MiB after job {SETTLED_JOBS}: {last_mib / settled_mib:.2f}x"
    figure("  memory of server and workers, at the end", f"{last_mib:.0f} MiB", beside, "flat")
    beside = f"median {statistics.median(health_ms):.1f} ms; idle {idle_ms:.1f} ms"
    figure(f"  /health meanwhile, the worst of {len(health_ms)}", f"{max(health_ms):.1f} ms", beside, TARGET)


if __name__ == "__main__":
    with served() as (server, port):
        small_check(port)
        load(server, port)
