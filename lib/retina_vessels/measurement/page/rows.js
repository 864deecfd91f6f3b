// The embedded table, and the formatting of its cells.
"use strict";
// In the default sort order.
const CATEGORIES = ["doubtful", "failed", "ok"];
const SEARCH_COLUMNS = ["image", "subject", "eye", "visit", "status", "source"];
// The page shows the current decision in place of the review columns.
const HIDDEN_COLUMNS = ["layers", "review", "review_reason", "review_id", "model_sha256", "artery_vein_sha256"];
// Symbols, so that no manifest column can collide with these row properties.
const CATEGORY = Symbol("category");
const SEARCH_TEXT = Symbol("search text");

const getElement = (id) => document.getElementById(id);
const normalizeText = (text) => text.normalize().toLowerCase();
const [header, ...cells] = JSON.parse(getElement("data").textContent);
const { columns } = header;
const rows = cells.map((values) => {
  const row = Object.fromEntries(columns.map((name, index) => [name, values[index]]));
  row[CATEGORY] = row.status === "ok" ? "ok" : row.layers ? "doubtful" : "failed";
  row[SEARCH_TEXT] = normalizeText(SEARCH_COLUMNS.map((name) => row[name] ?? "").join("\n"));
  return row;
});
const visibleColumns = columns.filter(
  (name) => !HIDDEN_COLUMNS.includes(name) && rows.some((row) => row[name] !== null));
const numericColumns = visibleColumns.filter((name) => rows.some((row) => typeof row[name] === "number"));

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const getDefinition = (name) => header.definitions[columns.indexOf(name)];
const formatTitle = (name) => name.replaceAll("_", " ").replace(/ um$/, " µm");
const formatNumber = (value) => String(Math.abs(value) >= 1000 ? Math.round(value) : +value.toPrecision(4));
const formatCell = (value) => (typeof value === "number" ? formatNumber(value) : String(value ?? ""));

/** Order by category, then by the estimated F1. A flagged mask or label, which has none, leads. */
function compareWorstFirst(first, second) {
  const getScore = (row) => row.estimated_f1 ?? (row[CATEGORY] === "doubtful" ? 0 : 1);
  return CATEGORIES.indexOf(first[CATEGORY]) - CATEGORIES.indexOf(second[CATEGORY])
    || getScore(first) - getScore(second);
}
