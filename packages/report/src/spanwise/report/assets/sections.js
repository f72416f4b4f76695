// The remaining sections, and the page's entry point.

const MIN_MISSING_RANGE = 0.1;

function addSection(title, note, ...content) {
  const section = createElement("section", createElement("h2", title), note ? createElement("p.note", note) : null, content);
  section.id = title.toLowerCase();
  document.querySelector("main").insertBefore(section, document.getElementById("run"));
}

function renderMissing(container) {
  const enabled = getEnabledDatasets(controls.view.value);
  const datasets = enabled.filter(({ rows }) => rows);
  const getMaxMissing = (feature) => Math.max(0, ...datasets.map(({ datasetIndex }) => feature.missing[datasetIndex]));
  const features = sortDescending(data.features.filter(getMaxMissing), getMaxMissing);
  const createRow = (feature) => createMissingRow(createFeatureLink(feature.name), feature, datasets);
  const createCard = (rows) => createElement(".card", enabled.length > 1 && createLegend(datasets), createElement(".bars.missing", rows));
  const scope = controls.view.value === "all" ? "" : ` in ${datasets.map(({ name }) => name).join(", ")}`;
  const message = !enabled.length ? NO_SELECTION : !datasets.length ? "There are no rows." : `No row lacks a value${scope}.`;
  container.replaceChildren(features.length ? createPagedList(features, createRow, createCard, 20) : createElement("p", message));
}

function addSpansSection({ total, names, rows, features }) {
  const ticks = [[0, names[0]], [1, names.at(-1)]];
  const seriesList = [{ name: "Rows", colour: "var(--series-0)", values: rows }];
  const extremes = new Set([Math.min(...rows), Math.max(...rows)]);
  const findingCards = [...document.querySelectorAll("[data-span]")].filter(({ dataset }) => names.includes(dataset.span));
  const colourNote = findingCards.length ? " Spans with findings are orange or red." : "";
  const caption = `Rows in each span: ${[...extremes].map(formatCount).join(" to ")}.${colourNote}`;
  const initialIndex = findingCards.length ? names.indexOf(findingCards[0].dataset.span) : names.length - 1;
  const createTrend = (values, texts, minRange) => {
    const presentValues = values.filter((value) => value != null);
    if (!presentValues.length) return "";
    const [low, high] = [Math.min(...presentValues), Math.max(...presentValues)].map((value) => values.indexOf(value));
    const lines = texts[low] === texts[high] ? [`Always ${texts[low]}`] : [`Max ${texts[high]} in ${names[high]}`, `Min ${texts[low]} in ${names[low]}`];
    const range = createElement(".note", lines.map((line) => createElement("", line)));
    return createElement(".trend", createLineChart(names, values, texts, minRange, initialIndex), range);
  };
  const createCells = ({ name, deviation, means, meanTexts, missing }) => [
    createFeatureLink(name),
    createTrend(means, meanTexts, deviation / 2),
    createTrend(missing, missing.map((value) => (value == null ? null : formatPercent(value))), MIN_MISSING_RANGE),
  ];
  const chart = createColumnChart(names, seriesList, ticks, formatCount, { initialIndex });
  const bars = chart.querySelectorAll("i");
  // Findings are sorted by descending severity, so the most severe colour is applied last.
  for (const { dataset } of findingCards.reverse()) {
    setColour(bars[names.indexOf(dataset.span)], dataset.level === "error" ? "var(--error)" : "var(--series-1)");
  }
  const omission = total > names.length ? `The latest ${formatCount(names.length)} of ${formatCount(total)} spans. ` : "";
  addSection(
    "Spans",
    `${omission}Each chart runs from ${names[0]} to ${names.at(-1)}.`,
    createElement(".card", createElement("p.note", caption), chart),
    createSearchableTable(["Feature", "Mean", "Missing"], sortDescending(features, getFindingScore), ({ name }) => name, createCells),
  );
}

function addTableSection(title, { columns, rows, note }) {
  const createCells = ([name, ...rest]) => [createFeatureLink(name), ...rest];
  addSection(title, note, createSearchableTable(columns, rows, (row) => row.join("\n"), createCells));
}

function setUpHeader() {
  // Use buttons, because in a notebook's iframe a link to "#id" would load the notebook itself.
  for (const heading of document.querySelectorAll("h2")) {
    const button = createElement("button", heading.textContent);
    button.onclick = () => {
      heading.scrollIntoView();
      moveFocus(heading);
    };
    document.querySelector("nav").append(button);
  }
  const root = document.documentElement;
  document.getElementById("theme").onclick = () => {
    const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme ?? systemTheme) === "dark" ? "light" : "dark";
  };
}

function main() {
  const missingContainer = createElement("");
  const renderDatasets = () => {
    renderFeatures();
    renderMissing(missingContainer);
  };
  const renderView = () => {
    renderLegend(renderDatasets);
    renderDatasets();
  };
  setUpFindings();
  setUpControls(renderView);
  if (data.samples) addSampleSection(data.samples);
  addSection("Missing", "The share of rows without a value. An empty list and NaN are values.", missingContainer);
  if (data.spans) addSpansSection(data.spans);
  for (const [title, table] of Object.entries(data.tables)) addTableSection(title, table);
  renderView();
  setUpHeader();
}

main();
