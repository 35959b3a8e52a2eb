// Elements, figures and tables. Strings only ever become text nodes.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const card = (title, tools, ...body) =>
  html("section", {}, html("div", { class: "bar" }, html("h2", {}, title), tools), body);
const faint = (text) => html("span", { class: "faint" }, text);
const key = (colour, ...text) => html("span", { class: `key c${colour}` }, text);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

function quantity(value, unit = "") {
  let power = 0;
  for (; value >= 999.5 && power < 5; ++power) value /= 1000;
  return `${Number(value.toPrecision(3))} ${["", "k", "M", "G", "T", "P"][power]}${unit}`.trim();
}

function duration(us) {
  const [scale, unit] = Math.abs(us) < 999.5 ? [1, "µs"] : Math.abs(us) < 999500 ? [1e3, "ms"] : [1e6, "s"];
  return `${Number((us / scale).toPrecision(3))} ${unit}`;
}

const percentage = (share) => (Number.isFinite(share) ? `${(100 * share).toFixed(1)}%` : "");

// A column has a title, `value(item)` to sort by, and for numbers `show(value)`. One without any value is left out.
function tableCard(title, allColumns, items, { sortBy, colourOf, searchIn = () => "", onChoose } = {}) {
  const PAGE = 200;
  const has = (value) => value !== undefined && value !== "";
  const columns = allColumns.filter((column) => items.some((item) => has(column.value(item))));
  const textOf = (column, item) => (has(column.value(item)) ? (column.show ?? String)(column.value(item)) : "");
  const entries = items.map((item) => ({
    item,
    words: [...columns.map((column) => textOf(column, item)), searchIn(item)].join("\n").toLowerCase(),
  }));
  const search = html("input", { type: "search", placeholder: "Search", "aria-label": "Search", oninput: () => draw() });
  const query = () => search.value.trim().toLowerCase();
  const body = html("tbody");
  const footer = html("p", { class: "bar" });
  const heads = columns.map((column) =>
    html("th", { class: column.show ? "number" : "" }, html("button", { onclick: () => sort(column) }, column.title)),
  );

  function makeRow({ item }) {
    const cells = columns.map((column) => {
      const text = textOf(column, item);
      const style = column.show ? "number" : column.wraps ? "wraps" : "";
      return html("td", { class: style }, column.keyed ? html("span", { class: `key ${colourOf(item)}` }, text) : text);
    });
    return html("tr", onChoose ? { onclick: () => onChoose(item, query()) } : {}, cells);
  }

  function draw(most = PAGE) {
    const found = entries.filter((entry) => entry.words.includes(query()));
    body.replaceChildren(...found.slice(0, most).map(makeRow));
    footer.replaceChildren(faint(`${Math.min(found.length, most)} of ${found.length} rows`));
    if (found.length > most) footer.append(html("button", { onclick: () => draw(4 * most) }, "Show more"));
  }

  function sort(column) {
    const head = heads[columns.indexOf(column)];
    const before = head.getAttribute("aria-sort");
    const descends = before ? before === "ascending" : Boolean(column.show) && column.title !== "#";
    for (const other of heads) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", descends ? "descending" : "ascending");
    const order = column.show ? (a, b) => (a ?? 0) - (b ?? 0) : new Intl.Collator(undefined, { numeric: true }).compare;
    entries.sort((a, b) => (descends ? -1 : 1) * order(column.value(a.item), column.value(b.item)));
    draw();
  }

  const first = columns.find((column) => column.title === sortBy);
  if (first) sort(first);
  else draw();
  const table = html("table", {}, html("thead", {}, html("tr", {}, heads)), body);
  return card(title, search, html("div", { class: "scrolls" }, table), footer);
}
