// The report's data: names, addresses, and searching them.
const data = JSON.parse(byId("data").textContent);
const { sites, functions, sections, objects, paddings, islands, outcomes, totals, baseline } = data;

// A symbol is one string or, in C++, its demangled and its mangled name.
const spellings = symbol => [data.symbols[symbol]].flat();
const symbolName = symbol => spellings(symbol)[0];
const functionName = row => symbolName(functions.names[row][0]);
const sectionName = row => sections.name[row].map(part => spellings(part).at(-1)).join("");
const objectOf = (list, row) => sections.object[list.section[row]];

sections.start = sections.address.map(digits => BigInt(`0x${digits}`));
const addressOf = (list, row) => sections.start[list.section[row]] + BigInt(list.at[row]);
const hex = address => `0x${address.toString(16)}`;

// A section's amounts are those of its functions.
for (const name of ["size", "saved_bytes", "padding_kept", "gap_bytes", "folded_bytes"]) {
  sections[name] = sections.start.map(() => 0);
  functions.section.forEach((section, row) => { sections[name][section] += functions[name][row]; });
}

const outcomeOf = site => outcomes[sites.outcome[site]];
const verdict = ({ transition, rule, reason }) =>
  [transition, rule, reason && `left long: ${reason}`].filter(Boolean).join(" + ");
const ruleLabel = ({ transition, rule }) => [transition, rule].filter(Boolean).join(" + ") || "(unchanged)";
const describe = label => label.split(" + ").filter(part => Object.hasOwn(data.descriptions, part))
  .map(part => data.descriptions[part]).join("; ");

// Every word of the query must be found in a row. Each test gives the words that it finds, as bits.
class Search {
  constructor(query) {
    this.query = query.trim();
    this.words = this.query.toLowerCase().split(/\s+/).filter(Boolean).slice(0, 30);
    this.all = 2 ** this.words.length - 1;
    this.addresses = this.words.map(word => /^0x[\da-f]+$|^(?=.*\d)[\da-f]{5,}$/.test(word) && BigInt(word.replace(/^(0x)?/, "0x")));
    this.hasAddress = this.addresses.some(address => address !== false);
    this.inSymbol = [];
    // Folders that the page does not show count only for a word with a slash.
    this.inObject = data.object_names.map((name, row) => this.text(name) |
      this.bits(word => /[/\\]/.test(word) && data.object_paths[row].toLowerCase().includes(word)));
  }

  bits(test) { return this.words.reduce((found, word, index) => found | test(word, index) << index, 0); }
  text(text) { const lower = text.toLowerCase(); return this.bits(word => lower.includes(word)); }
  symbol(symbol) { return this.inSymbol[symbol] ??= this.text(spellings(symbol).join(" ")); }
  function(row) { return functions.names[row].reduce((found, name) => found | this.symbol(name), 0); }
  keep(rows, wordsIn) { return this.all ? rows.filter(row => wordsIn(row) === this.all) : rows; }

  // An address finds what holds it, and also those that start with its digits.
  address(startOf, size) {
    if (!this.hasAddress) return 0;
    const start = startOf();
    return this.bits((_, index) => {
      const wanted = this.addresses[index];
      return wanted !== false && (start <= wanted && wanted < start + BigInt(size) || hex(start).startsWith(hex(wanted)));
    });
  }

  // Whether the query is the whole name. That of a C++ function may leave out the parameters.
  names(symbol) {
    return this.all > 0 && this.symbol(symbol) === this.all &&
      spellings(symbol).some(name => name === this.query || name.startsWith(`${this.query}(`));
  }
  namesFunction(row) { return functions.names[row].some(name => this.names(name)); }
}

// Template arguments and parameters are faint, so that the name itself stands out.
function showSymbol(symbol) {
  const [name, mangled] = spellings(symbol), parts = [""];
  if (!mangled) return name;
  let depth = 0;
  for (const [token] of name.matchAll(/operator(?:\(\)|<=>|<<?=?|>>?=?|->)|\w+|./g)) {
    const opens = token === "<" || token === "(", closes = depth > 0 && (token === ">" || token === ")");
    if (opens && depth++ === 0) parts.push("");
    parts[parts.length - 1] += token;
    if (closes && --depth === 0) parts.push("");
  }
  return element("span", { className: "cxx", title: mangled }, parts.map((part, index) => index % 2 ? faint(part) : part));
}

const showObject = object => element("span", { title: data.object_paths[object] },
  data.object_names[object].split(/(?=\()/).map(part => [part, element("wbr")]));
const functionLink = row => link({ view: "sites", in: row }, showSymbol(functions.names[row][0]));
const objectLink = object => link({ view: "functions", object }, showObject(object));
