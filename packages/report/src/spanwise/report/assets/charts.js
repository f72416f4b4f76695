// Charts. A series is {name, colour, values}, where a value is a number, or null if unknown.
// A dataset without values has an empty array.

const identity = (value) => value;

/** Returns a function from a value to a bar length from 0 to 1. `transform` is applied last. */
function createScale(seriesList, transform) {
  const maximum = Math.max(0, ...seriesList.flatMap((series) => series.values)) || 1;
  return (value) => transform(value / maximum);
}

function createBar(series, index, dimension, scale) {
  const value = series.values[index] ?? 0;
  const node = setColour(createElement(value > 0 ? "i.filled" : "i"), series.colour);
  node.style[dimension] = `${100 * scale(value)}%`;
  return node;
}

function formatTooltip(label, seriesList, index, formatValue) {
  return [label, ...seriesList.map(({ name, values }) => `${name}: ${values.length ? formatValue(values[index]) : "no values"}`)].join("\n");
}

/** Each tick is [position from 0 to 1, label]. If labels are long, only the end ticks are drawn. */
function createAxis(ticks) {
  const hasShortLabels = ticks.every(([, label]) => label.length < 14);
  const visibleTicks = ticks.filter(([position]) => hasShortLabels || ticks.length < 3 || position % 1 === 0);
  const nodes = visibleTicks.map(([position, label]) => {
    const node = createElement("span", label);
    node.style.left = `${100 * position}%`;
    node.style.translate = `${position % 1 ? -50 : -100 * position}%`;
    return node;
  });
  return createElement(".axis", nodes);
}

/**
 * Wraps `plot` so that a pointer, a touch or the arrow keys select one of its equally wide `marks`.
 * The selected mark's entry of `texts` is printed below `axis`, starting with `initialIndex`.
 */
function createExplorer(plot, axis, marks, texts, initialIndex) {
  const readout = createElement(".readout");
  const explorer = createElement(".explorer", plot, axis, readout);
  Object.assign(explorer, { tabIndex: 0, role: "slider", ariaLabel: "Chart", ariaValueMin: 0, ariaValueMax: texts.length - 1 });
  let selectedIndex = 0;
  const selectMark = (index) => {
    marks[selectedIndex].classList.remove("selected");
    selectedIndex = Math.min(Math.max(index, 0), marks.length - 1);
    marks[selectedIndex].classList.add("selected");
    readout.textContent = texts[selectedIndex].replaceAll("\n", " · ");
    Object.assign(explorer, { ariaValueNow: selectedIndex, ariaValueText: readout.textContent });
  };
  plot.onpointerdown = plot.onpointermove = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    selectMark(Math.floor((marks.length * (clientX - left)) / width));
  };
  explorer.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    selectMark(selectedIndex + step);
  };
  selectMark(initialIndex);
  return explorer;
}

/** Creates vertical bars, with one group per label. A preview has no readout, and takes no focus. */
function createColumnChart(labels, seriesList, ticks, formatValue, { transform = identity, isPreview, initialIndex } = {}) {
  const scale = createScale(seriesList, transform);
  const texts = labels.map((label, index) => formatTooltip(label, seriesList, index, formatValue));
  const groups = texts.map((text, index) => {
    const bars = seriesList.map((series) => createBar(series, index, "height", scale));
    return setTitle(createElement("", bars), text);
  });
  const isDense = labels.length * seriesList.length > 120;
  const plot = createElement(isDense ? ".columns.crowded" : ".columns", groups);
  if (isPreview) return createElement("", plot, createAxis(ticks));
  const { values } = seriesList.findLast((series) => series.values.length);
  return createExplorer(plot, createAxis(ticks), groups, texts, initialIndex ?? values.indexOf(Math.max(...values)));
}

/** Creates one row of horizontal bars, with the percentage of each series. */
function createBarRow(label, seriesList, index, formatValue, scale) {
  const bars = seriesList.map((series) => createBar(series, index, "width", scale));
  const texts = seriesList.map(({ values }) => (!values.length ? "none" : values[index] == null ? "?" : formatPercent(values[index])));
  const row = createElement(
    ".bar-row",
    createElement("span", label),
    createElement(".bar-stack", bars),
    createElement("span", texts.join(" · ")),
  );
  return setTitle(row, formatTooltip(row.firstChild.textContent, seriesList, index, formatValue));
}

function createBarChart(labels, seriesList, formatValue, transform) {
  const scale = createScale(seriesList, transform);
  return createElement(".bars", labels.map((label, index) => createBarRow(label, seriesList, index, formatValue, scale)));
}

/** Creates a histogram or a bar chart from `chart`, whose `shares` are indexed by each dataset's `viewIndex`. */
function createDistributionChart(chart, datasets, { maxBars, transform = identity, isPreview }) {
  const seriesList = datasets.map((dataset) => ({ ...dataset, values: chart.shares[dataset.viewIndex] ?? [] }));
  const formatValue = (value) => (value == null ? "unknown" : (chart.estimated ? "≈" : "") + formatPercent(value));
  return chart.ticks
    ? createColumnChart(chart.labels, seriesList, chart.ticks, formatValue, { transform, isPreview })
    : createBarChart(chart.labels.slice(0, maxBars), seriesList, formatValue, transform);
}

function createSvg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Creates a line with gaps at null values. The y axis spans at least `minRange`, so noise is not magnified. */
function createLineChart(labels, values, texts, minRange, initialIndex) {
  const presentValues = values.filter((value) => value != null);
  const [low, high] = [Math.min(...presentValues), Math.max(...presentValues)];
  const range = Math.max(high - low, minRange) || 1;
  const computeY = (value) => 50 - (100 * (value - (low + high) / 2)) / range;
  const points = values.map((value, index) => (value == null ? null : `${index + 0.5} ${computeY(value)}`));
  const segments = points.map((point, index) => (point ? `${points[index - 1] ? "L" : "M"}${point}` : ""));
  const endpoints = points.filter((point, index) => point && !points[index + 1]).map((point) => `M${point}h0`);
  const marks = labels.map((_, index) => createSvg("rect", { x: index, width: 1, height: 100 }));
  const plot = createSvg(
    "svg",
    { class: "lines", viewBox: `0 0 ${labels.length} 100`, preserveAspectRatio: "none" },
    ...marks,
    createSvg("path", { d: segments.join("") }),
    createSvg("path", { class: "dot", d: endpoints.join("") }),
  );
  const readouts = labels.map((label, index) => `${label}: ${texts[index] ?? "none"}`);
  return createExplorer(setColour(plot, "var(--series-0)"), null, marks, readouts, initialIndex);
}
