import msgspec
import pytest
from links import link
from mangling import survivors

from rankloom.devices.errors import UsageError
from rankloom.devices.lookup import PRESETS, load_topology, machine_toml, parse_topology, preset, preset_path, resized
from rankloom.devices.machine import Device, Level

BOX = """
ranks_per_server = 4

[device]
copy_gbps = 500

[[levels]]
link = "bridge"
within = 2
sharing = "pair"
bandwidth_gbps = 200

[[levels]]
link = "net"
within = "cluster"
sharing = "port"
bandwidth_gbps = 12.5
"""


@pytest.fixture
def box(tmp_path):
    path = tmp_path / "box.toml"
    path.write_text(BOX)
    return path


@pytest.mark.parametrize(
    ("spec", "links"),
    [
        ("a2:16", {7: "HCCS", 8: "RoCE"}),
        ("a3:800", {1: "SIO", 2: "HCCS", 16: "HCCS", 767: "HCCS", 768: "RoCE"}),
        ("h100:9", {7: "NVLink", 8: "NIC"}),
        ("a100:9", {7: "NVLink", 8: "NIC"}),
    ],
)
def test_links_from_rank_0(spec, links):
    assert {rank: link(load_topology(spec), 0, rank) for rank in links} == links


def test_flat_charges_for_transfers_alone():
    flat = load_topology("flat:100")
    assert len(flat.servers) == 1
    assert flat.machine.device == Device()
    assert flat.machine.levels == (
        Level(link="link", within="cluster", sharing="pair", bandwidth_gbps=100, latency_us=1),
    )


def test_one_preset_is_one_object_however_it_is_spelt():
    a3 = load_topology("a3:16")
    assert a3.name == "a3:16"
    assert all(load_topology(spec) is a3 for spec in ("A3:16", " a3 : 16 ", "a3", a3))
    assert load_topology("a3:16", soc="A3") is a3


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("h10:8", "did you mean 'h100'"),
        ("flat", "as in flat:8"),
        ("a3:", "number of ranks"),
        ("a3:many", "number of ranks"),
        ("a3:0", "from 1 to 131,072"),
        ("a3:-4", "from 1 to 131,072"),
        ("a3:999999999", "from 1 to 131,072"),
        ("absent.toml:4", "absent.toml: no such file"),
        ("", "unknown topology"),
        (8, "a name like"),
    ],
)
def test_bad_specs(spec, cause):
    with pytest.raises(UsageError, match=cause):
        load_topology(spec)


def test_a_soc_that_contradicts_the_machine_is_refused():
    with pytest.raises(UsageError, match="for rank tables"):
        load_topology("a3:16", soc="a2")
    with pytest.raises(UsageError, match="unknown soc"):
        load_topology("a3:16", soc="a9")


def test_a_file_s_size_comes_from_the_spec_then_the_file_then_one_server(box):
    assert load_topology(box).size == 4
    box.write_text("ranks = 6\n" + BOX)
    assert load_topology(box).servers == ((0, 1, 2, 3), (4, 5))
    assert load_topology(f"{box}:12").size == 12
    assert load_topology(load_topology(f"{box}:12").name).size == 12
    assert load_topology(box).machine.name == "box"


def test_resizing(box):
    assert resized("A3:16", 32) == resized("a3", 32) == "a3:32"
    assert resized("flat", 3) == "flat:3"
    assert resized(box, 3) == resized(f"{box}:8", 3) == f"{box}:3"


@pytest.mark.parametrize("name", PRESETS)
def test_a_copied_or_written_preset_is_the_same_machine(name, tmp_path):
    for text in (preset_path(name).read_text(), machine_toml(preset(name))):
        (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        assert load_topology(f"{tmp_path}/mine.toml:4").machine == preset(name)


def test_content_is_parsed_without_opening_its_name(box):
    assert parse_topology("\ufeffranks = 9\n" + BOX, str(box)).size == 9


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("ranks_per", "format_version = 3\nfuture = 1\nranks_per", "format_version 3 is newer"),
        ("ranks_per", "ranks = 0\nranks_per", "from 1 to"),
        ("ranks_per", "ranks = 'many'\nranks_per", "whole number"),
        ('"bridge"', '""', r"levels\[0\].link"),
        ("copy_gbps", "copy_gpbs", "did you mean 'copy_gbps'"),
        ("bandwidth_gbps = 200", "bandwidth = 200", "did you mean 'bandwidth_gbps'"),
        ("200", "-200", r"levels\[0\].bandwidth_gbps"),
        ("200", "nan", r"levels\[0\].bandwidth_gbps"),
        ("200", "1e-30", "at least 0.001"),
        ("200", "200 GB/s", "line 11"),
        ("200", "[" * 1000, "nested too deeply"),
        ("copy_gbps", "a." * 5000 + "a", "in a line"),
        ('"cluster"', '"server"', "must reach every pair"),
        ("within = 2", 'within = "cluster"', "narrowest to the widest"),
        ('"bridge"\nwithin = 2\nsharing = "pair"', '"net"\nwithin = 2\nsharing = "port"', "same bandwidth_gbps"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_files(old, new, cause):
    with pytest.raises(UsageError, match=f"topology file box.toml: .*{cause}"):
        parse_topology(BOX.replace(old, new), "box.toml")


def test_an_empty_file_is_called_empty():
    with pytest.raises(UsageError, match="is empty"):
        parse_topology("\n", "box.toml")


def test_at_most_eight_levels():
    table = msgspec.to_builtins(preset("flat"))
    last = table["levels"][0]

    def with_levels(count):
        levels = [last | {"within": within} for within in range(2, count + 1)]
        return msgspec.toml.encode(table | {"ranks": 4, "levels": [*levels, last]}).decode()

    assert len(parse_topology(with_levels(8), "deep").machine.levels) == 8
    with pytest.raises(UsageError, match="from 1 to 8 levels, not 9"):
        parse_topology(with_levels(9), "deep")


def test_a_damaged_file_is_a_connected_machine_or_a_refusal():
    for topology in survivors(lambda text: parse_topology(text, "box.toml"), "format_version = 1\nranks = 6" + BOX):
        assert link(topology, 0, topology.size - 1)


def test_a_damaged_spec_is_a_topology_or_a_refusal(box):
    for spec in ("a3:16", f"{box}:16"):
        assert all(topology.size >= 1 for topology in survivors(load_topology, spec, rounds=300))


def test_fixed_words_may_have_any_letter_case():
    text = machine_toml(load_topology("h100,servers_per_leaf=1,routing=hash").machine)
    typed = text
    for word in ("hash", "port", "cluster", "hopper", "RDMA"):
        assert f'"{word}"' in text
        typed = typed.replace(f'"{word}"', f'"{word.title()}"')
    assert parse_topology(typed, "a.toml").machine == parse_topology(text, "a.toml").machine
