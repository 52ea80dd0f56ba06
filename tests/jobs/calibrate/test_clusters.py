"""Calibrating across servers: the cluster that a file describes, and predicting a larger one."""

import pytest

import rankloom
from rankloom import UsageError, calibrate_sync
from rankloom.devices.figures import with_figures
from rankloom.devices.lookup import load_topology
from rankloom.devices.topology import Topology
from rankloom.jobs.calibrate.job import calibrate_job
from rankloom.jobs.calibrate.options import CalibrateOptions

HEADER = "source,machine,nics,ranks,ranks_per_server,collective,algorithm,size_bytes,time_us"


def written(tmp_path, *rows):
    (tmp_path / "times.csv").write_text("\n".join([HEADER, *rows]))
    return tmp_path / "times.csv"


def time_us(machine, ranks, size):
    return rankloom.run_sync("all_reduce", topology=Topology.filled(machine, ranks), size=size, data=False).time_us


def test_a_few_servers_predict_many(tmp_path):
    like = load_topology("a100:8,ranks_per_server=4,nics_per_server=2,nic_gbps=12.5").machine
    truth = with_figures(like, {"NIC.bandwidth_gbps": 9, "ll.network_latency_us": 15})
    sizes = (2**10, 2**13, 2**28, 2**30)
    rows = [
        f"lab,A100,2x100G,{ranks},4,all_reduce,auto,{size},{time_us(truth, ranks, size):.4f}"
        for ranks in (4, 8, 16)
        for size in sizes
    ]
    machine = calibrate_sync(written(tmp_path, *rows)).topology.machine
    assert (machine.ranks_per_server, machine.nics_per_server, machine.nccl.nic_gbps) == (4, 2, 12.5)
    for size in (2**10, 2**30):
        assert time_us(machine, 64, size) == pytest.approx(time_us(truth, 64, size), rel=0.05)


def test_servers_that_are_not_full_use_fewer_nics(tmp_path):
    rows = [f"lab,H100,32x100G,16,{each},all_gather,auto,{2**32},1" for each in (1, 2, 8)]
    result = calibrate_sync(written(tmp_path, *rows), hold=["*"])
    one, two, eight = (point.predicted_us for point in result.points)
    assert one == pytest.approx(2 * two, rel=0.02) == pytest.approx(8 * eight, rel=0.05)
    assert "all_gather on 16 ranks, 2 in a server" in str(result) and not result.notes


def test_one_cluster_is_chosen_and_forced_algorithms_are_left_out(tmp_path):
    rows = ("one,H100,8x400G,16,8,all_reduce,auto,1024,40", "two,H100,4x200G,16,8,all_reduce,auto,1024,90")
    path = written(tmp_path, *rows, "two,H100,4x200G,16,8,all_reduce,Ring,1024,70")
    with pytest.raises(UsageError, match="different NICs; choose one of one, two, as in --source one"):
        calibrate_sync(path)
    with pytest.raises(UsageError, match="unknown source 'three'"):
        calibrate_sync(path, source="three")
    result = calibrate_sync(path, source="Two")
    assert [point.measured_us for point in result.points] == [90] and "left out 1 measurements of Ring" in str(result)


async def test_progress_only_goes_forward(tmp_path):
    seen = []
    path = written(tmp_path, "lab,H100,8x400G,16,8,all_reduce,auto,1024,90")
    await calibrate_job(path, CalibrateOptions(), lambda done, total: seen.append((done, total)))
    assert [done for done, _ in seen] == list(range(1, len(seen) + 1)) and all(done < total for done, total in seen)


@pytest.mark.parametrize(("source", "error"), [("xxrjun", 0.04), ("sophia", 0.12), ("xla", 0.12), ("amd-aac", 0.09)])
def test_the_presets_still_fit_the_sweeps_across_servers(shared, source, error):
    """If an algorithm changes, fit the presets again: `benchmarks/network_accuracy.py figures`."""
    options = {"topology": "mi300x"} if source == "amd-aac" else {}
    options |= {"collective": "all_reduce", "source": source, "hold": ["*"]}
    assert calibrate_sync(shared / "measured/network-sweeps.csv", **options).mean_error < error


def test_threads_change_no_time(tmp_path):
    path = tmp_path / "times.csv"
    rows = [f"all_to_all,{ranks},{size},100" for size in (2**16, 2**20, 2**24) for ranks in (24, 8)]
    path.write_text("\n".join(["collective,ranks,size_bytes,time_us", *rows]))
    alone, together = (calibrate_sync(path, topology="h100", hold="*", workers=each).points for each in (1, 3))
    assert alone == together and len({point.predicted_us for point in alone if point.ranks == 24}) > 1
