// The plot of sentence vectors. A point with a `sentence` has a heat map, so it can be chosen.
const NEAR = 5; // the distance within which one dot may hide another
const MOST_LISTED = 5; // sentences in a tooltip
const MOST_FOUND = 10; // sentences below the plot

// Gives the dots their tooltips and actions, and starts the search.
function showPoints() {
  const dots = every("#points .dot");
  for (const [number, point] of data.points.entries()) {
    Object.assign(point, { dot: dots[number], searched: searchable(point.text) });
    tips.set(point.dot, (box) => describeDot(box, point));
    if (point.sentence === null) continue;
    point.dot.addEventListener("click", () => choosePoint(point));
    point.dot.addEventListener("keydown", (event) => event.key === "Enter" && choosePoint(point));
  }
  byId("search").addEventListener("keydown", (event) => event.key === "Escape" && choose("search", ""));
  follow(["search"], searchPoints);
}

// Writes a dot's sentence, and those whose dots it may hide.
function describeDot(box, own) {
  const isNear = (point) => point !== own && point.isFound && Math.hypot(point.x - own.x, point.y - own.y) < NEAR;
  const near = [own, ...data.points.filter(isNear)];
  near.slice(0, MOST_LISTED).forEach((point) => prose(box, "div", point));
  if (near.length > MOST_LISTED) add(box, "div", `and ${near.length - MOST_LISTED} more`);
}

// Chooses a point's sentence. The maps above then change their height, and the plot must not move.
function choosePoint(point) {
  const top = () => byId("points").getBoundingClientRect().top;
  const before = top();
  choose("sentence", point.sentence);
  scrollBy(0, top() - before);
}

// Rings the chosen sentence's dot, and names it below the plot.
function markPoint(sentence) {
  for (const axis of "xy") byId("chosen").setAttribute(`c${axis}`, data.points[sentence.point][axis]);
  byId("chosen-line").textContent = sentence.line;
}

// Returns the text without what a search ignores: case, accents and vowel points.
function searchable(text) {
  return text.normalize("NFKD").replace(/(?=\p{Diacritic})\p{Mn}/gu, "").toLowerCase();
}

// Fades the dots whose sentences lack any word of the search, and lists the others.
function searchPoints() {
  const words = searchable(byId("search").value).split(/\s+/).filter(Boolean);
  for (const point of data.points) {
    point.isFound = words.every((word) => point.searched.includes(word));
    point.dot.classList.toggle("faded", !point.isFound);
    point.dot.tabIndex = -1;
  }
  const found = data.points.filter((point) => point.isFound);
  rove([[...found].sort((a, b) => a.x - b.x).map((point) => point.dot)]);

  byId("found-count").textContent = words.length ? `${found.length} of ${data.points.length}` : "";
  byId("found").replaceChildren();
  if (!words.length) return;
  const hasMap = (point) => point.sentence !== null;
  for (const point of found.sort((a, b) => hasMap(b) - hasMap(a)).slice(0, MOST_FOUND)) {
    const item = prose(add(byId("found"), "li"), hasMap(point) ? "button" : "span", point);
    if (hasMap(point)) item.addEventListener("click", () => choosePoint(point));
  }
  if (found.length > MOST_FOUND) add(byId("found"), "li", `and ${found.length - MOST_FOUND} more`, "note");
}
