// Logged images and texts. A text with an image's name is its caption.

function mediaCard(run, name, items, showsRun) {
  const steps = distinct(items.map(({ step }) => step)).sort((a, b) => a - b);
  const content = html("div");
  const where = html("span", { class: "faint" });
  const show = (step) => {
    where.textContent = step > 0 || steps.length > 1 ? `step ${formatCount(step)}` : "";
    content.replaceChildren(...items.filter((item) => item.step === step)
      .sort((a, b) => b.isImage - a.isImage)
      .map(({ isImage, body }) => (isImage
        ? html("img", { src: `data:image/png;base64,${body}`, alt: name })
        : html("pre", { class: "wrap" }, body))));
  };
  show(steps.at(-1));
  const slider = steps.length > 1 && html("input", {
    type: "range", min: 0, max: steps.length - 1, value: steps.length - 1, "aria-label": `step of ${name}`,
    oninput: (event) => show(steps[event.target.valueAsNumber]) });
  return card(name, showsRun && label(run), content, html("div", { class: "heading" }, where, slider));
}

function mediaSection(runs) {
  const cards = runs.flatMap((run) => {
    const items = run.media.map(([name, step, isImage, body]) => ({ name, step, isImage, body }));
    return distinct(items.map(({ name }) => name)).sort().map((name) =>
      mediaCard(run, name, items.filter((item) => item.name === name), runs.length > 1));
  });
  return cards.length ? section("media", "Images and texts", [], html("div", { class: "gallery" }, cards)) : null;
}
