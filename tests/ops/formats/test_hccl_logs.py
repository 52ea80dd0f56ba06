import numpy as np
import pytest
from hccl_logs import copy, document, log, remote, ring, signal, topic
from mangling import survivors

from rankloom import UsageError, check_sync, run_sync

REDUCING, GATHERING = ring(3, reduce=True), ring(4, reduce=False)
TWO_TESTS = document(log(REDUCING, old=True, name="Suite.reduces"), "noise\n", log(GATHERING, name="Suite.gathers"))


def kinds(result):
    return {finding.kind for finding in result.findings}


def test_samples_get_their_verdicts(shared):
    def check(name, collective, **options):
        return check_sync(shared / "hccl-logs" / f"{name}.log", collective=collective, **options)

    assert check("ring-all-reduce-4", "all_reduce").ok
    assert kinds(check("mesh-reduce-scatter-4-no-handshake", "reduce_scatter")) == {"race"}
    assert "unconsumed_notify" in kinds(check("reduce-scatter-pipeline-16", "reduce_scatter"))
    both = check("alltoallv-4-and-allgather-16", "all_to_all,all_gather", launches=1)
    assert [(case.ok, case.ranks, case.claim) for case in both.cases] == [(1, 4, "all_to_all"), (1, 16, "all_gather")]


def test_samples_run_to_numpys_answer(shared):
    def run(name, ranks, count, **options):
        inputs = np.random.default_rng(0).integers(-99, 99, (ranks, count)).astype(np.float32)
        return inputs, run_sync(shared / "hccl-logs" / f"{name}.log", inputs=list(inputs), **options).outputs

    inputs, outputs = run("ring-all-reduce-4", 4, 4096, collective="all_reduce")
    assert np.array_equal(outputs, [inputs.sum(axis=0)] * 4)
    inputs, outputs = run("alltoallv-4-and-allgather-16", 4, 262_144, test=1)
    assert np.array_equal(outputs, inputs.reshape(4, 4, -1).swapaxes(0, 1).reshape(4, -1))
    inputs, outputs = run("alltoallv-4-and-allgather-16", 16, 100, test=2, collective="all_gather")
    assert np.array_equal(outputs, [inputs.ravel()] * 16)


@pytest.mark.parametrize("old", [False, True])
def test_both_spellings_give_the_same_program(old):
    inputs = list(np.arange(3 * 192, dtype=np.float32).reshape(3, -1))
    result = run_sync(document(log(REDUCING, old=old)), collective="AllReduce", inputs=inputs)
    assert result.ok and np.array_equal(result.outputs, [sum(inputs)] * 3)
    assert result.time_us == pytest.approx(4 * (1 + 256 / 100_000))
    assert check_sync(document(log(REDUCING, old=old))).claim is None


def test_a_finding_shows_the_line_in_the_log():
    ranks = ring(3, reduce=True)
    del ranks[1][0][2]
    text = log(ranks)
    race = next(each for each in check_sync(document(text)).findings if each.kind == "race")
    assert all(text.split("\n")[task.line - 1] == task.source for task in race.tasks)
    assert "write_reduce" in {task.kind for task in race.tasks}


def test_queues_topics_and_scratch_types():
    def staged(second):
        main = [copy(("CCL", 0), ("INPUT", 0), 6), topic("LocalPostTo", 1), topic("LocalWaitFrom", 2)]
        sub = [topic("LocalWaitFrom", 1), copy(("OUTPUT", 0), (second, 0), 6), topic("LocalPostTo", 2)]
        return check_sync(document(log([[main, sub]])), collective="broadcast")

    assert staged("CCL").ok and staged("CCL").case.shapes[0].element.name == "fp16"
    assert kinds(staged("OUTPUT_CCL")) == {"wrong_result"}


def test_scratch_belongs_to_someone_else_outside_the_launch():
    sender = [remote("Write", 1, ("INPUT", 0), ("CCL", 0), 8), signal("Post", 1, "FIN")]
    assert kinds(check_sync(document(log([[sender], [[signal("Wait", 0, "FIN")]]])), launches=1)) == {"race"}


def test_each_test_gets_a_verdict_and_the_claim_that_fits_it():
    assert [case.claim for case in check_sync(TWO_TESTS, collective="all_reduce,all_gather").cases] == [
        "all_reduce",
        "all_gather",
    ]
    first, second = check_sync(TWO_TESTS, collective="all_gather").cases
    assert (first.claim, second.claim) == (None, "all_gather") and "all_gather does not fit" in first.notes[0]
    for test in (2, "gathers", "Suite.gathers", "GATH"):
        assert check_sync(TWO_TESTS, test=test, collective="none,all_gather").claim == "all_gather"
    assert "--test 1" in check_sync(TWO_TESTS, collective="all_to_all").findings[0].command
    assert len(check_sync(document(log(REDUCING), log(GATHERING))).cases) == 2


def test_an_uneven_claim_is_held_only_to_sizes_that_are_given():
    gathering = document(log(GATHERING))
    report = check_sync(gathering, collective="all_gather_v")
    assert report.claim is None and "the counts option" in report.notes[0]
    assert check_sync(gathering, collective="all_gather_v", counts="even").claim == "all_gather_v"
    assert check_sync(TWO_TESTS, collective="all_reduce,all_gather_v", counts="even").cases[1].claim == "all_gather_v"
    swapped = {"counts": [64] * 4, "displacements": [64, 0, 128, 192]}
    assert kinds(check_sync(gathering, collective="all_gather_v", counts=swapped)) == {"wrong_result"}


def test_output_that_no_task_reaches_is_still_judged():
    ranks = [[[copy(("OUTPUT", 0), ("INPUT", 0), 12), copy(("CCL", 0), ("INPUT", 12), 4)]]]
    assert kinds(check_sync(document(log(ranks)), collective="all_reduce")) == {"wrong_result"}
    assert kinds(check_sync(document(log(REDUCING)), collective="all_reduce", count=200)) == {"wrong_result"}


def test_a_log_without_reduces_takes_any_type_that_divides():
    assert check_sync(document(log(GATHERING)), collective="all_gather", dtype="int8").case.shapes[0].count == 256
    assert run_sync(document(log(GATHERING)), inputs=[np.ones(256, np.int8)] * 4).outputs[0].sum() == 1024
    with pytest.raises(UsageError, match=r"tasks.log:4: .* not whole fp64"):
        check_sync(document(log(ring(2, reduce=False, part=4))), dtype="fp64")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"collective": "reduce_scatter"}, "does not fit"),
        ({"collective": "all_gather,all_gather"}, "test 1 .* does not fit"),
        ({"collective": "a,b,c"}, "3 names, and tasks.log has 2 tests"),
        ({"test": 3}, "no test 3"),
        ({"test": "Suite"}, "several tests"),
        ({"test": 1, "dtype": "int32"}, "fixed to dtype fp32"),
        ({"test": 1, "op": "max"}, "fixed to op sum"),
        ({"test": 1, "count": 8}, "fixed to count 192"),
        ({"test": 1, "topology": "flat:4"}, "is for 3 ranks"),
    ],
)
def test_options_that_cannot_fit_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        check_sync(TWO_TESTS, **options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[Wait]", "[Wiat]", ":6: unknown kind of task 'Wiat'"),
        ("rankIdx:0, threadIdx:0, [Wait]", "rankIdx:x, threadIdx:0, [Wait]", ":6: .* looks like a task"),
        ("rankIdx:0, threadIdx:0, [Wait]", "[Wait]", ":6: .* looks like a task"),
        ("X]\n", "X] ", ":5: two tasks on one line"),
        ("size=256", "size=128", ":7: .* equal lengths"),
        ("offset=0x0", "offset=0xZ", ":4: offset must be a number"),
        ("offset=0x0", "offset=0xffffffffffff", ":4: offset is"),
        ("dataType=4", "dataType=9", ":7: dataType 9"),
        ("remoteRank=2", "remoteRank=3", ":5: the test has no rank 3"),
        ("remoteRank=2, ", "", ":5: .* no readable remoteRank"),
    ],
)
def test_a_task_that_cannot_be_read_is_refused(old, new, message):
    with pytest.raises(UsageError, match=message):
        check_sync(document(log(REDUCING).replace(old, new, 1)))


@pytest.mark.parametrize("text", [log(ring(2, reduce=False)), log(ring(2, reduce=False), old=True, name="A.b")])
def test_a_log_cut_anywhere_is_refused(text):
    end = text.rindex("]")
    for cut in [*range(1, end, 7), *(at + 1 for at in range(end) if text[at] == "\n")]:
        with pytest.raises(UsageError):
            check_sync(document(text[:cut]), collective="all_gather")


def test_a_queue_that_was_edited_is_judged_and_noted():
    lines = log(REDUCING).splitlines(keepends=True)
    report = check_sync(document(*lines[:5], *lines[6:]))
    assert not report.ok and "taskNum is 21, but the queue has 20 tasks" in report.notes[0]


def test_logs_as_people_save_them():
    lines = log(REDUCING, old=True, name="A.b").replace("[ RUN      ]", "\x1b[0;32m[ RUN      ] \x1b[m").splitlines()
    lines.insert(-1, "[ERROR][graph.cc:98] unmatched local_post: [rankId:0, queueId:5, index:15].")
    saved = "\ufeffMy title\r\n" + "".join(f"2026-01-01T10:00:00Z  {line} \r\n\r\n" for line in lines)
    report = check_sync(document(saved), collective="all_reduce")
    assert report.ok and report.tasks == 2 * 3 * 21


def test_fuzzing():
    text = log(ring(2, reduce=True), name="A.b")
    survivors(lambda text: check_sync(document(text), collective="all_reduce"), text, 600)


@pytest.mark.parametrize("old", [False, True])
def test_a_log_that_lost_a_line_is_never_ok(old):
    lines = log(ring(2, reduce=True), old=old, name="A.b").splitlines(keepends=True)
    lost = document(*lines[:4], *lines[5:])  # the first copy, which nothing but a claim would miss
    for judge in (check_sync, run_sync):
        with pytest.raises(UsageError, match="tasks missing cannot be called ok"):
            judge(lost)
    assert check_sync(lost, collective="all_reduce").findings[0].kind == "wrong_result"


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("mark", ["#", "  // "])
def test_a_task_can_be_commented_out(old, mark):
    lines = log(ring(2, reduce=True), old=old).splitlines(keepends=True)
    report = check_sync(document(*lines[:3], mark, *lines[3:]), launches=1)
    assert report.ok and report.tasks == 2 * 11 - 1
    assert report.notes == ["tasks.log:4: this task is commented out; the log was judged as it stands"]
    assert check_sync(document(*(f"#12 0.5 {line}" for line in lines)), launches=1).tasks == 2 * 11


def test_a_test_that_gtest_failed_is_noted():
    report = check_sync(document(log(REDUCING, name="A.b").replace("      OK", " FAILED ")))
    assert "gtest reports that this test failed" in report.notes[0]


def test_long_runs_of_blanks_take_no_time():
    assert check_sync(document(("rank id is" + " " * 4000 + "x\n") * 2000, log(REDUCING))).ok
