// Reads the data that report.cpp wrote, and lays out the page.

const report = JSON.parse(document.getElementById("data").textContent);

const readCurves = (curves) =>
  new Map(Object.entries(curves).map(([name, points]) => [name, points.map(readPoint)]));
const runs = report.runs.map((run, index) => ({
  ...run,
  colour: colourAt(index),
  isShown: true,
  metrics: new Map(Object.entries(run.metrics)),
  best: new Map(Object.entries(run.best)),
  options: new Map(Object.entries(run.options)),
  curves: readCurves(run.curves),
  system: readCurves(run.system),
}));

const comparison = html("main");

function compare() {
  const chosen = runs.filter((run) => run.isShown);
  const sections = [curveSection, mediaSection, optionSection, classSection, timeSection, startSection];
  comparison.replaceChildren(...sections.map((make) => make(chosen)).filter(Boolean));
}

function showRun(run, isShown) {
  run.isShown = isShown;
  compare();
}

const theme = document.documentElement.dataset;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => { theme.theme = prefersDark.matches ? "dark" : "light"; };
prefersDark.onchange();

document.title = `${report.title} · lockstep`;
fill(document.body, {}, [
  html("header", { class: "heading" },
    html("h1", {}, report.title),
    html("span", { class: "faint" }, `lockstep ${report.version} · ${formatTime(report.time)}`),
    html("button", { onclick: () => { theme.theme = theme.theme === "dark" ? "light" : "dark"; } }, "Light / dark")),
  report.sweep ? sweepSections(report.sweep, runs) : [runSection(runs), problemSection(runs)],
  comparison,
  report.sweep && problemSection(runs),
  tip,
]);
compare();
