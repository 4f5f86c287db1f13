// Line charts: one measure, a line for each run.

/** A point arrives as [x, y], and a thinned stretch as [first x, last x, mean, low, high, not finite]. */
function readPoint(cells) {
  if (cells.length === 2) {
    const [x, y] = cells;
    return { x, first: x, last: x, y, low: y, high: y, bad: typeof y === "number" ? 0 : 1 };
  }
  const [first, last, y, low, high, bad] = cells;
  return { x: (first + last) / 2, first, last, y, low, high, bad };
}

/** An exponential moving average that is not pulled towards zero at its start. */
function smoothed(points, weight) {
  let [sum, total] = [0, 0];
  return points.map((point) => {
    if (typeof point.y !== "number") return point;
    [sum, total] = [sum * weight + point.y, total * weight + 1];
    return { ...point, y: sum / total };
  });
}

/** The runs of neighbours for which `holds`. */
function stretches(points, holds) {
  const found = [[]];
  for (const point of points) {
    if (holds(point)) found.at(-1).push(point);
    else if (found.at(-1).length) found.push([]);
  }
  return found.filter((stretch) => stretch.length);
}

function drawLine({ run, points, restarts }, { x, y, box }, { smoothing = 0, fits }) {
  const trace = (stretch, key) =>
    stretch.map((point) => `${x.at(point.x)},${fits(point[key]) ? y.at(point[key]) : box.bottom}`).join("L");
  const pieces = (all) => stretches(all, (point) => fits(point.y));
  const line = (all, kind) =>
    svg("path", { class: kind, d: pieces(all).map((piece) => `M${trace(piece, "y")}`).join("") });
  const isThinned = points.some((point) => point.first !== point.last);
  const isSmoothed = smoothing > 0 && points.length > 40;
  const outline = (piece) => `M${trace(piece, "high")}L${trace([...piece].reverse(), "low")}Z`;
  const dotted = pieces(points).filter((piece) => piece.length === 1 || points.length <= 40).flat();
  const crosses = distinct(points.filter((point) => point.bad).map((point) => 8 * Math.round(x.at(point.x) / 8)));
  return svg("g", { "--colour": run.colour },
    isThinned && svg("path", { class: "band", d: pieces(points).map(outline).join("") }),
    isSmoothed && !isThinned && line(points, "line raw"),
    line(isSmoothed ? smoothed(points, smoothing) : points, "line"),
    dotted.map((point) => svg("circle", { class: "point", cx: x.at(point.x), cy: y.at(point.y), r: 2.3 })),
    crosses.length > 0 &&
      svg("path", { class: "not-finite", d: crosses.map((at) => `M${at - 3},2l6,6m0,-6l-6,6`).join("") }),
    restarts.map(x.at).filter((at) => at >= box.left && at <= box.right).map((at) =>
      svg("line", { class: "restart", x1: at, x2: at, y1: box.top, y2: box.bottom })));
}

const nearest = (items, distance) =>
  items.reduce((best, item) => (distance(item) < distance(best) ? item : best));

function describePoint({ run, point, restarted }, { describeX, formatY = formatValue }) {
  const isStretch = point.first !== point.last;
  const notes = [isStretch ? describeX(point.first, point.last) : describeX(point.x)];
  if (isStretch && typeof point.y === "number") {
    notes.push(`mean of values from ${formatY(point.low)} to ${formatY(point.high)}`);
  }
  if (isStretch && point.bad) notes.push(`${formatCount(point.bad)} not finite`);
  if (restarted !== undefined) notes.push(`restarted at ${describeX(restarted)}`);
  return html("tr", {}, html("td", {}, label(run)), html("td", { class: "number" }, formatY(point.y)),
    html("td", { class: "faint" }, notes.join("; ")));
}

/** Marks and lists the logged values, never the smoothed ones, that are nearest to the pointer. */
function showValues(event, [across, up], { lines, x, y, box, fits, overlay }, options) {
  const away = (value) => Math.abs(x.at(value) - across);
  const wanted = x.valueAt(across);
  const height = ({ point }) => (fits(point.y) ? y.at(point.y) : box.top);
  const found = lines.filter(({ points }) => points.length).map(({ run, points, restarts }) => ({
    run,
    point: nearest(points, (point) => Math.abs(point.x - wanted)),
    restarted: restarts.find((restart) => away(restart) < 5),
  }));
  if (found.length === 0) return;
  const listed = found
    .sort((a, b) => Math.abs(height(a) - up) - Math.abs(height(b) - up)).slice(0, 10)
    .sort((a, b) => height(a) - height(b));
  fill(overlay, {}, [
    svg("line", { class: "cursor", x1: across, x2: across, y1: box.top, y2: box.bottom }),
    listed.map((item) => svg("circle",
      { class: "point", "--colour": item.run.colour, cx: x.at(item.point.x), cy: height(item), r: 4 }))]);
  showTip(event, html("table", {}, listed.map((item) => describePoint(item, options))));
}

/**
 * `lines` are {run, points, restarts}. `options` are {describeX, formatX, formatY, formatTickY, finest,
 * log, smoothing, fromZero, zoom, onZoom(range or null)}.
 */
function lineChart(title, allLines, options) {
  const inView = (point) => !options.zoom || (point.x >= options.zoom[0] && point.x <= options.zoom[1]);
  const lines = allLines.map((line) => ({ ...line, points: line.points.filter(inView) }));
  const points = lines.flatMap((line) => line.points);
  const values = points.flatMap((point) => [point.low, point.high]).filter(Number.isFinite);
  const log = options.log && values.some((value) => value > 0) && !values.some((value) => value < 0);
  const fits = (value) => Number.isFinite(value) && (!log || value > 0);
  const xs = points.flatMap((point) => [point.first, point.last]);
  let drawn, dragFrom;

  const { frame, plot } = chartCard(title, () => {
    const axes = drawAxes(plot,
      { range: options.zoom ?? extent([0, ...xs]), format: options.formatX, finest: options.finest },
      { range: extent(values.filter(fits).concat(options.fromZero ? 0 : [])), log, format: options.formatTickY });
    drawn = { ...axes, lines, fits, overlay: svg("g") };
    fill(plot, {}, [lines.map((line) => drawLine(line, axes, { ...options, fits })).reverse(), drawn.overlay]);
  });
  const pointer = (event) => {
    const { left, top } = plot.getBoundingClientRect();
    return [Math.max(drawn.box.left, Math.min(event.clientX - left, drawn.box.right)), event.clientY - top];
  };
  const dragged = (event) => extent([dragFrom ?? pointer(event)[0], pointer(event)[0]]);
  fill(plot, {
    onpointerdown: (event) => { dragFrom = pointer(event)[0]; },
    onpointermove: (event) => {
      const [from, to] = dragged(event);
      const { top, bottom } = drawn.box;
      drawn.overlay.replaceChildren(
        svg("rect", { class: "selection", x: from, width: to - from, y: top, height: bottom - top }));
      showValues(event, pointer(event), drawn, options);
    },
    onpointerup: (event) => {
      const [from, to] = dragged(event);
      dragFrom = undefined;
      if (to - from > 6) options.onZoom([from, to].map(drawn.x.valueAt));
    },
    onpointerleave: () => {
      dragFrom = undefined;
      drawn?.overlay.replaceChildren();
      hideTip();
    },
  }, []);
  return frame;
}

/** A grid of line charts that zoom together. `charts()` gives each one's [title, lines, options]. */
function chartGrid(charts) {
  const grid = html("div", { class: "grid" });
  const reset = html("button", { onclick: () => onZoom(null) }, "Reset zoom");
  let zoom = null;
  const draw = () => {
    hideTip();
    reset.hidden = !zoom;
    grid.replaceChildren(...charts().map(([title, lines, options]) =>
      lineChart(title, lines, { ...options, zoom, onZoom })));
  };
  const onZoom = (range) => {
    zoom = range;
    draw();
  };
  draw();
  return { grid, reset, draw };
}
