// What every page shares: unpacking, units, the look of a chart, and starting up.
"use strict";

const INK = "#1d2433";
const FAINT = "#5f6b7d";
const GRID = "#e9ecf1";
const BAD = "#d12f3c";
const COLOURS = {
  transfer: "#3b7ddd",
  reduce: "#12918a",
  local: "#8f72cc",
  compute: "#f0a030",
  record: "#a3aec0",
  wait: "#e4e8ee",
  other: "#d9cbb5",
  stopped: "#f6b9bd",
};

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const figures = (number, digits = 4) => String(Number(number.toPrecision(digits)));

/** Plotly reads some HTML in labels, so every name that reaches it passes through here. */
const literal = (text) => text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

function formatUs(us, digits = 4) {
  const [unit, size] = us >= 1e6 ? ["s", 1e6] : us >= 1e3 ? ["ms", 1e3] : ["µs", 1];
  return `${figures(us / size, digits)} ${unit}`;
}

function formatSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${figures(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** A Response whose body is what `packed` in page.py was given. */
function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = binary.charCodeAt(place);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

const axis = (settings) => ({ gridcolor: GRID, zeroline: false, ticks: "", automargin: true, ...settings });

/** Draw or redraw a chart. `buttons` are those of Plotly's tool bar. */
function chart(element, traces, layout, buttons = []) {
  const look = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: FAINT },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    hoverlabel: { bgcolor: "white", bordercolor: FAINT, font: { color: INK }, align: "left", namelength: -1 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hovermode: "closest",
  };
  const config = {
    responsive: true,
    displaylogo: false,
    showTips: false,
    doubleClick: layout.meta?.ownDoubleClick ? false : "reset+autosize",
    displayModeBar: buttons.length > 0 && "hover",
    modeBarButtons: buttons.length ? [buttons] : false,
  };
  element.style.height = `${layout.height}px`;
  return Plotly.react(element, traces, { ...look, ...layout }, config);
}

addEventListener("DOMContentLoaded", async () => {
  const library = document.createElement("script");
  library.textContent = await unpack(byId("plotly").textContent).text();
  document.head.append(library);
  await draw(JSON.parse(byId("data").textContent));
  document.body.dataset.ready = "true";
});
