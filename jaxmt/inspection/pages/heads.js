// Draws a thumbnail of every attention head, and returns a function that draws the chosen head as
// a heat map.
function showHeads(layers) {
  byId("layers").replaceChildren();
  byId("no-heads").hidden = Boolean(layers);
  byId("by-head").hidden = !layers;
  const buttons = (layers ?? []).map((layer) => {
    add(byId("layers"), "h3", layer.title);
    const row = add(byId("layers"), "div", "", "heads");
    return layer.heads.map((weights, head) => {
      const button = add(row, "button");
      thumbnail(add(button, "canvas"), weights);
      button.append(head + 1);
      button.setAttribute("aria-label", `${layer.title}, head ${head + 1}`);
      button.addEventListener("click", () => choose("head", buttons.flat().indexOf(button)));
      return button;
    });
  });
  rove(buttons);

  return function showChosen() {
    const number = Number(byId("head").value);
    buttons.flat().forEach((button, k) => button.setAttribute("aria-pressed", k === number));
    byId("head-map").replaceChildren();
    if (!layers) return;
    byId("head-name").textContent = byId("head").selectedOptions[0].textContent;
    const [layer, attention] = layers.flatMap((x) => x.heads.map((weights) => [x, weights]))[number];
    heatMap(byId("head-map"), layer, { attention })();
  };
}

// Brings the chosen head's thumbnail into view, with its name and the first rows of its map.
function revealHead() {
  const rows = every("#head-map tbody th").slice(0, 3);
  if (rows.length) [...every("#layers [aria-pressed=true]"), rows.at(-1), byId("head-name")].forEach(reveal);
}

// Paints one pixel for each weight, in a blue that shows on a light page and on a dark one.
function thumbnail(canvas, weights) {
  Object.assign(canvas, { width: weights[0].length, height: weights.length });
  const pixels = weights.flat().flatMap((weight) => [40, 120, 215, 0.255 * weight]);
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), canvas.width), 0, 0);
}
