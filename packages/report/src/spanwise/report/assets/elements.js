"use strict";

// DOM helpers. Every string becomes a text node, so data is never parsed as markup.

const data = JSON.parse(document.getElementById("data").textContent);

/** Creates an element from a "tag.class.class" selector. Null and false children are omitted. */
function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

const setTitle = (node, title) => Object.assign(node, { title });

function setColour(node, colour) {
  node.style.setProperty("--colour", colour);
  return node;
}

const formatCount = (count) => count.toLocaleString("en-US");

function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.001) return "<0.1%";
  if (fraction > 0.999 && fraction < 1) return ">99.9%";
  return `${Number((fraction * 100).toFixed(1))}%`;
}

const createSwatch = (colour) => setColour(createElement("span.swatch"), colour);

const createTableRow = (cells, tag = "td") => createElement("tr", cells.map((cell) => createElement(tag, cell)));

/** Marks each scroll container whose content is cut off, and lets the keyboard scroll it. */
const overflowObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const container = target.closest(".scroll");
    const overflows = container.scrollWidth > container.clientWidth + 1;
    // Changing the layout inside this callback would trigger it again in the same frame.
    requestAnimationFrame(() => {
      container.toggleAttribute("data-overflows", overflows);
      if (overflows) container.tabIndex = 0;
      else container.removeAttribute("tabindex");
    });
  }
});

function watchOverflow(container) {
  overflowObserver.observe(container);
  overflowObserver.observe(container.querySelector("table"));
  return container;
}

function createTable(columns, rows) {
  return watchOverflow(createElement(".scroll", createElement("table", createTableRow(columns, "th"), rows)));
}

/** Moves the focus to `node`, without adding it to the tab order. */
function moveFocus(node) {
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus({ preventScroll: true });
}

/** Renders `items` one page at a time. `createContainer` wraps the nodes of the first page. */
function createPagedList(items, renderItem, createContainer, pageSize) {
  if (!items.length) return createElement("p.note", "Nothing matches.");
  const nodes = items.slice(0, pageSize).map(renderItem);
  const container = createContainer(nodes);
  const parent = nodes[0].parentNode;
  const status = createElement("span.note");
  const moreButton = createElement("button.more", "Show more");
  const pager = createElement(".pager", moreButton, status);
  let renderedCount = nodes.length;
  const updatePager = () => {
    status.textContent = `${formatCount(renderedCount)} of ${formatCount(items.length)}`;
    pager.hidden = renderedCount === items.length;
  };
  moreButton.onclick = () => {
    const nextItems = items.slice(renderedCount, renderedCount + 4 * pageSize);
    const nextNodes = nextItems.map(renderItem);
    parent.append(...nextNodes);
    moveFocus(nextNodes[0].querySelector("summary, button:enabled") ?? nextNodes[0]);
    renderedCount += nextItems.length;
    updatePager();
  };
  updatePager();
  return createElement("", container, pager);
}

/** Creates a paged table. With more than one page, a search box filters by `getSearchText(item)`. */
function createSearchableTable(columns, items, getSearchText, createCells) {
  const pageSize = 25;
  const results = createElement("");
  const input = createElement("input");
  Object.assign(input, { type: "search", placeholder: "Search", ariaLabel: "Search this table" });
  // A narrow screen stacks the cells of a row, each under its column's name.
  const createRow = (item) => {
    const row = createTableRow(createCells(item));
    columns.forEach((column, index) => (row.cells[index].dataset.label = column));
    return row;
  };
  input.oninput = () => {
    const query = input.value.trim().toLowerCase();
    const matches = items.filter((item) => getSearchText(item).toLowerCase().includes(query));
    const createCard = (rows) => createElement(".card.stacked", createTable(columns, rows));
    results.replaceChildren(createPagedList(matches, createRow, createCard, pageSize));
  };
  input.oninput();
  return createElement("", items.length > pageSize && createElement(".toolbar", input), results);
}
