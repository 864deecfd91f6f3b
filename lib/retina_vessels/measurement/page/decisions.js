// The decisions that `measure` has applied, those made since, and review.csv.
const STORAGE_KEY = `retina-vessels-review:${location.pathname}`;
// As in pipelines/cohort_review.py.
const REVIEW_COLUMNS = ["image", "review", "review_reason", "review_id"];

// By review id: {verdict, reason, isSaved, replaces}. `replaces` is `getAppliedKey` at the time.
let localDecisions = {};
let isStorageAvailable = true;

const getAppliedKey = (id) => JSON.stringify(header.decisions[id]?.slice(1) ?? null);

/** Read the browser's storage, without the decisions that a later run has applied or superseded. */
function loadDecisions() {
  if (!isStorageAvailable) return;
  try {
    const entries = Object.entries(JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? {});
    localDecisions = Object.fromEntries(entries.filter(([id, { verdict, reason, isSaved, replaces }]) =>
      !isSaved || (replaces === getAppliedKey(id) && replaces !== JSON.stringify([verdict, reason]))));
  } catch {
    isStorageAvailable = false;
  }
}

/** Run `update` on the stored decisions, which another tab may have changed, and store them. */
function updateDecisions(update) {
  loadDecisions();
  update();
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(localDecisions));
  } catch {
    isStorageAvailable = false;
  }
}

/** Return {verdict, reason}. The verdict is accepted, rejected, outdated or empty. */
function getDecision(row) {
  return localDecisions[row.review_id] ?? { verdict: row.review ?? "", reason: row.review_reason ?? "" };
}

function setDecision(row, verdict, reason) {
  const replaces = getAppliedKey(row.review_id);
  updateDecisions(() => { localDecisions[row.review_id] = { verdict, reason, isSaved: false, replaces }; });
}

/** Return the current rows' decisions that differ from those in measurements.csv. */
function listUnappliedDecisions() {
  return rows.map((row) => localDecisions[row.review_id]).filter(Boolean);
}

/** Quote a cell, and prefix text that a spreadsheet would evaluate with an apostrophe. */
function encodeCell(text) {
  const isFormula = /^\s*[=+\-@]/.test(text) && !/^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** Download every decision, so that the file can replace an earlier review.csv. */
function saveDecisions() {
  const decisions = { ...header.decisions };
  updateDecisions(() => {
    for (const { review_id: id, image } of rows.filter((row) => localDecisions[row.review_id])) {
      const decision = Object.assign(localDecisions[id], { isSaved: true, replaces: getAppliedKey(id) });
      decisions[id] = [image, decision.verdict, decision.reason];
    }
  });
  const lines = [REVIEW_COLUMNS, ...Object.entries(decisions).map(([id, values]) => [...values, id])]
    .map((values) => `${values.map(encodeCell).join(",")}\r\n`);
  // Excel assumes a legacy code page without the byte-order mark.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  createElement("a", { href, download: "review.csv" }).click();
}
