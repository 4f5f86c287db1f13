// The sections about runs. Each gives null if it has nothing to show.

const MOST_METRIC_COLUMNS = 8;
const MOST_RUN_COLUMNS = 10;

/** Validation and test results come first, since runs are judged by them. */
function metricNames(runs, key) {
  const rank = (name) => (name === report.sweep?.metric ? 0 : /^(val|test)/.test(name) ? 1 : /loss/.test(name) ? 2 : 3);
  return distinct(runs.flatMap((run) => [...run[key].keys()])).sort((a, b) => rank(a) - rank(b));
}

/** A run's name, with a box that shows or hides it in the rest of the page. */
const runSwitch = (run) => html("label", { class: "run", "--colour": run.colour, title: run.path },
  html("input", { type: "checkbox", checked: "", onchange: (event) => showRun(run, event.target.checked) }),
  html("span", { class: "name" }, run.name));

function lastAndBest(run, name) {
  const last = formatValue(run.metrics.get(name));
  const [best, step] = run.best.get(name) ?? [];
  return best === undefined || formatValue(best) === last ? last
    : html("span", {}, last, html("span", { class: "faint best", title: `at step ${formatCount(step)}` },
      ` (best ${formatValue(best)})`));
}

function runSection(runs) {
  const metrics = metricNames(runs, "metrics").slice(0, MOST_METRIC_COLUMNS);
  const steps = ({ step, total_steps: total }) =>
    formatCount(step) + (total && total !== step ? ` of ${formatCount(total)}` : "");
  return html("section", { id: "runs" }, card("", table([
    { title: "run", cell: runSwitch },
    { title: "status", cell: (run) => statusWord(run.status) },
    { title: "steps", number: true, cell: steps },
    ...metrics.map((name) => ({ title: name, number: true, cell: (run) => lastAndBest(run, name) })),
    { title: "samples/s", number: true, cell: (run) => formatCount(run.samples_per_second) },
    { title: "time", number: true, cell: (run) => formatDuration(run.seconds) },
    { title: "ranks", number: true, cell: (run) => formatCount(run.world_size) },
    { title: "restarts", number: true, cell: (run) => run.restarts.length || "" },
  ], runs)));
}

function problemSection(runs) {
  const cards = runs.filter((run) => run.problems.length).map((run) =>
    html("div", { class: "card problem" }, html("h3", {}, label(run)),
      html("pre", { class: "wrap" }, run.problems.join("\n"))));
  return cards.length ? html("section", { id: "problems" }, cards) : null;
}

const linesOf = (runs, key, name, restarts) => runs.filter((run) => run[key].has(name))
  .map((run) => ({ run, points: run[key].get(name), restarts: run[restarts] }));

const curveView = { log: false, smoothing: 0, axis: "step" };

const AXES = {
  step: { describeX: (...steps) => `step${steps.length > 1 ? "s" : ""} ${steps.map(formatCount).join("–")}`, finest: 1 },
  epoch: { describeX: (...epochs) => `${epochs.map((epoch) => +epoch.toFixed(2)).join("–")} epochs in` },
  time: { describeX: (...times) => times.map(formatDuration).join("–"), formatX: formatDuration },
};

/** The line on another axis, to which its run's knots lead from the step. Beyond the last, they go straight on. */
function onAxis(line, axis) {
  if (axis === "step") return line;
  const knots = line.run.axes[axis];
  const move = (step) => {
    const next = knots.findIndex(([at], i) => i === knots.length - 1 || (i > 0 && at >= step));
    const [[x0, y0], [x1, y1]] = knots.slice(next - 1, next + 1);
    return y0 + ((step - x0) / (x1 - x0)) * (y1 - y0);
  };
  const points = line.points.map((point) => ({ ...point, x: move(point.x), first: move(point.first), last: move(point.last) }));
  return { ...line, points, restarts: line.restarts.map(move) };
}

function curveSection(runs) {
  const names = metricNames(runs, "curves");
  if (names.length === 0) return html("section", { class: "faint" }, "There are no metrics to show.");
  if (runs.every((run) => run.step === 0 && run.starts.length === 0)) return null; // Only an evaluation.
  const axes = Object.keys(AXES).filter((axis) => axis === "step" || runs.some((run) => run.axes[axis]));
  if (!axes.includes(curveView.axis)) curveView.axis = "step";
  const { grid, reset, draw } = chartGrid(() => {
    const { axis } = curveView;
    const placed = runs.filter((run) => axis === "step" || run.axes[axis]);
    return names.map((name) => [name,
      linesOf(placed, "curves", name, "restarts").map((line) => onAxis(line, axis)), { ...curveView, ...AXES[axis] }]);
  });
  const setAxis = (event) => {
    curveView.axis = event.target.value;
    reset.click();
  };
  const set = (key, read) => (event) => {
    curveView[key] = read(event.target);
    draw();
  };
  const hints = ["Drag to zoom"];
  if (runs.some((run) => run.restarts.length)) hints.push("dashed: a restart");
  if (runs.some((run) => [...run.curves.values()].some((points) => points.some((point) => point.bad)))) {
    hints.push("×: NaN or infinite");
  }
  return section("curves", "Curves", [
    reset,
    html("span", { class: "faint" }, hints.join(" · ")),
    html("label", {}, "by", html("select", { onchange: setAxis },
      axes.map((axis) => html("option", { selected: axis === curveView.axis }, axis)))),
    html("label", {}, "smoothing", html("input", {
      type: "range", min: 0, max: 0.98, step: 0.02, value: curveView.smoothing,
      oninput: set("smoothing", (input) => input.valueAsNumber) })),
    html("label", {}, html("input", {
      type: "checkbox", checked: curveView.log, onchange: set("log", (input) => input.checked) }), "log scale"),
  ], grid);
}

function optionSection(allRuns) {
  const runs = allRuns.filter((run) => run.options.size).slice(0, MOST_RUN_COLUMNS);
  if (runs.length === 0) return null;
  const names = distinct(runs.flatMap((run) => [...run.options.keys()])).sort();
  const differs = (name) => distinct(runs.map((run) => run.options.get(name))).length > 1;
  const value = (run, name) => run.options.get(name) ?? html("span", { class: "faint" }, "unset");
  const options = (rows, columns) => table([{ title: "option", cell: (name) => name }, ...columns], rows);
  const differing = names.filter((name) => name !== "run-dir" && differs(name));
  const shared = names.filter((name) => !differs(name));
  return section("options", differing.length ? "Options that differ" : "Options", [],
    differing.length > 0 && card("", options(differing,
      runs.map((run) => ({ title: label(run), cell: (name) => value(run, name) })))),
    html("details", { class: "card" },
      html("summary", {}, runs.length > 1 ? `${shared.length} options are the same` : `All ${shared.length} options`),
      options(shared, [{ title: "value", cell: (name) => value(runs[0], name) }])));
}

function shareBars(runs) {
  const names = distinct(runs.flatMap((run) => run.shares.map(([name]) => name)));
  const colour = (name) => (name === "the rest" ? "var(--rest)" : colourAt((names.indexOf(name) + 4) % 10));
  const part = ([name, share]) => html("span", {
    "--colour": colour(name),
    onpointermove: (event) => showTip(event, `${name}: ${formatShare(share)}`),
    onpointerleave: hideTip,
    "--part": formatShare(share),
  }, share >= 0.06 && formatShare(share));
  return card("Share of the time",
    html("div", { class: "legend" }, names.map((name) => label({ name, colour: colour(name) }))),
    html("table", { class: "shares" }, runs.map((run) => html("tr", {},
      html("td", {}, label(run)), html("td", {}, html("div", { class: "stack" }, run.shares.map(part)))))));
}

function timeSection(runs) {
  const percent = (value) => `${+(100 * value).toPrecision(10)}%`;
  const measures = [
    ["samples_per_second", "Samples a second", {}],
    ["memory_bytes", "Memory", { formatY: formatBytes, formatTickY: formatBytes }],
    ["data_wait_share", "Waiting for data", { formatY: formatShare, formatTickY: percent }],
  ].filter(([name]) => runs.some((run) => run.system.has(name)));
  const { grid, reset } = chartGrid(() => measures.map(([name, title, formats]) => [title,
    linesOf(runs, "system", name, "restart_seconds"),
    { ...formats, ...AXES.time, fromZero: true }]));
  const withShares = runs.filter((run) => run.shares.length).slice(0, MOST_RUN_COLUMNS);
  const profiles = runs.filter((run) => run.profile).slice(0, MOST_RUN_COLUMNS);
  if (measures.length + profiles.length === 0) return null;
  return section("time", "Where the time goes",
    measures.length > 0 && [reset, html("span", { class: "faint" }, "By running time")],
    measures.length > 0 && grid,
    withShares.length > 0 && shareBars(withShares),
    profiles.map((run) => card(label(run), html("pre", {}, run.profile))));
}

function startSection(runs) {
  const starts = runs.flatMap((run) => run.starts.map((start) => ({ ...start, run })));
  if (starts.length === 0) return null;
  const tally = (items) => distinct(items).map((item) => {
    const count = items.filter((other) => other === item).length;
    return count > 1 ? `${count} × ${item}` : item;
  }).join(", ");
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const details = ({ command_line: words, versions, git_commit: commit }) => html("details", {},
    html("summary", {}, "command and versions"),
    html("pre", { class: "wrap" }, [words.map(quoted).join(" "), ...Object.entries(versions).map((pair) => pair.join(" ")),
      commit && `commit ${commit}`].filter(Boolean).join("\n")));
  return section("starts", "Starts", [], card("", table([
    { title: "run", cell: (start) => label(start.run) },
    { title: "time", cell: (start) => formatTime(start.time) },
    { title: "from step", number: true, cell: (start) => formatCount(start.step) },
    { title: "ranks", number: true, cell: (start) => start.world_size },
    { title: "hosts", cell: (start) => distinct(start.hosts).join(", ") },
    { title: "devices", cell: (start) => tally(start.devices) },
    { title: "job", cell: (start) => start.job_id },
    { title: "", cell: details },
  ], starts)), runs.filter((run) => run.failures.length).map((run) =>
    card(label(run), html("pre", { class: "wrap" }, run.failures.join("\n")))));
}
