import json
import random
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from hccl_logs import document, log, ring
from mangling import survivors
from msccl_files import ring_all_reduce

import rankloom
from rankloom import Unsupported, UsageError, check_sync, export_sync, run_sync
from rankloom.jobs.common.targets import built_in_names
from rankloom.ops.formats import Document

VERSION_1 = Path(__file__).parents[2] / "data" / "program-v1.json"
VERSION_1_LIBRARY = VERSION_1.with_name("program-v1-library.json")
# The one left out computes with a Python function.
BUGS = sorted(
    each
    for each in (Path(__file__).parents[3] / "examples/bugs").glob("*.py")
    if "compute" not in each.stem and "@rankloom.program" not in each.read_text()
)


@rankloom.executor("all_reduce")
async def every_kind(rank):
    """Two ranks add their inputs by a long way round. The version 1 sample was exported from this."""
    other, main, sub, n = rank.peer(1 - rank.id), rank.main, rank.stream(0), rank.count
    mine, theirs, spare = rank.scratch[:n], rank.scratch[n : 2 * n], rank.window("spare", n)
    flags, done = rank.window("flags", 2, "int32"), rank.event("done")
    main.memset(spare, 0)
    main.fill(rank.scratch[2 * n : 2 * n + 2].view("int16"), [1, -2, 3, 4])
    main.compute(reads=[rank.input], writes=[rank.scratch[3 * n : 4 * n]], flops=10**6, name="unused")
    main.sleep(2.5)
    main.local_copy(mine, rank.input)
    main.memset(theirs, 0)
    main.record(other.notify(("ready", 1)), blocking=True, timeout_s=2)
    main.wait(rank.notify(("ready", 1)), timeout_s=3)
    main.write_reduce(other.scratch[n : 2 * n], mine, atomic=True)
    main.read(rank.output, other.input)
    main.read_reduce(rank.output, other.input, op="max")
    main.write(other.scratch[4 * n : 5 * n].view("int8"), mine.view("int8"))
    main.add(flags[1:2], 1)
    main.store(other.window("flags", 2, "int32")[0:1], flags[1:2])
    main.wait_flag(flags[0:1], at_least=flags[1:2])
    main.record(done)
    sub.wait(done)
    sub.local_reduce(spare, mine)
    sub.local_reduce(rank.output, spare, theirs)
    await sub.synchronize(timeout_s=5)
    main.reset(done)
    main.record(rank.notify("again"))
    sub.wait(rank.notify("again"))
    await sub.synchronize()


def exported(target, **options):
    return Document("exported.json", export_sync(target, **options).text)


def told(result):
    return [(each.kind, each.message, each.culprit, each.victims, each.tasks) for each in result.findings]


def assert_same(target, copy, **options):
    again = check_sync(copy)
    original = check_sync(
        target, **{"count": [each.count for each in again.case.shapes], **options}, launches=again.launches
    )
    assert told(again) == told(original)
    assert [getattr(again, name) == getattr(original, name) for name in ("tasks", "launches", "claim")] == [True] * 3
    for more in ({}, {"seed": 5, "launches": 2}):
        original, again = run_sync(target, **options, **more), run_sync(copy, **more)
        assert (again.time_us, told(again)) == (original.time_us, told(original))
        assert [each.tobytes() for each in again.outputs] == [each.tobytes() for each in original.outputs]


# A negotiated all-to-all fetches its sizes, and a fetch cannot be exported.
@pytest.mark.parametrize("name", [name for name in built_in_names() if re.search("/(?!auto|negotiated)", name)])
def test_built_in_algorithms_survive(name):
    assert_same(name, exported(name, topology="a3:8", count=1000), topology="a3:8", count=1000)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (every_kind, {"topology": "a2:2", "count": 8}),
        ("all_reduce", {"topology": "h100:8", "dtype": "bf16", "op": "max"}),
        ("all_gather", {"topology": "a2:16"}),
        ("all_gather/ring", {"topology": "flat:3", "in_place": True}),
        ("reduce_scatter/ring", {"topology": "flat:3", "in_place": True, "count": [64, 0, 7]}),
        (ring_all_reduce(3), {"topology": "h100:3"}),
        (document(log(ring(3, reduce=True))), {"collective": "all_reduce"}),
    ],
)
def test_other_targets_and_shapes_survive(target, options):
    assert_same(target, exported(target, **options), **options)


@pytest.mark.parametrize("path", BUGS, ids=lambda path: path.stem)
def test_broken_programs_keep_their_findings_and_lines(path):
    executors = [each for each in runpy.run_path(str(path)).values() if isinstance(each, rankloom.Executor)]
    assert executors
    for executor in executors:
        assert_same(executor, exported(executor))


def test_an_executor_that_is_stuck_or_raises_gives_the_same_verdict():
    @rankloom.executor()
    async def stuck(rank):
        rank.main.wait(rank.notify("never"))
        await rank.main.synchronize()

    @rankloom.executor()
    async def raising(rank):
        rank.main.sleep(1 / rank.id)

    assert_same(stuck, exported(stuck))
    findings = check_sync(exported(raising)).findings
    assert [each.kind for each in findings] == [each.kind for each in check_sync(raising).findings]
    assert "ZeroDivisionError" in findings[0].message


def test_a_barrier_is_still_judged_as_one():
    @rankloom.executor("barrier")
    async def hasty(rank):
        rank.main.sleep(1)

    assert check_sync(exported(hasty)).case.executor.collective.judge is hasty.collective.judge is not None
    assert_same(hasty, exported(hasty))


def test_launches_that_differ_are_all_held_and_no_more_are_run():
    @rankloom.executor()
    async def slowing(rank):
        rank.main.sleep(rank.launch // 4 + 1)

    assert run_sync(exported(slowing), launches=4).time_us == 4
    with pytest.raises(Unsupported, match="holds only 4 launches"):
        run_sync(exported(slowing), launches=5)
    assert run_sync(exported(slowing, launches=6)).time_us == 8
    assert run_sync(exported("all_reduce/ring"), launches=9).ok


def test_the_same_rows_are_open_to_python(tmp_path):
    result = run_sync("all_gather/ring", topology="flat:2", count=4)
    program = result.program
    assert len(program) == len(program.tasks) == result.tasks
    write = next(task for task in program if task.kind == "write")
    assert (program.streams[write.stream].rank, write.size_bytes) == (0, 16)
    assert (program.buffers[write.dst_buffer].rank, program.buffers[write.dst_buffer].kind) == (1, "output")
    assert program.sources[write.source].file.endswith("ring.py")
    program.write(tmp_path / "ring")
    assert (tmp_path / "ring").read_text() == export_sync("all_gather/ring", topology="flat:2", count=4).text


def test_the_version_1_sample_still_opens():
    programs = (json.loads(path.read_text()) for path in (VERSION_1, VERSION_1_LIBRARY))
    assert len({task[0] for program in programs for task in program["launches"][0]["tasks"]}) == 22
    assert check_sync(VERSION_1_LIBRARY).ok
    with pytest.raises(UsageError, match="flat:2 has no protocol"):
        run_sync(VERSION_1_LIBRARY, topology="flat:2")
    report = check_sync(VERSION_1, launches=4)
    assert (report.ok, report.claim, report.launches, report.tasks) == (True, "all_reduce", 4, 4 * 2 * 22)
    result = run_sync(VERSION_1, inputs=[np.arange(8, dtype=np.float32), np.ones(8, np.float32)])
    assert np.array_equal(result.outputs, [np.arange(8) + 1] * 2)
    assert result.time_us == pytest.approx(2.5 + 4 * (1 + 32 / 100_000))


@pytest.mark.parametrize(
    ("queue", "message"),
    [
        (lambda rank: rank.main.callback(print), "a callback task"),
        (lambda rank: rank.main.compute(len, reads=[rank.input]), "a compute task with a function"),
    ],
)
def test_python_code_is_refused_at_its_line(queue, message):
    @rankloom.executor()
    async def coded(rank):
        queue(rank)

    with pytest.raises(Unsupported, match=f"test_export_json.py:{queue.__code__.co_firstlineno}: {message}"):
        export_sync(coded)


def changed(change):
    program = json.loads(export_sync("all_gather/ring", topology="flat:2", count=4).text)
    change(program, {task[0]: task for task in reversed(program["launches"][0]["tasks"])})
    return Document("changed.json", json.dumps(program, indent=1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda program, _: program.update(version=3, novelty=1), "version is 3"),
        (lambda program, _: program.pop("format"), "not an exported program"),
        (lambda program, _: program.update(novelty=1), "unknown field"),
        (lambda program, _: program.update(topology="some/file.toml"), "null or a preset"),
        (lambda program, _: program.update(ranks=10**9), "from 1 to 131,072 ranks"),
        (lambda program, _: program["signals"][0].update(rank=2), r"signals\[0\] is on rank 2"),
        (lambda program, _: program["shapes"][0]["layouts"].pop(), "1 layout for 2 ranks"),
        (lambda program, _: program["shapes"][0]["claim"].append([0, 8, 1, 0, 0]), r"claim\[2\] reaches outside"),
        (lambda program, _: program["shapes"][0]["claim"].append([0, 0, 1, 5, 0]), "names a rank"),
        (lambda _, tasks: tasks["write"].__setitem__(1, 99), r"tasks\[\d+\]: stream is 99"),
        (lambda _, tasks: tasks["write"].__setitem__(1, 1), "cannot use rank 0's"),
        (lambda _, tasks: tasks["write"].__setitem__(3, 99), "dst_buffer is 99"),
        (lambda _, tasks: tasks["write"].__setitem__(4, 32), "out of range"),
        (lambda _, tasks: tasks["write"].__setitem__(4, 1), "not whole fp32"),
        (lambda _, tasks: tasks["write"].__setitem__(7, -1), r"tasks\[\d+\]\[7\]"),
        (lambda _, tasks: tasks["write"].__setitem__(0, "local_copy"), "own memory"),
        (lambda _, tasks: tasks["write"].append({"atomic": True}), "can be atomic"),
        (lambda _, tasks: tasks["wait"].__setitem__(3, tasks["record"][3]), "only for its own notifies"),
        (lambda _, tasks: tasks["wait"].__setitem__(0, "event_wait"), "cannot stand for an event"),
    ],
)
def test_nothing_in_a_file_is_taken_on_trust(change, message):
    with pytest.raises(UsageError, match=message):
        check_sync(changed(change))


def test_a_weakened_claim_does_not_keep_its_name():
    assert "file's own" in check_sync(changed(lambda program, _: program["shapes"][0]["claim"].pop())).claim


@pytest.mark.parametrize("options", [{"count": 8}, {"dtype": "int32"}, {"in_place": True}, {"collective": "gather"}])
def test_a_file_has_one_shape(options):
    with pytest.raises(UsageError, match=r"fixed to|its own claim"):
        run_sync(changed(lambda *_: None), **options)


@pytest.mark.parametrize("sample", [VERSION_1, VERSION_1_LIBRARY])
def test_no_change_of_numbers_gets_past_validation_into_compiled_code(sample):
    rng, pieces, outcomes = random.Random(0), re.split(r"(?<=[\[,:])(\d+)(?=[],}])", sample.read_text()), set()
    for _ in range(250):
        changed = list(pieces)
        for at in rng.sample(range(1, len(pieces), 2), rng.randint(1, 2)):
            changed[at] = str(rng.choice((0, 0, 1, 1, 2, 3, 4, 5, 8, 32, 33, 64, 4096, 2**20, 2**42, 10**18)))
        try:
            document = Document("changed", "".join(changed))
            outcomes |= {check_sync(document, launches=4).ok, timed(document).ok}
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}


def timed(document):
    return run_sync(document, data=False)


def test_fuzzing():
    survivors(lambda text: run_sync(Document("fuzzed", text)), VERSION_1.read_text(), 500)
    with pytest.raises(UsageError):
        check_sync(Document("deep", '{"a":' + "[" * 10**6))


def test_bad_syntax_is_placed_by_line():
    with pytest.raises(UsageError, match=r"^typed:3: JSON is malformed"):
        check_sync(Document("typed", '{\n"name": "é",\n"ranks": 2,}'))
    with pytest.raises(UsageError, match="cut short"):
        check_sync(Document("cut", VERSION_1.read_text()[:500]))


@pytest.mark.parametrize(
    "topology", ["torus:2x2", "torus:4,wrap=false", "h100:4,gpus_per_server=2", "a2:4,slow=0-1/10"]
)
def test_the_file_names_a_torus_or_a_changed_preset(tmp_path, topology):
    export_sync("all_reduce/ring", topology=topology, output=tmp_path / "ring.json")
    assert run_sync(tmp_path / "ring.json").time_us == run_sync("all_reduce/ring", topology=topology).time_us


def test_export_says_when_the_file_cannot_name_its_machine():
    exported = export_sync("all_reduce/ring", topology={"like": "a2", "ranks": 2, "device": {"launch_us": 99}})
    assert json.loads(exported.text)["topology"] is None
    assert "the same topology" in exported.notes[-1]
