// Accuracy by class, and the confusion matrix. A matrix is {classes, cells: [[true, predicted, count]]}.

const MOST_CLASSES_IN_TABLE = 24;

function accuracyTable(runs) {
  const scores = runs.map((run) => new Map(run.classes.map(([name, ...counts]) => [name, counts])));
  const names = distinct(scores.flatMap((score) => [...score.keys()]));
  const meter = (run, [samples, correct] = [0, 0]) => samples > 0 && html("div",
    { class: "meter", "--colour": run.colour, "--part": formatShare(correct / samples), title: `${correct} of ${samples}` },
    formatShare(correct / samples));
  if (names.length > MOST_CLASSES_IN_TABLE) {
    const accuracy = ([samples, correct] = [0, 0]) => (samples > 0 ? correct / samples : 2);
    names.sort((a, b) => accuracy(scores[0].get(a)) - accuracy(scores[0].get(b)));
  }
  return table([
    { title: "class", cell: (name) => name },
    ...runs.map((run, i) => ({ title: label(run), cell: (name) => meter(run, scores[i].get(name)) })),
  ], names);
}

function confusionMatrix({ classes, cells }) {
  const size = classes.length;
  const counts = new Map(cells.map(([row, column, count]) => [row * size + column, count]));
  const totals = new Array(size).fill(0);
  for (const [row, , count] of cells) totals[row] += count;
  const countAt = (row, column) => counts.get(row * size + column) ?? 0;
  const shareAt = (row, column) => countAt(row, column) / (totals[row] || 1);
  // The root keeps rare mistakes visible.
  const strength = (row, column) => Math.sqrt(shareAt(row, column));
  const describe = (event, row, column) => showTip(event,
    html("div", {}, "true: ", html("b", {}, classes[row])),
    html("div", {}, "predicted: ", html("b", {}, classes[column])),
    `${formatCount(countAt(row, column))} of ${formatCount(totals[row])} (${formatShare(shareAt(row, column))})`);

  if (size <= MOST_CLASSES_IN_TABLE) {
    const cell = (row, column) => html("td", {
      "--colour": row === column ? "var(--c0)" : "var(--c7)",
      "--part": formatShare(0.62 * strength(row, column)),
      onpointermove: (event) => describe(event, row, column),
    }, countAt(row, column) || "");
    return html("div", { class: "scroll" }, html("table", { class: "matrix", onpointerleave: hideTip },
      html("thead", {}, html("tr", {}, html("th"), classes.map((name) => html("th", {}, html("span", {}, name))))),
      html("tbody", {}, classes.map((name, row) =>
        html("tr", {}, html("th", {}, name), classes.map((_, column) => cell(row, column)))))));
  }

  const canvas = html("canvas", {
    width: size,
    height: size,
    onpointerleave: hideTip,
    onpointermove: (event) => describe(event, ...[event.offsetY, event.offsetX].map((pixel) =>
      Math.max(0, Math.min(size - 1, Math.floor((pixel / canvas.clientWidth) * size))))),
  });
  const brush = canvas.getContext("2d");
  for (const [row, column] of cells) {
    brush.fillStyle = `rgb(${row === column ? "63 125 235" : "226 78 68"} / ${strength(row, column)})`;
    brush.fillRect(column, row, 1, 1);
  }
  const mistakes = cells.filter(([row, column]) => row !== column).sort((a, b) => b[2] - a[2]);
  return [canvas, table([
    { title: "true", cell: ([row]) => classes[row] },
    { title: "most often taken for", cell: ([, column]) => classes[column] },
    { title: "samples", number: true, cell: ([, , count]) => formatCount(count) },
  ], mistakes.slice(0, 10))];
}

function classSection(allRuns) {
  const runs = allRuns.filter((run) => run.classes.length);
  const withMatrix = allRuns.filter((run) => run.confusion);
  if (runs.length + withMatrix.length === 0) return null;
  const matrix = html("div");
  const show = (run) => matrix.replaceChildren(...[confusionMatrix(run.confusion)].flat());
  if (withMatrix.length) show(withMatrix[0]);
  const choice = withMatrix.length > 0 && html("label", {}, "matrix of",
    html("select", { onchange: (event) => show(withMatrix[event.target.selectedIndex]) },
      withMatrix.map((run) => html("option", {}, run.name))));
  return section("classes", "Classes", choice, html("div", { class: "pair" },
    runs.length > 0 && card("Accuracy, as last measured", accuracyTable(runs)),
    withMatrix.length > 0 && card("Confusion: a row for each true class", matrix)));
}
