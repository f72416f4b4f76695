// The feature list, and the controls that filter, sort and compare features.

const MAX_SERIES = 6;
const NO_SELECTION = "Nothing is selected in the legend.";
const PALETTE = Array.from({ length: MAX_SERIES }, (_, index) => `var(--series-${index})`);
const controls = Object.fromEntries(
  ["search", "type", "sort", "view", "tails"].map((id) => [id, document.getElementById(id)]),
);
const featuresByName = new Map(data.features.map((feature) => [feature.name, feature]));
const expandedFeatures = new Set();

/** For each view, a map from the index of each enabled dataset to its colour. */
const coloursByView = Object.fromEntries(
  Object.entries(data.views).map(([view, { members }]) => {
    const palette = view === "baseline" ? ["var(--baseline)", "var(--series-0)"] : PALETTE;
    const enabled = members.slice(0, view === "slices" ? 3 : MAX_SERIES);
    return [view, new Map(enabled.map((datasetIndex, index) => [datasetIndex, palette[index]]))];
  }),
);

/** Returns the enabled datasets of `view`. `datasetIndex` indexes `data.datasets`; `viewIndex`, a chart's data. */
function getEnabledDatasets(view) {
  const colours = coloursByView[view];
  return data.views[view].members
    .map((index, viewIndex) => ({ ...data.datasets[index], datasetIndex: index, viewIndex, colour: colours.get(index) }))
    .filter((dataset) => dataset.colour);
}

function createFeatureChart(feature, view, options = {}) {
  const chart = feature.charts[view];
  const datasets = getEnabledDatasets(view);
  if (!datasets.length) return createElement("p.note", NO_SELECTION);
  if (!datasets.some(({ viewIndex }) => chart?.shares[viewIndex])) return createElement("p.note", feature.uncharted ?? "No values to chart");
  return createDistributionChart(chart, datasets, { ...options, transform: controls.tails.checked ? Math.sqrt : identity });
}

function createMissingRow(label, feature, datasets) {
  const seriesList = datasets.map((dataset) => ({ ...dataset, values: [feature.missing[dataset.datasetIndex]] }));
  return createBarRow(label, seriesList, 0, formatPercent, identity);
}

function createLegend(datasets) {
  return createElement(".legend", datasets.map(({ colour, name }) => createElement("span", createSwatch(colour), name)));
}

function createFeatureTags(feature) {
  const badges = [...(feature.levels ?? [])].map((level) => {
    const badge = createElement("span.badge", level);
    badge.dataset.level = level;
    return badge;
  });
  const tags = [feature.type, ...feature.remarks].map((text) => createElement("span.tag", text));
  return createElement(".tags", tags, badges);
}

const getMetrics = (feature, index) =>
  feature.missing[index] == null ? { Present: "0" } : (feature.figures[index] ?? { Missing: formatPercent(feature.missing[index]) });

function createFeatureDetail(feature, view) {
  const datasets = getEnabledDatasets(view);
  const columns = datasets.map(({ datasetIndex }) => getMetrics(feature, datasetIndex));
  const labels = [...new Set(columns.flatMap(Object.keys))];
  const rows = labels.map((label) => createTableRow([label, ...columns.map((metrics) => metrics[label] ?? "")]));
  const chart = feature.charts[view];
  const maxFraction = Math.max(0, ...datasets.flatMap(({ viewIndex }) => chart?.shares[viewIndex] ?? []));
  const heading = chart?.ticks ? `Share of values in each range, up to ${formatPercent(maxFraction)}` : "Most frequent values";
  return createElement(
    ".detail",
    createTable(["", ...datasets.map(({ colour, name }) => [createSwatch(colour), name])], rows),
    createElement(
      "",
      chart && [createElement("h4", heading + (chart.estimated ? " (estimated)" : "")), createFeatureChart(feature, view)],
      feature.distance != null && createElement("p.note", `Distance from the baseline: ${feature.distance.toFixed(3)}`),
    ),
  );
}

function createFeatureRow(feature) {
  const view = controls.view.value;
  const metrics = Object.entries(getMetrics(feature, 0))
    .slice(0, feature.kind === "times" ? 5 : 6)
    .map(([label, text]) => createElement("", createElement("dt", label), createElement("dd", text)));
  const header = createElement("", createElement(".name", feature.name), createFeatureTags(feature));
  const summary = createElement("summary", header, createElement("dl.figures", metrics), createFeatureChart(feature, view, { maxBars: 4, isPreview: true }));
  const row = createElement("details.feature", summary);
  row.ontoggle = () => {
    expandedFeatures[row.open ? "add" : "delete"](feature);
    if (row.open && row.childElementCount === 1) row.append(createFeatureDetail(feature, view));
  };
  row.open = expandedFeatures.has(feature);
  return row;
}

/** Returns the total variation distance of the enabled datasets, or the range of missing fractions if greater. */
function computeDifference(feature) {
  const datasets = getEnabledDatasets(controls.view.value);
  const computeRange = (values) => Math.max(...values) - Math.min(...values);
  const chart = feature.charts[controls.view.value];
  const distributions = datasets.map(({ viewIndex }) => chart?.shares[viewIndex]).filter(Boolean);
  const computeBinRange = (_, index) => computeRange(distributions.map((fractions) => fractions[index] ?? 0));
  const binRanges = distributions.length ? chart.labels.map(computeBinRange) : [];
  const distance = binRanges.reduce((sum, range) => sum + range, 0) / 2;
  return Math.max(distance, computeRange(datasets.filter(({ rows }) => rows).map(({ datasetIndex }) => feature.missing[datasetIndex])));
}

function sortDescending(features, getScore) {
  const scores = new Map(features.map((feature) => [feature, getScore(feature)]));
  return features.sort((a, b) => scores.get(b) - scores.get(a));
}

const collator = new Intl.Collator("en", { numeric: true });
const getFindingScore = ({ name }) => -(featuresByName.get(name).findingIndex ?? 1e9);
const sortOrders = {
  findings: { label: "Findings", sort: (features) => sortDescending(features, getFindingScore) },
  position: { label: "Column order", sort: identity },
  name: { label: "Name", sort: (features) => features.sort((a, b) => collator.compare(a.name, b.name)) },
  missing: { label: "Missing", sort: (features) => sortDescending(features, (feature) => feature.missing[0]) },
  difference: { label: "Difference", sort: (features) => sortDescending(features, computeDifference) },
};

/** Returns, in lower case, everything that the page shows about `feature`. */
function getSearchText(feature) {
  return (feature.searchText ??= [
    feature.name,
    feature.type,
    feature.remarks,
    Object.values(feature.charts).flatMap((chart) => chart.labels),
    feature.figures.flatMap((metrics) => Object.values(metrics ?? {})),
    feature.findingTexts ?? [],
    feature.sampleTexts ?? [],
  ]
    .flat()
    .join("\n")
    .toLowerCase());
}

function matchesFilters(feature, query) {
  if (controls.type.value && feature.kind !== controls.type.value) return false;
  return !query || getSearchText(feature).includes(query);
}

function renderFeatures() {
  const query = controls.search.value.trim().toLowerCase();
  const matches = sortOrders[controls.sort.value].sort(data.features.filter((feature) => matchesFilters(feature, query)));
  sortDescending(matches, (feature) => Number(feature.name.toLowerCase().includes(query)));
  const exactIndex = matches.findIndex((feature) => query && feature.name === controls.search.value);
  if (exactIndex > 0) matches.unshift(...matches.splice(exactIndex, 1));
  const list = createPagedList(matches, createFeatureRow, (rows) => createElement(".card", rows), 40);
  document.getElementById("feature-list").replaceChildren(list);
}

/** Renders the legend. Its checkboxes enable datasets, and are updated in place to keep the focus. */
function renderLegend(onChange) {
  const view = controls.view.value;
  const colours = coloursByView[view];
  const checkboxes = new Map();
  const getColour = (datasetIndex) => colours.get(datasetIndex) ?? "var(--muted)";
  const updateCheckboxes = () => {
    for (const [datasetIndex, checkbox] of checkboxes) {
      setColour(checkbox, getColour(datasetIndex)).disabled = !checkbox.checked && colours.size === MAX_SERIES;
    }
  };
  const items = data.views[view].members.map((datasetIndex) => {
    const { name, rows } = data.datasets[datasetIndex];
    const checkbox = Object.assign(createElement("input"), { type: "checkbox", checked: colours.has(datasetIndex) });
    checkboxes.set(datasetIndex, checkbox);
    checkbox.onchange = () => {
      const unusedColour = PALETTE.find((colour) => ![...colours.values()].includes(colour));
      if (checkbox.checked) colours.set(datasetIndex, unusedColour);
      else colours.delete(datasetIndex);
      updateCheckboxes();
      onChange();
    };
    const marker = view === "baseline" ? createSwatch(getColour(datasetIndex)) : checkbox;
    return createElement("label", marker, name, createElement("span.note", `${formatCount(rows)} rows`));
  });
  updateCheckboxes();
  document.getElementById("legend").replaceChildren(...(view === "all" ? [] : items));
}

/** Makes `button` expand the feature `name` and scroll to it. */
function linkToFeature(button, name) {
  const feature = featuresByName.get(name);
  button.disabled = !feature;
  button.onclick = () => {
    controls.search.value = name;
    controls.type.value = "";
    expandedFeatures.add(feature);
    renderFeatures();
    document.getElementById("features").scrollIntoView();
    moveFocus(document.querySelector(".feature > summary"));
  };
  return button;
}

const createFeatureLink = (name) => linkToFeature(createElement("button.link.name", name), name);

function setUpControls(onViewChange) {
  const addOptions = (select, options) => {
    select.append(...options.map(([value, label]) => new Option(label, value)));
    select.parentNode.hidden = options.length < 2;
  };
  const types = [...new Set(data.features.map((feature) => feature.kind))].sort();
  const views = Object.entries(data.views).map(([key, { label }]) => [key, label]);
  if (views.length === 1) delete sortOrders.difference;
  if (!data.features.some((feature) => feature.levels)) delete sortOrders.findings;
  addOptions(controls.type, [["", "All"], ...types.map((type) => [type, type[0].toUpperCase() + type.slice(1)])]);
  addOptions(controls.sort, Object.entries(sortOrders).map(([key, { label }]) => [key, label]));
  addOptions(controls.view, views);
  controls.view.value = "baseline" in data.views ? "baseline" : views.at(-1)[0];
  for (const control of Object.values(controls)) control.oninput = renderFeatures;
  controls.view.oninput = onViewChange;
}
