// Scales and their ticks.

/** About `count` round numbers within [low, high], no closer than `finest`. */
function linearTicks(low, high, count, finest = 0) {
  const rough = Math.max(high / count - low / count, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / gap);
  return Array.from({ length: count + 1 }, (_, i) => +((first + i) * gap).toPrecision(14))
    .filter((tick) => tick <= high);
}

function logTicks(low, high, count) {
  const decades = Math.log10(high) - Math.log10(low);
  if (decades < 1) return linearTicks(low, high, count);
  const powers = linearTicks(Math.log10(low) - 1, Math.log10(high), count + 1, 1);
  return powers
    .flatMap((power) => (decades < 2.5 ? [1, 3] : [1]).map((factor) => Number(`${factor}e${power}`)))
    .filter((tick) => tick >= low && tick <= high);
}

/** The least and the greatest of `values`; [1, 1] if there are none. */
function extent(values) {
  if (values.length === 0) return [1, 1];
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)],
    [Infinity, -Infinity]);
}

/** Maps the values [low, high], widened by the part `margin`, to the pixels [from, to]. */
function scale([low, high], [from, to], { log = false, margin = 0, finest = 0 } = {}) {
  // Halved, so that the difference of any two finite numbers is finite.
  const warp = log ? Math.log10 : (value) => value / 2;
  const unwarp = log ? (value) => 10 ** value : (value) => value * 2;
  let [a, b] = [warp(low), warp(high)];
  const isFlat = b - a <= Math.abs(a) * 1e-12;
  const room = isFlat ? Math.max(Math.abs(a) * 0.05, finest / 2) || 0.5 : (b - a) * margin;
  [a, b] = [a - room, b + room];
  const bound = (value) => Math.max(-Number.MAX_VALUE, Math.min(unwarp(value), Number.MAX_VALUE));
  return {
    at: (value) => +(from + ((warp(value) - a) / (b - a)) * (to - from)).toFixed(1),
    valueAt: (pixel) => unwarp(a + ((pixel - from) / (to - from)) * (b - a)),
    ticks: (count) => (log ? logTicks : linearTicks)(bound(a), bound(b), count, finest),
  };
}

function formatTick(value) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) return value.toExponential();
  const [unit, suffix] = size >= 1e6 ? [1e6, "M"] : size >= 1e4 ? [1e3, "k"] : [1, ""];
  return +(value / unit).toPrecision(12) + suffix;
}

/**
 * Empties `plot` and draws its axes. `across` and `up` are {range, format, ticks, ...scale's options}.
 * Returns the two scales and the box between the axes.
 */
function drawAxes(plot, across, up) {
  const box = { top: 10, bottom: plot.clientHeight - 22, right: plot.clientWidth - 16 };
  const y = scale(up.range, [box.bottom, box.top], { margin: 0.04, ...up });
  const rows = y.ticks(6).map((tick) => [y.at(tick), (up.format ?? formatTick)(tick)]);
  box.left = 10 + 6.6 * Math.max(3, ...rows.map(([, text]) => text.length));
  const x = scale(across.range, [box.left, box.right], across);
  const columns = across.ticks ?? x.ticks(Math.max(2, Math.floor((box.right - box.left) / 55)));
  plot.replaceChildren();
  fill(plot, {}, [
    rows.map(([at, text]) => [
      svg("line", { class: "rule", x1: box.left, x2: box.right, y1: at, y2: at }),
      svg("text", { x: box.left - 6, y: at + 4, "text-anchor": "end" }, text)]),
    columns.map((tick) => svg("text", { x: x.at(tick), y: box.bottom + 17, "text-anchor": "middle" },
      (across.format ?? formatTick)(tick))),
  ]);
  return { x, y, box };
}

/** A card whose `draw(plot)` is called once it has a size, and again when that changes. */
function chartCard(title, draw) {
  const plot = svg("svg", { role: "img", "aria-label": title });
  const frame = html("div", { class: "card chart" }, html("h3", {}, title), plot);
  new ResizeObserver(() => plot.clientWidth && draw(plot)).observe(frame);
  return { frame, plot };
}
