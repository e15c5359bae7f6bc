// The tooltip of whatever was last pointed at, tapped or reached by a key. An element's text is its
// `data-tip`, or what its function in `tips` writes, which may be nothing.
const tips = new WeakMap();
let tipped = null;

// A tag for a tooltip's template. Each value is isolated, so that it keeps its own direction.
const tip = (texts, ...values) => (box) => texts.forEach((text, k) => {
  box.append(text);
  if (k < values.length) prose(box, "bdi", { text: String(values[k]) });
});

// Shows the tooltip of the element, or of its nearest ancestor that has one. Null hides it.
function showTip(element) {
  while (element && !tips.has(element) && !element.dataset?.tip) element = element.parentElement;
  tipped = element;
  refreshTip();
}

// Rewrites the tooltip and moves it to its element, or hides it if that is out of view.
function refreshTip() {
  const box = byId("tip");
  const place = tipped?.isConnected && tipped.getBoundingClientRect();
  box.hidden = !place || place.bottom < 0 || place.top > innerHeight;
  if (box.hidden) return;
  box.replaceChildren();
  if (tips.has(tipped)) tips.get(tipped)(box);
  else box.textContent = tipped.dataset.tip;
  box.hidden = !box.hasChildNodes();
  const room = document.documentElement.clientWidth - box.offsetWidth - 4;
  const above = place.top - box.offsetHeight - 6;
  box.style.left = `${Math.max(4, Math.min(place.left, room))}px`;
  box.style.top = `${above > 0 ? above : place.bottom + 6}px`;
}

for (const type of ["pointerover", "pointerdown"]) {
  document.addEventListener(type, (event) => showTip(event.target));
}
// The slider may get the focus while the pointer rests on a cell, whose tooltip then stays.
document.addEventListener("focusin", ({ target }) => {
  if (!(target.matches("input, select") && tipped?.matches(":hover"))) showTip(target);
});
document.addEventListener("scroll", refreshTip, true);
document.addEventListener("keydown", (event) => event.key === "Escape" && showTip(null));
