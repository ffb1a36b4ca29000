// Pictures of code before and after. For each section, `marks` say what happened where: [offset, length, kind].
const KINDS = ["--shortened", "--deleted", "--kept"], [SHORTENED, DELETED, KEPT] = range(3);
const marks = sections.start.map(() => []);
sites.section.forEach((section, row) => {
  const saved = outcomes[sites.outcome[row]].price[0];
  if (saved) marks[section].push([sites.offset[row] + (sites.after[2 * row] ? 4 : 0), saved, SHORTENED]);
});
paddings.section.forEach((section, row) => {
  const offset = paddings.offset[row], kept = paddings.kept[row];
  marks[section].push([offset, kept, KEPT], [offset + kept, paddings.reserved[row] - kept, DELETED]);
});
marks.forEach(list => list.sort((left, right) => left[0] - right[0]));

// Two bars on one scale. A column of pixels is coloured in the proportions of the bytes under it.
function picture(members) {
  const WIDTH = 1000, HEIGHT = 30, canvas = element("canvas", { width: WIDTH, height: 2 * HEIGHT + 8 });
  const size = amounts => sum(members, member => amounts[member]);
  const before = size(sections.input_bytes), after = size(sections.size), scale = WIDTH / Math.max(before, 1);
  if (!before) return null;
  const bars = range(2).map(() => KINDS.map(() => new Float64Array(WIDTH + 1)));
  const spread = (shares, start, length) => {
    for (let from = start * scale, to = from + length * scale, x = Math.floor(from); x < to; x++)
      shares[x] += Math.min(to, x + 1) - Math.max(from, x);
  };
  let base = 0, lost = 0;
  for (const member of members) {
    for (const [offset, length, kind] of marks[member]) {
      spread(bars[0][kind], base + offset, length);
      if (kind === KEPT) spread(bars[1][kind], base + offset - lost, length);
      else lost += length;
    }
    base += sections.input_bytes[member];
  }
  const context = canvas.getContext("2d"), colour = name => getComputedStyle(document.body).getPropertyValue(name);
  bars.forEach((kinds, bar) => {
    const bottom = HEIGHT + bar * (HEIGHT + 8), stacked = new Float64Array(WIDTH + 1);
    context.fillStyle = colour("--code");
    context.fillRect(0, bottom - HEIGHT, [before, after][bar] * scale, HEIGHT);
    kinds.forEach((shares, kind) => {
      context.fillStyle = colour(KINDS[kind]);
      shares.forEach((share, x) => share && context.fillRect(x, bottom - (stacked[x] += share * HEIGHT), 1, share * HEIGHT));
    });
  });
  return Object.assign(canvas, { role: "img", ariaLabel: `${format(before)} bytes before, ${format(after)} after` });
}

function pictureKey() {
  const keys = { "--code": "code", "--shortened": "instructions deleted", "--deleted": "NOPs deleted", "--kept": "NOPs kept" };
  return [faint("Upper bar before, lower bar after:"), Object.entries(keys).map(([colour, text]) =>
    element("span", { className: "key", style: `--swatch: var(${colour})` }, text))];
}
