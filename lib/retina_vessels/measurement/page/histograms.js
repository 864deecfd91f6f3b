// The distribution of a numeric column.
const BIN_COUNT = 20;

/** Return a figure, or [] for an empty column. A click on a bar calls `onSelect({title, contains})`. */
function createHistogram(name, sourceRows, onSelect) {
  const filledRows = sourceRows.filter((row) => row[name] !== null);
  if (!filledRows.length) return [];
  const values = Float64Array.from(filledRows, (row) => row[name]).sort();
  const [low, high] = [values[0], values.at(-1)];
  const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
  const getBinIndex = (row) =>
    Math.min(BIN_COUNT - 1, Math.floor((BIN_COUNT * (row[name] - low)) / (high - low || 1)));
  const bins = Array.from({ length: BIN_COUNT }, () => ({ ok: 0, doubtful: 0 }));
  for (const row of filledRows) if (row[CATEGORY] !== "failed") bins[getBinIndex(row)][row[CATEGORY]]++;
  const maxCount = Math.max(...bins.map((bin) => bin.ok + bin.doubtful));
  const bars = bins.map((bin, index) => {
    const [from, to] = [index, index + 1].map((edge) => formatNumber(low + ((high - low) * edge) / BIN_COUNT));
    const title = `${formatTitle(name)} ${from} to ${to}`;
    const contains = (row) =>
      row[name] !== null && row[name] >= low && row[name] <= high && getBinIndex(row) === index;
    const parts = Object.entries(bin).map(([className, count]) =>
      createElement("div", { className, style: `height: ${count && Math.max(3, (100 * count) / maxCount)}%` }));
    const onclick = () => onSelect({ title, contains });
    return createElement("div", { className: "bar", title: `${title}: ${bin.ok + bin.doubtful}`, onclick }, ...parts);
  });
  const axisLabels = [formatNumber(low), `median ${formatNumber(median)}`, formatNumber(high)];
  return createElement("figure", {},
    createElement("figcaption", { title: getDefinition(name) }, formatTitle(name)),
    createElement("div", { className: "bars" }, ...bars),
    createElement("div", { className: "axis" }, ...axisLabels.map((text) => createElement("span", {}, text))));
}
