// A photograph with its overlays. report.css shows those whose checkboxes are ticked.

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function createZones({ size: [width, height], disc, radii, fovea }) {
  const shapes = Object.entries(radii).map(([name, r]) =>
    createSvgElement("circle", { class: name, cx: disc[0], cy: disc[1], r }));
  if (fovea) {
    const [[x, y], arm] = [fovea, width / 60];
    shapes.push(createSvgElement("path", { d: `M${x - arm} ${y}h${2 * arm}M${x} ${y - arm}v${2 * arm}` }));
  }
  return createSvgElement("svg", { class: "zones", viewBox: `0 0 ${width} ${height}` }, ...shapes);
}

/** Stack a row's layers. A lazy image is read only once it is displayed and near the viewport. */
function createLayerStack({ layers }, loading = "lazy") {
  const images = Object.entries(layers.files).map(([className, suffix]) =>
    createElement("img", { className, loading, draggable: false, alt: "", src: layers.url + suffix }));
  return createElement("div", { className: "stack" }, ...images, createZones(layers));
}

function createCaption(row) {
  const { verdict, reason } = getDecision(row);
  const score = typeof row.estimated_f1 === "number" ? `F1 ≈ ${row.estimated_f1.toFixed(2)}` : row.source ?? "";
  return createElement("div", { className: `caption ${row[CATEGORY]}` },
    createElement("span", { className: "score", title: getDefinition("estimated_f1") ?? "" }, score),
    createElement("p", { className: "image", title: row.image }, row.image),
    createElement("p", { className: "status", title: row.status }, row.status),
    createElement("p", { className: `decision ${verdict}`, title: reason }, formatDecision(row)));
}

function formatDecision(row) {
  const { verdict, reason } = getDecision(row);
  return verdict && [verdict, reason].filter(Boolean).join(": ");
}
