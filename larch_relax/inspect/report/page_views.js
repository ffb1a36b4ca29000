// The views, of which the tabs show one at a time.
const BRIEF_ROWS = 5, CARDS_SHOWN = 5;
const pair = (...children) => element("div", { className: "pair" }, children);
const figure = (value, text, to) =>
  element(to ? "a" : "div", to ? { href: fragment(to) } : {}, element("b", {}, value), text);
const figures = (...children) => element("div", { className: "figures" }, children);

function overview(search) {
  if (search.all) return searchResults(search);
  const long = sum(Object.values(totals.left_long), count => count);
  const byPadding = view => ({ view, [`sort.${view}`]: "-NOPs kept" });
  const padding = (spec, list) => table({
    ...spec, id: `padded-${spec.id}`, title: `${spec.title} that keep the most padding`, note: "", order: "-NOPs kept",
    rows: spec.rows.filter(row => list.padding_kept[row] || list.gap_bytes[row]), empty: "None keeps any.",
    columns: spec.columns.filter(({ title }) => ["Function", "Object", "NOPs kept", "Gaps", "Size"].includes(title)),
    size: BRIEF_ROWS, more: byPadding(spec.id),
  });
  return [
    figures(
      baseline && figure(signed(baseline.code.change), "bytes of code since the baseline", { view: "changes" }),
      figure(format(totals.deleted_bytes), "bytes saved by relaxation"),
      figure(format(sum(totals.by_rule, row => row.loads)), "memory loads saved"),
      figure(format(long), `sites left long, of ${format(totals.sites)}`, { view: "sites", outcome: "left long" }),
      figure(format(totals.padding_kept), `bytes of NOPs kept, of ${format(totals.padding_reserved)}`, byPadding("functions")),
      totals.got_bytes_before > 0 && figure(format(totals.got_bytes_after), `bytes of GOT kept, of ${format(totals.got_bytes_before)}`),
      totals.alignments_dropped > 0 && figure(format(totals.alignments_dropped), `alignments dropped, of ${format(totals.alignments)}`),
      totals.folded_sections > 0 && figure(format(totals.folded_bytes), `bytes folded, in ${counted(totals.folded_sections, "section")}`,
        { view: "functions", "sort.functions": "-Bytes folded" }),
      totals.far_calls > 0 && figure(format(totals.islands),
        `branch islands, in ${format(totals.island_bytes)} bytes, for ${counted(totals.far_calls, "far call")}`, { view: "islands" })),
    table(outputTable(search)),
    pair(padding(objectTable(search), objects), padding(functionTable(search), functions)),
    table({ ...siteTable(search, { outcome: "out of range" }), id: "misses", title: "Sites that just missed their range", note: "", tools: null,
      size: BRIEF_ROWS, more: { view: "sites", outcome: "out of range" }, empty: "No site is out of range." }),
    table(ruleTable(search)),
    table(reasonTable(search)),
  ];
}

function searchResults(search) {
  const brief = (spec, view = spec.id) => ({ ...spec, note: "", tools: null, size: BRIEF_ROWS, more: { view, q: search.query } });
  const found = [
    ...[functionTable, objectTable, siteTable, sectionTable, islandTable].map(make => brief(make(search))),
    ...[outputTable, ruleTable, reasonTable].map(make => make(search)),
    ...baseline ? changeTables(search).map(spec => brief(spec, "changes")) : [],
  ].filter(spec => spec.rows.length);
  return found.length ? found.map(table)
    : paragraph("Nothing matches. A function is not listed if it was inlined, if --gc-sections removed it, or if a shared library has it.");
}

function changes(search) {
  const { code, data: inputData, got } = baseline;
  const change = ({ before, after }, text) => figure(signed(after - before), [text, element("br"), faint(`${format(before)} → ${format(after)}`)]);
  const tables = changeTables(search).map(table);
  return [
    paragraph("Compared with ", element("b", {}, baseline.path), ". All sizes are in bytes."),
    !search.all && [
      figures(change(code, "code"), change(inputData, "data, before strings are merged"), change(got, "GOT")),
      table({ id: "causes", title: "Why the code changed", order: "-Change", empty: "It did not.",
        rows: Object.keys(code.causes).filter(cause => code.causes[cause]),
        columns: [{ ...words("Cause", cause => cause), show: cause => [cause, faint(`: ${baseline.causes[cause]}`)] },
          number("Change", cause => code.causes[cause], { signed: true })] })],
    tables.slice(0, -2), pair(tables.slice(-2)),
  ];
}

const referrers = functions.at.map(() => 0);
for (const target of sites.target) if (target >= 0) referrers[target]++;
const foldedInto = Map.groupBy(range(functions.at.length), row => functions.folded_into[row]);

// All that happened to one function.
function functionCard(row) {
  const of = name => functions[name][row], copy = of("folded_into"), copies = foldedInto.get(row) ?? [];
  const list = items => items.map((item, index) => [index > 0 && ", ", item]);
  const aliases = [...new Set(of("names").flatMap(spellings))].slice(1), nopsDeleted = of("padding_reserved") - of("padding_kept");
  const sitesLink = (count, values, text) => count ? link({ view: "sites", ...values }, text) : text;
  return element("div", { className: "card" },
    element("h2", {}, showSymbol(of("names")[0])),
    paragraph(`At ${hex(addressOf(functions, row))}, from `, objectLink(objectOf(functions, row)), ".",
      aliases.length > 0 && faint(` Also named ${aliases.join(", ")}.`)),
    copy >= 0 ? paragraph("--icf folded it into ", functionLink(copy), `, which saved ${format(of("folded_bytes"))} bytes of code.`) : [
      paragraph(`${format(of("size") + of("saved_bytes"))} → ${format(of("size"))} bytes: relaxation deleted `,
        `${format(of("saved_bytes") - nopsDeleted)} bytes of instructions and ${format(nopsDeleted)} of NOPs. `,
        `It keeps ${format(of("padding_kept"))} bytes of NOPs.`),
      paragraph("It has ", sitesLink(of("sites"), { in: row }, counted(of("sites"), "site")), ", with ",
        sitesLink(of("left_long"), { in: row, outcome: "left long" }, `${format(of("left_long"))} left long`), ", and is the target of ",
        sitesLink(referrers[row], { to: row }, counted(referrers[row], "site")), ".", faint(" A call by a plain b or bl is no site.")),
      copies.length > 0 && paragraph("--icf folded into it: ", list(copies.slice(0, CARDS_SHOWN).map(functionLink)),
        copies.length > CARDS_SHOWN && ` and ${format(copies.length - CARDS_SHOWN)} more`, ".")]);
}

function cards(search) {
  const chosen = chosenRow(state.in, functions.at) ?? chosenRow(state.to, functions.at);
  const rows = chosen !== null ? [chosen] : search.all ? range(functions.at.length).filter(row => search.namesFunction(row)) : [];
  return [rows.length > 1 && paragraph(`${format(rows.length)} functions have this name.`), rows.slice(0, CARDS_SHOWN).map(functionCard)];
}

const TABLE_VIEWS = new Map([["objects", objectTable], ["functions", functionTable], ["sections", sectionTable], ["sites", siteTable]]);
if (totals.islands) TABLE_VIEWS.set("islands", islandTable);
const VIEWS = new Map([["overview", overview], ...baseline ? [["changes", changes]] : [],
  ...[...TABLE_VIEWS].map(([name, make]) => [name, search => table(make(search))])]);

// A tab keeps the search and drops the other filters, so it counts its rows without them.
function tabs(current, search) {
  return [...VIEWS.keys()].map(view => Object.assign(
    link({ view, q: state.q }, view[0].toUpperCase() + view.slice(1),
      TABLE_VIEWS.has(view) && faint(` ${format(TABLE_VIEWS.get(view)(search, {}).rows.length)}`)),
    { id: `tab-${view}`, ariaCurrent: view === current ? "page" : null }));
}

let drawn = null;
function render() {
  drawn = location.hash;
  state = readState();
  const view = VIEWS.has(state.view) ? state.view : "overview", search = new Search(state.q ?? "");
  const focused = document.activeElement?.id;
  if (byId("search").value !== (state.q ?? "")) byId("search").value = state.q ?? "";
  byId("tabs").replaceChildren(...tabs(view, search));
  byId("view").replaceChildren(element("div", {}, cards(search), VIEWS.get(view)(search)));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

if (data.program) {
  document.title = `${data.program}: relaxation report`;
  byId("title").replaceChildren(data.program, faint(" relaxation report"));
}
byId("search").oninput = event => adjust({ q: event.target.value, in: "", to: "" });
// A link starts its view at the top; Back returns to where the reader was.
addEventListener("click", event => { if (event.target.closest("a") && !event.ctrlKey && !event.metaKey) setTimeout(() => scrollTo(0, 0)); });
addEventListener("hashchange", () => { if (location.hash !== drawn) render(); });
addEventListener("pageshow", () => { byId("search").value = state.q ?? ""; });
render();
