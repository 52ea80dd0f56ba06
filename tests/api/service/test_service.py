"""The calls of one real server: results, refusals, events, traces and reports."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import psutil
import pytest
from serving import ENDLESS, SMALL, SWAP_XML, serving, until

import rankloom
from rankloom.devices.lookup import preset_path
from rankloom.jobs.service.options import ACTIONS

RUN = SMALL | {"action": "run"}
SECRET = "the server's own file"
RULE_NAMING_CODE = preset_path("a3").read_text().replace('"one_shot"', '"mine.py"')
TIMES = "collective,ranks,size_bytes,time_us\nall_gather,2,1024,3\nall_gather,2,8000000,83\n"
RANK_TABLE = {
    "version": "1.0",
    "server_list": [
        {"server_id": name, "device": [{"device_id": str(each), "rank_id": str(first + each)} for each in range(2)]}
        for name, first in (("left", 0), ("right", 2))
    ],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The server's current folder. Each file in it would work, if the server were to open it."""
    folder = tmp_path_factory.mktemp("served")
    for name in ("swap.xml", "swap"):
        (folder / name).write_text(SWAP_XML)
    for name in ("machine.toml", "machine"):
        (folder / name).write_text(preset_path("a2").read_text())
    (folder / "counts").write_text("1,2,3,4")
    (folder / "secret.txt").write_text(f"{SECRET}\n" * 100)
    for name in ("mine.py", "numpy.py"):
        (folder / name).write_text("open('imported', 'w')")
    yield folder
    assert not (folder / "imported").exists()


@pytest.fixture(scope="module")
def server(folder):
    with serving("--max-body", "1MiB", cwd=folder) as server:
        yield server


def library(action, target, **options):
    return json.loads(json.dumps(getattr(rankloom, f"{action}_sync")(target, **options).as_json()))


def printed(folder, *words):
    done = subprocess.run([sys.executable, "-P", "-m", "rankloom", *words], cwd=folder, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "asked",
    [
        {
            "action": "run",
            "target": "all_gather/ring",
            "topology": "a3:16",
            "size": "64KiB",
            "dtype": "bf16",
            "seed": 3,
        },
        {"action": "run", "target": "all_reduce/ring", "data": False, "faults": ["drop:rank=2,task=record,nth=3"]},
        {"action": "run", "target": "All-Reduce", "topology": " A2 ", "count": [8, 64], "op": None},
        {"action": "run", "target": "all_reduce/auto", "topology": "a2:4"},
        {"action": "run", "target": "all_gather_v", "topology": "flat:4", "counts": [1, 0, 7, 2]},
        {"action": "check", "target": "all_to_all_v", "topology": "flat:3", "counts": "skewed"},
        {"action": "check", "target": "all_reduce/ring", "ranks": "2..4", "in_place": "both", "additions": True},
        {"action": "check", "target": "reduce_scatter/birs", "topology": "a3", "ranks": [3, 4]},
        {"action": "check", "target": "broadcast/ring", "topology": "flat:3", "params": ["chunks=1,2"]},
        {"action": "run", "target": "mega_moe", "topology": "flat:1"},
        {"action": "run", "target": "all_to_all_v/negotiated", "topology": "flat:2"},
        {"action": "sweep", "target": ["all_reduce/ring", "all_reduce/mesh"], "max_bytes": "4K"},
        {"action": "stress", "target": "all_gather/ring", "topology": "flat:2", "seeds": 3, "fault_kinds": "drop"},
        {"action": "synth", "target": "all_gather", "topology": "torus:3x3", "size": "9MiB", "seed": 1},
        {"action": "export", "target": "all_gather/ring", "topology": "h100:2", "format": "mscclpp"},
        {"action": "plan", "target": "mega_moe", "topology": "a3:4", "params": {"soc": "a5"}},
    ],
    ids=lambda asked: f"{asked['action']} {asked['target']}",
)
def test_served_results_equal_the_librarys(server, asked):
    assert server.result(asked) == library(**asked)


def test_a_served_time_is_the_one_worked_out_by_hand(server):
    # One transfer each way at once: 1 µs, and 400,000 bytes at 100 GB/s.
    job = server.finish({"action": "run", "target": "all_gather/ring", "topology": "flat:2", "count": 100_000})
    assert job["result"]["time_us"] == pytest.approx(5)
    assert "5 µs" in job["text"]


def test_content_gives_what_its_file_gives(server, folder):
    broken = SWAP_XML.replace('dstoff="1"', 'dstoff="0"')
    (folder / "broken.xml").write_text(broken)
    expected = printed(folder, "check", "broken.xml", "--json")
    assert "wrong_result" in [finding["kind"] for finding in expected["findings"]]
    for content in (broken, "\ufeff" + broken.replace("\n", "\r\n"), broken.replace("\n", "\r")):
        assert server.result({"action": "check", "target": {"name": "broken.xml", "content": content}}) == expected


@pytest.mark.parametrize("target", [SWAP_XML, SWAP_XML.replace("\n", ""), {"content": SWAP_XML}])
def test_content_needs_no_name(server, target):
    result = server.result({"action": "check", "target": target})
    assert (result["ok"], result["ranks"], result["claim"]) == (True, 2, "all_gather")


def test_a_task_log_is_content_too(server, shared):
    log = shared / "hccl-logs" / "ring-all-reduce-4.log"
    target = {"name": str(log), "content": log.read_text()}
    assert server.result({"action": "check", "target": target}) == library("check", str(log))
    # It serves one size alone, which is not the sweep's largest.
    assert server.result({"action": "sweep", "target": target}) == library("sweep", str(log))


def test_measurements_are_content_too(server, folder):
    (folder / "times.csv").write_text(TIMES)
    result = server.result({"action": "calibrate", "target": [{"content": TIMES}], "topology": "flat"})
    assert result == library("calibrate", folder / "times.csv", topology="flat") and result["mean_error"] < 0.02


def test_a_topologys_name_may_end_in_a_size_and_changes(server, folder):
    name = "machine.toml:16,nic_gbps=1"
    asked = {"action": "run", "target": "all_gather/ring"}
    result = server.result(asked | {"topology": {"name": name, "content": (folder / "machine.toml").read_text()}})
    assert (result["ranks"], result["time_us"]) == (16, library(**asked, topology=str(folder / name))["time_us"])


def test_an_exported_program_is_content_too(server, folder):
    program = printed(folder, "export", "all_reduce/ring", "--topology", "a2:4")
    expected = library("run", "all_reduce/ring", topology="a2:4")
    for target in (program, json.dumps(program), {"name": "ring.json", "content": json.dumps(program)}):
        result = server.result({"action": "run", "target": target})
        assert (result["ok"], result["time_us"], result["tasks"]) == (True, expected["time_us"], expected["tasks"])
    answer = server.http.post("/jobs", json={"action": "run", "target": program | {"topology": "machine.toml:4"}})
    assert (answer.status_code, "preset" in answer.text) == (400, True)


def test_topologies_come_as_content(server, tmp_path):
    (table := tmp_path / "table.json").write_text(json.dumps(RANK_TABLE))
    toml = preset_path("h100")
    for path, spellings in [
        (table, [RANK_TABLE, json.dumps(RANK_TABLE), {"name": "table.json", "content": RANK_TABLE}]),
        (toml, [toml.read_text(), {"name": "h100.toml", "content": toml.read_text()}]),
    ]:
        expected = library("run", "all_reduce/ring", topology=str(path))
        for spelling in spellings:
            result = server.result(RUN | {"topology": spelling})
            assert (result["ranks"], result["time_us"]) == (expected["ranks"], expected["time_us"])


def test_counts_come_as_content(server):
    asked = {"action": "run", "target": "all_gather_v", "topology": "flat:4"}
    for spelling in ("1,0,7,2", {"name": "counts.csv", "content": "1,0,7,2\r\n"}):
        assert server.result(asked | {"counts": spelling}) == library(**asked, counts=[1, 0, 7, 2])


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"action": None}, 400, "needs an action"),
        ({"action": "chekc"}, 400, "did you mean 'check'"),
        ({"action": ["run"]}, 400, "expected a name"),
        ({"target": None}, 400, "needs a target"),
        ({"target": "all_reduce/rign"}, 400, "did you mean 'all_reduce/ring'"),
        ({"target": 7}, 400, "expected a name"),
        ({"target": ["all_reduce"]}, 400, "expected a name"),
        ({"target": "x" * 100_000}, 400, "200 characters"),
        ({"target": {"name": "a.xml", "content": 3}}, 400, "must be text"),
        ({"target": {"name": "a.xml", "content": "<algo"}}, 400, "a.xml"),
        ({"cuont": 4}, 400, "did you mean 'count'"),
        ({"count": -1}, 400, "count"),
        ({"dtype": "fp33"}, 400, "fp33"),
        ({"root": 4}, 400, "root 4"),
        ({"params": {"nothing": 1}}, 400, "nothing"),
        ({"faults": ["drpo:rank=1"]}, 400, "did you mean 'drop'"),
        ({"faults": ["kill:rank=4"]}, 400, "no rank 4"),
        ({"timeout_s": -1}, 400, "timeout"),
        ({"count": f"0..{2**63 - 1}"}, 400, "4,096 values"),
        ({"replay": "r1!"}, 400, "not a replay"),
        ({"topology": "a3:0"}, 400, "ranks"),
        ({"topology": "levels = 3\nranks = 2"}, 400, "levels"),
        ({"action": "sweep", "dtype": "fp33"}, 400, "fp33"),
        ({"action": "check", "count": "edges", "size": "1K"}, 400, "count or size"),
        ({"action": "sweep", "target": "all_gather_v", "counts": [1, 2, 3, 4], "size": "1K"}, 400, "fix the size"),
        # What an executor refuses as it starts.
        ({"target": "reduce/ring", "params": {"chunks": 0}}, 400, "chunks must be"),
        ({"action": "check", "target": "broadcast/ring", "params": ["chunks=1,0,2"]}, 400, "not 0"),
        ({"action": "sweep", "target": "broadcast/ring", "params": {"chunks": [0, 1]}}, 400, "not 0"),
        ({"action": "sweep", "target": "broadcast/ring", "params": {"chunks": ["x", 1]}}, 400, "not 'x'"),
        ({"action": "stress", "target": "all_gather_add", "params": {"turns": 0}}, 400, "turns must be"),
        ({"target": "reduce_scatter/birs", "topology": "a3:3"}, 400, "even number"),
        ({"target": "all_reduce/hierarchical", "params": {"levels": "mesh,mine.py"}}, 400, "for a level 'mine.py'"),
        ({"target": "mega_moe", "params": {"layer": "secret.txt"}}, 400, "layer is not"),
        # Code.
        ({"target": "mine.py:ring"}, 400, "runs no code"),
        ({"target": "MINE.PY"}, 400, "runs no code"),
        ({"target": {"name": "mine.py", "content": "print(1)"}}, 400, "runs no code"),
        ({"target": "import rankloom\nasync def ring(rank): pass"}, 400, "runs no code"),
        ({"action": "sweep", "target": ["all_reduce", "mine.py"]}, 400, "runs no code"),
        ({"inputs": [[1], [2], [3], [4]]}, 400, "does not take it"),
        ({"action": "export", "target": "all_gather", "output": "a.json"}, 400, "opens no path"),
        ({"action": "calibrate", "target": "secret.txt"}, 400, "opens no path"),
        ({"action": "calibrate", "target": [TIMES, TIMES], "topology": "flat"}, 400, "a name of its own"),
        ({"action": "calibrate", "target": TIMES.replace(",2,", ",2000,"), "topology": "flat"}, 413, "2,000 ranks"),
        ({"action": "synth", "target": "all_gather", "size": 1001}, 400, "do not divide"),
        ({"action": "synth", "target": "all_gather", "size": "1MiB", "output": "a.json"}, 400, "opens no path"),
        ({"action": "synth", "target": "all_gather", "size": "1024GiB"}, 413, "larger than the limit"),
        ({"action": "stress", "workers": 2}, 400, "does not take it"),
        ({"action": "sweep", "scheduler": "elsewhere"}, 400, "does not take it"),
        ({"target": "all_reduce", "topology": RULE_NAMING_CODE}, 400, "unknown algorithm of all_reduce 'mine.py'"),
        # Paths.
        ({"target": "swap.xml", "topology": None}, 400, "opens no path"),
        ({"target": "swap", "topology": None}, 400, "unknown target"),
        ({"target": {"path": "swap.xml"}}, 400, "opens no path"),
        ({"target": {"name": "swap.xml"}}, 400, "opens no path"),
        ({"topology": "machine.toml"}, 400, "opens no path"),
        ({"topology": "machine:4"}, 400, "opens no path"),
        ({"topology": "a3:4/../machine"}, 400, "opens no path"),
        ({"target": "all_gather_v", "counts": "counts"}, 400, "opens no path"),
        ({"trace": "trace.json"}, 400, "opens no path"),
        # Bytes.
        ({"target": {"name": "plan", "base64": "H4sIAAAA\nAAAAAwMA\n"}}, 400, "a name that ends in .gz"),
        ({"target": {"name": "plan", "base64": "PD4-_-_="}}, 400, "base64 is not valid"),
        ({"target": {"name": "plan", "base64": "@@@"}}, 400, "base64 is not valid"),
        # Limits.
        ({"topology": "flat:1025"}, 413, "limit of 1,024"),
        ({"topology": "ranks = 2000\n" + preset_path("a2").read_text()}, 413, "limit of 1,024"),
        ({"action": "check", "ranks": "2..2000"}, 413, "limit of 1,024"),
        ({"action": "sweep", "topology": "a3:2048"}, 413, "limit of 1,024"),
        ({"size": "1GiB"}, 413, '"data": false'),
        ({"size": "17GiB", "data": False}, 413, "limit of 16 GiB"),
        ({"action": "check", "count": [1, 2**62]}, 413, "limit of 16 GiB"),
        ({"action": "sweep", "max_bytes": "1T"}, 413, "limit of 16 GiB"),
        ({"action": "sweep", "target": ["all_reduce"] * 65}, 413, "limit of 64"),
        ({"scratch_bytes": "1T"}, 413, "limit of 16 GiB"),
        ({"target": "<" * 2**20}, 413, "limit of 1 MiB"),
        ({"params": {"deep": nested(40)}}, 400, "nested"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_request_is_refused_when_it_is_submitted(server, changes, status, cause):
    answer = server.http.post("/jobs", json=RUN | changes)
    assert (answer.status_code, cause in answer.json().get("error", "")) == (status, True), answer.text
    assert server.health()["queued"] == 0


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff\xfe{}", b'{"count": NaN}', b'{"target": "\\ud800"}', b"[" * 200_000], ids=len
)
def test_a_body_that_is_no_request_is_refused(server, body):
    answer = server.http.post("/jobs", content=body)
    assert (answer.status_code, "the request" in answer.json()["error"]) == (400, True)


def test_a_body_saved_with_a_byte_order_mark_is_taken(server):
    assert server.http.post("/jobs", content=json.dumps(SMALL).encode("utf-8-sig")).status_code == 202


@pytest.mark.parametrize("body", [b" " * 2**24, (b" " * 2**16 for _ in range(256))], ids=["whole", "chunked"])
def test_a_client_that_sends_all_before_it_reads_still_gets_the_cause(server, body):
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server.url}/jobs", body)
    with refused.value as answer:
        assert (answer.status, b"limit of 1 MiB" in answer.read()) == (413, True)


def test_an_upload_that_is_cut_short_gives_up_its_place(server):
    until(lambda: server.health()["queued"] == 0)
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{")
        until(lambda: server.health()["queued"] == 1)
    until(lambda: server.health()["queued"] == 0)


def test_a_connection_that_its_client_closes_is_let_go_at_once(server):
    process = psutil.Process(server.process.pid)
    before = process.num_fds()
    for _ in range(100):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("GET", "/health")
            assert connection.getresponse().read()
    assert process.num_fds() < before + 50


@pytest.mark.parametrize(
    "sent",
    [
        b"nonsense\r\n\r\n",
        b"GET /caf\xc3\xa9 HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET /jobs/%ff%00?wait=%ff HTTP/1.1\r\nHost: \xff\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: h2c\r\nHTTP2-Settings: \xff\r\n\r\n",
    ],
    ids=len,
)
def test_a_garbled_call_harms_no_other(server, sent):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(sent)
        assert connection.recv(9) == b"HTTP/1.1 "
    assert server.result(SMALL)["ok"]


def test_a_documents_name_is_only_a_label(server, folder):
    for name in (str(folder / "secret.txt"), "secret.txt", "x\r\nx-injected: 1<script>alert(1)</script>"):
        content = SWAP_XML.replace('dstoff="1"', 'dstoff="0"')
        job = server.finish({"action": "run", "target": {"name": name, "content": content}})
        trace, report = (server.http.get(f"/jobs/{job['id']}/{product}") for product in ("trace", "report"))
        assert (job["result"]["ok"], trace.status_code, report.status_code) == (False, 200, 200)
        assert SECRET not in json.dumps(job) + trace.text + report.text
        assert "<script>alert" not in report.text
        assert "injected" not in str(trace.headers.raw + report.headers.raw)


def test_xml_cannot_pull_a_file_in(server, folder):
    doctype = f'<!DOCTYPE algo [<!ENTITY file SYSTEM "{(folder / "step.xml").as_uri()}">]>'
    step = SWAP_XML[SWAP_XML.index("<step") : SWAP_XML.index("/>") + 2]
    (folder / "step.xml").write_text(step)
    answer = server.http.post(
        "/jobs", json={"action": "check", "target": doctype + SWAP_XML.replace(step, "&file;", 1)}
    )
    assert answer.status_code == 400


def test_what_only_running_shows_fails_the_job(server):
    job = server.finish(RUN | {"faults": ["drop:rank=0,nth=9999"]})
    assert (job["state"], job["result"], "9999" in job["error"]) == ("failed", None, True)
    assert server.http.get(f"/jobs/{job['id']}/report").status_code == 409


def test_the_trace_and_the_report_are_the_librarys(server, tmp_path):
    id = server.finish(RUN | {"seed": 5})["id"]
    result = rankloom.run_sync("all_reduce/ring", topology="flat:4", seed=5)
    for product, write in (("trace", result.write_trace), ("report", result.write_report)):
        write(tmp_path / product)
        answer = server.http.get(f"/jobs/{id}/{product}")
        assert answer.content == (tmp_path / product).read_bytes()
    assert "sandbox" in answer.headers["content-security-policy"]


@pytest.mark.parametrize("changes", [{}, {"action": "sweep", "size": "1K"}, {"action": "stress", "seeds": 2}])
def test_every_action_has_a_report_and_only_run_a_trace(server, changes):
    id = server.finish(SMALL | changes)["id"]
    report = server.http.get(f"/jobs/{id}/report")
    assert (report.headers["content-type"], "all_reduce/ring" in report.text) == ("text/html; charset=utf-8", True)
    assert server.http.get(f"/jobs/{id}/trace").status_code == 409


def test_events_follow_a_job_to_its_end(server):
    first, second = server.started(ENDLESS), server.submit(SMALL | {"ranks": "2..5", "count": 1024})
    endless, waiting = server.events(first), server.events(second)
    assert next(waiting)["state"] == "queued"
    steps = (job["progress"] for job in endless if job["progress"])
    before, after = next(steps), next(steps)
    assert before["done"] < after["done"] < after["total"] == ENDLESS["seeds"]
    assert server.http.delete(f"/jobs/{first}").json()["state"] == "cancelled"
    assert list(endless)[-1]["state"] == "cancelled"
    last = list(waiting)[-1]
    assert (last["state"], last["progress"], last["result"]["shapes"]) == ("done", {"done": 4, "total": 4}, 4)
    assert list(server.events(second)) == [last]
    assert server.http.delete(f"/jobs/{second}").json() == last


def test_wrong_calls_are_answered_in_json(server):
    id = server.submit(SMALL)
    calls = [("GET", f"/jobs/none{tail}", 404) for tail in ("", "/events", "/trace", "/report")]
    calls += [("DELETE", "/jobs/none", 404), ("GET", "/nothing", 404), ("PUT", "/jobs", 405)]
    calls += [("GET", f"/jobs/{id}?wait={wait}", 400) for wait in ("soon", "nan", "-1", "1e9")]
    for method, path, status in calls:
        answer = server.http.request(method, path)
        assert (answer.status_code, list(answer.json())) == (status, ["error"])


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"host": "localhost:9"}, True),
        ({"host": "[::1]:9"}, True),
        ({"host": "localhost:9", "origin": "http://localhost:9"}, True),
        ({"host": "other.example"}, False),
        ({"host": "localhost.other.example"}, False),
        ({"host": "127.0.0.1.other.example"}, False),
        ({"host": "other.example@localhost"}, False),
        ({"host": "other.example", "origin": "http://other.example"}, False),
        ({"origin": "http://other.example"}, False),
        ({"origin": "null"}, False),
        ({"host": "localhost:9", "origin": "http://localhost:10"}, False),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, False),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, True),
    ],
    ids=str,
)
def test_other_sites_pages_are_refused(server, headers, allowed):
    answers = server.http.get("/health", headers=headers), server.http.post("/jobs", json=SMALL, headers=headers)
    assert [answer.status_code for answer in answers] == ([200, 202] if allowed else [403, 403])


def test_the_description_has_every_option_that_is_taken_and_no_other(server):
    description = server.http.get("/openapi.json").json()
    schemas = description["components"]["schemas"]
    for action, options in ACTIONS.items():
        described = schemas[action.title()]["properties"].keys() - {"action", "target"}
        assert described <= options.specs().keys()
        for name in options.specs():
            # The root, or a file's ranks, are looked at only once the options are taken.
            asked, refusal = SMALL | {name: None, "action": action, "target": "all_reduce", "root": 99}, "root 99"
            if action == "calibrate":
                times = "topology,collective,ranks,size_bytes,time_us\nflat,all_reduce,2000,8192,5"
                asked, refusal = {name: None, "action": action, "target": times}, "2,000 ranks"
            assert (refusal in server.http.post("/jobs", json=asked).text) == (name in described), name
    assert schemas["Run"]["properties"]["count"]["type"][:2] == ["integer", "array"]
    assert set(schemas["Job"]["properties"]) == set(server.finish(SMALL))
    assert set(schemas["Health"]["properties"]) == set(server.health())
    id = server.finish(RUN)["id"]
    for path, calls in description["paths"].items():
        assert "get" not in calls or server.http.get(path.format(id=id)).status_code == 200
