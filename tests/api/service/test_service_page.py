"""The front page, in Chromium and Firefox."""

import base64
import contextlib
import gzip
import json
import pickle
import re
import shutil

import pytest
from browsers import BROWSERS, launched
from chakra_files import collective, compute, write_trace
from flight_recorder import Job
from serving import ENDLESS, PATIENCE_S, SMALL, SWAP_XML, serving, until

from rankloom.devices.lookup import preset_path

expect = pytest.importorskip("playwright.sync_api").expect
TOKEN = "sesame"
WRONG_XML = SWAP_XML.replace('dstoff="1"', 'dstoff="0"')
#: Each rank copies its input to its output: no all-reduce.
COPY_LOG = "".join(
    f"[rankId:{rank}, queueId:0, index:0] LocalCopy[srcSlice=DataSlice[BufferType::INPUT, offset=0, size=64], "
    "dstSlice=DataSlice[BufferType::OUTPUT, offset=0, size=64]]\n"
    for rank in range(2)
)

_DROP = """(body, files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) {
        dataTransfer.items.add(new File([Uint8Array.from(atob(bytes), (letter) => letter.charCodeAt(0))], name));
    }
    const event = new DragEvent("drop", { bubbles: true, cancelable: true });
    Object.defineProperty(event, "dataTransfer", { value: dataTransfer });
    body.dispatchEvent(event);
    return event.defaultPrevented;
}"""


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    expect.set_options(timeout=PATIENCE_S * 1000)
    with launched(request.param) as browser:
        yield browser


@pytest.fixture(scope="module")
def server():
    with serving("--max-body", "64K", token=TOKEN) as server:
        server.result(SMALL)
        yield server


@contextlib.contextmanager
def visiting(browser, server, url):
    """On a laptop's screen. The page's scripts, and the report's, must raise nothing and ask nothing of other sites."""
    with browser.new_context(viewport={"width": 1280, "height": 640}) as context:
        page, errors, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(url)
        yield page
    assert errors == []
    assert [url for url in urls if not url.startswith((server.url, "blob:", "data:"))] == []


def unlock(page):
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_label("Token").press("Enter")
    expect(page.locator("#target option").first).to_be_attached()
    expect(page.get_by_label("Token")).to_be_hidden()


@pytest.fixture
def page(browser, server):
    with visiting(browser, server, server.url) as page:
        unlock(page)
        yield page


def fill(page, action, target, topology, **options):
    page.locator("#action").select_option(action)
    page.locator("#target").select_option(target)
    page.locator("#topology").fill(topology)
    if options and not page.locator("#options").is_visible():
        page.get_by_text("Options").click()
    for name, value in options.items():
        page.locator(f"input[name={name}]").fill(str(value))


def press(page, name):
    page.get_by_role("button", name=name).click()


def is_chromium(page):
    return page.context.browser.browser_type.name == "chromium"


def saved(page, button):
    """The JSON that a button saves. Playwright sees no download in a stock Firefox, so there the blob is read."""
    if is_chromium(page):
        with page.expect_download() as download:
            press(page, button)
        return json.loads(download.value.path().read_text())
    page.evaluate("() => { window.saved = new Promise((resolve) => { window.save = resolve; }); }")
    press(page, button)
    return json.loads(page.evaluate("async () => (await window.saved).text()"))


def start(page, *given, **options):
    fill(page, *given, **options)
    press(page, "Start")


def drop(place, files):
    encoded = [
        [name, base64.b64encode(each if isinstance(each, bytes) else each.encode()).decode()]
        for name, each in files.items()
    ]
    assert place.locator("body").evaluate(_DROP, encoded), "the browser would open the file itself"


def status(page):
    return page.get_by_role("status")


def report(page):
    return page.frame_locator("iframe")


def test_the_page_asks_for_the_token(browser, server):
    with visiting(browser, server, server.url) as page:
        expect(page.get_by_role("alert")).to_have_text("This service needs its token.")
        expect(page.get_by_label("Token")).to_be_focused()
        page.get_by_label("Token").fill("wrong")
        page.get_by_label("Token").press("Enter")
        expect(page.get_by_role("alert")).to_have_text("The token is wrong.")


def test_a_run_is_not_green_and_shows_its_report_and_saves_its_trace(page):
    start(page, "run", "all_gather/ring", "flat:2", count=100_000)
    expect(status(page)).to_contain_text("Ran one order")
    assert page.locator(".good").count() == 0
    expect(report(page).locator("body")).to_contain_text("all_gather/ring on flat:2, count 100000")
    expect(report(page).locator("svg").first).to_be_visible()
    assert report(page).locator(".good").count() == 0
    assert saved(page, "Save trace")["traceEvents"]


def test_a_sweep_of_two_algorithms_has_two_curves(page):
    fill(page, "sweep", "all_reduce/ring", "a2:4", max_bytes="8K")
    page.get_by_role("checkbox", name="all_reduce/mesh").check()
    press(page, "Start")
    expect(report(page).locator(".legendtext").filter(has_text="mesh").first).to_be_visible()
    expect(report(page).locator(".legendtext").filter(has_text="ring").first).to_be_visible()
    expect(status(page)).to_have_text("Fastest: all_reduce/mesh")


def test_a_sweep_compares_a_file_with_a_built_in_on_two_networks(page):
    fill(page, "sweep", "all_reduce", "a2:2; a3:2", size="8K")
    drop(page, {"swap.xml": SWAP_XML})
    expect(status(page)).to_have_text("Timed")
    page.get_by_role("checkbox", name="all_gather/ring", exact=True).check()
    press(page, "Start")
    expect(status(page)).to_contain_text("Fastest")
    expect(report(page).locator("th")).to_have_count(5)


def test_a_sweep_does_not_give_a_logs_collective_to_another_file(page):
    page.locator("#action").select_option("sweep")
    drop(page, {"copy.log": COPY_LOG, "swap.xml": SWAP_XML})
    expect(page.get_by_role("alert")).to_contain_text("Give its collective")
    page.locator("#files input").fill("all_reduce")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("only with logs of the same collective")


def test_files_dropped_together_are_each_checked_even_if_the_action_was_run(page):
    name = "<img src=x onerror=alert(1)>.xml"
    page.locator("#action").select_option("run")
    drop(page, {name: WRONG_XML, "clean.xml.gz": gzip.compress(SWAP_XML.encode("utf-16"))})
    expect(status(page)).to_contain_text(["finding", "No findings"])
    expect(page.locator(".title")).to_have_text([f"check {name}", "check clean.xml.gz"])
    expect(status(page).first).to_have_class("status bad")
    expect(page.locator("#tally")).to_have_text("2 of 2 jobs have ended; 1 with findings or an error")
    assert page.locator("iframe").count() == 0
    page.get_by_text("Report", exact=True).first.click()
    first = page.locator("iframe").first.content_frame
    expect(first.locator("body")).to_contain_text("wrong_result")
    expect(first.locator("body")).to_contain_text(name)
    assert page.locator("img").count() == first.locator("img").count() == 0
    for _ in range(2):
        page.get_by_role("button", name="Remove").first.click()
    expect(page.locator("#target")).to_be_enabled()
    expect(status(page)).to_have_count(0)


def test_a_log_needs_its_collective_which_the_next_file_does_not_get(page):
    drop(page, {"copy.txt.gz": gzip.compress(COPY_LOG.encode())})
    expect(page.get_by_role("alert")).to_contain_text("Give its collective")
    expect(status(page)).to_have_count(0)
    for claim, verdict in (("none", "results were not checked"), ("all_reduce", "1 finding")):
        page.locator("#files input").fill(claim)
        press(page, "Start")
        expect(status(page)).to_contain_text(verdict)
    drop(page, {"clean.xml": SWAP_XML})
    expect(status(page)).to_have_text("No findings")
    expect(status(page)).to_have_class("status good")


def test_notes_quote_no_flags(page):
    drop(page, {"copy.log": COPY_LOG})
    page.locator("#files input").fill("all_gather_v")
    press(page, "Start")
    expect(report(page).locator("header")).to_contain_text("does not give the sizes")
    assert "--" not in report(page).locator("header").inner_text()
    press(page, "Remove")
    start(page, "synth", "all_reduce", "dgx1", count=1_000_003, chunks=16)
    expect(page.locator(".job pre")).to_contain_text("its chunks are unequal")
    assert "--" not in page.locator(".job pre").inner_text()


def test_a_verdict_goes_when_the_form_changes(page):
    for change in (lambda: page.locator("#topology").press("2"), lambda: page.locator("#action").select_option("run")):
        start(page, "check", "all_reduce/ring", "flat:2", count=8)
        expect(page.locator("iframe")).to_be_visible()
        change()
        expect(page.locator(".job")).to_have_count(0)


def test_files_are_taken_for_what_they_are_even_on_the_report(page):
    page.locator("#file").set_input_files(preset_path("h100"))
    expect(page.locator("#files")).to_contain_text("Topology: h100.toml")
    press(page, "Start")
    expect(report(page).locator("body")).to_contain_text("h100.toml:8")
    drop(report(page), {"sizes.csv": "1,2\n3,4\n"})
    expect(page.locator("#files")).to_contain_text("Counts: sizes.csv")
    page.get_by_role("button", name="Remove").first.click()
    start(page, "check", "all_to_all_v", "flat:2")
    expect(report(page).locator("body")).to_contain_text("all_to_all_v/mesh on flat:2, count 4 of fp32")


def test_a_synthesised_schedule_is_saved(page):
    page.locator("#target").select_option("all_gather/ring")
    page.locator("#action").select_option("synth")
    expect(page.locator("#target")).to_have_value("all_gather")
    start(page, "synth", "all_gather", "torus:3x3", size="9MiB")
    expect(status(page)).to_have_text("Found a schedule, and checked it")
    assert saved(page, "Save schedule")["name"] == "all_gather/synth"


def test_dropped_dumps_are_diagnosed(page):
    job = Job(3)
    job.call(range(3))
    job.call([0, 2], done=False)
    drop(page, {f"trace_{rank}": pickle.dumps(job.dump(rank)) for rank in range(3)})
    expect(status(page)).to_have_text("1 finding; at fault: rank 1")


def test_a_refusal_is_in_view_and_in_the_pages_words(page):
    start(page, "check", "all_reduce/ring", "a3:2000", count=8)
    expect(status(page)).to_have_text("2,000 ranks are more than the limit of 1,024")
    expect(status(page)).to_be_in_viewport()
    start(page, "run", "all_reduce/ring", "a3:16", size="8GiB", count="")
    expect(status(page)).to_contain_text("the option “Data” off gives the same time")
    page.locator("input[name=data]").uncheck()
    expect(page.locator("summary").first).to_have_text("Options: Size 8GiB, Data off")
    press(page, "Start")
    expect(status(page)).to_contain_text("Ran one order")
    drop(page, {"large.xml": "<" * 70_000})
    expect(page.get_by_role("alert")).to_contain_text("large.xml is over the limit")
    expect(status(page)).to_have_count(0)
    start(page, "run", "all_reduce/ring", "a3:16", scratch_bytes="lots")
    expect(status(page)).to_contain_text("Scratch bytes: 'lots' is not a size")


def test_a_job_outlasts_a_reload_and_a_lost_network_and_opens_for_a_colleague(page, browser, server):
    start(page, **ENDLESS)
    expect(page.locator("progress")).to_have_attribute("max", str(ENDLESS["seeds"]))
    expect(page.get_by_role("button", name="Cancel")).to_be_in_viewport()
    page.reload()
    expect(status(page)).to_have_text("Running")
    expect(page.locator("#topology")).to_have_value("flat:32")
    page.route("**/jobs/**", lambda route: route.abort())
    expect(status(page)).to_contain_text("cannot be reached")
    page.unroute("**/jobs/**")
    expect(status(page)).to_have_text("Running")
    with visiting(browser, server, page.url) as colleague:
        unlock(colleague)
        press(colleague, "Cancel")
        expect(status(colleague)).to_have_text("Cancelled")
    expect(status(page)).to_have_text("Cancelled")
    until(lambda: server.health()["running"] == 0)


def test_back_shows_the_job_before(page):
    for ranks in (2, 3):
        start(page, "check", "all_reduce/ring", f"flat:{ranks}", count=8)
        expect(report(page).locator("body")).to_contain_text(f"on flat:{ranks}")
    page.evaluate("history.back()")
    expect(report(page).locator("body")).to_contain_text("on flat:2")
    expect(page.locator("#topology")).to_have_value("flat:2")


def test_a_report_needs_no_worker(page, server):
    start(page, "check", "all_reduce/ring", "flat:2", count=8)
    expect(page.locator("iframe")).to_be_visible()
    endless = server.started(ENDLESS)
    page.reload()
    expect(report(page).locator("body")).to_contain_text("on flat:2")
    server.http.delete(f"/jobs/{endless}")


def test_after_a_reload_start_does_not_check_a_built_in_in_place_of_the_file(page):
    drop(page, {"wrong.xml": WRONG_XML})
    expect(status(page)).to_contain_text("finding")
    page.reload()
    expect(status(page)).to_contain_text("finding")
    expect(page.locator("#files")).to_contain_text("Target: wrong.xml")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("Drop it again")
    expect(status(page)).to_have_count(0)


def test_a_file_that_changed_on_disk_does_not_get_its_old_verdict(page, tmp_path):
    (path := tmp_path / "swap.xml").write_text(SWAP_XML)
    page.locator("#file").set_input_files(path)
    expect(status(page)).to_have_text("No findings")
    path.write_text(WRONG_XML)
    press(page, "Start")
    # Chromium refuses to read a file that has changed, and Firefox reads it anew.
    expect(page.locator("#outcome")).to_contain_text(re.compile(r"has changed or moved|\d findings?"))
    expect(page.locator(".good")).to_have_count(0)


def test_a_running_job_outlasts_the_next_start_and_is_not_green_for_another_form(page, server):
    start(page, **ENDLESS)
    expect(status(page)).to_have_text("Running")
    fill(page, "check", "all_reduce/ring", "flat:2", count=8)
    # A stock Firefox takes Playwright's double click for two single ones.
    page.get_by_role("button", name="Start").click(click_count=2 if is_chromium(page) else 1)
    expect(status(page)).to_have_text(["Earlier job: Running", "Queued"])
    expect(page.locator(".title").last).to_have_text("check all_reduce/ring on flat:2 (Count 8)")
    page.reload()
    expect(status(page)).to_have_text(["Earlier job: Running", "Queued"])
    page.locator("#topology").fill("flat:3")
    page.get_by_role("button", name="Cancel").first.click()
    expect(status(page)).to_have_text(["Earlier job: Cancelled", "Earlier job: No findings"])
    expect(page.locator(".good")).to_have_count(0)


def test_a_chakra_trace_is_one_target_as_files_as_an_archive_and_as_a_folder(page, tmp_path):
    nodes = [compute(1, 10), collective(2, after=[1], pg_name="both")]
    (folder := tmp_path / "trace").mkdir()
    write_trace(folder, [nodes, nodes], groups={"both": [0, 1]})
    drop(page, {path.name: path.read_bytes() for path in folder.iterdir()})
    expect(status(page)).to_have_text("No findings")
    expect(page.locator(".title")).to_have_text("check job.*.et")
    page.locator("#file").set_input_files(shutil.make_archive(tmp_path / "step", "gztar", folder))
    expect(page.locator(".title")).to_have_text("check step.tar.gz")
    expect(status(page)).to_have_text("No findings")
    if is_chromium(page):  # Playwright cannot choose a folder in a stock Firefox
        (folder / ".DS_Store").write_bytes(b"\0")
        page.locator("#folder").set_input_files(folder)
        expect(page.locator(".title")).to_have_text("check job.*.et")
        expect(status(page)).to_have_text("No findings")


def test_jobs_are_there_after_a_restart(browser, tmp_path):
    database = "--database", str(tmp_path / "jobs.sqlite")
    with serving(*database) as first, visiting(browser, first, first.url) as page:
        expect(page.locator("#target option").first).to_be_attached()
        start(page, "check", "all_reduce/ring", "flat:2", count=8)
        expect(status(page)).to_have_text("No findings")
        start(page, **ENDLESS)
        expect(status(page)).to_have_text("Running")
        first.process.terminate()
        first.process.wait()
        with serving(*database, "--port", str(first.port)):
            expect(status(page)).to_have_text("Cancelled: the service was stopped")
            page.evaluate("history.back()")
            expect(report(page).locator("body")).to_contain_text("on flat:2")
