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
  if (byId("points")) markPoint(sentence);
}

// Paints the heat map with the attention at the checkpoint that the slider selects.
function showCheckpoint() {
  const checkpoint = Number(byId("checkpoint").value);
  const step = data.steps[checkpoint];
  byId("step").textContent = `step ${step}${step === data.best ? " (best)" : ""}`;
  byId("checkpoint").setAttribute("aria-valuetext", byId("step").textContent);
  paint(chosenSentence().frames[checkpoint], Number(byId("alignment").value === "read"));
}

if (byId("points")) showPoints();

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
