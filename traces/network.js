// The network: its ranks and switches, with each direction of a link drawn from its source to its middle.

const LOADS = [
  ["unused", 0, themed("record")],
  ["up to 25%", 0.25, themed("light")],
  ["up to 50%", 0.5, COLOURS.transfer],
  ["up to 75%", 0.75, COLOURS.compute],
  ["over 75%", Infinity, BAD],
];

/** Ranks alone stand in a circle. Otherwise they are the lowest row, and a switch is higher the more it joins. */
function placeNodes({ ranks, nodes, links }) {
  const turn = (rank) => (2 * Math.PI * rank) / ranks;
  if (!links.some(([src]) => src >= ranks)) return nodes.map((_, rank) => [Math.sin(turn(rank)), Math.cos(turn(rank))]);
  const places = nodes.map((_, node) => (node < ranks ? [node, 0] : null));
  for (let row = 1, below = links; below.length; row++) {
    below = links.filter(([src, dst]) => places[src] && !places[dst]);
    const joined = new Map();
    for (const [src, dst] of below) joined.set(dst, [...(joined.get(dst) ?? []), places[src][0]]);
    const middle = (node) => joined.get(node).reduce((sum, x) => sum + x) / joined.get(node).length;
    const inOrder = [...joined.keys()].sort((one, other) => middle(one) - middle(other));
    const most = Math.max(...inOrder.map((node) => joined.get(node).length));
    inOrder.forEach((node, place) => {
      places[node] = [((place + 0.5) * ranks) / inOrder.length - 0.5, row - 0.6 * (1 - joined.get(node).length / most)];
    });
  }
  return places.map((place) => place ?? [null, null]);
}

function drawNetwork(network) {
  const places = placeNodes(network);
  const inRows = network.links.some(([src]) => src >= network.ranks);
  /** A link within a row hangs below it, so that it does not run through the nodes between. */
  const along = ([src, dst], share) => {
    const [[x0, y0], [x1, y1]] = [places[src], places[dst]];
    const sag = inRows && y0 === y1 ? 0.2 + Math.min(Math.abs(x1 - x0) / 16, 0.6) : 0;
    return [x0 + (x1 - x0) * share, y0 + (y1 - y0) * share - sag * Math.sin(Math.PI * share)];
  };
  const at = (points) => ({ x: points.map((point) => point[0]), y: points.map((point) => point[1]) });
  const lines = LOADS.map(([name, most, color], load) => {
    const links = network.links.filter((link) => link[4] <= most && link[4] > (LOADS[load - 1]?.[1] ?? -1));
    const halves = links.flatMap((link) => [...[0, 0.1, 0.2, 0.35, 0.5].map((share) => along(link, share)), [null, null]]);
    return { mode: "lines", name, ...at(halves), line: { color, width: load ? 2 : 0.5 }, hoverinfo: "skip" };
  });
  const loads = {
    mode: "none",
    name: "loads",
    showlegend: false,
    ...at(network.links.map((link) => along(link, 0.35))),
    hovertext: network.links.map(
      ([, , name, bytes, use]) => `<b>${literal(name)}</b><br>${(100 * use).toFixed(1)}% used, ${formatSize(bytes)}`,
    ),
    hoverinfo: "text",
  };
  const few = network.ranks <= 32;
  const nodes = {
    mode: "markers+text",
    showlegend: false,
    ...at(places),
    text: network.nodes.map((_, node) => (few && node < network.ranks ? String(node) : "")),
    textfont: { color: CARD, size: 10 },
    marker: { color: FAINT, size: few ? 18 : 6, symbol: places.map((_, node) => (node < network.ranks ? "circle" : "square")) },
    hovertext: network.nodes.map(literal),
    hoverinfo: "text",
  };
  return chart(byId("network"), [...lines.filter(({ x }) => x.length), loads, nodes], {
    height: 420,
    margin: { l: 8, r: 8, t: 40, b: 8 },
    showlegend: true,
    xaxis: axis({ visible: false, ...(!inRows && { scaleanchor: "y" }) }),
    yaxis: axis({ visible: false }),
  }, ["zoom2d", "pan2d", "toImage"]);
}
