// Builds the page's elements. Strings become text nodes and never markup, so names stay text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const card = (title, ...children) =>
  html("div", { class: "card" }, title && html("h3", {}, title), children);
const section = (id, title, controls, ...children) =>
  html("section", { id }, html("div", { class: "heading" }, html("h2", {}, title), controls), children);
const colourAt = (index) => (index < 10 ? `var(--c${index})` : "var(--rest)");
const label = ({ name, colour }) =>
  html("span", { class: "run", "--colour": colour },
    html("span", { class: "dot" }), html("span", { class: "name" }, name));
const statusWord = (status) => html("span", { class: "status", "data-status": status }, status);
const distinct = (values) => [...new Set(values)];

/** `columns` are {title, cell(row), number}. Those with nothing in any row are left out. */
function table(columns, rows) {
  const filled = columns
    .map((column) => ({ ...column, cells: rows.map(column.cell) }))
    .filter(({ cells }) => cells.some((cell) => cell || cell === 0));
  const kind = (column) => ({ class: column.number ? "number" : false });
  return html("div", { class: "scroll" }, html("table", {},
    html("thead", {}, html("tr", {}, filled.map((column) => html("th", kind(column), column.title)))),
    html("tbody", {}, rows.map((_, row) =>
      html("tr", {}, filled.map((column) => html("td", kind(column), column.cells[row])))))));
}

const tip = html("div", { id: "tip", class: "card", hidden: "" });

function showTip(event, ...children) {
  tip.replaceChildren();
  fill(tip, {}, children).hidden = false;
  const beside = (at, size, room) => Math.max(0, at + 16 + size > room ? at - 16 - size : at + 16);
  tip.style.left = "0"; // So that it is measured with room to spare.
  const { clientWidth, clientHeight } = document.documentElement;
  tip.style.top = `${beside(event.clientY, tip.offsetHeight, clientHeight)}px`;
  tip.style.left = `${beside(event.clientX, tip.offsetWidth, clientWidth)}px`;
}

function hideTip() {
  tip.hidden = true;
}

// Each of these gives "" for a value that is missing. NaN and the infinities arrive as words.
const shown = (format) => (value) => (typeof value === "number" ? format(value) : value ?? "");
const formatCount = shown((value) => value.toLocaleString("en-US", { maximumFractionDigits: 0 }));
const formatShare = shown((value) => `${(100 * value).toFixed(1)}%`);
const formatTime = shown((value) => new Date(1000 * value).toLocaleString());

const formatValue = shown((value) => {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) return Number(value.toPrecision(5)).toExponential();
  return value.toLocaleString("en-US", size >= 1e5 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 5 });
});

const formatBytes = shown((value) =>
  value >= 1e9 ? `${+(value / 1e9).toPrecision(4)} GB` : `${+(value / 1e6).toPrecision(4)} MB`);

const formatDuration = shown((seconds) => {
  if (seconds < 60) return `${+seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const two = (part) => String(Math.floor(part) % 60).padStart(2, "0");
  if (whole < 3600) return `${Math.floor(whole / 60)}:${two(whole)}`;
  return `${Math.floor(whole / 3600)}:${two(whole / 60)}:${two(whole)}`;
});
