// The sample rows.

const MAX_COLLAPSED_LENGTH = 120;

function createThumbnail({ caption, url }) {
  const image = url && Object.assign(createElement("img"), { src: url, alt: caption });
  return createElement("figure", image, createElement("figcaption.note", caption));
}

function createSampleCell({ text, images = [] }) {
  if (text == null) return createElement("span.note", "null");
  const isLong = text.length > MAX_COLLAPSED_LENGTH;
  const selector = text.length > 40 ? ".value.long" : ".value";
  const content = isLong
    ? createElement(
        "details.value.long",
        createElement(
          "summary",
          createElement("span.excerpt", `${text.slice(0, MAX_COLLAPSED_LENGTH)}… `),
          createElement("span.link", `${formatCount(text.length)} characters`),
        ),
        text,
      )
    : createElement(selector, text);
  return [...images.map(createThumbnail), content];
}

function addSampleSection({ columns, omittedColumnCount, rows }) {
  const omission = omittedColumnCount ? ` ${formatCount(omittedColumnCount)} more columns are not shown.` : "";
  const table = createTable(columns, rows.map((cells) => createTableRow(cells.map(createSampleCell))));
  addSection("Sample", `${formatCount(rows.length)} of ${formatCount(data.datasets[0].rows)} rows.${omission}`, createElement(".card", table));
  rows.forEach((cells) =>
    cells.forEach(({ text }, index) => {
      const feature = featuresByName.get(columns[index]);
      if (feature && text) (feature.sampleTexts ??= []).push(text);
    }),
  );
}
