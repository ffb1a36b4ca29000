// The tables. Each function gives the rows that match a search, and their columns.
const number = (title, value, options) => ({ title, kind: "number", value, ...options });
const words = (title, value) => ({ title, kind: "words", value, show: value });
const addressColumn = (value, title = "Address") => ({ title, kind: "code", value, show: row => hex(value(row)) });
const symbolColumn = (title, symbol, show = row => showSymbol(symbol(row))) =>
  ({ title, kind: "name", value: row => symbolName(symbol(row)).toLowerCase(), show });
const objectColumn = (object, show = objectLink) =>
  ({ title: "Object", kind: "object", value: row => data.object_names[object(row)].toLowerCase(), show: row => show(object(row)) });
const pictureColumn = members => ({ title: "", kind: "picture", show: row => picture(members(row)) });

const SHARES = {
  size: ["Size", "Bytes in the output, with the NOPs that were kept"],
  saved_bytes: ["Bytes saved", "Instructions and NOPs that relaxation deleted"],
  padding_kept: ["NOPs kept", "Bytes of NOPs that alignment still needs"],
  gap_bytes: ["Gaps", "Bytes left empty in front of a section, to align it"],
  folded_bytes: ["Bytes folded", "Code that --icf left out"],
  saved_loads: ["Loads saved", "Memory loads that relaxation removed"],
  sites: ["Sites", "Whether relaxed or left long"],
  left_long: ["Left long", "Sites that kept their long form"],
};
const shareColumns = list => Object.entries(SHARES).filter(([name]) => list[name]).map(([name, [title, hint]]) =>
  number(title, row => list[name][row], { hint, optional: name === "folded_bytes" }));
const SHARES_NOTE = "Size, NOPs kept and gaps are bytes in the output. Bytes saved are what relaxation deleted.";

// The row that a value in the URL names, if there is one.
const chosenRow = (value, list) => /^\d+$/.test(value) && value < list.length ? +value : null;
const scope = (key, ...text) => element("button", { title: "Remove this filter", onclick: () => adjust({ [key]: "" }) }, text, " ✕");

const objectTable = search => ({
  id: "objects", title: "Objects", note: SHARES_NOTE, order: "-Bytes saved",
  rows: search.keep(range(objects.size.length), row => search.inObject[row]),
  columns: [objectColumn(row => row), ...shareColumns(objects)],
});

function functionTable(search, filters = state) {
  const object = chosenRow(filters.object, objects.size);
  const rows = range(functions.at.length).filter(row => object === null || objectOf(functions, row) === object);
  const name = row => {
    // An alias is shown when the search found the function by it.
    const found = search.symbol(functions.names[row][0]);
    const alias = functions.names[row].find(other => search.names(other)) ?? functions.names[row].find(other => search.symbol(other) & ~found);
    const copy = functions.folded_into[row];
    return [functionLink(row), alias !== undefined && symbolName(alias) !== functionName(row) && faint(" also ", showSymbol(alias)),
      copy >= 0 && faint(" folded into ", functionLink(copy))];
  };
  return {
    id: "functions", title: "Functions", order: "-Bytes saved",
    note: `${SHARES_NOTE} The padding in front of a function counts as its own.`,
    tools: object !== null && scope("object", "In ", showObject(object)),
    rows: search.keep(rows, row => search.function(row) | search.inObject[objectOf(functions, row)] |
      search.address(() => addressOf(functions, row), functions.size[row])),
    first: search.all && (row => search.namesFunction(row) ? 2 : +(search.function(row) === search.all)),
    columns: [symbolColumn("Function", row => functions.names[row][0], name), objectColumn(row => objectOf(functions, row)),
      addressColumn(row => addressOf(functions, row)), ...shareColumns(functions)],
  };
}

const sectionTable = search => ({
  id: "sections", title: "Input sections", note: SHARES_NOTE, order: "-Bytes saved", size: 25, tools: pictureKey(),
  rows: search.keep(range(sections.start.length), row => search.text(sectionName(row)) | search.symbol(sections.name[row].at(-1) ?? sections.output[row]) |
    search.symbol(sections.output[row]) | search.inObject[sections.object[row]] | search.address(() => sections.start[row], sections.size[row])),
  columns: [
    { title: "Section", kind: "name", value: sectionName, show: row => [
      sections.name[row].map(showSymbol), sectionName(row) !== symbolName(sections.output[row]) && faint(" in ", symbolName(sections.output[row]))] },
    objectColumn(row => sections.object[row]), addressColumn(row => sections.start[row]),
    ...shareColumns(sections), pictureColumn(row => [row])],
});

const membersOf = Map.groupBy(range(sections.start.length).filter(row => !sections.folded_bytes[row]),
  row => symbolName(sections.output[row]));
const outputTable = search => ({
  id: "outputs", title: "Output sections", size: 10, tools: pictureKey(),
  rows: search.keep(data.outputs, row => search.text(row.name)),
  columns: [{ ...words("Section", row => row.name), kind: "object" }, number("Input", row => row.input_bytes),
    number("Bytes saved", row => row.deleted_bytes), number("Islands", row => row.island_bytes, { optional: true }),
    number("Gaps, stubs", row => row.other_bytes - row.island_bytes), number("Size", row => row.size),
    { ...pictureColumn(row => membersOf.get(row.name) ?? []), kind: "picture wide" }],
});

// A site with a transition may also have a rule or a reason, and is found under each.
const REASONS = new Set([...Object.keys(totals.left_long), "out of range"]);
const OUTCOME_FILTERS = new Map([["relaxed", outcome => !outcome.reason], ["left long", outcome => outcome.reason]]);
for (const reason of REASONS) OUTCOME_FILTERS.set(reason, outcome => outcome.reason === reason);
for (const name of outcomes.flatMap(({ transition, rule }) => [transition, rule]).filter(Boolean).sort())
  OUTCOME_FILTERS.set(name, outcome => outcome.transition === name || outcome.rule === name);

function outcomeChooser(rows) {
  const counts = outcomes.map(() => 0);
  for (const row of rows) counts[sites.outcome[row]]++;
  const options = [...OUTCOME_FILTERS].map(([name, test]) => new Option(
    `${REASONS.has(name) ? "left long: " : ""}${name} (${format(sum(range(counts.length), index => test(outcomes[index]) ? counts[index] : 0))})`,
    name, false, name === state.outcome));
  return element("select", { id: "outcome", ariaLabel: "Outcome", autocomplete: "off",
    onchange: event => adjust({ outcome: event.target.value, "sort.sites": "" }) },
    new Option(`All outcomes (${format(rows.length)})`, ""), options);
}

function showCode(site) {
  const code = list => [list[2 * site], list[2 * site + 1]].filter(Boolean).map(word => data.instructions[word]);
  const { transition, rule } = outcomeOf(site);
  if (!transition && !rule) return code(sites.after).join("\n");
  const after = code(sites.after);
  return [faint(code(sites.before).join("\n")), `\n→ ${after.join("\n  ") || "deleted"}`];
}

function siteTable(search, filters = state) {
  const { outcome } = filters;
  const inside = chosenRow(filters.in, functions.at), target = chosenRow(filters.to, functions.at);
  const scoped = range(sites.at.length).filter(row =>
    (inside === null || sites.function[row] === inside) && (target === null || sites.target[row] === target));
  const found = search.keep(scoped, row => search.function(sites.function[row]) | search.symbol(sites.symbol[row]) |
    (sites.target[row] < 0 ? 0 : search.function(sites.target[row])) | search.inObject[objectOf(sites, row)] |
    search.address(() => addressOf(sites, row), sites.after[2 * row + 1] ? 8 : 4));
  const test = OUTCOME_FILTERS.get(outcome);
  const showTarget = row => {
    const symbol = sites.symbol[row], to = sites.target[row];
    if (to < 0) return showSymbol(symbol);
    return symbolName(symbol) === functionName(to) ? functionLink(to) : [showSymbol(symbol), faint(" = ", functionLink(to))];
  };
  const place = row => `${sectionName(sites.section[row])}+${hex(sites.offset[row])} in the object`;
  return {
    id: "sites", title: "Sites", order: outcome === "out of range" ? "Bytes too far" : "Address",
    note: "A site is an address pair, a long call or a thread-local access. A plain b or bl is not one, nor is an alignment.",
    tools: [outcomeChooser(found), inside !== null && scope("in", "In this function"), target !== null && scope("to", "Referring to it")],
    rows: test ? found.filter(row => test(outcomeOf(row))) : found,
    first: search.all && (row => +(search.namesFunction(sites.function[row]) || search.names(sites.symbol[row]) ||
      sites.target[row] >= 0 && search.namesFunction(sites.target[row]))),
    columns: [
      symbolColumn("Function", row => functions.names[sites.function[row]][0], row => functionLink(sites.function[row])),
      objectColumn(row => objectOf(sites, row)),
      { ...addressColumn(row => addressOf(sites, row)), show: row => element("span", { title: place(row) }, hex(addressOf(sites, row))) },
      { ...symbolColumn("Target", row => sites.symbol[row], showTarget), kind: "object" },
      { title: "Code", kind: "code change", value: row => data.instructions[sites.before[2 * row]], show: showCode },
      { ...words("Outcome", row => verdict(outcomeOf(row))), show: row => element("span",
        { title: describe(`${ruleLabel(outcomeOf(row))} + ${outcomeOf(row).reason}`) }, verdict(outcomeOf(row))) },
      number("Bytes too far", row => sites.excess[row] || null, { optional: true, ascending: true, noTotal: true }),
      number("Bytes saved", row => outcomeOf(row).price[0], { optional: true }),
    ],
  };
}

const explained = (name, label = name) => [label, describe(name) && element("div", { className: "faint" }, describe(name))];

const ruleTable = search => ({
  id: "rules", title: "By rule", order: "-Bytes saved",
  note: "Each site and each alignment is in one row. A site that a transition changed may still be left long.",
  rows: search.keep(totals.by_rule, row => search.text(row.name)),
  columns: [{ title: "Rule", kind: "name", value: row => row.name, show: row => explained(row.name) },
    number("Sites", row => row.sites), number("Alignments", row => row.alignments), number("Bytes saved", row => row.bytes),
    number("Instructions saved", row => row.instructions), number("Loads saved", row => row.loads)],
});

const reasonTable = search => ({
  id: "reasons", title: "Left long", order: "-Sites", empty: "No site was left long.",
  rows: search.keep(Object.keys(totals.left_long), reason => search.text(reason)),
  columns: [{ title: "Reason", kind: "name", value: reason => reason, show: reason => explained(reason, link({ view: "sites", outcome: reason }, reason)) },
    number("Sites", reason => totals.left_long[reason])],
});

function islandTable(search) {
  const address = row => BigInt(`0x${islands.address[row]}`), output = row => data.outputs[islands.output[row]].name;
  return {
    id: "islands", title: "Branch islands", order: "Address",
    note: "Each is one jump, which carries calls towards a target that is beyond their reach.",
    rows: search.keep(range(islands.calls.length), row =>
      search.symbol(islands.symbol[row]) | search.text(output(row)) | search.address(() => address(row), 4)),
    columns: [symbolColumn("Target", row => islands.symbol[row]), { ...words("Section", output), kind: "object" }, addressColumn(address),
      addressColumn(row => BigInt(`0x${islands.jumps_to[row]}`), "Jumps to"), number("Calls", row => islands.calls[row], { noTotal: true })],
  };
}

// Rows of growth are [name, object, before, after, change, ...causes]. They are sorted the way that their total went.
function growthTable(id, title, rows, nameColumns, note) {
  const capital = text => text[0].toUpperCase() + text.slice(1);
  const size = (name, index, absent) => number(name, row => row[index], { noTotal: true, optional: !absent,
    show: row => row[index] === null ? faint(absent ?? "") : format(row[index]) });
  const knowsSizes = id !== "grown-functions" || baseline.has_function_sizes;
  return {
    id, title, note, rows, size: 10, order: sum(rows, row => row[4]) < 0 ? "Change" : "-Change", empty: "No change.",
    columns: [...nameColumns, knowsSizes && size("Before", 2, "new"), size("After", 3, "gone"), number("Change", row => row[4], { signed: true }),
      ...Object.entries(baseline.causes).map(([cause, hint], index) =>
        number(capital(cause), row => row[5 + index], { hint, signed: true, optional: true }))],
  };
}

const countTable = (id, title, rows, search) => ({
  id, title, rows: search.keep(rows, row => search.text(row.name)), order: "-Change", empty: "No change.",
  columns: [words("Name", row => row.name), number("Before", row => row.before, { noTotal: true }), number("After", row => row.after, { noTotal: true }),
    number("Change", row => row.after - row.before, { signed: true, moreIsBetter: id === "changed-rules" })],
});

const changeTables = search => [
  growthTable("grown-functions", "Change by function",
    search.keep(baseline.by_function, row => search.symbol(row[0]) | search.inObject[row[1]]),
    [symbolColumn("Function", row => row[0], row => link({ view: "functions", q: spellings(row[0]).at(-1) }, showSymbol(row[0]))),
      objectColumn(row => row[1], showObject)],
    !baseline.has_function_sizes && "The baseline has no sizes of functions, so changes to their own code are left out here."),
  growthTable("grown-objects", "Change by object", search.keep(baseline.by_object, row => search.inObject[row[0]]),
    [objectColumn(row => row[0], showObject)]),
  growthTable("grown-outputs", "Change by section", search.keep(baseline.by_output, row => search.symbol(row[0])),
    [symbolColumn("Section", row => row[0])]),
  { id: "lengthened", title: "Short before, and now long", size: 10, order: "-Sites", empty: "None.",
    rows: search.keep(baseline.lengthened, row => search.inObject[row[0]] | search.symbol(row[1]) | search.symbol(row[2])),
    columns: [symbolColumn("Function", row => row[1]), objectColumn(row => row[0], showObject), symbolColumn("Target", row => row[2]),
      words("Reason", row => row[3]), number("Sites", row => row[4])] },
  countTable("changed-rules", "Bytes saved, by rule", baseline.saved_by_rule, search),
  countTable("changed-reasons", "Sites left long", baseline.left_long, search),
];
