const chosenSentence = () => data.sentences[byId("sentence").selectedIndex];
let paint = () => {};
let showHead = () => {};

// Draws the chosen sentence's heat maps and n-best list, and marks its point in the plot.
function showSentence() {
  const sentence = chosenSentence();
  if (byId("heads")) (showHead = showHeads(sentence.layers))();
  if (!byId("map")) return;
  for (const id of ["map", "source", "target", "nbest"]) byId(id)?.replaceChildren();
  const lines = { source: byId("source"), target: byId("target") };
  paint = heatMap(byId("map"), sentence, sentence.frames[0], lines);
  showCheckpoint();
  for (const hypothesis of sentence.nbest) {
    const row = add(byId("nbest"), "tr");
    prose(row, "td", hypothesis).classList.toggle("mapped", hypothesis.is_mapped);
    add(row, "td", hypothesis.score);
    add(row, "td", hypothesis.log_prob);
  }
  if (byId("not-first")) byId("not-first").hidden = sentence.nbest[0].is_mapped;
  const point = data.points[sentence.point];
  for (const axis of point ? "xy" : "") byId("chosen").setAttribute(`c${axis}`, point[axis]);
}

// Paints the heat map with the attention at the checkpoint that the slider selects.
function showCheckpoint() {
  const checkpoint = Number(byId("checkpoint").value);
  const step = data.steps[checkpoint];
  byId("step").textContent = `step ${step}${step === data.best ? " (best)" : ""}`;
  byId("checkpoint").setAttribute("aria-valuetext", byId("step").textContent);
  paint(chosenSentence().frames[checkpoint], Number(byId("alignment").value === "read"));
}

// A dot's tooltip also has the sentences whose dots it may hide.
const NEAR = 5;
const MOST_LISTED = 5;
const dots = every("#points .dot");
dots.forEach((dot, number) => {
  const own = data.points[number];
  tips.set(dot, (box) => {
    const near = [own, ...data.points.filter((p) => p !== own && Math.hypot(p.x - own.x, p.y - own.y) < NEAR)];
    near.slice(0, MOST_LISTED).forEach((point) => prose(box, "div", point));
    if (near.length > MOST_LISTED) add(box, "div", `and ${near.length - MOST_LISTED} more`);
  });
  const sentence = data.sentences.findIndex((x) => x.point === number);
  if (sentence < 0) return;
  dot.addEventListener("click", () => choose("sentence", sentence));
  dot.addEventListener("keydown", (event) => event.key === "Enter" && choose("sentence", sentence));
});
rove([dots.sort((a, b) => a.cx.baseVal.value - b.cx.baseVal.value)]);

for (const line of every("#tokens .sentence")) {
  rove([[...line.children]], line.dir === "rtl");
}
for (const sample of data.samples) prose(byId("samples"), "p", sample).className = "sentence";

if (data.sentences.length) {
  data.sentences.forEach((sentence, number) => {
    const isolated = `${sentence.dir === "rtl" ? "\u2067" : "\u2066"}${sentence.text}\u2069`;
    add(byId("sentence"), "option", `${sentence.line}: ${isolated}`).value = number;
  });
  follow(["sentence"], showSentence);
  if (byId("map")) follow(["checkpoint", "alignment"], showCheckpoint);
  if (byId("heads")) follow(["head"], () => showHead());
  byId("head")?.addEventListener("change", revealHead);
}
