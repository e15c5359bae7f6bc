const share = (thousandths) => (thousandths / 1000).toFixed(3);
const OTHER_SIDE = { source: "target", target: "source" };

// Draws a table for the words of a sentence `pair`, and returns a function that paints a frame on
// it. A frame is the attention and probabilities at one checkpoint, and `first` is the default one.
// With a `shift` of 1, each target word gets the attention of the decoder step that reads it.
// `lines` may hold an element for each side, to write its sentence in.
function heatMap(parent, pair, first, lines = null) {
  let frame = first;
  let shift = 0;
  const weight = (j, i) => frame.attention?.[j + shift]?.[i] ?? 0;
  const centre = (j) => frame.centres?.[j + shift] / 1000; // NaN without a window
  const isOutside = (j, i) => Math.abs(i - Math.floor(centre(j))) > pair.radius;
  const hasCentre = (j, i) => i === Math.min(Math.round(centre(j)), pair.source.length - 1);

  // Returns why a cell has no weight, as its class and its tooltip's words, or null if it has one.
  function gap(j, i) {
    if (j + shift >= frame.attention.length) return { kind: "absent", why: "no step reads this word" };
    if (pair.is_causal && i > j) return { kind: "absent", why: "not read yet" };
    return isOutside(j, i) ? { kind: "outside", why: "outside the window" } : null;
  }

  const box = add(parent, "div", "", "scroll");
  box.dir = pair.directions.source;
  const table = add(box, "table", "", "map");
  table.setAttribute("role", "grid");
  const head = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");
  const words = lighting(pair, (side, own, other) => (side === "source" ? weight(other, own) : weight(own, other)));

  function label(side, place, element) {
    const replacement = side === "target" ? first.replaced?.[place] : undefined;
    if (replacement === undefined) write(element, pair[side][place]);
    else Object.assign(add(element, "bdi"), { dir: "ltr" }).append(`${pair[side][place]} → `, replacement);
    element.classList.toggle("unknown", pair[`unknown_${side}`]?.includes(place) ?? false);
    return element;
  }

  function header(row, side, place) {
    const cell = Object.assign(add(row, "th"), { scope: side === "source" ? "col" : "row" });
    const word = Object.assign(label(side, place, add(cell, "span")), { dir: "auto" });
    tips.set(cell, (box) => {
      const isShortened = side === "source" ? word.scrollHeight > word.clientHeight : word.scrollWidth > word.clientWidth;
      if (isShortened) prose(box, "bdi", { text: word.textContent });
    });
    return words.join(side, place, cell);
  }

  function weightCell(row, j, i) {
    const cell = add(row, "td");
    tips.set(cell, (box) => {
      tip`${pair.target[j]} ← ${pair.source[i]}: ${gap(j, i)?.why ?? share(weight(j, i))}`(box);
      if (hasCentre(j, i)) box.append(`; the window's centre is ${centre(j).toFixed(2)}`);
    });
    return cell;
  }

  function probabilityCell(row, j) {
    const cell = add(row, "td", "", "probability");
    const word = pair.target[j];
    const isUnknown = pair.unknown_target.includes(j) && !pair.spells && word !== "<unk>";
    tips.set(cell, (box) => {
      const p = share(frame.probabilities[j]);
      (isUnknown ? tip`p(<unk>) = ${p}: ${word} is not in the vocabulary` : tip`p(${word}) = ${p}`)(box);
    });
    add(cell, "div");
    return cell;
  }

  const columns = first.attention ? [...pair.source.keys()] : [];
  add(head, "th");
  const headers = [null, ...columns.map((i) => header(head, "source", i))];
  if (first.probabilities) add(head, "th", "p");
  const rows = pair.target.map((_, j) => {
    const row = add(body, "tr");
    const cells = [header(row, "target", j), ...columns.map((i) => weightCell(row, j, i))];
    return first.probabilities ? [...cells, probabilityCell(row, j)] : cells;
  });
  rove([headers, ...rows], box.dir === "rtl");
  for (const side in lines) {
    lines[side].dir = pair.directions[side];
    for (const place of pair[side].keys()) {
      if (isCutNumber(pair[side], place)) lines[side].append("\u200e");
      words.join(side, place, label(side, place, add(lines[side], "span"))).tabIndex = 0;
      lines[side].append(" ");
    }
  }

  return function paint(next = first, nextShift = 0) {
    [frame, shift] = [next, nextShift];
    rows.forEach(([, ...cells], j) => {
      for (const i of columns) {
        cells[i].className = gap(j, i)?.kind ?? "";
        cells[i].style.backgroundColor = gap(j, i) ? "" : `rgb(var(--attention) / ${weight(j, i) / 1000})`;
        cells[i].replaceChildren();
        if (!hasCentre(j, i)) continue;
        add(cells[i], "div", "", "centre").style.insetInlineStart = `${100 * Math.min(1, centre(j) - i + 0.5)}%`;
      }
      if (frame.probabilities) cells.at(-1).firstChild.style.width = `${frame.probabilities[j] / 10}%`;
    });
    words.light();
    refreshTip();
  };
}

// Returns true if a number is split between this subword and the next. Its digits must run left to
// right in any script.
function isCutNumber(pieces, place) {
  const ending = pieces.some((piece) => piece.startsWith("▁")) ? /\d$/ : /\d@@$/;
  return ending.test(pieces[place]) && /^\d/.test(pieces[place + 1] ?? "");
}

// The functions that clear each map in which a word has been lit. Escape calls them all, wherever
// the focus is.
const clearers = new Set();
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  clearers.forEach((clear) => clear());
  clearers.clear();
});

// Highlights the words on the other side by their attention with the selected word, which
// `weight(side, selected index, other index)` gives. A word is selected while the mouse is over it,
// or else from a tap, click or focus until the next. A second tap on it clears it. Returns `join`,
// which registers a word's element, and `light`, which repaints.
function lighting(pair, weight) {
  const elements = { source: pair.source.map(() => []), target: pair.target.map(() => []) };
  let hovered = null;
  let chosen = null;

  function clear() {
    hovered = chosen = null;
    light();
  }

  function light() {
    const word = hovered ?? chosen;
    if (word) clearers.add(clear);
    for (const side in elements) {
      elements[side].forEach((own, place) => {
        const lit = word?.side === OTHER_SIDE[side] ? weight(word.side, word.place, place) : 0;
        for (const element of own) {
          element.classList.toggle("pointed", word?.side === side && word.place === place);
          // A header lies over the cells that scroll past it, so it stays opaque.
          const base = element.matches("th") ? "var(--paper)" : "transparent";
          element.style.backgroundColor = lit ? `color-mix(in srgb, rgb(var(--light)) ${lit / 10}%, ${base})` : "";
        }
      });
    }
  }

  function join(side, place, element) {
    const word = { side, place };
    const on = (type, change) => element.addEventListener(type, (event) => (change(event), light()));
    const isChosen = () => chosen?.side === side && chosen.place === place;
    const toggle = (wasChosen) => ([hovered, chosen] = [null, wasChosen ? null : word]);
    // A tap gives the focus before it ends, and the focus alone chooses the word.
    let wasChosenBeforeTap = false;
    on("pointerenter", (event) => (hovered = event.pointerType === "mouse" ? word : null));
    on("pointerleave", () => (hovered = null));
    on("focus", () => ([hovered, chosen] = [null, word]));
    on("pointerdown", () => (wasChosenBeforeTap = isChosen()));
    on("click", () => toggle(wasChosenBeforeTap));
    on("keydown", (event) => event.key === "Enter" && toggle(isChosen()));
    elements[side][place].push(element);
    return element;
  }

  return { join, light };
}
