// Moving about in the timeline, and choosing its tasks.

const LANE_PX = 24;
const MOST_PLOT_PX = 640;
/** A click on a cell zooms only once it has not turned out to be half of a double click. */
const DOUBLE_CLICK_MS = 500;

/** The ranks of "3,5" or "0..7, 12", as pairs of first and last. Null if it is no such list. */
function readRanks(text, ranks) {
  if (/^\s*(all)?\s*$/i.test(text)) return [[0, ranks - 1]];
  const parts = text.replace(/\s*(\.\.|-)\s*/g, "-").trim().split(/[\s,;]+/).filter(Boolean);
  const ranges = parts.map((part) => part.match(/^(\d+)(?:-(\d+))?$/)).map((match) => match && [+match[1], +(match[2] ?? match[1])]);
  return ranges.length && ranges.every((range) => range && range[0] <= range[1] && range[0] < ranks) ? ranges : null;
}

class Timeline extends LaneChart {
  /** `marks` pairs a finding's number with a span. */
  load(tasks, marks, finished) {
    Object.assign(this, { tasks, marks, chosen: [] });
    const mostPx = Math.min(MOST_PLOT_PX, Math.max(innerHeight - 300, 240));
    this.plotPx = Math.min(Math.max(tasks.lanes.length * LANE_PX, 120), mostPx);
    const margin = (tasks.last - tasks.first) / 100;
    this.whole = { from: tasks.first - margin, to: tasks.last + margin, top: -0.5, bottom: tasks.lanes.length - 0.5 };
    this.hidden = new Set(finished ? [] : ["critical path"]);
    this.stopped = [...tasks.laneFirst.slice(1)].map((end) => end - 1).filter((span) => tasks.stuck[span]);
    this.groups = GROUPS.filter((_, group) => tasks.group.includes(group) || (group === WAIT && tasks.early.some(Boolean)));
    return this.show(this.whole);
  }

  /** Give a row to the lanes of these ranks alone. */
  keepRanks(wanted) {
    this.rows = [...this.tasks.laneRank.keys()].filter((lane) => wanted(this.tasks.laneRank[lane]));
    this.rowOfLane = new Map(this.rows.map((lane, row) => [lane, row]));
  }

  listen() {
    const showWhole = () => {
      clearTimeout(this.zoomTimer);
      this.show(this.whole);
    };
    this.element.on("plotly_relayout", (change) => this.moved(change));
    this.element.on("plotly_doubleclick", showWhole);
    // Plotly's own double click is 300 ms, and the user's may be slower.
    let lastPress = null;
    const pressed = (press) => {
      const near = lastPress && Math.hypot(press.clientX - lastPress.clientX, press.clientY - lastPress.clientY) < 4;
      const quick = press.detail > 1 || (near && press.timeStamp - lastPress.timeStamp < DOUBLE_CLICK_MS);
      this.second = quick && press.target.classList.contains("nsewdrag");
      if (this.second) addEventListener("mouseup", () => setTimeout(showWhole), { capture: true, once: true });
      lastPress = press;
    };
    this.element.addEventListener("mousedown", pressed, true);
    this.element.on("plotly_click", ({ points: [point] }) => this.second || this.clicked(point));
    this.element.on("plotly_legenddoubleclick", () => false);
    this.element.on("plotly_legendclick", ({ data, curveNumber }) => {
      if (!this.hidden.delete(data[curveNumber].meta)) this.hidden.add(data[curveNumber].meta);
      this.draw();
      return false;
    });
    this.element.onkeydown = (event) => this.pressed(event);
    byId("zoom-in").onclick = () => this.move(0, 1 / 4);
    byId("zoom-out").onclick = () => this.move(0, 4);
    byId("earlier").onclick = () => this.move(-0.5, 1);
    byId("later").onclick = () => this.move(0.5, 1);
    byId("show-all").onclick = () => this.show(this.whole);
    byId("shown-ranks").onchange = ({ target }) => this.showRanks(target);
    byId("shown-ranks").onkeydown = ({ key, target }) => key === "Enter" && this.showRanks(target);
  }

  // Moving about

  show(view) {
    if (view === this.whole) this.keepRanks(() => true);
    const fit = (low, high, least, most, shortest) => {
      const size = Math.min(Math.max(high - low, shortest), most - least);
      const from = Math.min(Math.max((low + high - size) / 2, least), most - size);
      return [from, from + size];
    };
    const [from, to] = fit(view.from, view.to, this.whole.from, this.whole.to, 1e-4);
    const [top, bottom] = fit(view.top, view.bottom, -0.5, this.rows.length - 0.5, 1);
    this.view = { from, to, top, bottom };
    if (view === this.whole) byId("shown-ranks").value = "";
    return this.draw();
  }

  move(shift, scale) {
    const length = this.view.to - this.view.from;
    const middle = this.view.from + length * (0.5 + shift);
    return this.show({ ...this.view, from: middle - (length * scale) / 2, to: middle + (length * scale) / 2 });
  }

  moved(change) {
    if (!Object.keys(change).some((key) => key.includes("axis.range"))) return;
    const [[from, to], [bottom, top]] = [this.element.layout.xaxis.range, this.element.layout.yaxis.range];
    this.show({ from, to, top, bottom });
  }

  showRanks(input) {
    const { laneRank, ranks } = this.tasks;
    const ranges = readRanks(input.value, ranks);
    input.setCustomValidity(ranges ? "" : `Give ranks from 0 to ${ranks - 1}, such as 0,1 or 0..1`);
    if (!input.reportValidity()) return;
    // The neighbours of a single range stay, so that one can pan to them.
    const wanted = (rank) => ranges.some(([first, last]) => first <= rank && rank <= last);
    this.keepRanks((rank) => ranges.length === 1 || wanted(rank));
    const rows = this.rows.map((lane) => wanted(laneRank[lane]));
    this.show({ ...this.view, top: rows.indexOf(true) - 0.5, bottom: rows.lastIndexOf(true) + 0.5 });
  }

  clicked(point) {
    if (point.data.type !== "heatmap") return this.choose([point.customdata]);
    const [reach, rows] = [(this.view.to - this.view.from) / 16, this.plotPx / LANE_PX / 2];
    const closer = { from: point.x - reach, to: point.x + reach, top: point.y - rows, bottom: point.y + rows };
    clearTimeout(this.zoomTimer);
    this.zoomTimer = setTimeout(() => this.show(closer), DOUBLE_CLICK_MS);
  }

  /** The arrow keys go from task to task, starting from the first in view. */
  pressed(event) {
    const [along, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
    if (along === undefined || event.altKey || !this.rows.length) return;
    event.preventDefault();
    const { tasks, view } = this;
    const from = this.chosen.find((span) => this.row(span) !== null);
    const row = from === undefined ? Math.round(view.top) : this.row(from) + down;
    const lane = this.rows[Math.min(Math.max(row, 0), this.rows.length - 1)];
    const first = Math.min(tasks.within(lane, view.from, view.to)[0], tasks.laneFirst[lane + 1] - 1);
    const span = from === undefined ? first : tasks.neighbour(from, { along, lane });
    const inView = tasks.end[span] >= view.from && tasks.start[span] <= view.to && row > view.top && row < view.bottom;
    return inView ? this.choose([span]) : this.reveal([span]);
  }

  /** Outline spans, join them, and describe them by the chart. */
  choose(spans) {
    this.chosen = spans;
    const part = (text, place) =>
      Object.assign(document.createElement(["b", "span", "span", "b", "code"][place]), { textContent: text });
    const lines = spans.map(() => document.createElement("div"));
    lines.forEach((line, place) => line.append(...this.tasks.describe(spans[place]).map(part)));
    byId("chosen").replaceChildren(...lines);
    return this.draw();
  }

  /** Choose spans, and zoom to them and their neighbours. Where they are far apart, only their ranks are shown. */
  reveal(spans) {
    const { lane, laneFirst, start, end } = this.tasks;
    const from = Math.min(...spans.map((span) => start[Math.max(span - 12, laneFirst[lane[span]])]));
    const to = Math.max(...spans.map((span) => end[Math.min(span + 12, laneFirst[lane[span] + 1] - 1)]));
    const [margin, fit] = [(to - from) / 10 || (this.whole.to - this.whole.from) / 20, this.plotPx / LANE_PX];
    const limits = (values) => [Math.min(...values), Math.max(...values)];
    const [low, high] = limits(spans.map((span) => lane[span]));
    const ranks = high - low < fit ? [] : [...new Set(spans.map((span) => this.tasks.rank(span)))];
    this.keepRanks((rank) => !ranks.length || ranks.includes(rank));
    byId("shown-ranks").value = ranks.sort((one, other) => one - other).join(",");
    const [first, last] = limits(spans.map((span) => this.row(span)));
    const spare = Math.max(fit - (last - first), 1) / 2;
    this.show({ from: from - margin, to: to + margin, top: first - spare, bottom: last + spare });
    const drawn = this.choose(spans);
    this.element.parentElement.scrollIntoView({ block: "end" });
    return drawn;
  }
}
