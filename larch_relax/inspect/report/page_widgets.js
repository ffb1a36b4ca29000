// What knows nothing of linking: elements, the state in the URL, and a table that sorts and pages.
const byId = id => document.getElementById(id);
const format = number => number.toLocaleString("en-US");
const signed = number => (number > 0 ? "+" : "") + format(number);
const counted = (count, noun) => `${format(count)} ${noun}${count === 1 ? "" : "s"}`;
const range = count => Array.from({ length: count }, (_, index) => index);
const sum = (items, amount) => items.reduce((total, item) => total + (amount(item) ?? 0), 0);

// Strings are appended as text, so no name from the program is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}
const faint = (...children) => element("span", { className: "faint" }, children);
const paragraph = (...children) => element("p", {}, children);
const controls = (...children) => element("div", { className: "controls" }, children);

// The page is drawn from the URL's fragment alone, so Back, a reload and a shared link all show the same.
const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const fragment = values => "#" + new URLSearchParams(
  Object.entries({ view: "overview", ...values }).filter(([, value]) => value !== "" && value != null));
const link = (values, ...children) => element("a", { href: fragment(values) }, children);
let state = readState();

// Changes the view in place, with no new entry in the history. Tables go back to their first pages.
function adjust(changes) {
  const isPage = key => key.startsWith("page."), turnsPage = Object.keys(changes).some(isPage);
  const kept = Object.entries(state).filter(([key]) => turnsPage || !isPage(key));
  location.replace(fragment({ ...Object.fromEntries(kept), ...changes }));
  render();
}

// A column has a `title`, a `kind` for the style sheet and a `value` to sort by. It may have `show`, to draw
// a cell otherwise; `noTotal`; `ascending`, if small numbers come first; `optional`, to hide it when all zero;
// and `signed`, for a change, where growth looks bad unless `moreIsBetter`.
const isNumber = column => column.kind === "number";

function sorted(rows, column, direction) {
  const keyed = rows.map(row => [column.value(row), row]);
  keyed.sort(([left], [right]) =>
    (left == null) - (right == null) || direction * ((left > right) - (left < right)));
  return keyed.map(([, row]) => row);
}

function cell(column, content) {
  const node = element("td", { className: column.kind }, content);
  node.dataset.title = column.title;
  return node;
}

const amount = (column, value) => value == null ? "" : !column.signed ? format(value)
  : value === 0 ? "" : element("span", { className: value > 0 !== Boolean(column.moreIsBetter) ? "grew" : "shrank" }, signed(value));

// `order` is a column's title, with a minus sign for descending. Rows for which `first` holds lead, until
// the reader sorts. A table with `more` shows a few rows, and links there for the rest.
function table({ id, title, note, rows, columns, order, first, size = 50, more, tools, empty = "Nothing matches." }) {
  columns = columns.filter(column => column && (!column.optional || rows.some(column.value)));
  const chosen = state[`sort.${id}`] ?? order ?? "";
  const direction = chosen.startsWith("-") ? -1 : 1;
  let key = columns.find(column => column.value && column.title === chosen.replace(/^-/, ""));
  if (key) rows = sorted(rows, key, direction);
  if (first && !state[`sort.${id}`] && rows.some(first)) [rows, key] = [sorted(rows, { value: first }, -1), null];

  const heading = column => {
    const descends = column === key ? direction > 0 : isNumber(column) && !column.ascending;
    const onclick = () => adjust({ [`sort.${id}`]: (descends ? "-" : "") + column.title });
    return element("th", { className: column.kind, title: column.hint ?? "",
      ariaSort: column !== key ? null : direction > 0 ? "ascending" : "descending" },
      column.value && element("button", { id: `${id}.${column.title}`, onclick }, column.title));
  };
  const line = row => element("tr", {}, columns.map(column =>
    cell(column, column.show ? column.show(row) : amount(column, column.value(row)))));
  const hasTotal = column => isNumber(column) && !column.noTotal;
  const totals = rows.length > 1 && !more && columns.some(hasTotal) && element("tfoot", {}, element("tr", {},
    cell({ kind: "words", title: "" }, `Total of ${format(rows.length)}`),
    columns.slice(1).map(column => cell(column, hasTotal(column) && amount(column, sum(rows, column.value))))));

  const lastPage = Math.max(Math.ceil(rows.length / size) - 1, 0);
  const page = Math.min(Math.max(parseInt(state[`page.${id}`]) || 0, 0), lastPage);
  const shown = rows.slice(page * size, (page + 1) * size);
  const pager = place => {
    const step = (text, to) => element("button", { id: `${id}.${text}.${place}`, disabled: to < 0 || to > lastPage,
      onclick() { adjust({ [`page.${id}`]: to }); if (place === "below") byId(id).scrollIntoView(); } }, text);
    return lastPage > 0 && [step("Previous", page - 1), step("Next", page + 1),
      faint(`${format(page * size + 1)}–${format(page * size + shown.length)} of ${format(rows.length)}`)];
  };
  const above = [tools, !more && size > 10 && pager("above")].filter(Boolean);
  return element("section", { id, className: more ? "brief" : "" },
    element("h2", {}, title), note && paragraph(faint(note)), above.length > 0 && controls(above),
    !rows.length ? paragraph(empty) : element("div", { className: "scroller" }, element("table", {},
      element("thead", {}, element("tr", {}, columns.map(heading))), element("tbody", {}, shown.map(line)), totals)),
    lastPage > 0 && controls(more ? link(more, more.q || more.outcome ? `See all ${format(rows.length)}` : "See all") : pager("below")));
}
