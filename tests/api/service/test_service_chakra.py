"""A Chakra trace, sent to the service as its files or as an archive."""

import base64
import shutil
from pathlib import Path

import pytest
from chakra_files import collective, compute, write_trace
from serving import serving

import rankloom


def sent(path):
    return {"name": path.name, "base64": base64.b64encode(path.read_bytes()).decode()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    nodes = [compute(1, 70), collective(2, [1], size=2**22, pg_name="1")]
    return write_trace(tmp_path_factory.mktemp("traces"), [nodes] * 4, {"1": [0, 1, 2, 3]})


@pytest.fixture(scope="module")
def files(folder):
    return [*map(sent, sorted(folder.glob("*.et"))), {"name": "groups.json", "content": {"1": [0, 1, 2, 3]}}]


@pytest.fixture(scope="module")
def server():
    with serving("--max-ranks", "4") as server:
        yield server


def test_files_and_archives_give_what_the_folder_does(server, folder, files):
    archives = [sent(Path(shutil.make_archive(folder, format, folder))) for format in ("zip", "gztar")]
    options = {"topology": "h100:4", "algorithms": {"all_reduce": "tree"}}
    time_us = rankloom.run_sync(folder, **options).time_us
    for target in ({"files": files}, *archives):
        assert server.result({"action": "run", "target": target, **options})["time_us"] == time_us


def test_what_is_wrong_is_refused_at_once(server, files):
    for request, status, cause in [
        ({"target": {"files": files[1:]}}, 400, "missing rank 0"),
        ({"target": {"files": files[:-1]}}, 400, "unknown group '1'"),
        ({"target": {"files": [*files, files[0] | {"name": "job.4.et"}]}}, 400, "rank 4 is not in that group"),
        ({"target": {"files": [{"name": "job.0.et", "content": "text"}]}}, 400, "as base64"),
        ({"target": {"files": ["job.0.et"]}}, 400, "a folder is"),
        ({"target": {"files": []}}, 400, "holds no Chakra trace"),
        ({"target": files[0] | {"name": "traces.zip"}}, 400, "not such an archive"),
        ({"target": {"files": files}, "algorithms": {"all_reduce": "mine.py:ring"}}, 400, "runs no code"),
        ({"target": {"files": files}, "algorithms": {"all_reduce": "ring.xml"}}, 400, "opens no path"),
    ]:
        answer = server.http.post("/jobs", json={"action": "check"} | request)
        assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
