// The timeline zoomed out: one cell for each few pixels, coloured by the work in it and shaded by how much there is.

/** How much a kind of work counts towards a cell's colour. Communication is what a reader looks for. */
const WEIGHTS = { stopped: 8, transfer: 4, reduce: 4, folded: 1, compute: 1, local: 1 };
const PALEST = 0.3;
const WAIT = GROUPS.indexOf("wait");

/** Whether a lane has more work in view than its pixels can tell apart, so that bars would paint over each other. */
function isCrowded(tasks, [, first, end], widthPx) {
  let working = 0;
  for (let span = first; span < end; span++) {
    if (WEIGHTS[GROUPS[tasks.group[span]]] && tasks.length[span]) working++;
  }
  return working > widthPx / 2;
}

/** For each column and group, how many of these lanes are in a task of that group, on average. */
function fillOf(tasks, lanes, from, dx, columns) {
  const kinds = GROUPS.length;
  // First how much fuller each cell is than the one before it, so that a long task costs no more than a short one.
  const filled = new Float64Array((columns + 2) * kinds);
  const edge = (time, kind, rise) => {
    const position = Math.min(Math.max((time - from) / dx, 0), columns);
    const column = Math.floor(position);
    filled[column * kinds + kind] += rise * (column + 1 - position);
    filled[(column + 1) * kinds + kind] += rise * (position - column);
  };
  for (const [, first, stop] of lanes) {
    for (let span = first; span < stop; span++) {
      if (tasks.early[span]) {
        edge(tasks.start[span], WAIT, 1);
        edge(tasks.began(span), WAIT, -1);
      }
      edge(tasks.began(span), tasks.group[span], 1);
      edge(tasks.end[span], tasks.group[span], -1);
    }
  }
  for (let cell = kinds; cell < filled.length; cell++) filled[cell] += filled[cell - kinds];
  return (column) => filled.subarray(column * kinds, (column + 1) * kinds);
}

/** The group with the largest weighted fill; null if all are 0 but for rounding. */
function fullest(fill, weights) {
  let [best, most] = [null, 1e-9];
  for (let group = 0; group < fill.length; group++) {
    if (fill[group] * weights[group] > most) [best, most] = [group, fill[group] * weights[group]];
  }
  return best;
}

/** Two heat maps: the colours, and over them a veil that is thinner the more of a cell is work. */
function cellTraces({ tasks, view, hidden, plotPx, widthPx, lanePx }, lanes, firstRow) {
  const [lanesPerRow, columns] = [Math.ceil(lanes.length / (plotPx / 2)), Math.ceil(widthPx / 2)];
  const dx = (view.to - view.from) / columns;
  const shown = GROUPS.map((name) => (hidden.has(name) ? 0 : 1));
  const weights = GROUPS.map((name, group) => shown[group] * (WEIGHTS[name] ?? 0));
  const [colours, shares] = [[], []];
  for (let row = 0; row < lanes.length; row += lanesPerRow) {
    const own = lanes.slice(row, row + lanesPerRow);
    const ranks = new Set(own.map(([lane]) => tasks.laneRank[lane])).size;
    const fillAt = fillOf(tasks, own, view.from, dx, columns);
    const fills = Array.from({ length: columns }, (_, column) => fillAt(column));
    const work = fills.map((fill) => fill.reduce((sum, amount, group) => (weights[group] ? sum + amount : sum), 0));
    colours.push(fills.map((fill) => fullest(fill, weights) ?? fullest(fill, shown)));
    shares.push(work.map((amount) => (amount > 1e-9 ? Math.min(amount / ranks, 1) : null)));
  }
  const common = {
    type: "heatmap",
    ...{ x0: view.from + dx / 2, dx, y0: firstRow + (lanesPerRow - 1) / 2, dy: lanesPerRow },
    ygap: lanePx >= 6 ? Math.round(lanePx / 4) : 0,
    zmin: 0,
    showscale: false,
  };
  const byGroup = GROUPS.map((name, group) => [group / (GROUPS.length - 1), COLOURS[name]]);
  const veil = [1 - PALEST, 0].map((opacity, share) => [share, translucent(CARD, opacity)]);
  return [
    { ...common, z: colours, zmax: GROUPS.length - 1, colorscale: byGroup, hoverinfo: "none" },
    { ...common, name: "share of work", z: shares, zmax: 1, colorscale: veil, hoverinfo: "skip" },
  ];
}
