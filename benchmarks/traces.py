"""A million tasks as a trace, a breakdown and a report page, and how soon that page opens in Chromium."""

import json
import shutil
import tempfile
from pathlib import Path

from figures import best_seconds, figure

import rankloom

#: About a million tasks each: on a few long streams, and on very many short ones.
RUNS = {"ring": ("all_reduce/ring", "a3:320"), "mesh": ("all_gather/mesh", "a3:336")}
#: Chromium looks for updates unless told not to.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def opening_seconds(pages):
    """For each page, the time until every chart is drawn and the browser has painted them."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)

        def open_anew(path):
            tab = browser.new_page()
            tab.goto(path.as_uri())
            tab.wait_for_selector("body[data-ready]")
            since_start_ms = tab.evaluate(
                "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
            )
            tab.close()
            return since_start_ms / 1000

        return [min(open_anew(path) for _ in range(3)) for path in pages]


def measure(name, target, topology, folder):
    result = rankloom.run_sync(target, topology=topology, size="64MiB", data=False)
    what, trace, page = f"{result.tasks:,} tasks of a {name}", folder / "trace.json", folder / "report.html"

    trace_s, _ = best_seconds(lambda: result.write_trace(trace))
    result.write_trace(folder / "part.json", ranks=range(result.ranks // 16), arrows=False)
    events = json.loads((folder / "part.json").read_bytes())
    json_s = 16 * best_seconds(lambda: json.dumps(events))[0]
    beside = f"json.dumps of ready dicts, scaled up: {json_s:.1f} s, {json_s / trace_s:.1f}x"
    figure(f"trace of {what}", f"{trace_s:.2f} s, {trace.stat().st_size / 1e6:.0f} MB", beside, "3 s")

    figure(f"breakdown of {what}", f"{best_seconds(lambda: str(result.breakdown()))[0]:.2f} s")
    page_s, _ = best_seconds(lambda: result.write_report(page))
    figure(f"report of {what}: writing", f"{page_s:.2f} s, {page.stat().st_size / 1e6:.1f} MB")
    if not shutil.which("chromium"):
        return figure(f"report of {what}: opening", "needs chromium on PATH")
    rankloom.run_sync(target, topology="a3:2").write_report(folder / "small.html")
    open_s, small_s = opening_seconds([page, folder / "small.html"])
    beside = f"the page of 2 ranks: {small_s:.2f} s, {open_s / small_s:.1f}x"
    return figure(f"report of {what}: opening", f"{open_s:.2f} s", beside, "3 s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, (target, topology) in RUNS.items():
            measure(name, target, topology, Path(folder))
