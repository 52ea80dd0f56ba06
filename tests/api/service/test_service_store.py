"""Finished jobs outlast the service."""

import base64
import contextlib
import pickle
import sqlite3
import stat
import subprocess

import pytest
from flight_recorder import Job
from serving import COMMAND, SMALL, serving

from rankloom import UsageError
from rankloom.jobs.service.options import ServeOptions
from rankloom.jobs.service.store import StoredJob, open_store


def stored(id, request=b"{}"):
    return StoredJob(id, "check", "done", 1, 1, None, "ok", b"{}", request, b"")


def test_jobs_and_their_reports_survive_a_restart(tmp_path):
    job = Job(2)
    job.call([0], done=False)
    dumps = [{"name": f"t_{n}", "base64": base64.b64encode(pickle.dumps(job.dump(n))).decode()} for n in range(2)]
    words = ("--database", str(tmp_path / "jobs.sqlite"))
    with serving(*words) as server:
        before = [server.finish(each) for each in (SMALL, {"action": "diagnose", "target": dumps})]
        second = subprocess.run([*COMMAND, "--port", "0", *words], capture_output=True, text=True, timeout=60)
        assert second.returncode == 2 and "another service" in second.stderr
    assert before[1]["result"]["culprits"] == [1]
    with serving(*words) as server:
        assert [server.job(each["id"]) for each in before] == before
        assert "all_reduce/ring on flat:4" in server.http.get(f"/jobs/{before[0]['id']}/report").text
    assert stat.S_IMODE((tmp_path / "jobs.sqlite").stat().st_mode) == 0o600


def test_the_limits_hold_across_restarts(tmp_path):
    options = ServeOptions(database=tmp_path / "jobs.sqlite", keep_jobs=3, keep_bytes=2048)
    for id in "abcd":
        with open_store(options) as store:
            store.add(stored(id))
    with open_store(options) as store:
        assert [store.get(id) for id in "ab"] == [None, stored("b")]
        store.add(stored("large", bytes(4096)))
        assert store.count == 1 and store.get("large")


def test_services_that_run_at_once_have_a_file_each(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_state_path", lambda name: tmp_path / name)
    with open_store(ServeOptions()) as first, open_store(ServeOptions()) as second:
        first.add(stored("a"))
        assert second.get("a") is None
    with open_store(ServeOptions()) as again:
        assert again.get("a")


@pytest.mark.parametrize(
    ("change", "why"),
    [("PRAGMA user_version = 2", "format version 2"), ("PRAGMA application_id = 1", "another program")],
)
def test_a_file_that_is_not_this_versions_is_left_alone(tmp_path, change, why):
    options = ServeOptions(database=tmp_path / "jobs.sqlite")
    with open_store(options):
        pass
    with contextlib.closing(sqlite3.connect(options.database)) as database:
        database.execute(change)
    content = (tmp_path / "jobs.sqlite").read_bytes()
    with pytest.raises(UsageError, match=why), open_store(options):
        pass
    assert (tmp_path / "jobs.sqlite").read_bytes() == content
