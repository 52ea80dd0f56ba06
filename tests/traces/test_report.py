"""The report pages, as HTML and in Chromium and Firefox."""

import contextlib
import itertools
import re
from pathlib import Path

import lxml.html
import pytest
from browsers import BROWSERS, launched
from traced import MEGABYTE, every_kind, ports, relay, wait_first

import rankloom
from rankloom.devices.units import format_us
from rankloom.scheduler.findings import Finding, TaskRef
from rankloom.traces.report import SweepPoint, write_report, write_sweep_report

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKUP = "<b>a</b><br>&amp;</script><!--%{x}$y$"


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with launched(request.param) as browser:
        yield browser


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def opened(browser, path):
    """Opens the page of a result. Its scripts must raise nothing, log nothing and load nothing."""
    trouble = []

    def open_page(result=None, **media):
        if result is not None:
            result.write_report(path)
        page = context.new_page()
        page.emulate_media(**media)
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
        page.goto(path.as_uri())
        with contextlib.suppress(Exception):
            page.wait_for_selector("body[data-ready]")
        assert not trouble and page.get_attribute("body", "data-ready")
        return page

    with browser.new_context(viewport={"width": 1300, "height": 1100}) as context:
        yield open_page
    assert not trouble


def traces(page, chart="timeline"):
    found = page.evaluate("(id) => document.getElementById(id).data", chart)
    return {trace.get("name") or trace.get("type"): trace for trace in found}


def bars(page, name):
    """Each bar's lane, start and length."""
    trace = traces(page)[name]
    return list(zip(trace["y"], trace["base"], map(round, trace["x"]), strict=True))


def points(trace):
    return [(x, round(y)) for x, y in zip(trace["x"], trace["y"], strict=True) if x is not None]


def view(page):
    return page.evaluate("['xaxis', 'yaxis'].map((axis) => document.getElementById('timeline').layout[axis].range)")


def pixel(page, time_us, lane):
    box, ((first, last), (bottom, top)) = page.locator("#timeline .nsewdrag").bounding_box(), view(page)
    return (
        box["x"] + box["width"] * (time_us - first) / (last - first),
        box["y"] + box["height"] * (lane - top) / (bottom - top),
    )


def test_a_run_shows_its_tasks_arrows_path_and_links(opened, tmp_path):
    page = opened(rankloom.run_sync(relay, topology=ports(tmp_path, 3), count=MEGABYTE))
    assert "27 µs of virtual time" in page.inner_text("header")
    assert bars(page, "transfer") == [(0, 0, 11), (1, 13.5, 11)]
    assert points(traces(page)["record to wait"]) == [(12, 0), (13.5, 1), (25.5, 1), (27, 2)]
    corners = list(dict.fromkeys(points(traces(page)["critical path"])))
    assert corners == [(0, 0), (11, 0), (13, 0), (13, 1), (13.5, 1), (24.5, 1), (26.5, 1), (26.5, 2), (27, 2)]
    assert page.inner_text("tbody tr:last-child").split() == ["total", "27", "µs", "7", "µs", "20", "µs", "-", "-", "-"]
    assert traces(page, "links")["capacity used"]["x"] == pytest.approx([10 / 27])
    assert page.text_content("#links .ytick").endswith("out of rank 0 (+3 alike)")
    assert traces(page, "traffic")["heatmap"]["z"] == [[None, 1e6, None], [None, None, 1e6], [None] * 3]
    assert traces(page, "ranks")["idle"]["y"] == [16, 16, 27]


def test_clicking_dragging_and_the_controls(opened):
    page = opened(rankloom.run_sync(relay, topology="flat:4", count=MEGABYTE))
    whole = view(page)
    page.mouse.move(*pixel(page, 16, 1))
    page.wait_for_selector(".hovertext")
    page.mouse.click(*pixel(page, 16, 1))
    page.wait_for_selector("#chosen code")
    assert "from rank 1's input[0:250000] to rank 2's " in page.inner_text("#chosen")
    assert page.inner_text("#chosen code").startswith("rank.main.write(")

    page.mouse.move(*pixel(page, 12, 2))
    page.mouse.down()
    page.mouse.move(*pixel(page, 20, 2), steps=3)
    page.mouse.up()
    page.locator("#timeline .xtick", has_text="13").wait_for()
    assert view(page)[0] == pytest.approx([12, 20], abs=0.1)
    assert [lane for lane, *_ in bars(page, "transfer")] == [1]
    page.click("#later")
    assert view(page)[0] == pytest.approx([16, 24], abs=0.2)
    page.fill("#shown-ranks", "1..2")
    page.press("#shown-ranks", "Enter")
    assert view(page)[1] == [2.5, 0.5]
    page.click("#show-all")
    assert view(page) == [pytest.approx(limits) for limits in whole]

    page.click("#zoom-in")
    page.mouse.dblclick(*pixel(page, 16, 0))
    page.locator("#timeline .xtick", has_text="30").wait_for()
    assert view(page) == [pytest.approx(limits) for limits in whole]
    page.locator("#timeline .legend .traces", has_text="record to wait").locator(".legendtoggle").click()
    page.click("#zoom-in")
    assert traces(page)["record to wait"]["visible"] == "legendonly"


def test_many_tasks_are_cells_until_zoomed_in(opened):
    page = opened(rankloom.run_sync("all_gather/ring", topology="flat:48", count=MEGABYTE, data=False))
    cells = traces(page)["heatmap"]["z"]
    assert len(cells) == 48 and len({kind for row in cells for kind in row[8:-8]}) == 1
    assert "Zoom in" in page.inner_text("#advice")
    page.click("#zoom-in")
    page.click("#zoom-in")
    assert "heatmap" not in traces(page) and not page.inner_text("#advice")
    assert {lane for lane, *_ in bars(page, "transfer")} == set(range(48))


def test_waiting_streams_do_not_hide_the_one_that_works(opened):
    @rankloom.executor()
    async def late_fork(rank):
        for _ in range(20):
            rank.main.write(rank.peer((rank.id + 1) % rank.size).scratch[: rank.count], rank.input)
        with rank.fork(3):
            pass

    page = opened(rankloom.run_sync(late_fork, topology="flat:320", count=MEGABYTE, data=False))
    assert {row[100] for row in traces(page)["heatmap"]["z"]} == {page.evaluate("GROUPS.indexOf('transfer')")}


def test_a_deadlock_shows_its_cycle_beside_its_source(opened):
    page = opened(rankloom.check_sync(wait_first, topology="flat:3"))
    assert (page.inner_text(".verdict"), page.inner_text(".kind")) == ("1 finding", "deadlock")
    assert page.inner_text(".line.at").endswith('rank.main.wait(rank.notify("ready"))')
    assert "async def wait_first" in page.inner_text(".code")
    # Each rank waits for the one before it.
    assert page.locator("#cycle-1 .textpoint").all_text_contents() == ["0", "2", "1"]
    assert [lane for lane, *_ in bars(page, "stopped here")] == [0, 1, 2]
    page.click("button.task >> nth=1")
    assert "rank 2, main stream" in page.inner_text("#chosen")


def test_a_check_is_laid_out_in_logical_steps(opened):
    page = opened(rankloom.check_sync(relay, topology="flat:3", launches=1))
    # Begin and write; then a record, a wait and a write.
    assert bars(page, "transfer") == [(0, 1, 1), (1, 4, 1)]
    assert "critical path" not in traces(page)
    page.click("#zoom-in")
    assert page.locator("#timeline .xtick").all_text_contents() == ["3", "4", "5"]


def test_every_kind_of_task_and_a_run_with_none(opened):
    page = opened(rankloom.run_sync(every_kind, topology="a3:2", count=4))
    assert "matmul" in traces(page)["compute"]["hovertext"][0]
    assert "No bytes moved" in opened(rankloom.run_sync(relay, topology="flat:1")).inner_text("#traffic")


def test_names_stay_text(opened, tmp_path):
    @rankloom.executor()
    async def marked_up(rank):
        rank.main.write(rank.peer(1 - rank.id).window(MARKUP, 1), rank.input[0:1])
        rank.main.wait(rank.notify(MARKUP))

    page = opened(rankloom.run_sync(marked_up, topology=ports(tmp_path, 2, link=MARKUP)))
    assert MARKUP in page.inner_text(".finding h3")
    assert f"wait {MARKUP} (timed out)" in page.locator("#timeline .bartext").all_text_contents()
    assert page.text_content("#links .ytick") == f"{MARKUP} out of rank 0"[:48] + " (+3 alike)"
    page.locator("#timeline").scroll_into_view_if_needed()
    page.mouse.move(*pixel(page, 0.5, 0))
    assert MARKUP in page.text_content(".hovertext")


def test_a_sweep(opened, path):
    series = {
        MARKUP: [SweepPoint(2048, 3.0, 2.0, None, True), SweepPoint(1024, 2.0, 1.0, 0.1)],
        "ring": [SweepPoint(1024, 1.5, 4.0, 0.4, True)],
    }
    write_sweep_report(path, title="a sweep", summary=["ok: a sweep", "  2 targets"], series=series)
    page = opened()
    assert page.locator("#time .legendtext").all_text_contents() == [MARKUP, "ring"]
    assert [points(trace) for trace in traces(page, "bandwidth").values()] == [[(1024, 1), (2048, 2)], [(1024, 4)]]
    assert page.locator(".best").all_text_contents() == ["1.5 µs4.00 GB/s40.0% of limit", "3 µs2.00 GB/s"]


@pytest.mark.parametrize("slowest_us", [2.1, 15, 300, 9000, 1e7])
def test_the_labels_of_a_sweeps_time_axis_stand_apart(opened, path, slowest_us):
    series = {"ring": [SweepPoint(1024, 2.0, None, None), SweepPoint(2048, slowest_us, None, None)]}
    write_sweep_report(path, title="s", summary=[], series=series)
    boxes = sorted((tick.bounding_box() for tick in opened().locator("#time .ytick").all()), key=lambda box: box["y"])
    assert len(boxes) > 1
    assert all(above["y"] + above["height"] <= below["y"] for above, below in itertools.pairwise(boxes))


def test_a_sweep_marks_winners_among_sound_targets_of_one_collective(path):
    @rankloom.executor("all_reduce")
    async def idle(rank):
        pass

    targets = [idle, "all_gather/mesh", "all_reduce/ring", "all_reduce/mesh"]
    rankloom.sweep_sync(targets, topology="flat:4", size="1MiB").write_report(path)
    page = lxml.html.parse(path).getroot()
    assert [cell.text for cell in page.findall(".//th")][1:] == targets[1:]
    assert ["best" in cell.classes for cell in page.findall(".//td")[1:]] == [False, False, True]
    assert any(each.text_content().startswith("idle failed at 1 size") for each in page.findall(".//p"))
    assert "finding" in page.find_class("bad")[0].text and "wrong_result" in page.findtext(".//pre")


def test_a_file_that_a_document_names_is_never_opened(path, tmp_path):
    private = tmp_path / "private.py"
    private.write_text("one\nnot for the page\nthree\n")
    finding = Finding(
        "race", MARKUP, tasks=[TaskRef(0, "main stream", 1, "write", str(private), 1, source="as exported")]
    )
    execution = rankloom.run_sync(relay, topology="flat:2").execution
    write_report(path, execution, title=MARKUP, summary=[MARKUP], findings=[finding])
    page = lxml.html.parse(path).getroot()
    assert page.find_class("code")[0].text_content() == "1as exported"
    assert page.findtext(".//h1") == MARKUP and len(page.findall(".//script")) == 3


def lane_labels(page):
    return page.evaluate("document.getElementById('timeline').layout.yaxis.ticktext")


def enter_ranks(page, text):
    page.fill("#shown-ranks", text)
    page.press("#shown-ranks", "Enter")


def test_a_large_run_shows_its_transfers_and_a_double_click_shows_all_of_it(opened):
    page = opened(rankloom.run_sync("all_gather/ring", topology="a3:64", count=4096, data=False))
    whole, found = view(page), traces(page)
    assert page.evaluate("GROUPS.indexOf('transfer')") in found["heatmap"]["z"][0]
    assert len({round(share, 1) for share in found["share of work"]["z"][0] if share}) > 1
    page.click("#zoom-in")
    enter_ranks(page, "0..60")
    spot = pixel(page, sum(view(page)[0]) / 2, 30)
    page.mouse.move(*spot)
    page.mouse.dblclick(*spot)
    page.wait_for_timeout(1000)
    assert view(page) == [pytest.approx(limits) for limits in whole]
    page.mouse.move(spot[0] + 9, spot[1])
    page.wait_for_timeout(200)
    page.mouse.click(spot[0] + 9, spot[1])
    page.wait_for_selector("#advice", state="hidden")


def test_a_program_has_named_lanes_whole_figures_and_its_hidden_share(opened):
    params = {"layers": 2, "stages": 2, "tensor_size": 2, "micro_batches": 1}
    result = rankloom.run_sync(str(EXAMPLES / "training_step.py"), topology="a3:8", params=params)
    page, times = opened(result), result.breakdown()
    enter_ranks(page, "3")
    assert {"tensor", "pipeline", "data"} <= {word for label in lane_labels(page) for word in label.split()}
    assert len(set(lane_labels(page))) == len(lane_labels(page))
    hovers = [text.replace("<br>", " ") for text in traces(page)["compute"]["hovertext"]]
    assert hovers and all(re.search(r" for [\d.]+ [µm]?s ", text) for text in hovers)
    for _ in range(2):  # Enter works again after a zoom, with the text unchanged
        enter_ranks(page, "3, 5")
        assert [label.partition("</b>")[0] for label in lane_labels(page) if "<b>" in label] == [
            "<b>rank 3",
            "<b>rank 5",
        ]
        page.evaluate("Plotly.relayout('timeline', {'yaxis.range': [1.5, 0.5]})")
    use = times.ranks[3]
    figures = [f"{name} {format_us(getattr(use, f'{name}_us'))}" for name in ("idle", "transfer", "compute", "overlap")]
    assert traces(page, "ranks")["idle"]["hovertext"][3] == "<br>".join(["<b>rank 3</b>", *figures])
    assert f"hides {times.hidden:.1%} of the communication" in page.inner_text("main")


def test_each_finding_of_several_shapes_leads_to_its_own_tasks(opened):
    @rankloom.executor()
    async def two_bugs(rank):
        if rank.size == 2:
            rank.main.wait(rank.notify("never"))
        elif rank.id in (0, 39):
            rank.main.write(rank.peer(1).window("inbox", 4), rank.input[:4])

    page = opened(rankloom.check_sync(two_bugs, ranks=[2, 40], count=4, launches=1))
    page.set_viewport_size({"width": 1280, "height": 640})
    page.reload()
    page.wait_for_selector("body[data-ready]")
    assert "flat:2" in page.inner_text("#shape")
    page.locator(".finding", has_text="race").locator("button.task").first.click()
    page.wait_for_selector("#chosen code")
    assert "flat:40" in page.inner_text("#shape") and page.input_value("#shown-ranks") == "0,39"
    assert sorted(re.findall(r"rank (\d+), main stream", page.inner_text("#chosen"))) == ["0", "39"]
    assert page.evaluate("document.getElementById('timeline').layout.shapes.at(-1).name") == "joined"
    for part in ("#timeline", "#chosen"):
        box = page.locator(part).bounding_box()
        assert box["y"] >= 0 and box["y"] + box["height"] <= 641


def test_faults_and_each_links_load_are_shown(opened, tmp_path):
    fault = "slow_link:src=0,dst=1,factor=2"
    result = rankloom.run_sync(relay, topology=ports(tmp_path, 3), count=MEGABYTE, faults=[fault])
    page = opened(result)
    assert "slow_link" in page.locator("section", has_text="Injected faults").inner_text()
    loads = traces(page, "network")["loads"]["hovertext"]
    page.locator("#network").scroll_into_view_if_needed()
    node, switch = (page.locator("#network .point").nth(place).bounding_box() for place in (0, 3))
    page.mouse.move(*(node[axis] + 9 + 0.35 * (switch[axis] - node[axis]) for axis in "xy"))
    assert "out of rank 0" in page.text_content("#network .hovertext")
    assert len(loads) == 6 and sum("0.0% used" in load for load in loads) == 2
    assert all(
        any(f"{link.name}</b><br>{link.utilization:.1%}" in load for load in loads) for link in result.breakdown().links
    )


def test_only_a_check_against_a_claim_is_green(path):
    @rankloom.executor()
    async def unclaimed(rank):
        pass

    def badge(result):
        result.write_report(path)
        page = lxml.html.parse(path).getroot()
        assert "--" not in page.find(".//header").text_content()
        return page.find_class("verdict")[0].text, "good" in page.find_class("verdict")[0].classes

    ring = {"target": "all_reduce/ring", "topology": "flat:2"}
    assert badge(rankloom.check_sync(**ring)) == ("ok", True)
    assert badge(rankloom.run_sync(**ring)) == ("no findings in one order", False)
    assert badge(rankloom.check_sync(unclaimed, count=1)) == ("no hang or race; results not checked", False)
    assert badge(rankloom.sweep_sync("all_reduce", topology="a3:2", size="1KiB")) == ("timed", False)
    assert lxml.html.parse(path).findall(".//td/small")[-1].text.startswith("all_reduce/")


def test_a_folded_collective_is_drawn_as_a_wait_until_its_last_member_arrives(opened):
    @rankloom.program(topology="a3:2", data=False, launches=1)
    async def late(rank):
        rank.main.compute(flops=1e12 * rank.id + 1)
        rank.group(range(2)).all_reduce(rank.alloc(MEGABYTE)).wait()

    folded, full = (rankloom.run_sync(late, detail=detail) for detail in ("folded", "full"))
    assert folded.ok and full.ok
    for ours, theirs in zip(folded.breakdown().ranks, full.breakdown().ranks, strict=True):
        assert ours.idle_us == pytest.approx(theirs.idle_us, abs=5)
    page = opened(folded)
    late_us = folded.breakdown().ranks[1].compute_us
    assert [start for _, start, _ in bars(page, "folded collective")] == pytest.approx([late_us] * 2, rel=0.01)
    assert f"first waits {format_us(late_us)}" in traces(page)["folded collective"]["hovertext"][0]
    assert page.text_content("#timeline .xtitle") == page.text_content("#ranks .ytitle") == "ms"


def test_a_lane_with_more_work_than_pixels_is_cells(opened):
    @rankloom.executor()
    async def busy(rank):
        for _ in range(500):
            rank.main.compute(flops=1e6)
            rank.main.write(rank.peer(1 - rank.id).scratch[: rank.count], rank.input)

    page = opened(rankloom.run_sync(busy, topology="a3:2", count=MEGABYTE, data=False))
    assert set(traces(page)["heatmap"]["z"][0][8:-8]) == {page.evaluate("GROUPS.indexOf('transfer')")}
    page.click("#zoom-in")
    assert "heatmap" not in traces(page)


def test_the_arrow_keys_go_from_task_to_task_on_a_dark_page(opened):
    page = opened(rankloom.run_sync(relay, topology="flat:3", count=MEGABYTE), color_scheme="dark")
    if page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches"):  # a stock Firefox may not emulate it
        assert page.evaluate("document.getElementById('timeline').layout.paper_bgcolor") == "#1c2029"
    page.focus("#show-all")
    page.keyboard.press("Tab")
    for key, chosen in (
        ("Right", "begin rank 0"),
        ("Right", "write .* rank 0, main"),
        ("Down", "wait .* rank 1, main"),
    ):
        page.keyboard.press(f"Arrow{key}")
        assert re.match(chosen, " ".join(page.inner_text("#chosen").split()))


def test_a_findings_long_line_is_whole(opened):
    page = opened(rankloom.check_sync(str(EXAMPLES / "missing_dependency.xml")))
    for line in page.locator(".line.at").all():
        assert "hasdep" in line.inner_text() and line.evaluate("(line) => line.scrollWidth <= line.clientWidth")


def test_a_notebook_shows_the_verdict_and_the_report():
    result = rankloom.run_sync(wait_first, topology="flat:3")
    assert "deadlock" in repr(result) and format_us(result.time_us) in repr(result)
    verdict, frame = lxml.html.fragments_fromstring(result._repr_html_(), parser=lxml.html.HTMLParser(huge_tree=True))
    assert verdict.text == str(result) and frame.get("sandbox") == "allow-scripts"
    assert frame.get("srcdoc").startswith("<!doctype html>") and "Timeline" in frame.get("srcdoc")


def test_other_results_have_a_short_repr_and_show_their_text_in_a_notebook():
    schedule = rankloom.synth_sync("all_gather", topology="torus:3", count=4)
    exported = rankloom.export_sync(schedule.executor)
    assert repr(schedule) == f"<SynthResult {schedule.target}; {format_us(schedule.time_us)}>"
    assert repr(exported) == f"<ExportResult exported as json: {exported.target}>"
    for result in (schedule, exported, rankloom.run_sync(schedule.executor).breakdown()):
        assert lxml.html.fromstring(result._repr_html_()).text == str(result)


def test_the_report_draws_itself_in_a_notebooks_frame(browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.set_content(rankloom.run_sync(wait_first, topology="flat:3")._repr_html_())
        frame = page.frame_locator("iframe")
        frame.locator("body[data-ready]").wait_for()
        frame.locator("button.task").first.click()
        assert "rank 0, main stream" in frame.locator("#chosen div").inner_text()
