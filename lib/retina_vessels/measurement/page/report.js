// Filters, the grid and the table, the selection, and the keyboard.
const PAGE_SIZE = 50;
const SETTING_COLUMNS = ["label_version", "anatomy_label_version", "pixel_size_um", "scale"];
// Keys 1 to 6.
const QUICK_REASONS = [
  "poor photograph", "vessels missed", "false vessels", "arteries and veins confused",
  "disc or fovea misplaced", "wrong subject or eye",
];

const collator = new Intl.Collator(undefined, { numeric: true });
const viewer = getElement("viewer");
// `rows` changes only with the filters, so that a decision never moves an image away.
const view = { sortColumn: null, sortDirection: 1, range: null, rows: [], index: 0, page: null };

const getSelectedRow = () => view.rows[view.index];
const isGrid = () => getElement("layout").value === "grid";
const getItemContainer = () => getElement(isGrid() ? "grid" : "rows");

function compareRows(first, second) {
  if (!view.sortColumn) return compareWorstFirst(first, second);
  const [a, b] = [first[view.sortColumn], second[view.sortColumn]];
  // An empty cell sorts last in both directions.
  if (a === null || b === null) return (a === null) - (b === null);
  return view.sortDirection * (typeof a === "number" ? a - b : collator.compare(a, b));
}

function listMatchingRows() {
  const terms = normalizeText(getElement("search").value).split(/\s+/).filter(Boolean);
  const [category, verdict] = [getElement("category").value, getElement("verdict").value];
  return rows.filter((row) => {
    const decision = getDecision(row);
    const isUndecided = row.layers && ["", "outdated"].includes(decision.verdict);
    return (!category || row[CATEGORY] === category)
      && (!verdict || (verdict === "undecided" ? isUndecided : decision.verdict === verdict))
      && terms.every((term) => row[SEARCH_TEXT].includes(term) || normalizeText(decision.reason).includes(term));
  });
}

function updateDistributions() {
  if (!getElement("distribution-panel").open) return;
  const matchingRows = listMatchingRows();
  const selectRange = (range) => { view.range = range; updateView(); };
  getElement("distributions").replaceChildren(
    ...numericColumns.filter((name) => !SETTING_COLUMNS.includes(name))
      .flatMap((name) => createHistogram(name, matchingRows, selectRange)));
}

function updateView() {
  updateDistributions();
  view.rows = listMatchingRows().filter((row) => !view.range || view.range.contains(row)).sort(compareRows);
  Object.assign(getElement("range"), { hidden: !view.range, textContent: `${view.range?.title} ✕` });
  Object.assign(getElement("order"),
    { hidden: !view.sortColumn, textContent: `sorted by ${formatTitle(view.sortColumn ?? "")} ✕` });
  for (const cell of getElement("headers").children) {
    const isSorted = view.sortColumn && cell.column === view.sortColumn;
    cell.ariaSort = isSorted ? (view.sortDirection > 0 ? "ascending" : "descending") : null;
  }
  view.page = null;
  selectIndex(0);
}

function createItem(row, index) {
  const onclick = () => { selectIndex(index); openViewer(); };
  const picture = row.layers ? createLayerStack(row) : createElement("div", { className: "stack" });
  const { verdict } = getDecision(row);
  if (isGrid()) {
    return createElement("div", { className: `tile ${verdict}`, role: "option", onclick }, picture, createCaption(row));
  }
  const valueCells = visibleColumns.map((name) => createElement("td",
    { className: typeof row[name] === "number" ? "number" : SEARCH_COLUMNS.includes(name) ? name : "" },
    formatCell(row[name])));
  return createElement("tr", { className: row[CATEGORY] },
    createElement("td", { onclick }, picture),
    createElement("td", { className: `decision ${verdict}` }, formatDecision(row)), ...valueCells);
}

function showPage(page) {
  view.page = page;
  const [first, total] = [page * PAGE_SIZE, view.rows.length];
  for (const id of ["grid", "rows"]) getElement(id).replaceChildren();
  getItemContainer().append(
    ...view.rows.slice(first, first + PAGE_SIZE).map((row, offset) => createItem(row, first + offset)));
  getElement("grid").hidden = !isGrid();
  getElement("table").hidden = isGrid();
  getElement("count").textContent =
    total ? `${first + 1}–${Math.min(first + PAGE_SIZE, total)} of ${total}` : "No image matches";
  getElement("previous").disabled = page === 0;
  getElement("next").disabled = first + PAGE_SIZE >= total;
  getElement("table").scrollTop = 0;
}

function selectIndex(index) {
  view.index = Math.max(0, Math.min(view.rows.length - 1, index));
  const page = Math.floor(view.index / PAGE_SIZE);
  if (page !== view.page) showPage(page);
  [...getItemContainer().children].forEach((item, offset) => {
    item.ariaSelected = String(offset === view.index % PAGE_SIZE);
  });
  for (const id of ["accept", "reject", "withdraw"]) getElement(id).disabled = !getSelectedRow()?.layers;
  if (viewer.open) showInViewer(getSelectedRow(), `${view.index + 1} of ${view.rows.length}`);
}

function moveSelection(index) {
  selectIndex(index);
  getItemContainer().children[view.index % PAGE_SIZE]?.scrollIntoView({ block: "nearest" });
}

function openViewer() {
  if (!getSelectedRow() || viewer.open) return;
  getElement("viewer-controls").append(getElement("review-controls"));
  viewer.showModal();
  selectIndex(view.index);
}

function updateProgress() {
  const countVerdict = (verdict) => rows.filter((row) => getDecision(row).verdict === verdict).length;
  getElement("progress").textContent = `${countVerdict("accepted")} accepted, ${countVerdict("rejected")} rejected`;
  const unapplied = listUnappliedDecisions();
  const unsavedCount = unapplied.filter((decision) => !decision.isSaved).length;
  if (unsavedCount) getElement("progress").append(createElement("b", {}, `, ${unsavedCount} not saved`));
  getElement("storage-message").textContent =
    !isStorageAvailable ? "This browser stores no decisions for this page: save them before you close it."
      : unapplied.length && !unsavedCount
        ? "Saved. To apply the decisions, run measure again with --review and the saved file." : "";
}

/** Store a decision on the selected row and, unless it is withdrawn, select the next measured row. */
function decideSelectedRow(verdict, reason = "") {
  const row = getSelectedRow();
  if (!row?.layers) return;
  setDecision(row, verdict, reason);
  getItemContainer().children[view.index % PAGE_SIZE].replaceWith(createItem(row, view.index));
  updateProgress();
  const nextIndex = view.rows.findIndex((other, index) => index > view.index && other.layers);
  moveSelection(verdict && nextIndex >= 0 ? nextIndex : view.index);
}

function askForReason() {
  const row = getSelectedRow();
  if (!row?.layers) return;
  const usedReasons = rows.map(getDecision).filter(({ verdict }) => verdict === "rejected").map(({ reason }) => reason);
  getElement("reason-options").replaceChildren(
    ...[...new Set([...QUICK_REASONS, ...usedReasons])].map((value) => createElement("option", { value })));
  getElement("reason-label").textContent = `Why is ${row.image} rejected?`;
  getElement("reason").value = "";
  getElement("reason-dialog").showModal();
}

function sortByColumn(name) {
  view.sortDirection = view.sortColumn === name ? -view.sortDirection : 1;
  view.sortColumn = name;
  updateView();
}

function getVerticalStep() {
  if (viewer.open || !isGrid()) return 1;
  return getComputedStyle(getElement("grid")).gridTemplateColumns.split(" ").length;
}

const REPEATABLE_KEYS = {
  arrowleft: () => moveSelection(view.index - 1),
  arrowright: () => moveSelection(view.index + 1),
  arrowup: () => moveSelection(view.index - getVerticalStep()),
  arrowdown: () => moveSelection(view.index + getVerticalStep()),
  "+": () => { openViewer(); if (viewer.open) zoomViewer(KEY_ZOOM_FACTOR); },
  "=": () => REPEATABLE_KEYS["+"](),
  "-": () => viewer.open && zoomViewer(1 / KEY_ZOOM_FACTOR),
};
// Holding one of these must not decide on a run of unseen images.
const SINGLE_KEYS = {
  enter: () => (viewer.open ? viewer.close() : openViewer()),
  0: () => viewer.open && setTransform(1, 0, 0),
  ...Object.fromEntries(
    Object.entries({ a: "accept", r: "reject", u: "withdraw", s: "save", m: "show-vessels", c: "show-classes", z: "show-zones" })
      .map(([key, id]) => [key, () => getElement(id).click()])),
  ...Object.fromEntries(QUICK_REASONS.map((reason, index) => [index + 1, () => decideSelectedRow("rejected", reason)])),
};

function handleKey(event) {
  const key = event.key?.toLowerCase();
  const isTextEntry = getElement("reason-dialog").open || event.target.matches("select, [type=search]");
  const activatesControl = key === "enter" && event.target.matches("a, button, summary");
  const action = REPEATABLE_KEYS[key] ?? SINGLE_KEYS[key];
  if (!action || isTextEntry || activatesControl || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || key in REPEATABLE_KEYS) action();
}

getElement("headers").append(createElement("th"), createElement("th", {}, "decision"), ...visibleColumns.map((column) =>
  createElement("th", { column, title: getDefinition(column), className: numericColumns.includes(column) ? "number" : "" },
    createElement("button", { onclick: () => sortByColumn(column) }, formatTitle(column)))));
const formatCount = (category) => `${rows.filter((row) => row[CATEGORY] === category).length} ${category}`;
getElement("summary").textContent =
  `${rows.length} photographs: ${["ok", "doubtful", "failed"].map(formatCount).join(", ")}.`;
getElement("notices").append(...header.notices.map((text) => createElement("li", {}, text)));
getElement("quick-reasons").append(...QUICK_REASONS.map((text) => createElement("li", {}, text)));

getElement("filters").oninput = updateView;
// The shortcuts are off while a filter has the focus.
getElement("filters").onchange = (event) => event.target.blur();
getElement("filters").onsubmit = () => { getElement("search").blur(); return false; };
document.onclick = (event) => { if (event.detail) event.target.closest("button, summary")?.blur(); };
getElement("distribution-panel").ontoggle = updateDistributions;
getElement("range").onclick = () => { view.range = null; updateView(); };
getElement("order").onclick = () => { view.sortColumn = null; updateView(); };
getElement("previous").onclick = () => moveSelection((view.page - 1) * PAGE_SIZE);
getElement("next").onclick = () => moveSelection((view.page + 1) * PAGE_SIZE);
// The classes cover the same pixels as the mask, so one replaces the other.
getElement("show-vessels").onchange = () => { getElement("show-classes").checked = false; };
getElement("show-classes").onchange = () => { getElement("show-vessels").checked = false; };
getElement("accept").onclick = () => decideSelectedRow("accepted");
getElement("reject").onclick = askForReason;
getElement("withdraw").onclick = () => decideSelectedRow("");
getElement("save").onclick = () => { saveDecisions(); updateProgress(); };
getElement("cancel").onclick = () => getElement("reason-dialog").close();
getElement("reason-form").onsubmit = () => {
  getElement("reason-dialog").close();
  decideSelectedRow("rejected", getElement("reason").value.trim());
  return false;
};
getElement("close").onclick = () => viewer.close();
viewer.onclose = () => { if (!viewer.open) getElement("toolbar").append(getElement("review-controls")); };
document.onkeydown = handleKey;
window.onstorage = () => { loadDecisions(); updateProgress(); view.page = null; selectIndex(view.index); };
window.onbeforeunload = (event) => {
  if (!isStorageAvailable && listUnappliedDecisions().some((decision) => !decision.isSaved)) event.preventDefault();
};
// Writing back discards the superseded decisions, and shows whether the storage works.
updateDecisions(() => {});
updateProgress();
updateView();
