import gzip

import pytest
from hccl_logs import log, ring
from msccl_files import ring_all_reduce

from rankloom import UsageError, check_sync, export_sync
from rankloom.ops.formats import registry
from rankloom.ops.formats.paths import read_document

LOG = log(ring(3, reduce=True))


@pytest.mark.parametrize("name", ["log", "xml", "json"])
def test_every_format_is_read_as_utf_16_and_gzipped(name, tmp_path):
    xml = ring_all_reduce(3)
    text = export_sync(xml).text if name == "json" else {"log": LOG, "xml": xml.text}[name]
    (tmp_path / "wide").write_text(text, encoding="utf-16", newline="\r\n")
    (tmp_path / "packed.gz").write_bytes(gzip.compress(text.encode()))
    for path in tmp_path.iterdir():
        assert (report := check_sync(path)).ok and report.ranks == 3


def test_gbk_is_passed_over_in_a_log_but_not_in_a_task(tmp_path):
    path = tmp_path / "tasks.log"
    path.write_bytes(f"测试开始\n{LOG}".encode("gbk"))
    assert check_sync(path, collective="all_reduce").ok
    path.write_bytes(LOG.encode().replace(b"remoteRank=1", b"remoteRank=1\xd5", 1))
    with pytest.raises(UsageError, match=r"tasks.log:\d+: this task has a byte that is not UTF-8"):
        check_sync(path)


def test_a_folder_is_a_document_with_files(tmp_path):
    for name in ("b.txt", "a.txt"):
        (tmp_path / name).touch()
    assert [file.base_name for file in read_document(tmp_path).files] == ["a.txt", "b.txt"]
    assert registry.format_of(read_document(tmp_path)) is None
    with pytest.raises(UsageError, match="is a folder, not MSCCL XML"):
        check_sync(tmp_path)
