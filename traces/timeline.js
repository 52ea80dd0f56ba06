// The zoomable timeline. Only what is in view goes to Plotly: bars if they are few, else one cell for each few pixels.

const MOST_BARS = 4000;
const MOST_LABELLED_BARS = 600;
const MOST_ARROWS = 1200;
const MOST_PATH_POINTS = 4000;
const LANE_PX = 24;
const MOST_PLOT_PX = 640;
const LEFT_PX = 150;
const MOST_LANE_CHARACTERS = 24;
const LEGEND = {
  reduce: "transfer and reduce",
  local: "local copy or reduce",
  folded: "folded collective",
  stopped: "stopped here",
};

const LABEL_COLOURS = { local: "white", transfer: "white", reduce: "white", folded: "white", compute: "black" };

/** A click on a cell zooms only once it has not turned out to be half of a double click. */
const DOUBLE_CLICK_MS = 500;
const HOVER_COLUMNS = 80;

/** A group's lanes go by the group's name. A long name loses its middle, as lanes mostly differ at their ends. */
function shortName(lane) {
  const [group, sub] = [lane.match(/group '(.*)'/)?.[1], lane.match(/^sub stream \d+/)?.[0]];
  const pair = lane.match(/from rank (\d+) to rank (\d+)/)?.slice(1).join("→") ?? lane.match(/for rank \d+$/)?.[0];
  const words = group ? [group, pair, sub].filter(Boolean).join(" ") : lane.replace(/[()]| channel/g, "");
  const name = words.replace(/^stream of | stream/g, ""), half = MOST_LANE_CHARACTERS / 2;
  return name.length > MOST_LANE_CHARACTERS ? `${name.slice(0, half)}…${name.slice(-half)}` : name;
}

/** The ranks of "3,5" or "0..7, 12", as pairs of first and last. Null if it is no such list. */
function readRanks(text, ranks) {
  if (/^\s*(all)?\s*$/i.test(text)) return [[0, ranks - 1]];
  const parts = text.replace(/\s*(\.\.|-)\s*/g, "-").trim().split(/[\s,;]+/).filter(Boolean);
  const ranges = parts.map((part) => part.match(/^(\d+)(?:-(\d+))?$/)).map((match) => match && [+match[1], +(match[2] ?? match[1])]);
  return ranges.length && ranges.every((range) => range && range[0] <= range[1] && range[0] < ranks) ? ranges : null;
}

class Timeline {
  constructor() {
    this.element = byId("timeline");
  }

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

  /** Null for a span whose rank is left out. */
  row(span) {
    return this.rowOfLane.get(this.tasks.lane[span]) ?? null;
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

  // Drawing

  draw() {
    const { tasks, view } = this;
    const lanes = [];
    const firstRow = Math.max(Math.round(view.top), 0);
    for (const lane of this.rows.slice(firstRow, Math.ceil(view.bottom + 0.5))) {
      lanes.push([lane, ...tasks.within(lane, view.from, view.to)]);
    }
    const count = lanes.reduce((sum, [, first, end]) => sum + end - first, 0);
    this.widthPx = Math.max(this.element.clientWidth - LEFT_PX, 100);
    const detailed = count <= MOST_BARS && !lanes.some((lane) => isCrowded(tasks, lane, this.widthPx));
    const spans = detailed
      ? lanes.flatMap(([, first, end]) => Array.from({ length: end - first }, (_, n) => first + n))
      : [];
    const waits = spans.filter((span) => tasks.cause[span]);
    const missing = !detailed ? "single tasks and arrows" : waits.length > MOST_ARROWS ? "arrows" : "";
    byId("advice").textContent = missing && `Zoom in to see ${missing}`;
    this.lanePx = this.plotPx / (view.bottom - view.top);
    const traces = [
      ...(detailed ? [] : cellTraces(this, lanes, firstRow)),
      ...this.groups.map((group) => this.bars(group, spans)),
      this.arrows(waits.length > MOST_ARROWS ? [] : waits),
      ...(tasks.path.length ? [this.criticalPath()] : []),
      ...this.markers(),
    ];
    for (const trace of traces) trace.visible = this.hidden.has(trace.meta) ? "legendonly" : true;
    return chart(this.element, traces, this.layout(lanes), ["zoom2d", "pan2d", "toImage"]);
  }

  layout(lanes) {
    const { tasks, view, chosen } = this;
    const opensRank = (lane) => tasks.laneRank[lane] !== tasks.laneRank[lane - 1];
    const named = this.lanePx >= 13;
    const ranks = lanes.map(([lane]) => lane).filter(opensRank);
    const stride = 2 ** Math.max(Math.ceil(Math.log2((ranks.length * 16) / this.plotPx)), 0);
    const ticks = named ? lanes.map(([lane]) => lane) : ranks.filter((_, place) => place % stride === 0);
    const label = (lane) => {
      const rank = opensRank(lane) || lane === ticks[0] ? `<b>rank ${tasks.laneRank[lane]}</b>` : "";
      return named ? `${rank}  ${literal(shortName(tasks.lanes[lane]))}` : rank;
    };
    const rules = ranks.length < lanes.length && stride === 1 ? ranks.map((lane) => this.rowOfLane.get(lane) - 0.5) : [];
    const shapes = rules.map((y) => ({
      type: "line",
      xref: "paper",
      x0: 0,
      x1: 1,
      y0: y,
      y1: y,
      line: { color: GRID, width: 1 },
    }));
    const outlined = chosen.filter((span) => this.row(span) !== null);
    for (const span of outlined) {
      const [x0, x1, y] = [tasks.start[span], tasks.end[span], this.row(span)];
      shapes.push({ type: "rect", x0, x1, y0: y - 0.45, y1: y + 0.45, line: { color: INK, width: 2 } });
    }
    if (outlined.length === 2) {
      const [[x0, y0], [x1, y1]] = outlined.map((span) => [(tasks.start[span] + tasks.end[span]) / 2, this.row(span)]);
      shapes.push({ type: "line", name: "joined", x0, y0, x1, y1, line: { color: BAD, width: 2, dash: "dash" } });
    }
    return {
      height: this.plotPx + 84,
      margin: { l: LEFT_PX, r: 8, t: 40, b: 44 },
      barmode: "overlay",
      showlegend: true,
      uniformtext: { mode: "hide", minsize: 10 },
      dragmode: this.element.layout?.dragmode ?? "zoom",
      meta: { ownDoubleClick: true },
      xaxis: axis({ range: [view.from, view.to], automargin: false, ...this.ticks() }),
      yaxis: axis({
        range: [view.bottom, view.top],
        tickvals: ticks.map((lane) => this.rowOfLane.get(lane)),
        ticktext: ticks.map(label),
        showgrid: false,
        ticklabelstandoff: 6,
      }),
      shapes,
    };
  }

  ticks() {
    const { from, to } = this.view;
    if (this.tasks.timed) return timeTicks(from, to, this.widthPx / 80);
    // Left alone, Plotly would put ticks between the steps of a short check.
    return { title: { text: "step", standoff: 4 }, exponentformat: "none", ...(to - from < 16 && { dtick: 1 }) };
  }

  hoverText(span) {
    const lines = new RegExp(`\\S.{0,${HOVER_COLUMNS}}(?= |$)|\\S+`, "g");
    const wrapped = (text) => (text.match(lines) ?? []).map(literal).join("<br>");
    const [kind, what, where, place, source] = this.tasks.describe(span).map(wrapped);
    return `<b>${kind}</b> ${what}<br>${where}<br><b>${place}</b> ${source}`;
  }

  bars(group, inView) {
    const { tasks, view } = this;
    const waiting = group === "wait"; // a folded collective's bar lies over a wait's, which shows until it begins
    const spans = inView.filter((span) => GROUPS[tasks.group[span]] === group || (waiting && tasks.early[span]));
    // Bars are cut at the edges, so that labels stay in view. Each leaves a pixel free, and is at least one wide.
    const pixel = (view.to - view.from) / this.widthPx;
    const starts = spans.map((span) => Math.max(waiting ? tasks.start[span] : tasks.began(span), view.from));
    const lengths = spans.map((span, place) =>
      Math.max(Math.min(tasks.end[span], view.to) - starts[place] - pixel, pixel),
    );
    const labelled = this.lanePx >= 16 && inView.length <= MOST_LABELLED_BARS;
    const label = (span, place) => {
      const name = labelled && !(waiting && tasks.early[span]) ? tasks.name(span) : "";
      return lengths[place] / pixel > 6 * name.length + 6 ? literal(name) : "";
    };
    return {
      type: "bar",
      orientation: "h",
      meta: group,
      name: LEGEND[group] ?? group,
      base: starts,
      // An empty trace would drop out of the legend.
      x: spans.length ? lengths : [null],
      y: spans.length ? spans.map((span) => this.row(span)) : [null],
      width: 0.76,
      customdata: spans,
      marker: { color: COLOURS[group], line: { width: 0 } },
      text: spans.map(label),
      textposition: labelled ? "inside" : "none",
      insidetextanchor: "middle",
      textangle: 0,
      textfont: { size: 10, color: LABEL_COLOURS[group] ?? INK },
      hovertext: spans.map((span) => this.hoverText(span)),
      hoverinfo: "text",
    };
  }

  /** From each record to the end of the wait that it released. */
  arrows(waits) {
    const { cause, start, end, timed } = this.tasks;
    const leaves = (record) => (start[record] + end[record]) / 2;
    const arrives = (wait) => (timed ? end[wait] : end[wait] - 0.5);
    const colour = translucent(INK, waits.length > 200 ? 0.35 : 0.65);
    return {
      type: "scatter",
      mode: "lines+markers",
      meta: "arrows",
      name: "record to wait",
      x: [null, ...waits.flatMap((wait) => [leaves(wait + cause[wait]), arrives(wait), null])],
      y: [null, ...waits.flatMap((wait) => [this.row(wait + cause[wait]), this.row(wait), null])],
      line: { color: colour, width: 1, simplify: false },
      marker: {
        symbol: "arrow",
        angleref: "previous",
        color: colour,
        opacity: 1,
        line: { width: 0 },
        size: [0, ...waits.flatMap(() => [0, 8, 0])],
      },
      hoverinfo: "skip",
    };
  }

  criticalPath() {
    const { path, start, end } = this.tasks;
    const first = bisect(0, path.length, (place) => end[path[place]] >= this.view.from);
    const stop = Math.min(bisect(first, path.length, (place) => end[path[place]] > this.view.to) + 1, path.length);
    const stride = Math.max(Math.ceil((stop - first) / MOST_PATH_POINTS), 1);
    const [x, y] = [[null], [null]];
    for (let place = first; place < stop; place += stride) {
      const span = path[place];
      x.push(Math.min(Math.max(start[span], place ? end[path[place - 1]] : 0), end[span]), end[span]);
      const under = this.row(span) === null ? null : this.row(span) + 0.38;
      y.push(under, under);
    }
    const line = { color: "#e8367c", width: 2 };
    return {
      type: "scatter",
      mode: "lines",
      meta: "critical path",
      name: "critical path",
      x,
      y,
      line,
      hoverinfo: "skip",
    };
  }

  /** A cross where each stream stopped, and a finding's number on each of its tasks. */
  markers() {
    const { start, end } = this.tasks;
    const points = (spans, x, looks) => ({
      type: "scatter",
      x: spans.map(x),
      y: spans.map((span) => this.row(span)),
      customdata: spans,
      hovertext: spans.map((span) => this.hoverText(span)),
      hoverinfo: "text",
      ...looks,
    });
    const stopped = this.stopped.filter((span) => (this.row(span) ?? -1) > this.view.top && this.row(span) < this.view.bottom);
    const cross = { symbol: "x", color: BAD, size: Math.min(Math.max(this.lanePx * 0.5, 3), 10) };
    const crosses = points(stopped.length > MOST_BARS ? [] : stopped, (span) => end[span], {
      mode: "markers",
      meta: "stopped",
      showlegend: false,
      marker: cross,
    });
    const numbers = points(
      this.marks.map(([, span]) => span),
      (span) => start[span] + (end[span] - start[span]) / 8,
      {
        mode: "markers+text",
        meta: "findings",
        name: "finding",
        text: this.marks.map(([number]) => String(number)),
        textfont: { color: "white", size: 10 },
        marker: { color: BAD, size: 17, line: { color: "white", width: 1 } },
      },
    );
    return [crosses, numbers].filter((trace) => trace.x.length);
  }
}
