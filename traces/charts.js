// What every page shares: unpacking, units, the look of a chart, and starting up.
"use strict";

/** A colour of page.css, which is light or dark as the reader's system is when the page opens. */
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const [INK, FAINT, GRID, BAD, CARD, PAPER] = ["ink", "faint", "rule", "bad", "card", "paper"].map(themed);
const translucent = (hex, opacity) =>
  `rgba(${hex.match(/\w\w/g).map((byte) => parseInt(byte, 16)).join(", ")}, ${opacity})`;
const COLOURS = {
  transfer: "#3b7ddd",
  reduce: "#12918a",
  local: "#8f72cc",
  compute: "#f0a030",
  folded: "#2456b8",
  ...Object.fromEntries(["record", "wait", "other", "stopped"].map((group) => [group, themed(group)])),
};

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const figures = (number, digits = 4) => String(Number(number.toPrecision(digits)));

/** Plotly reads some HTML in labels, so every name that reaches it passes through here. */
const literal = (text) => text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

/** The unit that suits a time, and how many µs it has. */
const unitOf = (us) => (us >= 1e6 ? ["s", 1e6] : us >= 1e3 ? ["ms", 1e3] : ["µs", 1]);

function formatUs(us, digits = 4) {
  const [unit, size] = unitOf(us);
  return `${figures(us / size, digits)} ${unit}`;
}

/** The title and ticks of an axis whose values are µs: about `most` round times, in a unit that suits the stretch. */
function timeTicks(from, to, most) {
  const rough = (to - from || 1) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((digit) => digit * power >= rough) * power;
  const [unit, size] = unitOf(step * 10);
  const tickvals = [];
  for (let tick = Math.max(Math.ceil(from / step), 0); tick * step <= to; tick++) tickvals.push(tick * step);
  const ticktext = tickvals.map((us) => (us / size).toLocaleString("en", { maximumSignificantDigits: 15 }));
  return { title: { text: unit, standoff: 4 }, tickvals, ticktext };
}

function formatSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${figures(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** For browsers from before 2025. */
function fromBase64(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = binary.charCodeAt(place);
  return bytes;
}

/** A Response whose body is what `packed` in page.py was given. */
function unpack(text) {
  const bytes = (Uint8Array.fromBase64 ?? fromBase64)(text);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
}

const axis = (settings) => ({ gridcolor: GRID, zeroline: false, ticks: "", automargin: true, ...settings });

/** Draw or redraw a chart. `buttons` are those of Plotly's tool bar. */
function chart(element, traces, layout, buttons = []) {
  const look = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: FAINT },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    hoverlabel: { bgcolor: CARD, bordercolor: FAINT, font: { color: INK }, align: "left", namelength: -1 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hovermode: "closest",
    paper_bgcolor: CARD,
    plot_bgcolor: CARD,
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
