// Draws the timeline. Only what is in view goes to Plotly: bars if they are few, else one cell for each few pixels.

const MOST_BARS = 4000;
const MOST_LABELLED_BARS = 600;
const MOST_ARROWS = 1200;
const MOST_PATH_POINTS = 4000;
const LEFT_PX = 150;
const HOVER_COLUMNS = 80;
const MOST_LANE_CHARACTERS = 24;
const LEGEND = {
  reduce: "transfer and reduce",
  local: "local copy or reduce",
  folded: "folded collective",
  stopped: "stopped here",
};
const LABEL_COLOURS = { local: "white", transfer: "white", reduce: "white", folded: "white", compute: "black" };

/** A group's lanes go by the group's name. A long name loses its middle, as lanes mostly differ at their ends. */
function shortName(lane) {
  const [group, sub] = [lane.match(/group '(.*)'/)?.[1], lane.match(/^sub stream \d+/)?.[0]];
  const pair = lane.match(/from rank (\d+) to rank (\d+)/)?.slice(1).join("→") ?? lane.match(/for rank \d+$/)?.[0];
  const words = group ? [group, pair, sub].filter(Boolean).join(" ") : lane.replace(/[()]| channel/g, "");
  const name = words.replace(/^stream of | stream/g, ""), half = MOST_LANE_CHARACTERS / 2;
  return name.length > MOST_LANE_CHARACTERS ? `${name.slice(0, half)}…${name.slice(-half)}` : name;
}

/** The chart of a `view` of `tasks`, with a row for each lane in `rows`. `Timeline` sets those. */
class LaneChart {
  element = byId("timeline");

  /** Null for a span whose rank is left out. */
  row(span) {
    return this.rowOfLane.get(this.tasks.lane[span]) ?? null;
  }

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
