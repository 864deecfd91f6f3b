// The enlarged view of one photograph.
const MAX_ZOOM = 12;
const KEY_ZOOM_FACTOR = 1.5;
const WHEEL_PX_PER_DOUBLING = 300;
const VIEWER_COLUMNS = [
  "subject", "eye", "detected_eye", "visit", "duplicate_of", "source", "label_edits",
  "vessel_density", "crae_px", "crve_px", "avr",
];

const stage = getElement("stage");
// The offsets are those of the stack's top left corner, in CSS pixels.
const transform = { zoom: 1, x: 0, y: 0 };

function setTransform(zoom, x, y) {
  const clamp = (offset, size) => Math.min(0, Math.max(size * (1 - zoom), offset));
  Object.assign(transform, { zoom, x: clamp(x, stage.clientWidth), y: clamp(y, stage.clientHeight) });
  // Resizing, unlike a CSS transform, keeps the zones' lines thin.
  const size = `${100 * zoom}%`;
  Object.assign(stage.firstChild.style,
    { left: `${transform.x}px`, top: `${transform.y}px`, width: size, height: size });
}

/** Zoom by `factor` about a point of the stage. */
function zoomViewer(factor, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  const zoom = Math.min(MAX_ZOOM, Math.max(1, transform.zoom * factor));
  const ratio = zoom / transform.zoom;
  setTransform(zoom, x - (x - transform.x) * ratio, y - (y - transform.y) * ratio);
}

function showInViewer(row, position) {
  stage.replaceChildren(row.layers ? createLayerStack(row, "eager") : createElement("div", { className: "stack" }));
  setTransform(1, 0, 0);
  getElement("position").textContent = position;
  getElement("caption").replaceChildren(createCaption(row));
  getElement("values").replaceChildren(...VIEWER_COLUMNS.filter((name) => formatCell(row[name])).flatMap((name) => [
    createElement("dt", { title: getDefinition(name) }, formatTitle(name)),
    createElement("dd", {}, formatCell(row[name])),
  ]));
}

// The stage's corner is the window's, so client coordinates are stage coordinates.
stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomViewer(2 ** (-event.deltaY / WHEEL_PX_PER_DOUBLING), event.clientX, event.clientY);
}, { passive: false });
stage.onpointerdown = (start) => {
  const [x, y] = [transform.x - start.clientX, transform.y - start.clientY];
  stage.setPointerCapture(start.pointerId);
  stage.onpointermove = (event) => setTransform(transform.zoom, x + event.clientX, y + event.clientY);
};
stage.onlostpointercapture = () => { stage.onpointermove = null; };
