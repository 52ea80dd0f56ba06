// The zoomable timeline. Only what is in view goes to Plotly: bars if they are few, else one cell for each few pixels.

const MOST_BARS = 4000;
const MOST_LABELLED_BARS = 600;
const MOST_ARROWS = 1200;
const MOST_PATH_POINTS = 4000;
const LANE_PX = 24;
const MOST_PLOT_PX = 640;
const LEFT_PX = 130;
const LEGEND = { reduce: "transfer and reduce", local: "local copy or reduce", stopped: "stopped here" };

class Timeline {
  /** `marks` pairs a finding's number with a span. */
  constructor(tasks, marks, finished) {
    Object.assign(this, { tasks, marks, element: byId("timeline"), chosen: null });
    this.plotPx = Math.min(Math.max(tasks.lanes.length * LANE_PX, 120), MOST_PLOT_PX);
    const margin = (tasks.last - tasks.first) / 100;
    this.whole = { from: tasks.first - margin, to: tasks.last + margin, top: -0.5, bottom: tasks.lanes.length - 0.5 };
    this.view = this.whole;
    this.hidden = new Set(finished ? [] : ["critical path"]);
    this.stopped = [...tasks.laneFirst.slice(1)].map((end) => end - 1).filter((span) => tasks.stuck[span]);
    this.groups = GROUPS.filter((_, group) => tasks.group.includes(group));
  }

  async start() {
    await this.draw();
    this.element.on("plotly_relayout", (change) => this.moved(change));
    this.element.on("plotly_doubleclick", () => this.show(this.whole));
    this.element.on("plotly_click", ({ points: [point] }) => this.clicked(point));
    this.element.on("plotly_legenddoubleclick", () => false);
    this.element.on("plotly_legendclick", ({ data, curveNumber }) => {
      if (!this.hidden.delete(data[curveNumber].meta)) this.hidden.add(data[curveNumber].meta);
      this.draw();
      return false;
    });
    byId("zoom-in").onclick = () => this.move(0, 1 / 4);
    byId("zoom-out").onclick = () => this.move(0, 4);
    byId("earlier").onclick = () => this.move(-0.5, 1);
    byId("later").onclick = () => this.move(0.5, 1);
    byId("show-all").onclick = () => this.show(this.whole);
    byId("shown-ranks").onchange = ({ target }) => this.showRanks(target);
  }

  // Moving about

  show(view) {
    const fit = (low, high, least, most, shortest) => {
      const size = Math.min(Math.max(high - low, shortest), most - least);
      const from = Math.min(Math.max((low + high - size) / 2, least), most - size);
      return [from, from + size];
    };
    const [from, to] = fit(view.from, view.to, this.whole.from, this.whole.to, 1e-4);
    const [top, bottom] = fit(view.top, view.bottom, this.whole.top, this.whole.bottom, 1);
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
    const match = input.value.match(/^\s*(?:all|(\d+)(?:\s*(?:\.\.|-)\s*(\d+))?)?\s*$/i);
    const [low, high] = match?.[1] ? [Number(match[1]), Number(match[2] ?? match[1])] : [0, ranks];
    const [first, end] = [low, high + 1].map((rank) => bisect(0, laneRank.length, (lane) => laneRank[lane] >= rank));
    input.setCustomValidity(match && first < end ? "" : `Give a rank or a range of them, from 0..${ranks - 1}`);
    if (input.reportValidity()) this.show({ ...this.view, top: first - 0.5, bottom: end - 0.5 });
  }

  clicked(point) {
    if (point.data.type !== "heatmap") return this.choose(point.customdata);
    const [reach, lanes] = [(this.view.to - this.view.from) / 16, MOST_PLOT_PX / LANE_PX / 2];
    return this.show({ from: point.x - reach, to: point.x + reach, top: point.y - lanes, bottom: point.y + lanes });
  }

  /** Outline a span, and describe it under the chart. */
  choose(span) {
    this.chosen = span;
    const parts = this.tasks.describe(span).map((text, place) => {
      const part = document.createElement(["b", "span", "span", "b", "code"][place]);
      part.textContent = text;
      return part;
    });
    byId("chosen").replaceChildren(...parts);
    return this.draw();
  }

  /** Choose a span, and zoom to it and its neighbours. */
  reveal(span) {
    const { lane, laneFirst, start, end } = this.tasks;
    const from = start[Math.max(span - 12, laneFirst[lane[span]])];
    const to = end[Math.min(span + 12, laneFirst[lane[span] + 1] - 1)];
    const [margin, lanes] = [(to - from) / 10 || (this.whole.to - this.whole.from) / 20, MOST_PLOT_PX / LANE_PX / 2];
    this.show({ from: from - margin, to: to + margin, top: lane[span] - lanes, bottom: lane[span] + lanes });
    this.element.scrollIntoView({ behavior: "smooth", block: "center" });
    return this.choose(span);
  }

  // Drawing

  draw() {
    const { tasks, view } = this;
    const lanes = [];
    for (let lane = Math.max(Math.round(view.top), 0); lane < Math.min(view.bottom + 0.5, tasks.lanes.length); lane++) {
      lanes.push([lane, ...tasks.within(lane, view.from, view.to)]);
    }
    const count = lanes.reduce((sum, [, first, end]) => sum + end - first, 0);
    const detailed = count <= MOST_BARS;
    const spans = detailed
      ? lanes.flatMap(([, first, end]) => Array.from({ length: end - first }, (_, n) => first + n))
      : [];
    const waits = spans.filter((span) => tasks.cause[span]);
    const missing = !detailed ? "single tasks and arrows" : waits.length > MOST_ARROWS ? "arrows" : "";
    byId("advice").textContent = missing && `Zoom in to see ${missing}`;
    this.widthPx = Math.max(this.element.clientWidth - LEFT_PX, 100);
    this.lanePx = this.plotPx / (view.bottom - view.top);
    const traces = [
      ...(detailed ? [] : [this.cells(lanes)]),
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
      return named ? `${rank}  ${literal(tasks.lanes[lane].replace(" stream", "").slice(0, 14))}` : rank;
    };
    const rules = ranks.length < lanes.length && stride === 1 ? ranks.map((lane) => lane - 0.5) : [];
    const shapes = rules.map((y) => ({
      type: "line",
      xref: "paper",
      x0: 0,
      x1: 1,
      y0: y,
      y1: y,
      line: { color: GRID, width: 1 },
    }));
    if (chosen !== null) {
      const [x0, x1, y] = [tasks.start[chosen], tasks.end[chosen], tasks.lane[chosen]];
      shapes.push({ type: "rect", x0, x1, y0: y - 0.45, y1: y + 0.45, line: { color: INK, width: 2 } });
    }
    return {
      height: this.plotPx + 84,
      margin: { l: LEFT_PX, r: 8, t: 40, b: 44 },
      barmode: "overlay",
      showlegend: true,
      uniformtext: { mode: "hide", minsize: 10 },
      dragmode: this.element.layout?.dragmode ?? "zoom",
      meta: { ownDoubleClick: true },
      xaxis: axis({
        range: [view.from, view.to],
        title: { text: tasks.timed ? "µs" : "step", standoff: 4 },
        exponentformat: "none",
        // Left alone, Plotly would put ticks between the steps of a short check.
        ...(!tasks.timed && view.to - view.from < 16 && { dtick: 1 }),
      }),
      yaxis: axis({
        range: [view.bottom, view.top],
        tickvals: ticks,
        ticktext: ticks.map(label),
        showgrid: false,
        ticklabelstandoff: 6,
      }),
      shapes,
    };
  }

  hoverText(span) {
    const [kind, what, where, place, source] = this.tasks.describe(span).map((text) => literal(text.slice(0, 110)));
    return `<b>${kind}</b> ${what}<br>${where}<br><b>${place}</b> ${source}`;
  }

  bars(group, inView) {
    const { tasks, view } = this;
    const spans = inView.filter((span) => GROUPS[tasks.group[span]] === group);
    // Bars are cut at the edges, so that labels stay in view. Each leaves a pixel free, and is at least one wide.
    const pixel = (view.to - view.from) / this.widthPx;
    const starts = spans.map((span) => Math.max(tasks.start[span], view.from));
    const lengths = spans.map((span, place) =>
      Math.max(Math.min(tasks.end[span], view.to) - starts[place] - pixel, pixel),
    );
    const labelled = this.lanePx >= 16 && inView.length <= MOST_LABELLED_BARS;
    const label = (span, place) => {
      const name = labelled ? tasks.name(span) : "";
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
      y: spans.length ? spans.map((span) => tasks.lane[span]) : [null],
      width: 0.76,
      customdata: spans,
      marker: { color: COLOURS[group], line: { width: 0 } },
      text: spans.map(label),
      textposition: labelled ? "inside" : "none",
      insidetextanchor: "middle",
      textangle: 0,
      textfont: { size: 10, color: ["local", "transfer", "reduce"].includes(group) ? "white" : INK },
      hovertext: spans.map((span) => this.hoverText(span)),
      hoverinfo: "text",
    };
  }

  /** Each cell takes the colour of the kind of task that fills most of it. */
  cells(lanes) {
    const { start, end, group } = this.tasks;
    const { from, to } = this.view;
    const lanesPerRow = Math.ceil(lanes.length / (this.plotPx / 2));
    const [columns, kinds] = [Math.ceil(this.widthPx / 2), GROUPS.length];
    const [dx, z] = [(to - from) / columns, []];
    // Where streams share a row, one that works outweighs all the others that wait.
    const shown = GROUPS.map((name) => (this.hidden.has(name) ? 0 : name === "wait" ? 1 / lanesPerRow : 1));
    for (let row = 0; row < lanes.length; row += lanesPerRow) {
      // First how much fuller each cell is than the one before it, so that a long task costs no more than a short one.
      const filled = new Float64Array((columns + 2) * kinds);
      const edge = (time, kind, rise) => {
        const position = Math.min(Math.max((time - from) / dx, 0), columns);
        const column = Math.floor(position);
        filled[column * kinds + kind] += rise * (column + 1 - position);
        filled[(column + 1) * kinds + kind] += rise * (position - column);
      };
      for (const [, first, stop] of lanes.slice(row, row + lanesPerRow)) {
        for (let span = first; span < stop; span++) {
          edge(start[span], group[span], shown[group[span]]);
          edge(end[span], group[span], -shown[group[span]]);
        }
      }
      for (let cell = kinds; cell < filled.length; cell++) filled[cell] += filled[cell - kinds];
      z.push(Array.from({ length: columns }, (_, column) => fullest(filled, column * kinds, kinds)));
    }
    const colorscale = GROUPS.map((name, place) => [place / (kinds - 1), COLOURS[name]]);
    const place = { x0: from + dx / 2, dx, y0: lanes[0][0] + (lanesPerRow - 1) / 2, dy: lanesPerRow };
    const ygap = this.lanePx >= 6 ? Math.round(this.lanePx / 4) : 0;
    return {
      type: "heatmap",
      z,
      ...place,
      ygap,
      zmin: 0,
      zmax: kinds - 1,
      colorscale,
      showscale: false,
      hoverinfo: "none",
    };
  }

  /** From each record to the end of the wait that it released. */
  arrows(waits) {
    const { cause, start, end, lane, timed } = this.tasks;
    const leaves = (record) => (start[record] + end[record]) / 2;
    const arrives = (wait) => (timed ? end[wait] : end[wait] - 0.5);
    const colour = `rgba(29, 36, 51, ${waits.length > 200 ? 0.35 : 0.65})`;
    return {
      type: "scatter",
      mode: "lines+markers",
      meta: "arrows",
      name: "record to wait",
      x: [null, ...waits.flatMap((wait) => [leaves(wait + cause[wait]), arrives(wait), null])],
      y: [null, ...waits.flatMap((wait) => [lane[wait + cause[wait]], lane[wait], null])],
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
    const { path, start, end, lane } = this.tasks;
    const first = bisect(0, path.length, (place) => end[path[place]] >= this.view.from);
    const stop = Math.min(bisect(first, path.length, (place) => end[path[place]] > this.view.to) + 1, path.length);
    const stride = Math.max(Math.ceil((stop - first) / MOST_PATH_POINTS), 1);
    const [x, y] = [[null], [null]];
    for (let place = first; place < stop; place += stride) {
      const span = path[place];
      x.push(Math.min(Math.max(start[span], place ? end[path[place - 1]] : 0), end[span]), end[span]);
      y.push(lane[span] + 0.38, lane[span] + 0.38);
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
    const { start, end, lane } = this.tasks;
    const points = (spans, x, looks) => ({
      type: "scatter",
      x: spans.map(x),
      y: spans.map((span) => lane[span]),
      customdata: spans,
      hovertext: spans.map((span) => this.hoverText(span)),
      hoverinfo: "text",
      ...looks,
    });
    const stopped = this.stopped.filter((span) => lane[span] > this.view.top && lane[span] < this.view.bottom);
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

/** The place, among `count` from `first`, of the largest value; null if all are 0 but for rounding. */
function fullest(values, first, count) {
  let [best, most] = [null, 1e-9];
  for (let place = 0; place < count; place++) {
    if (values[first + place] > most) {
      most = values[first + place];
      best = place;
    }
  }
  return best;
}
