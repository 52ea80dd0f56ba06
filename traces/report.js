// The page of a run or a check.

const MOST_RANK_BARS = 128;
const still = (settings) => axis({ fixedrange: true, ...settings });
/** For an axis whose labels fit its chart's margin. To find a margin, Plotly draws the chart twice. */
const fitted = (settings) => still({ automargin: false, ...settings });
const rankTicks = (ranks) => ({
  dtick: 2 ** Math.max(Math.ceil(Math.log2(ranks / 16)), 0),
  showgrid: false,
  ticklabelstandoff: 4,
});

async function draw(data) {
  const shapes = await Promise.all(data.shapes.map(async (shape) => ({ ...shape, tasks: await Tasks.unpack(shape.timeline) })));
  const timeline = new Timeline();
  const showShape = async ({ title, tasks, marks, finished }) => {
    if (timeline.tasks === tasks) return;
    byId("shape").textContent = title && `Shown: ${title}`;
    byId("chosen").replaceChildren();
    await timeline.load(tasks, marks, finished);
    await new Promise((resolve) => setTimeout(resolve)); // so that it is on the screen while the rest is drawn
    await drawTraffic(tasks);
  };
  await showShape(shapes[0]);
  timeline.listen();
  for (const button of document.querySelectorAll("button[data-spans]")) {
    button.onclick = async () => {
      await showShape(shapes[button.dataset.shape]);
      await timeline.reveal(button.dataset.spans.split(" ").map(Number));
    };
  }
  await Promise.all([
    ...data.cycles.map((cycle, place) => cycle && drawCycle(byId(`cycle-${place + 1}`), cycle)),
    data.links?.length && drawLinks(data.links, data.active_us),
    data.network && drawNetwork(data.network),
    data.ranks && drawRanks(data.ranks, data.active_us),
  ]);
}

function drawCycle(element, { waits, more }) {
  const nodes = waits.map(([rank, stream, place]) => ({
    name: String(rank),
    label: waits.length > 8 ? "" : `${literal(stream)}<br>${literal(place)}`,
    hover: `rank ${rank}, ${literal(stream)}<br>${literal(place)}`,
  }));
  if (more) nodes.push({ name: "…", label: `${more} more`, hover: counted(more, "more wait") });
  const angles = nodes.map((_, place) => (2 * Math.PI * place) / nodes.length);
  const size = nodes.length > 8 ? 26 : 34;
  // One arc from each wait to the next, which also serves a cycle of one or two.
  const gap = nodes.length > 8 ? 0.125 : 0.2;
  const arcs = angles.map((from) => {
    const turns = Array.from(
      { length: 25 },
      (_, n) => from + gap + ((2 * Math.PI) / nodes.length - 2 * gap) * (n / 24),
    );
    const marker = {
      symbol: "arrow",
      angleref: "previous",
      size: turns.map((_, n) => (n === 24 ? 10 : 0)),
      opacity: 1,
      line: { width: 0 },
    };
    return {
      mode: "lines+markers",
      x: turns.map(Math.sin),
      y: turns.map(Math.cos),
      line: { color: BAD, width: 1.5 },
      marker,
      hoverinfo: "skip",
    };
  });
  const circles = {
    mode: "markers+text",
    x: angles.map(Math.sin),
    y: angles.map(Math.cos),
    text: nodes.map((node) => `<b>${node.name}</b>`),
    textfont: { color: INK },
    marker: { size, color: COLOURS.stopped, line: { color: BAD, width: 1.5 } },
    hovertext: nodes.map((node) => node.hover),
    hoverinfo: "text",
  };
  const side = (position, low, high) => (Math.abs(position) < 0.01 ? "auto" : position > 0 ? low : high);
  const labels = nodes.map(({ label }, place) => {
    const [x, y] = [Math.sin(angles[place]), Math.cos(angles[place])];
    const sideways = Math.abs(x) > 0.01;
    return {
      text: label,
      x: x * 1.2,
      y: y * 1.2,
      xanchor: sideways ? side(x, "left", "right") : "center",
      yanchor: sideways ? "middle" : side(y, "bottom", "top"),
      showarrow: false,
      font: { size: 11 },
    };
  });
  const reach = nodes.length > 8 ? 1.2 : 1.6;
  return chart(element, [...arcs, circles], {
    height: 320,
    showlegend: false,
    annotations: [
      ...labels.filter(({ text }) => text),
      { text: "each rank waits<br>for the next", x: 0, y: 0, showarrow: false },
    ],
    xaxis: still({ visible: false, range: [-reach, reach], scaleanchor: "y" }),
    yaxis: still({ visible: false, range: [-reach, reach] }),
  });
}

function drawLinks(links, activeUs) {
  const y = links.map((_, place) => place);
  const label = ({ name, count }, most) =>
    literal(name.slice(0, most)) + (count > 1 ? ` (+${(count - 1).toLocaleString("en")} alike)` : "");
  const hovertext = links.map(
    (link) => `<b>${label(link)}</b><br>${formatSize(link.size_bytes)}, busy for ${formatUs(link.busy_us)}`,
  );
  const bar = (name, x, color) => ({
    type: "bar",
    orientation: "h",
    name,
    x,
    y,
    marker: { color },
    hovertext,
    hoverinfo: "text",
  });
  const busy = bar(
    "busy",
    links.map((link) => link.busy_us / (activeUs || 1)),
    COLOURS.wait,
  );
  const used = bar(
    "capacity used",
    links.map((link) => link.utilization),
    COLOURS.transfer,
  );
  Object.assign(used, {
    texttemplate: "%{x:.1%}",
    textposition: "auto",
    textangle: 0,
    constraintext: "none",
    textfont: { size: 11 },
  });
  return chart(byId("links"), [busy, used], {
    height: 70 + (links.length > 8 ? 21 : 36) * links.length,
    barmode: "overlay",
    xaxis: still({ range: [0, 1], tickformat: ".0%" }),
    yaxis: still({
      autorange: "reversed",
      tickvals: y,
      ticktext: links.map((link) => label(link, 48)),
      ticklabelstandoff: 6,
      showgrid: false,
    }),
  });
}

function drawTraffic(tasks) {
  const block = tasks.trafficBlock;
  const size = Math.ceil(tasks.ranks / block);
  const z = Array.from({ length: size }, () => Array(size).fill(null));
  let most = 0;
  for (const [src, dst, bytes] of tasks.foldedTraffic) most = Math.max(most, (z[src][dst] = bytes));
  for (let span = 0; span < tasks.count; span++) {
    if (tasks.src[span] < 0 || tasks.peer[span] === tasks.rank(span) || !tasks.done[span]) continue;
    const [src, dst] = tasks.ends(span).map((rank) => Math.floor(rank / block));
    most = Math.max(most, (z[src][dst] += tasks.size[span]));
  }
  Plotly.purge(byId("traffic"));
  byId("traffic").replaceChildren();
  if (!most) return byId("traffic").replaceChildren("No bytes moved between ranks.");
  const name = (cell) =>
    block > 1 ? `ranks ${cell * block}..${Math.min((cell + 1) * block, tasks.ranks) - 1}` : `rank ${cell}`;
  const ticks = [0, most / 2, most];
  const cells = {
    type: "heatmap",
    z,
    ...{ x0: (block - 1) / 2, dx: block, y0: (block - 1) / 2, dy: block, zmin: 0, zmax: most },
    ...(size <= 32 && { xgap: 1, ygap: 1 }),
    colorscale: [
      [0, themed("least")],
      [1, themed("most")],
    ],
    colorbar: { tickvals: ticks, ticktext: ticks.map(formatSize), thickness: 10, outlinewidth: 0 },
    text: z.map((row, src) =>
      row.map((bytes, dst) => bytes && `${formatSize(bytes)} from ${name(src)} to ${name(dst)}`),
    ),
    hoverinfo: "text",
    hoverongaps: false,
  };
  return chart(byId("traffic"), [cells], {
    height: 406,
    plot_bgcolor: PAPER,
    margin: { l: 68, r: 96, t: 8, b: 44 },
    xaxis: fitted({ title: { text: "to rank" }, ...rankTicks(tasks.ranks) }),
    yaxis: fitted({ title: { text: "from rank" }, autorange: "reversed", ...rankTicks(tasks.ranks) }),
  });
}

function drawRanks(ranks, activeUs) {
  const parts = [
    ["transfer", COLOURS.transfer, (use) => use.transfer_us - use.overlap_us],
    ["transfer and compute at once", COLOURS.reduce, (use) => use.overlap_us],
    ["compute", COLOURS.compute, (use) => use.compute_us - use.overlap_us],
    [
      "local work alone",
      COLOURS.local,
      (use) => activeUs - use.idle_us - use.transfer_us - use.compute_us + use.overlap_us,
    ],
    ["idle", COLOURS.wait, (use) => use.idle_us],
  ];
  const figure = (use, name) => `${name} ${formatUs(use[`${name}_us`])}`;
  const hovertext = ranks.map(
    (use) => `<b>rank ${use.rank}</b><br>${["idle", "transfer", "compute", "overlap"].map((name) => figure(use, name)).join("<br>")}`,
  );
  const traces = parts.map(([name, color, time]) => ({
    ...(ranks.length > MOST_RANK_BARS
      ? {
          type: "scatter",
          mode: "lines",
          stackgroup: "ranks",
          fillcolor: color,
          line: { shape: "hvh", width: 0, color },
        }
      : { type: "bar", marker: { color } }),
    name,
    y: ranks.map((use) => Math.max(time(use), 0)),
    hovertext,
    hoverinfo: "text",
  }));
  return chart(
    byId("ranks"),
    traces.filter(({ y }) => y.some((us) => us > 1e-6)),
    {
      height: 260,
      barmode: "stack",
      showlegend: true,
      margin: { l: 60, r: 8, t: 40, b: 44 },
      xaxis: fitted({ title: { text: "rank" }, ...rankTicks(ranks.length) }),
      yaxis: fitted(timeTicks(0, activeUs, 5)),
    },
  );
}
