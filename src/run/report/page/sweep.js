// A sweep's leaderboard, its best command, and its metric against each parameter.

const MOST_CATEGORIES = 8;

function leaderboardSection({ metric, mode, parameters, trials }) {
  const tally = distinct(trials.map((trial) => trial.status))
    .map((status) => `${trials.filter((trial) => trial.status === status).length} ${status}`);
  const facts = [`${mode === "max" ? "highest" : "lowest"} ${metric} first`, ...tally];
  return section("leaderboard", "Leaderboard", html("span", { class: "faint" }, facts.join(" · ")),
    card("", trials.length === 0 ? "No trial has started." : table([
      { title: "trial", cell: (trial) => (trial.run ? runSwitch(trial.run) : label(trial)) },
      ...parameters.map(({ name }, i) => ({ title: name, cell: (trial) => trial.values[i] })),
      { title: metric, number: true, cell: (trial) => formatValue(trial.value) },
      { title: "status", cell: (trial) => statusWord(trial.status) },
      { title: "step", number: true, cell: (trial) => trial.step },
      { title: "cause", cell: (trial) => trial.cause },
    ], trials)));
}

const commandSection = ({ best_command: command }) => command &&
  section("best", "To repeat the best trial", [], card("", html("pre", { class: "wrap" }, command)));

/** A few values, or words, stand at even gaps; many numbers stand on a scale. */
function parameterAxis(texts, isLog) {
  const kinds = distinct(texts);
  const areNumbers = kinds.every((text) => text.trim() !== "" && Number.isFinite(Number(text)));
  if (areNumbers && kinds.length > MOST_CATEGORIES) {
    const range = extent(kinds.map(Number));
    const log = range[0] > 0 && (isLog || range[1] >= 100 * range[0]);
    return { place: Number, axis: { range, log, margin: 0.04 } };
  }
  kinds.sort(areNumbers ? (a, b) => a - b : undefined);
  const places = new Map(kinds.map((text, i) => [text, i]));
  const room = Math.floor(48 / Math.min(kinds.length, MOST_CATEGORIES));
  const shortened = (letters) => (letters.length > room ? [...letters.slice(0, room - 1), "…"] : letters).join("");
  return {
    place: (text) => places.get(text),
    axis: {
      range: [-0.5, kinds.length - 0.5],
      ticks: [...kinds.keys()].filter((i) => i % Math.ceil(kinds.length / MOST_CATEGORIES) === 0),
      format: (i) => shortened([...kinds[i]]),
    },
  };
}

function parameterSection({ metric, parameters, trials: allTrials }) {
  const trials = allTrials.filter((trial) => Number.isFinite(trial.value));
  if (trials.length === 0) return null;
  const describe = (event, trial) => showTip(event, label(trial), html("table", {},
    [[metric, formatValue(trial.value)], ...parameters.map(({ name }, i) => [name, trial.values[i]]),
      ["status", trial.status], ["step", trial.step]]
      .map(([name, value]) => html("tr", {}, html("td", { class: "faint" }, name), html("td", {}, value)))));
  const scatter = ({ name, log }, i) => chartCard(name, (plot) => {
    const { place, axis } = parameterAxis(trials.map((trial) => trial.values[i]), log);
    const { x, y } = drawAxes(plot, axis, { range: extent(trials.map((trial) => trial.value)) });
    fill(plot, {}, trials.map((trial) => svg("circle", {
      class: trial.status === "finished" ? "point" : "unfinished",
      "--colour": trial.colour,
      cx: x.at(place(trial.values[i])),
      cy: y.at(trial.value),
      r: 4.5,
      onpointermove: (event) => describe(event, trial),
      onpointerleave: hideTip,
    })).reverse());
  }).frame;
  const hint = trials.some((trial) => trial.status !== "finished") &&
    html("span", { class: "faint" }, "hollow: not finished, so measured at an earlier step");
  return section("parameters", `${metric} by parameter`, hint,
    html("div", { class: "grid" }, parameters.map(scatter)));
}

function sweepSections(sweep, runs) {
  const trials = sweep.trials.map((trial, index) => {
    const colour = colourAt(index);
    const run = runs[trial.run] && Object.assign(runs[trial.run], { colour });
    return { ...trial, name: trial.run_dir, colour, run };
  });
  return [leaderboardSection, commandSection, parameterSection].map((make) => make({ ...sweep, trials }));
}
