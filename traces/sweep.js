// The page of a sweep.

// Okabe and Ito's colours, which colour-blind readers can tell apart. Further curves differ by their dashes.
const CURVE_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", INK];
const DASHES = ["solid", "dash", "dot", "dashdot"];

function describe([size, us, gbps, ofLimit, , algorithm]) {
  const rate = gbps === null ? "" : `, ${figures(gbps)} GB/s`;
  const share = ofLimit === null ? "" : `, ${(100 * ofLimit).toFixed(1)}% of limit`;
  return `${formatSize(size)}: ${formatUs(us)}${rate}${share}${algorithm ? `<br>${literal(algorithm)}` : ""}`;
}

/** Logarithmic, with round times far enough apart for their labels; or linear, if the times are within tenfold. */
function timeAxis(times) {
  const powers = times.filter((us) => us > 0).map(Math.log10);
  const [low, high] = [Math.min(...powers), Math.max(...powers)];
  if (!(high - low >= 1)) return { rangemode: "tozero", ticksuffix: " µs", exponentformat: "none" };
  const tickvals = [];
  for (let power = Math.floor(low); power <= Math.ceil(high); power++) {
    tickvals.push(...(high - low > 4 ? [1] : [1, 2, 5]).map((digit) => digit * 10 ** power));
  }
  return { type: "log", tickvals, ticktext: tickvals.map((us) => formatUs(us)) };
}

function draw({ series }) {
  const sizes = [...new Set(series.flatMap(([, points]) => points.map(([size]) => size)))].sort((a, b) => a - b);
  const ticks = sizes.filter((size, place) => size > 0 && place % Math.ceil(sizes.length / 12) === 0);
  const curves = (value) =>
    series.map(([name, points], place) => ({
      mode: "lines+markers",
      name: literal(name),
      x: points.map(([size]) => size),
      y: points.map(value),
      line: {
        color: CURVE_COLOURS[place % CURVE_COLOURS.length],
        dash: DASHES[Math.floor(place / CURVE_COLOURS.length) % DASHES.length],
      },
      hovertext: points.map((point) => `<b>${literal(name)}</b><br>${describe(point)}`),
      hoverinfo: "text",
    }));
  const plot = (id, value, yaxis) => {
    const xaxis = axis({ type: "log", tickvals: ticks, ticktext: ticks.map(formatSize) });
    return chart(byId(id), curves(value), { height: 400, showlegend: true, xaxis, yaxis: axis(yaxis) }, [
      "zoom2d",
      "pan2d",
      "toImage",
    ]);
  };
  return Promise.all([
    plot("bandwidth", ([, , gbps]) => gbps, { title: { text: "GB/s" }, rangemode: "tozero" }),
    plot("time", ([, us]) => us, timeAxis(series.flatMap(([, points]) => points.map(([, us]) => us)))),
  ]);
}
