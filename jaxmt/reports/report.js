function showMap(parent, name, map) {
  const box = add(parent, "div");
  add(box, "h3", name + (!map.attention ? " (no attention)" : map.shift ? " (reads)" : ""));
  heatMap(box, map, map)(map, map.shift);
}

function showLine(parent, line, pair, rows) {
  const list = add(parent, "dl");
  const [source, reference] = data.lines[pair.set][line];
  add(list, "dt", `Line ${line}`);
  prose(list, "dd", source); // It is empty if the systems were scored without their sources.
  add(list, "dt", "Reference");
  prose(list, "dd", reference);
  for (const row of rows) {
    const [text, bleu] = row.translations[line];
    const term = add(list, "dt");
    add(term, "bdi", row.name);
    add(term, "b", ` ${bleu}`);
    prose(list, "dd", text);
  }
}

function showComparison() {
  const numbers = ["first", "second"].map((id) => byId(id).selectedIndex);
  const rows = numbers.map((number) => data.rows[number]);
  for (const id of ["two-maps", "example", "differences"]) byId(id).replaceChildren();
  const pair = data.pairs[numbers.join()];
  const lacking = rows[0] === rows[1] ? "Choose two different rows." : "These rows were scored on different sentences.";
  byId("verdict").textContent = pair?.verdict ?? lacking;
  byId("compared").hidden = !pair;
  if (!pair) return;
  for (const { name } of rows) {
    const map = data.maps.find((x) => x.name === name);
    if (map) showMap(byId("two-maps"), name, map);
  }
  if (data.line && pair.set === 0) showLine(byId("example"), data.line, pair, rows);
  for (const line of pair.lines) showLine(byId("differences"), line, pair, rows);
  if (!pair.lines.length) add(byId("differences"), "p", "Every sentence scores the same.", "note");
}

rove(every(".seeds").map((row) => every("circle", row)).filter((dots) => dots.length));
for (const map of data.maps) if (map.attention) showMap(byId("maps"), map.name, map);
if (byId("compare")) follow(["first", "second"], showComparison);
