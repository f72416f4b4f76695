// The evidence beside each finding, and the links from findings to features.

const MAX_EVIDENCE_BARS = 6;

function renderEvidence(card, { names, rates, chart }) {
  const datasets = names.map((name, viewIndex) => ({
    name,
    viewIndex,
    colour: viewIndex < names.length - 1 ? "var(--baseline)" : "var(--series-0)",
  }));
  const rateRows = Object.entries(rates).map(([label, values]) => {
    const seriesList = datasets.map((dataset) => ({ ...dataset, values: [values[dataset.viewIndex]] }));
    return createBarRow(label, seriesList, 0, formatPercent, identity);
  });
  const nodes = [
    rateRows.length && createElement(".bars.missing", rateRows),
    chart && createDistributionChart(chart, datasets, { maxBars: MAX_EVIDENCE_BARS }),
  ].filter(Boolean);
  if (nodes.length) card.querySelector(".evidence").append(createLegend(datasets), ...nodes);
}

/** Records each finding on its feature, and adds its evidence. Collapsed findings render lazily. */
function setUpFindings() {
  const cards = [...document.querySelectorAll("#findings .finding")];
  const observer = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      renderEvidence(target, data.evidence[cards.indexOf(target)]);
    }
  });
  cards.forEach((card, index) => {
    if (!data.evidence[index]) return;
    if (card.closest(".rest")) observer.observe(card);
    else renderEvidence(card, data.evidence[index]);
  });
  document.querySelectorAll(".finding [data-feature]").forEach((button, index) => {
    const card = button.closest(".finding");
    const feature = featuresByName.get(button.dataset.feature);
    linkToFeature(button, button.dataset.feature);
    if (!feature) return;
    feature.findingIndex ??= index;
    (feature.levels ??= new Set()).add(card.dataset.level);
    (feature.findingTexts ??= []).push(
      card.querySelector("p").textContent,
      ...[...card.querySelectorAll("td[data-value]")].map((cell) => cell.textContent),
      ...(data.evidence[cards.indexOf(card)]?.chart?.labels ?? []),
    );
  });
  document.querySelectorAll(".finding .scroll").forEach(watchOverflow);
}
